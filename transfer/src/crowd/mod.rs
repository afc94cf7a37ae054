//! Who fetches a blob from whom. This does no IO: it takes what receivers say and the time, and
//! gives their routes.
//!
//! Receivers sit in *chains*. The head of a chain fetches from one holder by FTP, or from several
//! by BitTorrent. Each of the others fetches by FTP from the one before it, while the bytes are
//! still arriving there. So every uplink carries about one copy, and all finish at about one time.

mod pace;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId, SiteId};

use crate::progress::bytes_per_second;
use crate::{Offer, Prefer, Progress, Protocol};

/// Under this size, setting up a relay takes longer than the bytes do.
const RELAY_BYTES: u64 = 256 << 10;
const MAX_SEEDS: usize = 4;
const MAX_HOLDERS: usize = 256;
const SHUN_TIME: Duration = Duration::from_secs(60);
/// After so many routes that failed, a receiver is taken to be the problem.
const FAILURES_UNTIL_ALONE: u32 = 3;
const MAX_FAILURES: u32 = 16;

pub(crate) type SeatId = u64;

/// What a receiver can and would like to do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Wishes {
    pub(crate) prefer: Prefer,
    /// Whether it takes FTP from others than the origin.
    pub(crate) relay: bool,
    pub(crate) can_torrent: bool,
}

/// Where to fetch from. Any route by FTP may use a stream instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) serial: u32,
    pub(crate) sources: Vec<NodeId>,
    pub(crate) way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Way {
    Ftp,
    Torrent,
    /// FTP is not offered, and BitTorrent did not work.
    Stream,
}

impl Way {
    pub(crate) fn protocol(self) -> Protocol {
        match self {
            Self::Ftp => Protocol::Ftp,
            Self::Torrent => Protocol::Bittorrent,
            Self::Stream => Protocol::Stream,
        }
    }
}

pub(crate) struct Receiver {
    pub(crate) node: NodeId,
    pub(crate) site: SiteId,
    pub(crate) wishes: Wishes,
    pub(crate) offer: Offer,
    pub(crate) received: u64,
}

/// Worse ones sit further back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Good,
    PoorSource,
    Slow,
}

struct Seat {
    receiver: Receiver,
    standing: Standing,
    route: Option<Route>,
    /// The current route failed, so the next is news even if it is the same.
    needs_route: bool,
    failures: u32,
    /// The holders that did not work for it.
    avoids: BTreeSet<NodeId>,
    /// All its sources so far, which are the suspects if its bytes are wrong.
    used: BTreeSet<NodeId>,
    pace: pace::Pace,
    /// When it got its first route, and how much it had then.
    start: Option<(Duration, u64)>,
}

