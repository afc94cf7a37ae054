//! Who fetches a blob from whom. This does no IO: it takes what receivers say and the time, and
//! gives their directions.
//!
//! Where several receivers want the blob at once, they form a *swarm*, in which each takes pieces from its
//! neighbours. The others sit in *chains*: a lone receiver, receivers that are held to FTP, and released nodes.
//! The head of a chain fetches from one holder by FTP, or from several by librqbit. Each of the others fetches
//! by FTP from the one before it, while the bytes are still arriving there.

mod pace;
mod placement;
mod route;
mod swarming;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::internal::Instant;
use troc_model::{BlobRef, Digest, NodeId, SiteId};

pub use self::route::{Direction, Receiver, Route, SwarmWish, Way, Wishes};
use self::swarming::{Hashing, Stage};
pub use self::terms::Terms;
use crate::progress::bytes_per_second;
use crate::roster::Roster;
use crate::{Offer, Prefer, Progress, Protocol};

const MAX_HOLDERS: usize = 256;
const SHUN_TIME: Duration = Duration::from_secs(60);
/// After this many failed routes, the receiver is taken to be the problem, and gets a chain of its own.
const FAILURES_UNTIL_ALONE: u32 = 3;
const MAX_FAILURES: u32 = 16;

/// Names a receiver within its crowd.
pub type SeatId = u64;

/// How well a receiver has done. Worse receivers sit further back in their chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Good,
    PoorSource,
    Slow,
}

struct Seat {
    receiver: Receiver,
    stage: Stage,
    rank: Rank,
    route: Option<Route>,
    /// The current route failed, so the next route is sent even if it is the same.
    needs_route: bool,
    failures: u32,
    /// The holders that did not work for this receiver.
    avoids: BTreeSet<NodeId>,
    /// All sources of this receiver so far, which are the suspects if its bytes are wrong.
    used: BTreeSet<NodeId>,
    pace: pace::Pace,
    /// When the receiver got its first route, and how many bytes it had then.
    start: Option<Sample>,
}

/// How many bytes a receiver had at one moment.
#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    received: u64,
}

impl Seat {
    fn note_start(&mut self, now: Instant) {
        self.start.get_or_insert(Sample { at: now, received: self.receiver.received });
    }

    /// `neighbours` are those that it has in the swarm.
    fn progress(&self, blob: BlobRef, received: u64, neighbours: Vec<NodeId>, now: Instant) -> Progress {
        let by_swarm = (self.stage != Stage::Outside).then_some(Protocol::Bittorrent);
        let rate = |start: Sample| bytes_per_second(received.saturating_sub(start.received), now - start.at);
        Progress {
            digest: blob.digest,
            size: blob.size,
            received,
            to: self.receiver.node,
            from: self.route.as_ref().map_or(neighbours, |route| route.sources.clone()),
            protocol: self.route.as_ref().map(|route| route.way.protocol()).or(by_swarm),
            bytes_per_second: self.start.map_or(0, rate),
        }
    }

    fn can_torrent(&self) -> bool {
        self.receiver.wishes.can_torrent && self.receiver.offer != Offer::Ftp
    }

    fn insists_on_torrent(&self) -> bool {
        self.can_torrent()
            && (self.receiver.wishes.prefer == Prefer::Bittorrent || self.receiver.offer == Offer::Bittorrent)
    }
}

struct Chain {
    /// The holders from which the head fetches.
    sources: Vec<NodeId>,
    /// Whether the head fetches by BitTorrent.
    torrent: bool,
    seats: Vec<SeatId>,
    /// Whether other receivers may join the chain.
    open: bool,
    /// Whether a second node has had a turn at the head.
    probed: bool,
}

#[derive(Default)]
struct Holder {
    site: Option<SiteId>,
    shunned_until: Option<Instant>,
}

impl Holder {
    fn is_trusted(&self, now: Instant) -> bool {
        self.shunned_until.is_none_or(|until| until <= now)
    }
}

/// The receivers and holders of one blob, as one holder knows them. That holder is their *tracker*.
///
/// After every call that changes the crowd, send the receivers what [`take_news`](Self::take_news) gives.
pub struct Crowd {
    size: u64,
    origin: NodeId,
    /// Whether the origin's uplink is to be spared, as an owner has other files to send.
    spares_origin: bool,
    holders: BTreeMap<NodeId, Holder>,
    seats: BTreeMap<SeatId, Seat>,
    chains: Vec<Chain>,
    /// The receivers that are in no chain, and not in the swarm.
    waiting: Vec<SeatId>,
    next_seat: SeatId,
    rates: pace::Rates,
    hashing: Hashing,
    /// This is `None` while no receiver is in the swarm.
    roster: Option<Roster>,
    news: Vec<(SeatId, Direction)>,
}

