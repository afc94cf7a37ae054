//! The data network without jobs, and inputs that come from an address.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use troc_cache::{BlobWriter, Hold, Pins, Restorer};
use troc_model::{BlobRef, Content, Digest, Input, RemoteUrl, Scope, Stamp, Tree};
use troc_transfer::Network;

use super::{Node, blocking};
use crate::api::{Export, FetchProgress, HolderInfo, Publication, Published, Pushed};
use crate::failure::{refuse, refused};
use crate::journal::published;

/// The stamp of a file that has none of its own.
fn new_stamp() -> Stamp {
    Stamp { mode: 0o644, modified_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64 }
}

impl Node {
    pub(crate) async fn publish(
        self: &Arc<Self>,
        Publication { input, grid }: Publication,
        user: String,
    ) -> Result<Published> {
        let Content::Blob(root) = *input.content() else { refuse!("only a whole blob can be published") };
        let scope = match grid {
            Some(name) => {
                let (own, name) =
                    (self.grid.discovery().credentials(), Some(&*name).filter(|name| !name.is_empty()));
                Scope::Grid(own.grid(name).map_err(refused)?.grid())
            }
            None => Scope::Site,
        };
        let (node, size) = (self.clone(), input.bytes());
        let mut hold = blocking(move || {
            let hold = node.hold_uploaded(Restorer::new(&node.store).blobs(&input).map_err(refused)?)?;
            if matches!(input, Input::File { .. }) && node.is_listing(root)? {
                refuse!("the file is one of troc's folder listings, so its digest names that folder");
            }
            Ok(hold)
        })
        .await?;
        {
            let _changing = self.changing.lock().await;
            let blobs = Vec::from_iter(hold.blobs().iter().copied());
            let (store, shared) = (self.store.clone(), blobs.clone());
            hold.persist(
                &self.journal.call(move |db| published::insert(db, root.digest, scope, &user, blobs)).await?,
            );
            blocking(move || Ok(shared.into_iter().try_for_each(|blob| store.share(blob, scope))?)).await?;
        }
        self.data.announce(root, scope).await;
        Ok(Published { digest: root.digest, size })
    }

    fn is_listing(&self, blob: BlobRef) -> io::Result<bool> {
        let mut start = Vec::new();
        self.store.open_blob(blob)?.take(Tree::MAGIC.len() as u64).read_to_end(&mut start)?;
        Ok(start == Tree::MAGIC)
    }

    /// Stops offering a file or folder from this node, whether it was put here or is a copy.
    pub(crate) async fn withdraw(self: &Arc<Self>, digest: Digest) -> Result<()> {
        let _changing = self.changing.lock().await;
        let grids = self.grid.shared_grids(self.grid.id).into_iter().map(Scope::Grid);
        let scopes: Vec<Scope> = grids.chain([Scope::Site]).collect();
        let offered = self.store.levels(|levels| {
            levels.find(digest).filter(|&root| levels.scopes(root).iter().any(|scope| scopes.contains(scope)))
        });
        let node = self.clone();
        let mut blobs = blocking(move || match offered {
            Some(root) if node.is_listing(root)? => {
                Ok(Restorer::new(&node.store).tree(&Content::Blob(root))?.blobs())
            }
            _ => Ok(BTreeSet::new()),
        })
        .await?;
        blobs.extend(offered);
        let (released, withdrawn) = self
            .journal
            .call(move |db| {
                let (released, mut withdrawn) = (published::remove(db, digest)?, Vec::new());
                blobs.extend(&released);
                for (blob, scope) in
                    blobs.into_iter().flat_map(|blob| scopes.iter().map(move |&scope| (blob, scope)))
                {
                    if !published::contains(db, blob, scope)? {
                        withdrawn.push((blob, scope));
                    }
                }
                Ok((released, withdrawn))
            })
            .await?;
        if offered.is_none() && released.is_empty() {
            refuse!("this node does not offer {digest}; `troc data find` shows the nodes that do");
        }
        let store = self.store.clone();
        blocking(move || {
            store.unpush(digest);
            withdrawn.into_iter().for_each(|(blob, scope)| store.withdraw(blob, scope));
            store.release(released);
            Ok(())
        })
        .await
    }

