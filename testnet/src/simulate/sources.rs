//! The connections over which a download follows one route.

use troc_model::BlobRef;
use troc_model::internal::Instant;
use troc_transfer::internal::{Route, Way};

use super::downloads::{Download, DownloadKey};
use super::links::{Cargo, Flow};
use super::network::Reach;
use super::node::index_of;
use super::world::World;

/// A route that a download is following.
pub(super) struct Transfer {
    pub(super) route: Route,
    /// This is `None` until every source of the route has answered.
    sources: Option<Vec<Source>>,
    pub(super) last_moved: Instant,
}

struct Source {
    node: usize,
    /// The connection breaks when this life of the node ends.
    life: u64,
    /// How many bytes the node has had. It keeps the file open, so an eviction does not end the transfer.
    available: u64,
}

impl Transfer {
    pub(super) fn new(route: Route, now: Instant) -> Self {
        Self { route, sources: None, last_moved: now }
    }
}

impl World<'_> {
    /// Connects to a route's sources, and drops each source that has failed. Returns false if the
    /// route has no source left, or has stalled.
    pub(super) fn check_sources(
        &self,
        key: DownloadKey,
        download: &Download,
        transfer: &mut Transfer,
    ) -> bool {
        if transfer.sources.is_none() {
            transfer.sources = self.connect(key, download, &transfer.route);
        }
        if let Some(sources) = &mut transfer.sources {
            sources.retain_mut(|source| {
                let bytes = self.bytes_at(source.node, key.blob, download.origin);
                match self.reach_life(key.receiver, source.node, source.life) {
                    Reach::Open => source.available = bytes.unwrap_or(0).max(source.available),
                    Reach::Silent => return true,
                    Reach::Refused => return false,
                }
                bytes.is_some() || source.available == key.blob.size
            });
        }
        let has_stalled = self.now > transfer.last_moved + self.policy.stall_timeout.0;
        !has_stalled && transfer.sources.as_ref().is_none_or(|sources| !sources.is_empty())
    }

    /// Gives the sources that will send, or `None` while an answer is missing. Each source asks
    /// the origin whether the receiver may read, and the origin also describes a torrent.
    fn connect(&self, key: DownloadKey, download: &Download, route: &Route) -> Option<Vec<Source>> {
        let is_torrent = route.way == Way::Torrent;
        let mut sources = Vec::new();
        for node in route.sources.iter().copied().map(index_of) {
            let mut hops = vec![self.reach(key.receiver, node), self.reach(node, download.origin)];
            if is_torrent {
                hops.insert(0, self.reach(key.receiver, download.origin));
            }
            match hops.into_iter().find(|&reach| reach != Reach::Open) {
                Some(Reach::Silent) => return None,
                Some(_) => continue,
                None => {}
            }
            if let Some(available) = self.bytes_at(node, key.blob, download.origin)
                && (available == key.blob.size || !is_torrent)
                && self.may_read(key.receiver, download)
            {
                sources.push(Source { node, life: self.nodes[node].life, available });
            }
        }
        Some(sources)
    }

    /// How much of a blob a node can pass on, if it has the blob or is downloading it.
    fn bytes_at(&self, node: usize, blob: BlobRef, origin: usize) -> Option<u64> {
        if node == origin || self.nodes[node].cache.contains(blob) {
            return Some(blob.size);
        }
        let download = self.downloads.get(&DownloadKey { receiver: node, blob })?;
        // What a swarm has brought is not in order.
        Some(if download.swarm.is_some() { 0 } else { download.received })
    }

    /// What each source that can be reached would send in this slice.
    pub(super) fn flows(&self) -> Vec<Flow> {
        let mut flows = Vec::new();
        for (&key, download) in &self.downloads {
            let Some(Transfer { sources: Some(sources), .. }) = &download.transfer else { continue };
            let mut missing = key.blob.size - download.received;
            for source in sources.iter().filter(|source| self.connects(key.receiver, source.node)) {
                let ahead = source.available.saturating_sub(download.received);
                let wanted = ahead.div_ceil(sources.len() as u64).min(missing);
                missing -= wanted;
                flows.push(Flow {
                    source: source.node,
                    receiver: key.receiver,
                    cargo: Cargo::InOrder(key.blob),
                    wanted,
                    moved: 0,
                });
            }
        }
        flows
    }
}