impl Crowd {
    fn new(size: u64, origin: NodeId, origin_site: SiteId, spares_origin: bool) -> Self {
        Self {
            size,
            origin,
            spares_origin,
            holders: [(origin, Holder { site: Some(origin_site), ..Holder::default() })].into(),
            seats: BTreeMap::new(),
            chains: Vec::new(),
            waiting: Vec::new(),
            next_seat: 0,
            rates: pace::Rates::default(),
            hashing: Hashing::default(),
            roster: None,
            news: Vec::new(),
        }
    }

    /// What to tell which receiver, in order.
    pub fn take_news(&mut self) -> Vec<(SeatId, Direction)> {
        std::mem::take(&mut self.news)
    }

    /// How far each receiver of the blob with this digest is.
    pub(crate) fn transfers(&self, digest: Digest, now: Instant) -> impl Iterator<Item = Progress> {
        let mut neighbours: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
        for (receiver, neighbour) in self.roster.iter().flat_map(Roster::neighbours) {
            neighbours.entry(receiver).or_default().push(neighbour);
        }
        self.seats.values().map(move |seat| {
            let neighbours = neighbours.remove(&seat.receiver.node).unwrap_or_default();
            seat.progress(BlobRef { digest, size: self.size }, seat.receiver.received, neighbours, now)
        })
    }

    /// How far one receiver is, unless it has left the crowd.
    pub(crate) fn transfer(&self, id: SeatId, digest: Digest, now: Instant) -> Option<Progress> {
        self.transfer_with(self.seats.get(&id)?.receiver.received, id, digest, now)
    }

    /// The progress of a receiver that has the whole blob, although it may not have reported that.
    pub(crate) fn whole_transfer(&self, id: SeatId, digest: Digest, now: Instant) -> Option<Progress> {
        self.transfer_with(self.size, id, digest, now)
    }

    fn transfer_with(&self, received: u64, id: SeatId, digest: Digest, now: Instant) -> Option<Progress> {
        let seat = self.seats.get(&id)?;
        let pairs = self.roster.iter().flat_map(Roster::neighbours);
        let neighbours =
            pairs.filter(|&(receiver, _)| receiver == seat.receiver.node).map(|(_, neighbour)| neighbour);
        Some(seat.progress(BlobRef { digest, size: self.size }, received, neighbours.collect(), now))
    }

    /// A node is said to have the whole blob.
    pub fn add_holder(&mut self, node: NodeId, site: Option<SiteId>) {
        let is_receiving = self.seats.values().any(|seat| seat.receiver.node == node);
        if !is_receiving && (self.holders.len() < MAX_HOLDERS || self.holders.contains_key(&node)) {
            let holder = self.holders.entry(node).or_default();
            holder.site = site.or(holder.site);
            if holder.shunned_until.is_none() {
                self.roster.iter_mut().for_each(|roster| roster.add_holder(node));
            }
        }
    }

    /// A receiver asks for a route.
    pub fn join(&mut self, receiver: Receiver, now: Instant) -> SeatId {
        if self.seats.is_empty() {
            self.rates = pace::Rates::default();
        }
        if receiver.node != self.origin {
            self.remove_holder(receiver.node);
        }
        // A receiver may be back before the tracker has noticed that it left.
        if let Some((&stale, _)) = self.seats.iter().find(|(_, seat)| seat.receiver.node == receiver.node) {
            self.dismiss(stale);
        }
        self.next_seat += 1;
        let seat = Seat {
            pace: pace::Pace::new(now),
            receiver,
            stage: Stage::Outside,
            rank: Rank::Good,
            route: None,
            needs_route: false,
            failures: 0,
            avoids: BTreeSet::new(),
            used: BTreeSet::new(),
            start: None,
        };
        self.seats.insert(self.next_seat, seat);
        self.waiting.push(self.next_seat);
        self.update_routes(now);
        self.next_seat
    }

    /// The receiver has gone, without the blob.
    pub fn leave(&mut self, id: SeatId, now: Instant) {
        self.remove_seat(id);
        self.update_routes(now);
    }

    /// The receiver has verified the blob, and so is the holder for the receivers behind it.
    pub fn done(&mut self, id: SeatId, now: Instant) {
        let Some(Seat { receiver, .. }) = self.seats.remove(&id) else { return };
        self.holders.entry(receiver.node).or_default().site = Some(receiver.site);
        if receiver.swarm_wish.is_some() {
            self.roster.iter_mut().for_each(|roster| roster.add_holder(receiver.node));
        }
        if let Some((chain, position)) = self.position(id) {
            let Chain { seats, open, .. } = &mut self.chains[chain];
            let rest = Chain {
                sources: vec![receiver.node],
                torrent: false,
                seats: seats.split_off(position + 1),
                open: *open,
                probed: true,
            };
            self.chains.push(rest);
        }
        self.leave(id, now);
    }

