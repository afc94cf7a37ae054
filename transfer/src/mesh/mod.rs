//! Who sends which piece to whom. This does no IO: it takes what neighbours say and the time, and gives actions.
//!
//! A *torrent* is a node's part in the swarm of one blob. A node has one *mesh* for all its torrents, as they
//! share its links. The sender chooses: while its uplink has room, it offers its rarest pieces to a neighbour
//! that lacks them. The receiver requests one, unless it has no room or all are on their way already. So
//! every uplink stays full, and a slow one holds up little.
//!
//! A node takes a piece from a far neighbour only if no near neighbour has it or is getting it. So a blob
//! crosses a slow link about once.

mod layout;
mod link;
mod message;
mod piece_set;
mod piece_times;
mod receiving;
mod sending;
#[cfg(test)]
mod tests;
mod torrent;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use troc_model::internal::Instant;

pub use self::layout::Layout;
pub(crate) use self::layout::{LARGE_PIECE_BYTES, MAX_PIECES};
use self::link::Link;
pub use self::message::{Action, Distance, LinkId, Message, Probe, TorrentId};
pub use self::piece_set::PieceSet;
use self::piece_times::PieceTimes;
use self::torrent::Torrent;
use self::window::{Window, blend};

/// How often a mesh must be told the time.
pub const MESH_TICK: Duration = Duration::from_millis(100);
/// The most neighbours that a node has in one torrent.
pub const MAX_NEIGHBOURS: usize = 32;

/// How long a round trip is taken to wait in queues, until that has been measured.
const ASSUMED_QUEUE_TIME: Duration = Duration::from_millis(20);

/// How long a download from a swarm may get no byte. A neighbour passes on only whole pieces, so large ones
/// need longer than `transfer.stall_timeout`.
pub fn swarm_patience(stall_timeout: Duration, layout: Layout) -> Duration {
    const BYTES_PER_TIMEOUT: u64 = 256 << 10;
    stall_timeout.saturating_mul(1 + (layout.piece_bytes() / BYTES_PER_TIMEOUT) as u32)
}

/// A node's part in all its swarms.
///
/// After every call that changes it, carry out what [`take_actions`](Self::take_actions) gives.
pub struct Mesh {
    links: BTreeMap<LinkId, Link>,
    torrents: BTreeMap<TorrentId, Torrent>,
    torrents_added: u64,
    uploads: Window,
    downloads: Window,
    /// How long a round trip to a near node has lately waited, in queues and for processors.
    queue_time: Duration,
    send_times: PieceTimes,
    receive_times: PieceTimes,
    /// The neighbours that have been told `Busy`, and wait for `Ready`. The one that has waited longest is first.
    turned_away: VecDeque<(LinkId, TorrentId)>,
    rng: fastrand::Rng,
    actions: Vec<Action>,
}

impl Mesh {
    /// A mesh with no link and no torrent. The seed decides its random choices.
    pub fn new(seed: u64) -> Self {
        Self {
            links: BTreeMap::new(),
            torrents: BTreeMap::new(),
            torrents_added: 0,
            uploads: Window::new(sending::ALLOWANCE),
            downloads: Window::new(receiving::ALLOWANCE),
            queue_time: ASSUMED_QUEUE_TIME,
            send_times: PieceTimes::default(),
            receive_times: PieceTimes::default(),
            turned_away: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
            actions: Vec::new(),
        }
    }

    /// What is to be done, in order.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// A connection to another node has opened.
    pub fn add_link(&mut self, link: LinkId, now: Instant) {
        self.links.insert(link, Link::new(now));
        self.ping_if_due(link, now);
    }

    /// A connection has ended, or its node has sent a wrong piece.
    pub fn remove_link(&mut self, link: LinkId, now: Instant) {
        self.links.remove(&link);
        if self.links.is_empty() {
            // The node may be on another network by the time of its next swarm.
            self.send_times = PieceTimes::default();
            self.receive_times = PieceTimes::default();
        }
        for id in Vec::from_iter(self.torrents.keys().copied()) {
            self.lose_neighbour(link, id);
        }
        self.make_offers(now);
    }

    /// Starts to take part in a swarm, with these pieces. A torrent with the same id is removed first.
    pub fn add_torrent(&mut self, id: TorrentId, layout: Layout, have: PieceSet, now: Instant) {
        self.remove_torrent(id, now);
        self.torrents_added += 1;
        self.torrents.insert(id, Torrent::new(layout, have, self.torrents_added, now));
    }

