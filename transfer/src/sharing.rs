//! The data network without jobs: announcing blobs, finding them by digest alone, getting and pushing.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;
use troc_cache::{BlobReader, Pins};
use troc_model::{BlobRef, Content, Digest, Input, NodeId, Scope, SiteId, Stamp, Tree};

use crate::FetchError;
use crate::access::{Claim, refusal};
use crate::fetch::Origin;
use crate::manager::{DataManager, Inner};
use crate::network::Peer;
use crate::wire::{Ask, Request, Stat};

/// Once one holder has answered, how long a download waits for others.
const GRACE: Duration = Duration::from_millis(150);
const ANSWER_TIME: Duration = Duration::from_secs(5);
const MAX_ASKED: usize = 256;

/// A node that has just confirmed that it holds a blob.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    /// The node.
    pub node: NodeId,
    /// Its site.
    pub site: SiteId,
    /// The size that it gives.
    pub size: u64,
    /// Whether it owns the blob, and so will not evict it.
    pub owned: bool,
    /// Who may have the blob.
    pub scope: Scope,
    pub(crate) claim: Claim,
}

impl DataManager {
    /// Tells the grid that this node holds a blob for a scope.
    pub async fn announce(&self, blob: BlobRef, scope: Scope) {
        let key = self.0.provider_key(blob.digest, scope);
        self.0.clone().announce_as(blob, key).await;
        self.0.network.until_findable(key).await;
    }

    /// Announces all that this node holds for its site and grids, as it must after entering one.
    pub fn announce_all(&self) {
        self.0.runtime.spawn(self.0.clone().announce_all());
    }

    /// The live nodes, this one too, that hold a blob which this node may have.
    pub async fn find(&self, digest: Digest) -> Vec<Holder> {
        self.run(|inner| async move {
            let others = inner.search(digest, &inner.data_scopes(), false).await;
            inner.own_copy(digest).into_iter().chain(others).collect()
        })
        .await
    }

    /// Brings a file or folder into the cache, from whoever holds it.
    pub async fn get(&self, digest: Digest) -> Result<(Input, Pins), FetchError> {
        self.run(|inner| async move {
            if let Some(own) = inner.own_copy(digest)
                && let Ok(whole) = inner.obtain(digest, &[own]).await
            {
                return Ok(whole);
            }
            let mut result = Err(FetchError::NotFound(digest));
            // The first to answer may be a liar or lack part of a folder, so the second round waits for all.
            for hurry in [true, false] {
                let mut holders = inner.search(digest, &inner.data_scopes(), hurry).await;
                // Nodes that ask at the same time pick the same tracker, and so form one crowd.
                holders.sort_by_key(|holder| (holder.scope, holder.size, !holder.owned, holder.node));
                for alike in holders.chunk_by(|a, b| (a.scope, a.size) == (b.scope, b.size)) {
                    result = inner.obtain(digest, alike).await;
                    if result.is_ok() {
                        return result;
                    }
                }
                if holders.is_empty() {
                    break;
                }
            }
            result
        })
        .await
    }

    /// Reads a download that is under way. Its bytes are not verified yet.
    pub fn arriving(&self, digest: Digest) -> Option<BlobReader> {
        let downloads = self.0.downloads.lock();
        downloads.iter().find(|(blob, _)| blob.digest == digest).map(|(_, download)| download.reader.clone())
    }

    /// Has a node of this site fetch what this one has [got](Self::get), and keep it in its working set.
    pub async fn push(&self, digest: Digest, node: NodeId) -> io::Result<()> {
        self.run(|inner| async move {
            let Holder { size, claim, .. } = inner.own_copy(digest).ok_or_else(refusal)?;
            let request = Request::About { blob: BlobRef { digest, size }, claim, ask: Ask::Prefetch };
            inner.ask(node, &request).await.map(|(_, ())| ())
        })
        .await
    }

    /// An address from which any FTP client can fetch a blob for a day.
    pub fn export_url(&self, blob: BlobRef, ip: IpAddr) -> io::Result<String> {
        self.0.ftp_server.export(blob, troc_cache::internal::checked_reader(&self.0.store, blob)?, ip)
    }

    /// A torrent with which any BitTorrent client can fetch a blob for a day.
    pub async fn export_torrent(&self, blob: BlobRef, ip: IpAddr) -> io::Result<Vec<u8>> {
        self.run(|inner| async move { inner.torrents.export(blob, ip).await }).await
    }
}

impl Inner {
    pub(crate) fn data_scopes(&self) -> Vec<(Claim, Scope)> {
        let grids = self.network.shared_grids(self.network.identity().node).into_iter();
        let grids = grids.map(|grid| (Claim::Grid(grid), Scope::Grid(grid)));
        [(Claim::Site, Scope::Site)].into_iter().chain(grids).collect()
    }

    fn own_copy(&self, digest: Digest) -> Option<Holder> {
        let (own, scopes) = (self.network.identity(), self.data_scopes());
        self.store.levels(|levels| {
            let blob = levels.find(digest)?;
            let (claim, scope) =
                scopes.into_iter().rev().find(|(_, scope)| levels.scopes(blob).contains(scope))?;
            Some(Holder {
                node: own.node,
                site: own.site,
                size: blob.size,
                owned: levels.owns(blob),
                scope,
                claim,
            })
        })
    }

