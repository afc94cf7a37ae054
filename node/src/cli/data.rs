//! `troc data`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde::Serialize;
use troc_cache::Restorer;
use troc_cache::internal::Links;
use troc_client::internal::api::{Export, Publication, Published};
use troc_client::internal::loose_links_in;
use troc_client::internal::{BlobSource, Client, Error as ClientError};
use troc_model::units::Size;
use troc_model::{Digest, Input};

use super::print::{self, out};
use super::progress::{self, showing_transfers};
use super::{Context, Succeeded, link_warnings};
use crate::failure::{refuse, refused};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store a file or folder for this site, and print its digest
    Put {
        /// The file or folder
        path: PathBuf,
        /// Let every site of a grid have it; name the grid if this node is in several
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
        grid: Option<String>,
        /// Store what the links in the folder lead to, in place of the links
        #[arg(long)]
        follow_links: bool,
    },
    /// Fetch a file or folder from whoever holds it
    Get {
        /// The digest that `troc data put` printed
        digest: Digest,
        /// Where to write it; `-` is stdout
        #[arg(short, long, value_name = "PATH")]
        output: PathBuf,
        /// Replace a file that is there
        #[arg(long)]
        overwrite: bool,
    },
    /// List the live nodes that hold a file or folder
    Find {
        /// The digest that `troc data put` printed
        digest: Digest,
    },
    /// Have every node of this site fetch a file or folder ahead of the tasks that will need it
    Push {
        /// The digest that `troc data put` printed
        digest: Digest,
    },
    /// Stop holding and offering a file or folder on this node
    Rm {
        /// The digest that `troc data put` printed
        digest: Digest,
    },
    /// Let ordinary clients fetch a file from this node, for a day
    #[command(group(clap::ArgGroup::new("way").required(true).multiple(true)))]
    Export(ExportArgs),
}

#[derive(clap::Args)]
pub(super) struct ExportArgs {
    /// The digest that `troc data put` printed
    digest: Digest,
    /// Write a torrent
    #[arg(long, value_name = "FILE", group = "way")]
    torrent: Option<PathBuf>,
    /// Print an FTP address, with a login for this file alone
    #[arg(long, group = "way")]
    ftp_url: bool,
    /// The address by which clients reach this machine [default: its first]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Replace a torrent that is there
    #[arg(long)]
    overwrite: bool,
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Put { path, grid, follow_links } => {
            put(context, &path, grid, link_warnings::links_option(follow_links))?
        }
        Command::Get { digest, output, .. } if output == Path::new("-") => get_to_stdout(context, digest)?,
        Command::Get { digest, output, overwrite } => get_to_path(context, digest, &output, overwrite)?,
        Command::Find { digest } => return find(context, digest),
        Command::Push { digest } => return push(context, digest),
        Command::Rm { digest } => {
            context.connect_or_restart()?.withdraw(digest)?;
            context.confirm(&serde_json::json!({ "digest": digest }), "this node no longer offers it")?;
        }
        Command::Export(args) => export(context, &args)?,
    }
    Ok(true)
}

fn put(context: &Context, path: &Path, grid: Option<String>, links: Links) -> Result<()> {
    if let Err(error) = path.metadata() {
        refuse!("cannot read {}: {error}", path.display());
    }
    link_warnings::check_shipped(&loose_links_in(path, links), links)?;
    let client = context.connect_or_start()?;
    let bar = progress::upload_bar();
    let memo_folder = context.memo_folder();
    let input = client
        .uploader(memo_folder.as_deref(), move |bytes| bar.inc(bytes))
        .upload(&[path], links)?
        .remove(0);
    let published = client.publish(&Publication { input, grid })?;
    context.report(&published, || Ok(out!("{}", published.digest)?))
}

fn find(context: &Context, digest: Digest) -> Result<Succeeded> {
    let holders = context.connect_or_restart()?.holders(digest)?;
    let if_empty = "no live node holds it for this site or grid";
    context.list(&holders, if_empty, ["NODE", "SITE", "SIZE", "HOLDS"], |holder| {
        let holds = if holder.owned { "as owner" } else { "a copy" };
        [holder.name.clone(), holder.site.clone(), Size(holder.size).to_string(), holds.into()]
    })?;
    Ok(!holders.is_empty())
}

