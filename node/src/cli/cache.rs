//! `troc cache`.

use anyhow::Result;
use troc_model::units::Size;

use super::print::{count, out};
use super::{Context, Succeeded};
use crate::api::{CachedBlob, Freed, Verified};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the blobs, each with its level: known, supplying or working
    Ls,
    /// Read every blob again, and drop those that are damaged
    Verify,
    /// Drop interrupted downloads, and jobs older than node.keep_jobs
    Prune,
    /// Drop every copy that may be evicted
    Clear,
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    let client = context.node()?;
    let free = |path| {
        let freed: Freed = client.post(path, &())?;
        context.confirm(&freed, format!("freed {}", Size(freed.freed_bytes)))
    };
    match command {
        Command::Ls => {
            let blobs = client.get_all("/blobs", |blob: &CachedBlob| blob.digest.to_string())?;
            context.list(&blobs, "the cache is empty", ["DIGEST", "SIZE", "LEVEL", "OWNED"], |blob| {
                let owned = if blob.owned { "yes" } else { "no" };
                [blob.digest.to_string(), Size(blob.size).to_string(), blob.level.to_string(), owned.into()]
            })?;
        }
        Command::Verify => {
            let verified: Verified = client.post("/cache/verify", &())?;
            let (checked, damaged) = (count(verified.checked, "blob"), verified.damaged.len());
            context.confirm(&verified, format!("checked {checked}, and dropped {damaged} as damaged"))?;
            verified.damaged.iter().filter(|_| !context.json).try_for_each(|digest| out!("{digest}"))?;
            return Ok(damaged == 0);
        }
        Command::Prune => free("/cache/prune")?,
        Command::Clear => free("/cache/clear")?,
    }
    Ok(true)
}
