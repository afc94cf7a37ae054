//! Who may have which blob.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use troc_cache::BlobReader;
use troc_model::{BlobRef, Digest, GridId, NodeId, Scope, SiteId, codec};

use crate::manager::{DataManager, Inner};
use crate::network::Peer;
use crate::wire::Request;

/// Names a [`Share`] among those of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ShareId(Digest);

impl ShareId {
    /// An id that both ends can work out from what the share is for.
    pub fn of(purpose: &impl Serialize) -> Self {
        Self(Digest::of(&codec::encode(purpose)))
    }
}

/// The right by which a node asks for a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Claim {
    /// It is of the holder's site.
    Site,
    /// It is in this grid, as the holder is.
    Grid(GridId),
    /// The origin of a share has admitted it.
    Share { origin: NodeId, id: ShareId },
}

/// Blobs that one or more shares have, each with the number of tasks that use it. Clones are the same set.
#[derive(Clone, Default)]
pub struct SharedBlobs(Arc<RwLock<HashMap<BlobRef, u64>>>);

impl SharedBlobs {
    /// Adds blobs, each with a number of further tasks that use it.
    pub fn add(&self, blobs: HashMap<BlobRef, u64>) {
        let mut all = self.0.write();
        if all.is_empty() {
            *all = blobs;
            return;
        }
        for (blob, tasks) in blobs {
            let count = all.entry(blob).or_default();
            *count = count.saturating_add(tasks);
        }
    }
}

impl From<HashMap<BlobRef, u64>> for SharedBlobs {
    fn from(blobs: HashMap<BlobRef, u64>) -> Self {
        Self(Arc::new(RwLock::new(blobs)))
    }
}

/// Who may fetch the blobs of a share.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// The nodes that have been [admitted](Share::set_reader).
    Admitted,
    /// Any member that knows the share's id, which must therefore be a secret.
    KnowersOfId,
}

pub(crate) struct ShareState {
    sets: Vec<SharedBlobs>,
    readers: Readers,
    admitted: HashSet<NodeId>,
}

impl ShareState {
    fn tasks_using(&self, blob: BlobRef) -> Option<u64> {
        self.sets.iter().find_map(|set| set.0.read().get(&blob).copied())
    }
}

/// Starts sharing sets of blobs, which may grow later.
pub fn share_sets(manager: &DataManager, id: ShareId, sets: Vec<SharedBlobs>, readers: Readers) -> Share {
    manager.0.shares.lock().insert(id, ShareState { sets, readers, admitted: HashSet::new() });
    Share { inner: manager.0.clone(), id }
}

/// Some blobs of this node that the admitted nodes may fetch, from here or from each other, until
/// this is dropped.
pub struct Share {
    inner: Arc<Inner>,
    id: ShareId,
}

impl DataManager {
    /// Whether a task of this owner, which is of this site, would find a blob here without fetching it.
    pub fn is_staged_for(&self, blob: BlobRef, owner: NodeId, site: SiteId) -> bool {
        self.0.serves_site(blob, owner, site)
    }

    /// Starts sharing blobs, each given with the number of tasks that use it.
    pub fn share(&self, id: ShareId, blobs: HashMap<BlobRef, u64>) -> Share {
        share_sets(self, id, vec![blobs.into()], Readers::Admitted)
    }
}

impl Share {
    /// Lets a node read, or stops it.
    pub fn set_reader(&self, node: NodeId, may_read: bool) {
        if let Some(share) = self.inner.shares.lock().get_mut(&self.id) {
            _ = if may_read { share.admitted.insert(node) } else { share.admitted.remove(&node) };
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.inner.shares.lock().remove(&self.id);
    }
}

/// A right that has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Right {
    pub(crate) scope: Scope,
    /// If the blob is in a share of this node, how many tasks use it.
    pub(crate) sharing: Option<u64>,
}

/// The same for a blob that is not here and for one that is not the asker's, so that it tells nothing.
pub(crate) fn refusal() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it has no such blob for this node")
}