fn push(context: &Context, digest: Digest) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let pushed = showing_transfers(context, || client.push(digest))?;
    context.list(&pushed, "this site has no other live node", ["NODE", "RESULT"], |node| {
        [node.name.clone(), node.error.clone().unwrap_or_else(|| "has it".into())]
    })?;
    Ok(pushed.iter().all(|node| node.error.is_none()))
}

/// What `--json` prints for an export.
#[derive(Default, Serialize)]
struct Exported {
    #[serde(skip_serializing_if = "Option::is_none")]
    torrent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

fn export(context: &Context, args: &ExportArgs) -> Result<()> {
    let client = context.connect_or_restart()?;
    let request = Export { address: args.address };
    let mut exported = Exported::default();
    if let Some(path) = &args.torrent {
        refuse_if_in_the_way(path, args.overwrite)?;
        let torrent = client.export_torrent(args.digest, &request)?;
        // Whoever has the torrent can fetch the file, so only this user may read it.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(&torrent))
            .with_context(|| format!("cannot write {}", path.display()))?;
        exported.torrent = Some(path.to_string_lossy().into());
    }
    if args.ftp_url {
        exported.url = Some(client.export_ftp_url(args.digest, &request)?.url);
    }
    if context.json {
        print::json(&exported)?;
    } else if let Some(url) = &exported.url {
        out!("{url}")?;
    }
    Ok(())
}

/// Refuses a path at which there is a folder, or a file that may not be overwritten.
fn refuse_if_in_the_way(path: &Path, overwrite: bool) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            refuse!("{} is a folder; name a path that does not exist yet", path.display())
        }
        Ok(_) if !overwrite => refuse!("{} exists already; --overwrite replaces it", path.display()),
        _ => Ok(()),
    }
}

fn get_to_stdout(context: &Context, digest: Digest) -> Result<()> {
    let client = context.connect_or_restart()?;
    let Input::File { content, .. } = showing_transfers(context, || client.obtain(digest))? else {
        refuse!("{digest} is a folder; give -o a path")
    };
    Restorer::new(&client.cached_blobs()).write(&content, &mut io::stdout().lock())?;
    Ok(io::stdout().flush()?)
}

/// Writes into a temporary folder beside `output`, so that the data gets its name only once it is whole.
fn get_to_path(context: &Context, digest: Digest, output: &Path, overwrite: bool) -> Result<()> {
    refuse_if_in_the_way(output, overwrite)?;
    let client = context.connect_or_restart()?;
    let cannot_write = || format!("cannot write {}", output.display());
    let parent = output.parent().unwrap_or(output);
    let temporary_folder = fs::create_dir_all(parent)
        .and_then(|()| tempfile::Builder::new().prefix(".troc-").tempdir_in(parent))
        .map_err(|error| refused(format!("{}: {error}", cannot_write())))?;
    let temporary_file = temporary_folder.path().join("data");

    // A file is written while the node still fetches it. That may break the connection, so it gets its own.
    let streaming_client = context.connect_or_restart()?;
    let was_streamed =
        showing_transfers(context, || try_to_stream(&streaming_client, digest, &temporary_file))?;
    let input = showing_transfers(context, || client.obtain(digest))?;
    let temporary = match input {
        Input::File { .. } => &temporary_file,
        Input::Folder { .. } => temporary_folder.path(),
    };
    let written = match &input {
        Input::File { stamp, .. } if was_streamed => Restorer::<BlobSource>::stamp(temporary, *stamp),
        _ => {
            fs::remove_file(&temporary_file).with_context(cannot_write)?;
            Restorer::new(&client.cached_blobs()).input(temporary, &input)
        }
    };
    written.map_err(|error| error.cause).with_context(cannot_write)?;
    refuse_if_in_the_way(output, overwrite)?;
    fs::rename(temporary, output).with_context(cannot_write)?;
    if context.json {
        print::json(&Published { digest, size: input.bytes() })?;
    }
    Ok(())
}

/// Writes a file as it arrives, and gives whether it is whole and matches its digest. A broken download or
/// a failing disk is not an error here, because the caller then copies from the cache and meets the cause
/// there.
fn try_to_stream(client: &Client, digest: Digest, path: &Path) -> Result<bool> {
    match client.download_data(digest, &mut File::create_new(path)?) {
        Ok(()) => Ok(true),
        Err(ClientError::Io(_) | ClientError::Unreachable(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
