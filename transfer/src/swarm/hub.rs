//! A node's mesh, joined to its links and its torrents' files.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use troc_model::internal::Instant;
use troc_model::{BlobRef, NodeId};

use super::frames::Frame;
use super::torrent::Torrent;
use crate::clock;
use crate::manager::Inner;
use crate::mesh::{Action, Distance, LARGE_PIECE_BYTES, LinkId, MESH_TICK, Mesh, PieceSet, TorrentId};

/// A link that no torrent uses is kept this long, and so is a whole torrent that has no neighbour.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// Links and whole torrents are looked over this often.
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// A node that has this many torrents starts to seed no further one.
const MAX_TORRENTS: usize = 256;
/// Compressed pieces are kept as they came, up to this size in all, so that passing them on costs no compressing.
const MAX_PACKED_BYTES: usize = 16 << 20;

/// A frame for a link, and the torrent that it is about.
pub(super) type Outgoing = (Option<TorrentId>, Frame);

/// A link's tasks end when this is dropped.
pub(super) struct Link {
    pub(super) node: NodeId,
    pub(super) messages: mpsc::Sender<Outgoing>,
    pub(super) uploads: mpsc::Sender<(TorrentId, u32)>,
    /// The torrents for which this node has sent `Open`, and awaits the answer.
    pub(super) opening: BTreeSet<TorrentId>,
    pub(super) used_at: Instant,
    pub(super) _task: AbortOnDropHandle<()>,
}

struct Entry {
    torrent: Arc<Torrent>,
    used_at: Instant,
}

pub(super) struct State {
    pub(super) mesh: Mesh,
    pub(super) links: HashMap<LinkId, Link>,
    pub(super) links_made: LinkId,
    torrents: HashMap<TorrentId, Entry>,
    packed: LruCache<(TorrentId, u32), Bytes>,
    packed_bytes: usize,
    is_ticking: bool,
}

pub(crate) struct Hub(Mutex<State>);

impl Default for Hub {
    fn default() -> Self {
        Self(Mutex::new(State {
            mesh: Mesh::new(fastrand::u64(..)),
            links: HashMap::new(),
            links_made: 0,
            torrents: HashMap::new(),
            packed: LruCache::unbounded(),
            packed_bytes: 0,
            is_ticking: false,
        }))
    }
}

impl Hub {
    /// Changes the state, and carries out what the mesh then asks for.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.0.lock();
        let now = clock::now();
        let result = change(&mut state, now);
        while let actions = state.mesh.take_actions()
            && !actions.is_empty()
        {
            actions.into_iter().for_each(|action| state.carry_out(action, now));
        }
        result
    }

    /// Leaves the swarms of a blob that has left the cache.
    pub(crate) fn forget(&self, blob: BlobRef) {
        self.change(|state, now| state.remove_whole_torrents(|entry| entry.torrent.blob == blob, now));
    }

    pub(crate) fn has_company(&self) -> bool {
        self.0.lock().mesh.has_company()
    }

    /// Ends every link.
    pub(crate) fn close_links(&self) {
        self.change(|state, now| {
            for link in Vec::from_iter(state.links.keys().copied()) {
                state.remove_link(link, now);
            }
        });
    }
}

impl State {
    pub(super) fn torrent(&self, id: TorrentId) -> Option<Arc<Torrent>> {
        self.torrents.get(&id).map(|entry| entry.torrent.clone())
    }

    /// The largest piece that a neighbour may still be sending.
    pub(super) fn largest_piece_bytes(&self) -> usize {
        let sizes = self.torrents.values().map(|entry| entry.torrent.layout.piece_bytes());
        sizes.fold(LARGE_PIECE_BYTES, u64::max) as usize
    }

    pub(super) fn add_torrent(&mut self, id: TorrentId, torrent: Arc<Torrent>, have: PieceSet, now: Instant) {
        self.mesh.add_torrent(id, torrent.layout, have, now);
        self.torrents.insert(id, Entry { torrent, used_at: now });
    }

    pub(super) fn remove_torrent(&mut self, id: TorrentId, now: Instant) {
        self.mesh.remove_torrent(id, now);
        self.torrents.remove(&id);
        if self.torrents.is_empty() {
            self.packed.clear();
            self.packed_bytes = 0;
        }
    }

    pub(super) fn is_whole(&self, id: TorrentId) -> bool {
        self.mesh.pieces(id).is_some_and(PieceSet::is_full)
    }

    /// A torrent that is not whole is removed by its download.
    fn remove_whole_torrents(&mut self, is_unwanted: impl Fn(&Entry) -> bool, now: Instant) {
        let unwanted = self.torrents.iter().filter(|&(&id, entry)| self.is_whole(id) && is_unwanted(entry));
        for id in Vec::from_iter(unwanted.map(|(&id, _)| id)) {
            self.remove_torrent(id, now);
        }
    }