    /// Leaves a swarm.
    pub fn remove_torrent(&mut self, id: TorrentId, now: Instant) {
        for link in Vec::from_iter(self.neighbours(id)) {
            self.actions.push(Action::Send(link, id, Message::Leave));
            self.forget_neighbour(link, id);
        }
        self.torrents.remove(&id);
        self.make_offers(now);
    }

    /// Makes the node at the other end of a link a neighbour in a torrent. Both nodes must do so.
    /// Gives false if there is no such link or torrent, or no room.
    pub fn meet(&mut self, link: LinkId, id: TorrentId) -> bool {
        let (Some(measured), Some(torrent)) = (self.links.get(&link), self.torrents.get_mut(&id)) else {
            return false;
        };
        if torrent.neighbours.contains_key(&link) {
            return true;
        } else if torrent.neighbours.len() >= MAX_NEIGHBOURS {
            return false;
        }
        self.actions.push(Action::Send(link, id, torrent.add_neighbour(link, measured.distance)));
        if torrent.have.is_full() {
            self.actions.push(Action::Send(link, id, Message::Complete));
        }
        self.update_distance(link);
        true
    }

    /// Stops being a neighbour of a node in one torrent.
    pub fn part(&mut self, link: LinkId, id: TorrentId, now: Instant) {
        if self.forget_neighbour(link, id) {
            self.actions.push(Action::Send(link, id, Message::Leave));
            if self.torrents_over(link) == 0 {
                self.actions.push(Action::Close(link));
            }
            self.make_offers(now);
        }
    }

    /// The links to a torrent's neighbours.
    pub fn neighbours(&self, id: TorrentId) -> impl Iterator<Item = LinkId> {
        self.torrents.get(&id).into_iter().flat_map(|torrent| torrent.neighbours.keys().copied())
    }

    /// In how many torrents a link leads to a neighbour.
    pub fn torrents_over(&self, link: LinkId) -> usize {
        self.torrents.values().filter(|torrent| torrent.neighbours.contains_key(&link)).count()
    }

    /// Whether this node is in a swarm with another node that is still receiving.
    pub fn has_company(&self) -> bool {
        self.torrents
            .values()
            .flat_map(|torrent| torrent.neighbours.values())
            .any(|neighbour| !neighbour.is_complete)
    }

    /// The pieces of a torrent that are here.
    pub fn pieces(&self, id: TorrentId) -> Option<&PieceSet> {
        self.torrents.get(&id).map(|torrent| &torrent.have)
    }

    /// How many bytes a second this node has lately sent in all.
    pub(crate) fn upload_rate(&self, now: Instant) -> f64 {
        [Distance::Near, Distance::Far]
            .iter()
            .map(|&distance| self.uploads.bytes_per_second(distance, now))
            .sum()
    }

    /// A probe has arrived.
    pub fn on_probe(&mut self, link: LinkId, probe: Probe, now: Instant) {
        let Some(measured) = self.links.get_mut(&link) else { return };
        match probe {
            Probe::Ping(best_send_time) => {
                measured.on_ping(best_send_time);
                self.actions.push(Action::Probe(link, Probe::Pong));
            }
            Probe::Pong => {
                let is_first = measured.round_trip.is_none();
                let Some(round_trip) = measured.on_pong(now) else { return };
                self.note_round_trip(link, round_trip);
                self.ping_if_due(link, now);
                if is_first {
                    self.make_offers(now);
                }
            }
        }
    }

    /// A message has arrived. One from a node that is no neighbour is ignored.
    pub fn on_message(&mut self, link: LinkId, id: TorrentId, message: Message, now: Instant) {
        let Some(torrent) = self.torrents.get_mut(&id) else { return };
        let Some(neighbour) = torrent.neighbours.get_mut(&link) else { return };
        match message {
            Message::Unwanted(pieces) => {
                return pieces.into_iter().for_each(|piece| torrent.note_unwanted(link, piece));
            }
            Message::Offer(pieces) => return self.answer_offer(link, id, &pieces, now),
            Message::Bitfield(bitfield) => torrent.note_bitfield(link, &bitfield),
            Message::Request(piece) => self.on_answer(link, id, Some(piece), now),
            Message::Decline => self.on_answer(link, id, None, now),
            Message::Busy => {
                neighbour.is_busy = true;
                self.on_answer(link, id, None, now);
            }
            Message::Ready => neighbour.is_busy = false,
            Message::Have(piece) => self.on_delivered(link, id, piece, now),
            Message::Complete => {
                neighbour.is_complete = true;
                self.drop_complete_neighbours(id);
            }
            Message::Leave => self.lose_neighbour(link, id),
        }
        self.make_offers(now);
    }

