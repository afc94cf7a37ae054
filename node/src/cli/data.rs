//! `troc data`.

use std::fs;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use troc_cache::Restorer;
use troc_model::units::Size;
use troc_model::{Digest, Input};

use super::client::Client;
use super::print::out;
use super::progress::{self, Uploader};
use super::{Context, Succeeded};
use crate::api::{Export, ExportedUrl, HolderInfo, Publication, Published, Pushed};
use crate::failure::{Failure, refuse, refused};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store a file or folder for this site, and print its digest
    Put {
        /// The file or folder
        path: PathBuf,
        /// Let every site of this grid have it; the name is needed if there are several
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
        grid: Option<String>,
    },
    /// Fetch a file or folder from whoever holds it
    Get {
        /// What `put` printed
        digest: Digest,
        /// Where to write it; `-` is stdout
        #[arg(short, long, value_name = "PATH")]
        output: PathBuf,
        /// Replace a file that is there
        #[arg(long)]
        overwrite: bool,
    },
    /// List the live nodes that hold it
    Find {
        /// What `put` printed
        digest: Digest,
    },
    /// Have every node of this site fetch it ahead of the tasks that will need it
    Push {
        /// What `put` printed
        digest: Digest,
    },
    /// Stop holding and offering it on this node
    Rm {
        /// What `put` printed
        digest: Digest,
    },
    /// Let ordinary clients fetch a file from this node, for a day
    #[command(group(clap::ArgGroup::new("way").required(true).multiple(true)))]
    Export {
        /// What `put` printed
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
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Put { path, grid } => {
            path.metadata().map_err(|error| refused(format!("cannot read {}: {error}", path.display())))?;
            let client = context.any_node()?;
            let input = Uploader::new(&client).snapshot(&path)?;
            let published: Published = client.post("/data", &Publication { input, grid })?;
            context.report(&published, || Ok(out!("{}", published.digest)?))?;
        }
        Command::Get { digest, output, overwrite } => get(context, digest, &output, overwrite)?,
        Command::Find { digest } => {
            let holders: Vec<HolderInfo> = context.node()?.get(&format!("/data/{digest}/holders"))?;
            let none = "no live node holds it for this site or grid";
            context.list(&holders, none, ["NODE", "SITE", "SIZE", "HOLDS"], |holder| {
                let holds = if holder.owned { "as owner" } else { "a copy" };
                [holder.name.clone(), holder.site.clone(), Size(holder.size).to_string(), holds.into()]
            })?;
            return Ok(!holders.is_empty());
        }
        Command::Push { digest } => {
            let client = context.node()?;
            let pushed: Vec<Pushed> =
                progress::while_moving(context, || client.post(&format!("/data/{digest}/push"), &()))?;
            context.list(&pushed, "this site has no other live node", ["NODE", "RESULT"], |node| {
                [node.name.clone(), node.error.clone().unwrap_or_else(|| "has it".into())]
            })?;
            return Ok(pushed.iter().all(|node| node.error.is_none()));
        }
        Command::Rm { digest } => {
            context.node()?.delete::<()>(&format!("/data/{digest}"))?;
            context.confirm(&serde_json::json!({ "digest": digest }), "this node no longer offers it")?;
        }
        Command::Export { digest, torrent, ftp_url, address, overwrite } => {
            let (client, export) = (context.node()?, Export { address });
            let mut report = serde_json::Map::new();
            if let Some(path) = torrent {
                check_free(&path, overwrite)?;
                let bytes = client.post_for_bytes(&format!("/data/{digest}/torrent"), &export)?;
                // Whoever has the torrent can fetch the file.
                let file =
                    fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
                file.and_then(|mut file| file.write_all(&bytes))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                report.insert("torrent".into(), path.to_string_lossy().into());
            }
            if ftp_url {
                let ExportedUrl { url } = client.post(&format!("/data/{digest}/ftp-url"), &export)?;
                report.insert("url".into(), url.into());
            }
            context.report(&report, || {
                Ok(report.get("url").and_then(|url| url.as_str()).map_or(Ok(()), |url| out!("{url}"))?)
            })?;
        }
    }
    Ok(true)
}

fn check_free(path: &Path, overwrite: bool) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            refuse!("{} is a folder; name a path that does not exist yet", path.display())
        }
        Ok(_) if !overwrite => refuse!("{} exists already; --overwrite replaces it", path.display()),
        _ => Ok(()),
    }
}

fn get(context: &Context, digest: Digest, output: &Path, overwrite: bool) -> Result<()> {
    let obtain = |client: &Client| -> Result<Input> {
        progress::while_moving(context, || client.post(&format!("/data/{digest}/get"), &()))
    };
    if output == Path::new("-") {
        let client = context.node()?;
        let Input::File { content, .. } = obtain(&client)? else {
            refuse!("{digest} is a folder; give -o a path")
        };
        Restorer::new(&client).write(&content, &mut io::stdout().lock())?;
        return Ok(io::stdout().flush()?);
    }
    check_free(output, overwrite)?;
    let (client, cannot_write) = (context.node()?, || format!("cannot write {}", output.display()));
    // It gets its name only once it is whole.
    let folder = output.parent().unwrap_or(output);
    let draft = fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().prefix(".troc-").tempdir_in(folder));
    let draft = draft.map_err(|error| refused(format!("{}: {error}", cannot_write())))?;
    let inside = draft.path().join("data");
    let streamer = context.node()?;
    let is_there = progress::while_moving(context, || write_as_it_arrives(&streamer, digest, &inside))?;
    let input = obtain(&client)?;
    let whole = if matches!(input, Input::Folder { .. }) { draft.path() } else { &inside };
    let written = match &input {
        Input::File { stamp, .. } if is_there => Restorer::<Client>::stamp(whole, *stamp),
        _ => {
            fs::remove_file(&inside).with_context(cannot_write)?;
            Restorer::new(&client).input(whole, &input)
        }
    };
    written.map_err(|error| error.cause).with_context(cannot_write)?;
    check_free(output, overwrite)?;
    fs::rename(whole, output).with_context(cannot_write)?;
    context.report(&Published { digest, size: input.bytes() }, || Ok(()))
}

/// Says whether the file is whole and right. If the download broke off or the disk failed, the caller's
/// own attempt tells why.
fn write_as_it_arrives(client: &Client, digest: Digest, path: &Path) -> Result<bool> {
    match client.download(&format!("/data/{digest}"), &mut fs::File::create_new(path)?) {
        Ok(()) => Ok(true),
        Err(error) if error.is::<io::Error>() => Ok(false),
        Err(error) if matches!(error.downcast_ref(), Some(Failure::Unreachable(_))) => Ok(false),
        Err(error) => Err(error),
    }
}