    pub(crate) async fn obtain(&self, digest: Digest) -> Result<(Input, Pins)> {
        let (mut input, pins) = self.data.get(digest).await?;
        if let Input::File { stamp, .. } = &mut input {
            *stamp = new_stamp();
        }
        Ok((input, pins))
    }

    pub(crate) async fn holders(&self, digest: Digest) -> Vec<HolderInfo> {
        let mut holders = self.data.find(digest).await;
        holders.sort_by_key(|holder| (!holder.owned, holder.node));
        holders.dedup_by_key(|holder| holder.node);
        let info = |holder: troc_transfer::Holder| {
            let (name, site) = self.names(holder.node);
            HolderInfo {
                id: holder.node,
                name,
                site,
                site_id: holder.site,
                size: holder.size,
                owned: holder.owned,
            }
        };
        holders.into_iter().map(info).collect()
    }

    /// Has the other nodes of this site fetch a file or folder, all at once.
    pub(crate) async fn push(&self, digest: Digest) -> Result<Vec<Pushed>> {
        let (_, _pins) = self.data.get(digest).await?;
        let site = self.grid.identity().site;
        let members = self.grid.members().await.into_iter().filter(|member| member.site == site);
        let pushes = members.map(|member| async move {
            let error = self.data.push(digest, member.id).await.err().map(|error| error.to_string());
            Pushed { id: member.id, name: member.name, error }
        });
        Ok(futures::future::join_all(pushes).await)
    }

    async fn exportable(&self, digest: Digest, export: Export) -> Result<(BlobRef, IpAddr, Pins)> {
        let (Input::File { content: Content::Blob(blob), .. }, pins) = self.data.get(digest).await? else {
            refuse!("{digest} is a folder, and only a file can be exported; put an archive of it instead");
        };
        let own = self.grid.discovery().ip();
        Ok((blob, export.address.or(own).context("this node has no address; give one with --address")?, pins))
    }

    pub(crate) async fn export_url(&self, digest: Digest, export: Export) -> Result<String> {
        let (blob, ip, _pins) = self.exportable(digest, export).await?;
        Ok(self.data.export_url(blob, ip)?)
    }

    pub(crate) async fn export_torrent(&self, digest: Digest, export: Export) -> Result<Vec<u8>> {
        let (blob, ip, _pins) = self.exportable(digest, export).await?;
        Ok(self.data.export_torrent(blob, ip).await?)
    }

    /// Downloads an input into the cache.
    pub(crate) async fn fetch(self: &Arc<Self>, url: &[u8]) -> Result<(Input, Hold)> {
        let (node, url) = (self.clone(), RemoteUrl::parse(url).map_err(refused)?);
        let patience = self.config.read().transfer.stall_timeout.0;
        let abandoned = tokio_util::sync::CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        // It hashes and writes as the bytes come, so it gets a thread of its own.
        blocking(move || {
            let (mut download, mut hold) = (Download::start(&node, &url)?, node.store.hold([]));
            let fetch = troc_transfer::fetch_url(&url, &mut download, patience);
            let fetched = tokio::runtime::Handle::current().block_on(abandoned.run_until_cancelled(fetch));
            node.fetches.lock().remove(&download.key);
            fetched.context("abandoned")?.map_err(|error| refused(format!("cannot fetch {url}: {error}")))?;
            let content = Content::Blob(download.blob.finish(&mut hold)?);
            Ok((Input::File { content, stamp: new_stamp() }, hold))
        })
        .await
    }
}

/// Writes a blob, and shows in the node's status how far it is.
struct Download<'a> {
    node: &'a Node,
    key: u64,
    blob: BlobWriter,
}

impl<'a> Download<'a> {
    fn start(node: &'a Node, url: &RemoteUrl) -> io::Result<Self> {
        let (key, blob) = (fastrand::u64(..), node.store.writer()?);
        node.fetches.lock().insert(key, FetchProgress { url: url.to_string(), received: 0 });
        Ok(Self { node, key, blob })
    }
}

impl Write for Download<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.blob.write(bytes)?;
        self.node.fetches.lock().entry(self.key).and_modify(|fetch| fetch.received += written as u64);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.blob.flush()
    }
}