    /// Time has passed. Call it every [`MESH_TICK`].
    pub fn tick(&mut self, now: Instant) {
        let best_send_time = self.send_times.best;
        for (&id, link) in &mut self.links {
            self.actions.extend(link.ping_if_due(best_send_time, now).map(|ping| Action::Probe(id, ping)));
        }
        let has_overdue_uploads = self.mark_overdue_uploads(now);
        self.want_overdue_pieces_again(now);
        for id in Vec::from_iter(self.torrents.keys().copied()) {
            self.check_backlog(id, now);
            if self.torrents.get_mut(&id).is_some_and(|torrent| std::mem::take(&mut torrent.may_have_news)) {
                for link in Vec::from_iter(self.neighbours(id)) {
                    self.send_news(link, id);
                }
            }
        }
        self.invite_offers(usize::MAX, now);
        if has_overdue_uploads {
            self.make_offers(now);
        }
    }

    fn ping_if_due(&mut self, id: LinkId, now: Instant) {
        let best_send_time = self.send_times.best;
        let ping = self.links.get_mut(&id).and_then(|link| link.ping_if_due(best_send_time, now));
        self.actions.extend(ping.map(|ping| Action::Probe(id, ping)));
    }

    fn note_round_trip(&mut self, link: LinkId, time: Duration) {
        if let Some(waited) = self.links.get_mut(&link).and_then(|measured| measured.note_round_trip(time)) {
            self.queue_time = blend(Some(self.queue_time), waited);
        }
        self.update_distance(link);
    }

    /// Judges a link's distance, and passes that on to its torrents and their trackers.
    fn update_distance(&mut self, link: LinkId) {
        let Some(measured) = self.links.get_mut(&link) else { return };
        measured.judge(self.queue_time);
        let (distance, settled) = (measured.distance, measured.settled_distance());
        for (&id, torrent) in &mut self.torrents {
            let Some(neighbour) = torrent.neighbours.get_mut(&link) else { continue };
            if settled.is_some() && std::mem::replace(&mut neighbour.reported, settled) != settled {
                self.actions.push(Action::Report(link, id, settled));
            }
            if std::mem::replace(&mut neighbour.distance, distance) != distance {
                neighbour.is_spared = distance == Some(Distance::Far);
                torrent.recount_nearby();
            }
        }
    }

    fn send_news(&mut self, link: LinkId, id: TorrentId) {
        let news = self.torrents.get_mut(&id).and_then(|torrent| torrent.news_for(link));
        self.actions.extend(news.map(|news| Action::Send(link, id, news)));
    }

    /// Sends a message, after any news of which pieces are not to be offered. That news would otherwise wait
    /// for the next tick, and costs no further packet now.
    fn send(&mut self, link: LinkId, id: TorrentId, message: Message) {
        self.send_news(link, id);
        self.actions.push(Action::Send(link, id, message));
    }

    /// Two nodes that both have every piece part without a word, as each knows that of the other.
    fn drop_complete_neighbours(&mut self, id: TorrentId) {
        let Some(torrent) = self.torrents.get(&id).filter(|torrent| torrent.have.is_full()) else { return };
        let complete = torrent.neighbours.iter().filter(|(_, neighbour)| neighbour.is_complete);
        for link in Vec::from_iter(complete.map(|(&link, _)| link)) {
            self.forget_neighbour(link, id);
        }
    }

    fn lose_neighbour(&mut self, link: LinkId, id: TorrentId) {
        if self.forget_neighbour(link, id) {
            self.actions.push(Action::Report(link, id, None));
        }
    }

    /// Gives false if the node was no neighbour.
    fn forget_neighbour(&mut self, link: LinkId, id: TorrentId) -> bool {
        if self.torrents.get_mut(&id).and_then(|torrent| torrent.remove_neighbour(link)).is_none() {
            return false;
        }
        while self.uploads.take(|upload| (upload.link, upload.torrent) == (link, id)).is_some() {}
        while let Some(lost) = self.downloads.take(|download| (download.link, download.torrent) == (link, id))
        {
            self.want_again(id, lost.piece);
        }
        self.turned_away.retain(|&waiting| waiting != (link, id));
        true
    }
}