    /// Looks up provider records, and asks each node that they name, since records outlive copies.
    pub(crate) async fn search(&self, digest: Digest, scopes: &[(Claim, Scope)], hurry: bool) -> Vec<Holder> {
        let mut lookups = Vec::new();
        for &(claim, scope) in scopes {
            let mut providers = self.network.providers(self.provider_key(digest, scope)).await;
            lookups.push(
                futures::stream::poll_fn(move |context| providers.poll_recv(context))
                    .map(move |node| (node, claim, scope)),
            );
        }
        let confirm = |node, claim, scope| async move {
            let answer =
                tokio::time::timeout(ANSWER_TIME, self.ask(node, &Request::Stat { digest, claim })).await;
            let (Peer { site, .. }, Stat { size, owned }) = answer.ok()?.ok()?;
            Some(Holder { node, site, size, owned, scope, claim })
        };
        let own = self.network.identity().node;
        let (mut named, mut confirming) = (futures::stream::select_all(lookups), FuturesUnordered::new());
        let (mut asked, mut holders, mut deadline) = (BTreeSet::new(), Vec::new(), None);
        loop {
            let step = async {
                tokio::select! {
                    Some((node, claim, scope)) = named.next() => {
                        if node != own && asked.len() < MAX_ASKED && asked.insert((node, scope)) {
                            confirming.push(confirm(node, claim, scope));
                        }
                    }
                    Some(holder) = confirming.next() => holders.extend(holder),
                    else => return false,
                }
                true
            };
            let goes_on = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, step).await.unwrap_or(false),
                None => step.await,
            };
            if !goes_on {
                return holders;
            }
            if hurry && !holders.is_empty() {
                deadline.get_or_insert(Instant::now() + GRACE);
            }
        }
    }

    /// Fetches a file or folder from holders that agree on its size and scope.
    async fn obtain(
        self: &Arc<Self>,
        digest: Digest,
        holders: &[Holder],
    ) -> Result<(Input, Pins), FetchError> {
        let Holder { size, scope, claim, .. } = holders[0];
        let origin = Origin { claim, scope, holders: holders.iter().map(|holder| holder.node).collect() };
        self.obtain_from(BlobRef { digest, size }, &origin).await
    }

    async fn obtain_from(
        self: &Arc<Self>,
        root: BlobRef,
        origin: &Origin,
    ) -> Result<(Input, Pins), FetchError> {
        let mut pins = self.pin_and_fetch(root, origin).await?;
        let mut start = Vec::new();
        self.store.open_blob(root)?.take(Tree::MAGIC.len() as u64).read_to_end(&mut start)?;
        // A digest alone names no mode or time.
        let mut input =
            Input::File { content: Content::Blob(root), stamp: Stamp { mode: 0o644, modified_ns: 0 } };
        if start == Tree::MAGIC {
            let bytes = troc_cache::Restorer::new(&self.store).tree(input.content())?.bytes();
            input = Input::Folder { tree: Content::Blob(root), bytes };
            drop(pins);
            pins = self
                .gather(&[(std::slice::from_ref(&input), origin)], BTreeSet::new())
                .await
                .map_err(|error| error.cause)?;
        }
        tokio::spawn(self.clone().announce_as(root, self.provider_key(root.digest, origin.scope)));
        Ok((input, pins))
    }

    pub(crate) async fn prefetch(
        self: &Arc<Self>,
        peer: Peer,
        root: BlobRef,
        claim: Claim,
    ) -> io::Result<()> {
        let is_own_site = peer.site == self.network.identity().site;
        let (_, scope) = self
            .data_scopes()
            .into_iter()
            .find(|(known, _)| *known == claim && is_own_site)
            .ok_or_else(refusal)?;
        let origin = Origin { claim, scope, holders: vec![peer.node] };
        let (_, pins) = self.obtain_from(root, &origin).await.map_err(io::Error::other)?;
        self.store.keep_pushed(root.digest, pins);
        Ok(())
    }

    pub(crate) async fn announce_as(self: Arc<Self>, blob: BlobRef, key: Digest) {
        let is_new = {
            let mut announced = self.announced.lock();
            let keys = announced.entry(blob).or_default();
            let is_new = !keys.contains(&key);
            keys.extend(is_new.then_some(key));
            is_new
        };
        if is_new {
            self.network.provide(key).await;
        }
    }

    pub(crate) async fn stop_announcing(&self, blob: BlobRef) {
        let is_back = self.store.levels(|levels| levels.contains(blob));
        let keys = if is_back { None } else { self.announced.lock().remove(&blob) };
        for key in keys.unwrap_or_default() {
            self.network.withdraw(key).await;
        }
    }

    /// Provider records are not stored, so they are made again at each start.
    async fn announce_all(self: Arc<Self>) {
        for (_, scope) in self.data_scopes() {
            let blobs: Vec<BlobRef> = self.store.levels(|levels| {
                levels
                    .list()
                    .map(|listing| listing.blob)
                    .filter(|&blob| levels.scopes(blob).contains(&scope))
                    .collect()
            });
            let announce =
                |blob: BlobRef| self.clone().announce_as(blob, self.provider_key(blob.digest, scope));
            futures::stream::iter(blobs).for_each_concurrent(8, announce).await;
        }
    }
}
