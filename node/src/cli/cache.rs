//! `troc cache`.

use anyhow::Result;
use troc_client::internal::Client;
use troc_client::internal::api::Freed;
use troc_model::units::Size;

use super::print::{count, out, yes_or_no};
use super::{Context, Succeeded, du};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the blobs, each with its level (known, supplying or working), its job and its file
    Ls,
    /// Read every blob again, and drop those that are damaged
    Verify,
    /// Drop interrupted downloads, jobs older than node.keep_jobs, and any results that the journal no longer lists
    Prune,
    /// Drop every copy that may be evicted
    Clear,
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    match command {
        Command::Ls => list(context, &client)?,
        Command::Verify => return verify(context, &client),
        Command::Prune => confirm_freed(context, &client.prune_cache()?)?,
        Command::Clear => confirm_freed(context, &client.clear_cache()?)?,
    }
    Ok(true)
}

fn list(context: &Context, client: &Client) -> Result<()> {
    context.list(
        &client.all_blobs()?,
        "the cache is empty",
        ["DIGEST", "SIZE", "LEVEL", "OWNED", "JOB", "FILE"],
        |blob| {
            let level = format!("{}{}", blob.level, if blob.unpacked { " (unpacked)" } else { "" });
            let [job, file] = du::name_cells(&blob.name);
            [blob.digest.to_string(), Size(blob.size).to_string(), level, yes_or_no(blob.owned), job, file]
        },
    )
}

fn verify(context: &Context, client: &Client) -> Result<Succeeded> {
    let verified = client.verify_cache()?;
    let checked = count(verified.checked, "blob");
    context.confirm(
        &verified,
        format!("checked {checked}, and dropped {} as damaged", verified.damaged.len()),
    )?;
    if !context.json {
        for digest in &verified.damaged {
            out!("{digest}")?;
        }
    }
    Ok(verified.damaged.is_empty())
}

fn confirm_freed(context: &Context, freed: &Freed) -> Result<()> {
    context.confirm(freed, format!("freed {}", Size(freed.freed_bytes)))
}