impl Seat {
    fn progress(&self, digest: Digest, size: u64, received: u64, now: Duration) -> Progress {
        let rate = |(since, had)| bytes_per_second(received.saturating_sub(had), now.saturating_sub(since));
        Progress {
            digest,
            size,
            received,
            to: self.receiver.node,
            from: self.route.as_ref().map(|route| route.sources.clone()).unwrap_or_default(),
            protocol: self.route.as_ref().map(|route| route.way.protocol()),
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
    sources: Vec<NodeId>,
    torrent: bool,
    seats: Vec<SeatId>,
    /// Whether others may join it.
    open: bool,
    /// Whether a second node has had a turn at its head.
    probed: bool,
}

#[derive(Default)]
struct Holder {
    site: Option<SiteId>,
    shunned_until: Duration,
}

/// The receivers and holders of one blob, as one holder knows them.
pub(crate) struct Crowd {
    size: u64,
    origin: NodeId,
    /// Whether the origin's uplink is to be spared, as an owner has other files to send.
    spares_origin: bool,
    holders: BTreeMap<NodeId, Holder>,
    seats: BTreeMap<SeatId, Seat>,
    chains: Vec<Chain>,
    waiting: Vec<SeatId>,
    next_seat: SeatId,
    rates: pace::Rates,
    /// None tells a receiver that there is no source for it.
    news: Vec<(SeatId, Option<Route>)>,
}

impl Crowd {
    pub(crate) fn new(size: u64, origin: NodeId, origin_site: SiteId, spares_origin: bool) -> Self {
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
            news: Vec::new(),
        }
    }

    /// The routes that have changed. The caller takes them after every other call.
    pub(crate) fn take_news(&mut self) -> Vec<(SeatId, Option<Route>)> {
        std::mem::take(&mut self.news)
    }

    /// How far each receiver of the blob with this digest is.
    pub(crate) fn transfers(&self, digest: Digest, now: Duration) -> impl Iterator<Item = Progress> {
        self.seats.values().map(move |seat| seat.progress(digest, self.size, seat.receiver.received, now))
    }

    /// The same for one that has all of it, which it may not have reported.
    pub(crate) fn whole_transfer(&self, id: SeatId, digest: Digest, now: Duration) -> Option<Progress> {
        Some(self.seats.get(&id)?.progress(digest, self.size, self.size, now))
    }

    pub(crate) fn add_holder(&mut self, node: NodeId, site: Option<SiteId>) {
        let is_receiving = self.seats.values().any(|seat| seat.receiver.node == node);
        if !is_receiving && (self.holders.len() < MAX_HOLDERS || self.holders.contains_key(&node)) {
            let holder = self.holders.entry(node).or_default();
            holder.site = site.or(holder.site);
        }
    }

    pub(crate) fn join(&mut self, receiver: Receiver, now: Duration) -> SeatId {
        if self.seats.is_empty() {
            self.rates = pace::Rates::default();
        }
        // It has lost its copy, or is back before its old seat was missed.
        self.holders.retain(|&node, _| node != receiver.node || node == self.origin);
        let stale =
            self.seats.iter().find(|(_, seat)| seat.receiver.node == receiver.node).map(|(id, _)| *id);
        stale.inspect(|&stale| self.dismiss(stale));
        self.next_seat += 1;
        let seat = Seat {
            pace: pace::Pace::new(now),
            receiver,
            standing: Standing::Good,
            route: None,
            needs_route: false,
            failures: 0,
            avoids: BTreeSet::new(),
            used: BTreeSet::new(),
            start: None,
        };
        self.seats.insert(self.next_seat, seat);
        self.waiting.push(self.next_seat);
        self.settle(now);
        self.next_seat
    }

    /// The receiver has gone, without the blob.
    pub(crate) fn leave(&mut self, id: SeatId, now: Duration) {
        self.unseat(id);
        self.seats.remove(&id);
        self.settle(now);
    }

    /// The receiver has verified the blob, and so is the holder for those behind it.
    pub(crate) fn done(&mut self, id: SeatId, now: Duration) {
        let Some(Seat { receiver, .. }) = self.seats.remove(&id) else { return };
        self.holders.entry(receiver.node).or_default().site = Some(receiver.site);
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
    /// those of its sources that claim to have verified theirs.
    pub(crate) fn corrupt(&mut self, id: SeatId, now: Duration) {
        for node in self.seats.get(&id).map(|seat| seat.used.clone()).unwrap_or_default() {
            self.shun(node, now);
        }
        self.leave(id, now);
    }

    /// The receiver cannot use a route.
    pub(crate) fn failed(&mut self, id: SeatId, serial: u32, now: Duration) {
        let place = self.position(id);
        let Some(seat) = self.seats.get_mut(&id) else { return };
        let Some(route) = seat.route.clone().filter(|route| route.serial == serial) else { return };
        (seat.failures, seat.needs_route) = (seat.failures + 1, true);
        let failures = seat.failures;
        match place {
            _ if failures >= MAX_FAILURES => self.dismiss(id),
            Some((chain, 0)) if route.way == Way::Torrent => {
                // With the origin or a second try failing too, BitTorrent itself does not work for it.
                seat.receiver.wishes.can_torrent &= failures == 1 && !route.sources.contains(&self.origin);
                seat.avoids.extend(route.sources.iter().filter(|_| seat.receiver.wishes.can_torrent));
                self.disband(chain);
            }
            Some((chain, 0)) => {
                // The origin may be all there is, so it gets a second chance.
                if route.sources[0] != self.origin || failures > 1 {
                    seat.avoids.insert(route.sources[0]);
                    self.shun(route.sources[0], now);
                }
                self.disband(chain);
            }
            Some((chain, position)) if failures < FAILURES_UNTIL_ALONE => {
                self.demote(self.chains[chain].seats[position - 1], Standing::PoorSource);
            }
            _ => {
                self.unseat(id);
                self.waiting.push(id);
            }
        }
        self.settle(now);
    }

    fn shun(&mut self, node: NodeId, now: Duration) {
        self.holders.entry(node).and_modify(|holder| holder.shunned_until = now + SHUN_TIME);
    }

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

    fn dismiss(&mut self, id: SeatId) {
        self.unseat(id);
        self.seats.remove(&id);
        self.news.push((id, None));
    }

    /// Seats a chain's receivers anew. They are taken in order, so most keep their sources.
    fn disband(&mut self, chain: usize) {
        self.waiting.append(&mut self.chains[chain].seats);
    }

    /// Moves a receiver behind all those of better standing.
    fn demote(&mut self, id: SeatId, standing: Standing) {
        self.seats.entry(id).and_modify(|seat| seat.standing = standing);
        if let Some((chain, position)) = self.position(id) {
            let Chain { seats, torrent, .. } = &mut self.chains[chain];
            seats.sort_by_key(|seat| self.seats[seat].standing);
            if position == 0 && *torrent && seats[0] != id {
                self.disband(chain);
            }
        }
    }

    /// Seats those who wait, and tells everyone whose route has changed.
    fn settle(&mut self, now: Duration) {
        self.chains.retain(|chain| !chain.seats.is_empty());
        for id in std::mem::take(&mut self.waiting) {
            self.place(id, now);
        }
        for chain in &self.chains {
            let (mut sources, mut torrent) = (chain.sources.clone(), chain.torrent);
            for &id in &chain.seats {
                let Some(seat) = self.seats.get_mut(&id) else { continue };
                let way = match seat.receiver.offer {
                    _ if std::mem::take(&mut torrent) => Way::Torrent,
                    Offer::Bittorrent => Way::Stream,
                    Offer::Ftp | Offer::Both => Way::Ftp,
                };
                let sources = std::mem::replace(&mut sources, vec![seat.receiver.node]);
                let is_same =
                    seat.route.as_ref().is_some_and(|route| route.sources == sources && route.way == way);
                if std::mem::take(&mut seat.needs_route) || !is_same {
                    seat.used.extend(&sources);
                    seat.pace.restart();
                    seat.start.get_or_insert((now, seat.receiver.received));
                    let serial = seat.route.as_ref().map_or(0, |route| route.serial + 1);
                    seat.route = Some(Route { serial, sources, way });
                    self.news.push((id, seat.route.clone()));
                }
            }
        }
    }

    fn place(&mut self, id: SeatId, now: Duration) {
        let seat = &self.seats[&id];
        let Receiver { site, wishes, .. } = seat.receiver;
        let mut loads: BTreeMap<NodeId, usize> = BTreeMap::new();
        self.chains
            .iter()
            .flat_map(|chain| &chain.sources)
            .for_each(|&node| *loads.entry(node).or_default() += 1);
        let load = |node: &NodeId| loads.get(node).copied().unwrap_or(0);
        let is_spared = |node: &NodeId| self.spares_origin && *node == self.origin;
        let is_near = |node: &NodeId| self.holders[node].site == Some(site);

        let mut usable: Vec<NodeId> =
            self.holders.keys().copied().filter(|node| !seat.avoids.contains(node)).collect();
        let is_trusted = |node: &NodeId| self.holders[node].shunned_until <= now;
        if usable.iter().any(is_trusted) {
            usable.retain(is_trusted);
        }
        usable.sort_by_key(|node| (load(node), is_spared(node), !is_near(node)));
        let idle: Vec<NodeId> = usable.iter().copied().filter(|node| load(node) == 0).collect();
        let seeds: Vec<NodeId> =
            idle.iter().copied().filter(|node| !is_spared(node)).take(MAX_SEEDS).collect();

        let relays = wishes.relay && self.size >= RELAY_BYTES && seat.failures < FAILURES_UNTIL_ALONE;
        let has_neighbour =
            |chain: &Chain| chain.seats.iter().any(|other| self.seats[other].receiver.site == site);
        let open = self.chains.iter().enumerate().filter(|(_, chain)| chain.open && relays);
        let best_chain = open.min_by_key(|(_, chain)| (!has_neighbour(chain), chain.seats.len()));

        let (sources, torrent, open) = if seat.insists_on_torrent() && !usable.is_empty() {
            // librqbit is slow among peers that lack the file, so receivers go in waves: each
            // waits for a holder that is free, and is one itself in the next wave.
            match idle.first() {
                Some(&holder) => (vec![holder], true, false),
                None => return self.waiting.push(id),
            }
        } else if let Some((index, chain)) = best_chain
            && seeds.first().is_none_or(|holder| has_neighbour(chain) && !is_near(holder))
        {
            return self.insert(index, id);
        } else if seeds.len() > 1 && seat.can_torrent() && wishes.prefer == Prefer::Fastest {
            (seeds, true, relays)
        } else if !wishes.relay || self.size < RELAY_BYTES {
            match seat.avoids.contains(&self.origin) {
                false => (vec![self.origin], false, false),
                true => return self.dismiss(id),
            }
        } else {
            match usable.first() {
                Some(&holder) => (vec![holder], false, relays),
                None => return self.dismiss(id),
            }
        };
        self.chains.push(Chain { sources, torrent, seats: vec![id], open, probed: torrent });
    }

    /// Puts a receiver behind the last of its site, so that the blob crosses into a site once.
    fn insert(&mut self, chain: usize, id: SeatId) {
        let (seats, new) = (&self.chains[chain].seats, &self.seats[&id]);
        let at = |position: usize| &self.seats[&seats[position]];
        let end =
            (1..seats.len()).find(|&position| at(position).standing > new.standing).unwrap_or(seats.len());
        // Whoever it displaces must wait for it to catch up, so that must not be far ahead.
        let fits = |&position: &usize| {
            at(position - 1).receiver.site == new.receiver.site
                && (position == end
                    || at(position).receiver.received <= new.receiver.received + self.size / 4)
        };
        let position = (1..=end).rev().find(fits).filter(|_| new.standing == Standing::Good).unwrap_or(end);
        self.chains[chain].seats.insert(position, id);
    }
}