    /// Whether a further torrent may be seeded. If there are too many, those with no neighbour are removed.
    pub(super) fn make_room_for_seed(&mut self, now: Instant) -> bool {
        if self.torrents.len() >= MAX_TORRENTS {
            self.remove_idle_torrents(Duration::ZERO, now);
        }
        self.torrents.len() < MAX_TORRENTS
    }

    fn remove_idle_torrents(&mut self, idle_time: Duration, now: Instant) {
        for (&id, entry) in &mut self.torrents {
            if self.mesh.neighbours(id).next().is_some() {
                entry.used_at = now;
            }
        }
        self.remove_whole_torrents(|entry| now > entry.used_at + idle_time, now);
    }

    /// The nodes that are neighbours in a torrent, each with its link.
    pub(super) fn neighbours(&self, id: TorrentId) -> impl Iterator<Item = (NodeId, LinkId)> {
        self.mesh.neighbours(id).filter_map(|link| Some((self.links.get(&link)?.node, link)))
    }

    /// Ends a link, and tells the tracker of each torrent that has used it or was about to.
    pub(super) fn remove_link(&mut self, id: LinkId, now: Instant) {
        let Some(link) = self.links.remove(&id) else { return };
        let is_used_by =
            |&&torrent: &&TorrentId| self.mesh.neighbours(torrent).any(|neighbour| neighbour == id);
        for &torrent in self.torrents.keys().filter(is_used_by).chain(&link.opening) {
            self.report(torrent, link.node, None);
        }
        self.mesh.remove_link(id, now);
    }

    pub(super) fn report(&self, id: TorrentId, node: NodeId, distance: Option<Distance>) {
        if let Some(arrival) = self.torrents.get(&id).and_then(|entry| entry.torrent.arrival.as_ref()) {
            _ = arrival.reports.try_send((node, distance));
        }
    }

    /// Queues a frame. A node that lets the queue fill up loses its link.
    pub(super) fn send(&mut self, id: LinkId, outgoing: Outgoing, now: Instant) {
        if self.links.get(&id).is_some_and(|link| link.messages.try_send(outgoing).is_err()) {
            self.remove_link(id, now);
        }
    }

    fn carry_out(&mut self, action: Action, now: Instant) {
        tracing::trace!(?action);
        match action {
            Action::Send(link, id, message) => self.send(link, (Some(id), Frame::Message(message)), now),
            Action::Probe(link, probe) => self.send(link, (None, Frame::Probe(probe)), now),
            Action::Upload(link, id, piece) => {
                if self.links.get(&link).is_some_and(|link| link.uploads.try_send((id, piece)).is_err()) {
                    self.remove_link(link, now);
                }
            }
            Action::Close(id) => {
                if self.links.get(&id).is_some_and(|link| link.opening.is_empty()) {
                    self.remove_link(id, now);
                }
            }
            Action::Report(link, id, distance) => {
                if let Some(link) = self.links.get(&link) {
                    self.report(id, link.node, distance);
                }
            }
        }
    }

    pub(super) fn packed_piece(&mut self, id: TorrentId, piece: u32) -> Option<Bytes> {
        self.packed.get(&(id, piece)).cloned()
    }

    pub(super) fn keep_packed_piece(&mut self, id: TorrentId, piece: u32, packed: Bytes) {
        self.packed_bytes += packed.len();
        self.packed_bytes -= self.packed.put((id, piece), packed).map_or(0, |replaced| replaced.len());
        while self.packed_bytes > MAX_PACKED_BYTES
            && let Some((_, oldest)) = self.packed.pop_lru()
        {
            self.packed_bytes -= oldest.len();
        }
    }

    /// Ends what has been idle, and the links to the nodes in `expelled`.
    fn tidy(&mut self, expelled: &[NodeId], now: Instant) {
        self.remove_idle_torrents(IDLE_TIME, now);
        let mut ended = Vec::new();
        for (&id, link) in &mut self.links {
            if self.mesh.torrents_over(id) > 0 {
                link.used_at = now;
            }
            ended.extend((now > link.used_at + IDLE_TIME || expelled.contains(&link.node)).then_some(id));
        }
        ended.into_iter().for_each(|id| self.remove_link(id, now));
    }
}

impl Inner {
    /// Starts the mesh's clock, which stops again once there is no link and no torrent.
    pub(super) fn keep_ticking(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_ticking, true) {
            self.runtime.spawn(self.clone().tick_until_idle());
        }
    }

    async fn tick_until_idle(self: Arc<Self>) {
        loop {
            for _ in 0..TIDY_EVERY.div_duration_f64(MESH_TICK) as u32 {
                tokio::time::sleep(MESH_TICK).await;
                self.hub.change(|state, now| state.mesh.tick(now));
            }
            let mut expelled =
                self.hub.change(|state, _| Vec::from_iter(state.links.values().map(|link| link.node)));
            expelled.retain(|&node| self.network.shared_grids(node).is_empty());
            let goes_on = self.hub.change(|state, now| {
                state.tidy(&expelled, now);
                state.is_ticking = !state.links.is_empty() || !state.torrents.is_empty();
                state.is_ticking
            });
            if !goes_on {
                return;
            }
        }
    }
}
