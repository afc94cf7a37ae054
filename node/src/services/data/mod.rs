//! Data without jobs, as in `troc data`: publishing files, finding them, and passing them on.

mod cache;
mod fetches;
pub(crate) mod storage;
pub(crate) mod unclaimed;
mod uploads;

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, mpsc};
use troc_cache::internal::{flush_scopes, has_intact, until_deleted};
use troc_cache::{BlobReader, Pins, Restorer, Store};
use troc_client::internal::api::{Export, HolderInfo, Publication, Published, Pushed};
use troc_discovery::{Member, Stream};
use troc_model::units::Size;
use troc_model::{BlobRef, Content, Digest, Input, Scope, Stamp, Tree};
use troc_transfer::{DataManager, Holder};

pub(crate) use self::cache::{Cache, hold_uploaded, not_cached, not_uploaded};
pub(crate) use self::fetches::Fetches;
pub(crate) use self::uploads::Uploads;
use super::swarm::Swarm;
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::failure::{Failure, refuse, refused};
use crate::journal::disk_use;
use crate::journal::{Journal, published};

#[derive(Clone)]
pub(crate) struct Data {
    store: Store,
    transfers: DataManager,
    journal: Journal,
    swarm: Swarm,
    /// Held while a file is published or withdrawn, so that the journal and the cache change in one order.
    changing: Arc<Mutex<()>>,
}

/// A file that is kept in the cache while an FTP address or a torrent is made for it.
struct ExportableFile {
    blob: BlobRef,
    address: IpAddr,
    _pins: Pins,
}

impl Data {
    pub(crate) fn new(store: Store, transfers: DataManager, journal: Journal, swarm: Swarm) -> Self {
        Self { store, transfers, journal, swarm, changing: Arc::default() }
    }

    pub(crate) fn transfers(&self) -> &DataManager {
        &self.transfers
    }

    /// Hands each stream that a member opens for data to the threads for data.
    pub(crate) async fn serve(self, mut streams: mpsc::Receiver<(Member, Stream)>) {
        while let Some((member, stream)) = streams.recv().await {
            self.transfers.serve(self.swarm.transfer_peer(&member), Box::new(stream));
        }
    }

    /// Whether other members may need this node for data that was put here.
    pub(super) async fn is_offering_any(&self) -> bool {
        self.swarm.credentials().is_in_a_grid() && self.journal.call(published::any).await.unwrap_or(true)
    }

    pub(crate) async fn publish(
        &self,
        publication: Publication,
        user: String,
        quota: Option<Size>,
    ) -> Result<Published> {
        let Publication { input, grid } = publication;
        let Content::Blob(root) = *input.content() else { refuse!("only a whole blob can be published") };
        let scope = self.scope_named(grid.as_deref())?;
        let size = input.bytes();
        let store = self.store.clone();
        let mut hold = blocking(move || {
            let blobs = Restorer::new(&store).blobs(&input).map_err(refused)?;
            let hold = hold_uploaded(&store, blobs)?;
            if matches!(input, Input::File { .. }) && is_folder_listing(&store, root)? {
                refuse!("the file is one of troc's folder listings, so its digest names that folder");
            }
            Ok(hold)
        })
        .await?;

        let changing = self.changing.lock().await;
        let blobs = Vec::from_iter(hold.blobs().iter().copied());
        let to_record = blobs.clone();
        let recording = self.journal.call(move |db| {
            let newly_held = published::insert(db, root.digest, scope, &user, to_record)?;
            disk_use::check_quota(db, &user, quota).map(|()| newly_held)
        });
        let newly_held = recording.await?;
        hold.persist(&newly_held);
        let store = self.store.clone();
        blocking(move || {
            for blob in blobs {
                store.share(blob, scope)?;
            }
            Ok(flush_scopes(&store)?)
        })
        .await?;
        drop(changing);

        self.transfers.announce(root, scope).await;
        Ok(Published { digest: root.digest, size })
    }

    /// The scope that `--grid` asks for. `None` means this site,
    /// and an empty name means the node's only grid.
    fn scope_named(&self, grid: Option<&str>) -> Result<Scope> {
        let Some(name) = grid else { return Ok(Scope::Site) };
        let name = Some(name).filter(|name| !name.is_empty());
        Ok(Scope::Grid(self.swarm.credentials().grid(name).map_err(refused)?.grid()))
    }

    /// Stops offering a file or folder from this node, whether it was put here or is a copy.
    pub(crate) async fn withdraw(&self, digest: Digest, caller: &Caller) -> Result<()> {
        if let Some(user) = caller.restricted_to()
            && !self.journal.call(move |db| published::is_only_by(db, digest, &user)).await?
        {
            return Err(Failure::Forbidden(format!("you did not put {digest} on this node")).into());
        }
        let changing = self.changing.lock().await;
        let grids = self.swarm.credentials().grid_ids().into_iter().map(Scope::Grid);
        let scopes: Vec<Scope> = grids.chain([Scope::Site]).collect();
        let offered = self.offered_blobs(digest, &scopes).await?;
        let was_offered = !offered.is_empty();
        let removal = self.journal.call(move |db| published::remove(db, digest, offered, &scopes)).await?;
        if !was_offered && removal.released.is_empty() {
            refuse!("this node does not offer {digest}; `troc data find` shows the nodes that do");
        }
        let store = self.store.clone();
        blocking(move || {
            store.unpush(digest);
            for (blob, scope) in removal.no_longer_offered {
                store.withdraw(blob, scope);
            }
            store.release(removal.released);
            Ok(flush_scopes(&store)?)
        })
        .await?;
        drop(changing);
        until_deleted(&self.store).await;
        Ok(())
    }