    /// The receiver's bytes were wrong. A relay only passes on what it got, so the suspects are
    /// the sources that claim to have verified their copies.
    pub(crate) fn corrupt(&mut self, id: SeatId, now: Instant) {
        for node in self.seats.get(&id).map(|seat| seat.used.clone()).unwrap_or_default() {
            self.shun(node, now);
        }
        self.leave(id, now);
    }

    /// The receiver cannot use the route with this serial.
    pub fn failed(&mut self, id: SeatId, serial: u32, now: Instant) {
        let place = self.position(id);
        let Some(seat) = self.seats.get_mut(&id) else { return };
        let Some(route) = seat.route.clone().filter(|route| route.serial == serial) else { return };
        seat.failures += 1;
        seat.needs_route = true;
        let failures = seat.failures;
        match place {
            _ if failures >= MAX_FAILURES => self.dismiss(id),
            Some((chain, 0)) if route.way == Way::Torrent => {
                // If the origin or a second try fails too, BitTorrent itself does not work for this receiver.
                seat.receiver.wishes.can_torrent &= failures == 1 && !route.sources.contains(&self.origin);
                if seat.receiver.wishes.can_torrent {
                    seat.avoids.extend(&route.sources);
                }
                self.disband(chain);
            }
            Some((chain, 0)) => {
                // The origin may be the only holder, so it gets a second chance.
                if route.sources[0] != self.origin || failures > 1 {
                    seat.avoids.insert(route.sources[0]);
                    self.shun(route.sources[0], now);
                }
                self.disband(chain);
            }
            Some((chain, position)) if failures < FAILURES_UNTIL_ALONE => {
                self.set_rank(self.chains[chain].seats[position - 1], Rank::PoorSource);
            }
            _ => {
                self.unseat(id);
                self.waiting.push(id);
            }
        }
        self.update_routes(now);
    }

    /// Forgets a holder that has lost its copy. The chains that it fed are placed anew, as it might
    /// otherwise join one of them and wait for bytes from itself.
    fn remove_holder(&mut self, node: NodeId) {
        self.holders.remove(&node);
        self.roster.iter_mut().for_each(|roster| roster.remove(node));
        for chain in self.chains.iter_mut().filter(|chain| chain.sources.contains(&node)) {
            self.waiting.append(&mut chain.seats);
        }
    }

    fn shun(&mut self, node: NodeId, now: Instant) {
        if let Some(holder) = self.holders.get_mut(&node) {
            holder.shunned_until = Some(now + SHUN_TIME);
        }
    }

    /// The index of a receiver's chain, and its position in that chain.
    fn position(&self, id: SeatId) -> Option<(usize, usize)> {
        let position = |chain: &Chain| chain.seats.iter().position(|&seat| seat == id);
        self.chains.iter().enumerate().find_map(|(index, chain)| Some((index, position(chain)?)))
    }

    fn unseat(&mut self, id: SeatId) {
        self.waiting.retain(|&seat| seat != id);
        let Some((chain, position)) = self.position(id) else { return };
        self.chains[chain].seats.remove(position);
        if position == 0 && self.chains[chain].torrent {
            // The next in line may not be able to take over a torrent.
            self.disband(chain);
        }
    }

    fn remove_seat(&mut self, id: SeatId) {
        self.unseat(id);
        if let (Some(seat), Some(roster)) = (self.seats.remove(&id), &mut self.roster) {
            roster.remove(seat.receiver.node);
        }
    }

    fn dismiss(&mut self, id: SeatId) {
        self.remove_seat(id);
        self.news.push((id, Direction::NoSource));
    }

    /// Has a chain's receivers placed anew. They are taken in order, so most keep their sources.
    fn disband(&mut self, chain: usize) {
        self.waiting.append(&mut self.chains[chain].seats);
    }

    /// Gives a receiver a rank, and moves it behind all receivers of a better rank.
    fn set_rank(&mut self, id: SeatId, rank: Rank) {
        if let Some(seat) = self.seats.get_mut(&id) {
            seat.rank = rank;
        }
        if let Some((chain, position)) = self.position(id) {
            let Chain { seats, torrent, .. } = &mut self.chains[chain];
            seats.sort_by_key(|seat| self.seats[seat].rank);
            if position == 0 && *torrent && seats[0] != id {
                self.disband(chain);
            }
        }
    }
}