impl Inner {
    /// How many tasks use a blob of a share, if this node may read it.
    pub(crate) fn admitted(&self, share: ShareId, blob: BlobRef, node: NodeId) -> io::Result<u64> {
        let shares = self.shares.lock();
        let share = shares
            .get(&share)
            .filter(|share| share.readers == Readers::KnowersOfId || share.admitted.contains(&node));
        share.and_then(|share| share.tasks_using(blob)).ok_or_else(refusal)
    }

    pub(crate) async fn check(&self, peer: Peer, blob: BlobRef, claim: Claim) -> io::Result<Right> {
        let own = self.network.identity();
        let (scope, sharing) = match claim {
            Claim::Site if peer.site == own.site => (Scope::Site, None),
            Claim::Grid(grid) if self.network.shared_grids(peer.node).contains(&grid) => {
                (Scope::Grid(grid), None)
            }
            Claim::Site | Claim::Grid(_) => return Err(refusal()),
            Claim::Share { origin, id } if origin == own.node => {
                (Scope::Jobs(own.site), Some(self.admitted(id, blob, peer.node)?))
            }
            Claim::Share { origin, .. } if origin == peer.node => (Scope::Jobs(peer.site), None),
            Claim::Share { origin, id } => {
                let vouch = Request::Vouch { share: id, blob, node: peer.node };
                let (origin, ()) = self.ask(origin, &vouch).await.map_err(|_| refusal())?;
                (Scope::Jobs(origin.site), None)
            }
        };
        Ok(Right { scope, sharing })
    }

    /// Whether a whole blob is here for those with this right.
    pub(crate) fn holds(&self, blob: BlobRef, right: Right) -> bool {
        self.store.levels(|levels| match right.sharing {
            Some(_) => levels.contains(blob),
            None => levels.scopes(blob).contains(&right.scope),
        })
    }

    /// Reads a blob that is here, or on its way here, for those with this right.
    pub(crate) fn reader(&self, blob: BlobRef, right: Right) -> io::Result<BlobReader> {
        // A download is published before it stops being listed, so this order misses neither.
        let arriving = self
            .downloads
            .lock()
            .get(&blob)
            .filter(|download| download.scope == Some(right.scope))
            .map(|d| d.reader.clone());
        match self.holds(blob, right) {
            true => self.store.reader(blob),
            false => arriving.ok_or_else(refusal),
        }
    }

    /// Whether a task of this owner and site may use a blob that is here. If not, the site must send it.
    pub(crate) fn serves_site(&self, blob: BlobRef, owner: NodeId, site: SiteId) -> bool {
        let (own, grids) = (self.network.identity(), self.network.shared_grids(owner));
        let serves = |scope: &Scope| match *scope {
            Scope::Site => site == own.site,
            Scope::Grid(grid) => grids.contains(&grid),
            Scope::Jobs(sender) => sender == site,
        };
        let is_own_input = || {
            let has_blob =
                |share: &ShareState| share.readers == Readers::Admitted && share.tasks_using(blob).is_some();
            site == own.site && self.shares.lock().values().any(has_blob)
        };
        let (is_here, is_sent) =
            self.store.levels(|levels| (levels.contains(blob), levels.scopes(blob).iter().any(serves)));
        is_sent || is_here && is_own_input()
    }

    /// The key under which holders announce a blob. Those outside the scope cannot work it out.
    pub(crate) fn provider_key(&self, digest: Digest, scope: Scope) -> Digest {
        provider_key(digest, scope, self.network.identity().site_secret)
    }
}

pub(crate) fn provider_key(digest: Digest, scope: Scope, site_secret: Digest) -> Digest {
    let secret = match scope {
        Scope::Grid(grid) => Digest(grid.0),
        Scope::Site | Scope::Jobs(_) => site_secret,
    };
    Digest::of(&codec::encode(&("troc provider 1", secret, scope, digest)))
}