    /// The blobs of a file or folder, if the cache offers it in one of these scopes.
    async fn offered_blobs(&self, digest: Digest, scopes: &[Scope]) -> Result<BTreeSet<BlobRef>> {
        let root = self.store.levels(|levels| {
            levels.find(digest).filter(|&root| levels.scopes(root).iter().any(|scope| scopes.contains(scope)))
        });
        let Some(root) = root else { return Ok(BTreeSet::new()) };
        if !has_intact(&self.store, root).await? {
            return Ok(BTreeSet::from([root]));
        }
        let store = self.store.clone();
        blocking(move || {
            let mut blobs = BTreeSet::from([root]);
            if is_folder_listing(&store, root)? {
                blobs.extend(Restorer::new(&store).tree(&Content::Blob(root))?.blobs());
            }
            Ok(blobs)
        })
        .await
    }

    /// Fetches a file or folder into the cache, where the pins keep it.
    pub(crate) async fn obtain(&self, digest: Digest) -> Result<(Input, Pins)> {
        let (mut input, pins) = self.transfers.get(digest).await?;
        if let Input::File { stamp, .. } = &mut input {
            *stamp = new_stamp();
        }
        Ok((input, pins))
    }

    /// Reads a blob that is still being fetched, and so has not been verified.
    pub(crate) fn arriving(&self, digest: Digest) -> Option<BlobReader> {
        self.transfers.arriving(digest).filter(|reader| reader.size() > 0)
    }

    pub(crate) async fn holders(&self, digest: Digest) -> Vec<HolderInfo> {
        let mut holders = self.transfers.find(digest).await;
        holders.sort_by_key(|holder| (!holder.owned, holder.node));
        holders.dedup_by_key(|holder| holder.node);
        let describe = |holder: Holder| {
            let names = self.swarm.names_of(holder.node);
            HolderInfo {
                id: holder.node,
                name: names.node,
                site: names.site,
                site_id: holder.site,
                size: holder.size,
                owned: holder.owned,
            }
        };
        holders.into_iter().map(describe).collect()
    }

    /// Has the other nodes of this site fetch a file or folder, all at once.
    pub(crate) async fn push(&self, digest: Digest) -> Result<Vec<Pushed>> {
        let (_, _pins) = self.transfers.get(digest).await?;
        let push_to = |member: Member| async move {
            let error = self.transfers.push(digest, member.id).await.err().map(|error| error.to_string());
            Pushed { id: member.id, name: member.name, error }
        };
        let members = self.swarm.site_members().await;
        Ok(futures::future::join_all(members.into_iter().map(push_to)).await)
    }

    pub(crate) async fn export_url(&self, digest: Digest, export: Export) -> Result<String> {
        let file = self.exportable_file(digest, export).await?;
        Ok(self.transfers.export_url(file.blob, file.address)?)
    }

    pub(crate) async fn export_torrent(&self, digest: Digest, export: Export) -> Result<Vec<u8>> {
        let file = self.exportable_file(digest, export).await?;
        Ok(self.transfers.export_torrent(file.blob, file.address).await?)
    }

    async fn exportable_file(&self, digest: Digest, export: Export) -> Result<ExportableFile> {
        let (input, pins) = self.transfers.get(digest).await?;
        let Input::File { content: Content::Blob(blob), .. } = input else {
            refuse!("{digest} is a folder, and only a file can be exported; put an archive of it instead");
        };
        let address = match export.address {
            Some(address) => address,
            None => self.own_ip().await.context("this node has no address; give one with --address")?,
        };
        Ok(ExportableFile { blob, address, _pins: pins })
    }

    /// The first address that this node tells members. With `network.advertise`, that may be a name.
    async fn own_ip(&self) -> Option<IpAddr> {
        for address in self.swarm.discovery().addresses().iter().filter(|address| address.is_direct()) {
            if let Some(socket) = address.resolve().await.first() {
                return Some(socket.ip());
            }
        }
        None
    }
}

/// Whether a blob is the encoded tree of a folder. This blocks.
fn is_folder_listing(store: &Store, blob: BlobRef) -> io::Result<bool> {
    let mut start = Vec::new();
    store.open_blob(blob)?.take(Tree::MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start == Tree::MAGIC)
}

/// The mode and time for a file that came without any.
fn new_stamp() -> Stamp {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Stamp { mode: 0o644, modified_ns: now.as_nanos() as i64 }
}
