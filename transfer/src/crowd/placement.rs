//! Choosing a chain for each receiver, and working out routes from the chains.

use std::collections::BTreeMap;

use troc_model::NodeId;
use troc_model::internal::Instant;

use super::{Chain, Crowd, Direction, FAILURES_UNTIL_ALONE, Rank, Receiver, Route, SeatId, Way};
use crate::{Offer, Prefer};

/// Under this size, setting up a relay or a swarm takes longer than the bytes do.
pub(super) const RELAY_BYTES: u64 = 256 << 10;
const MAX_SEEDS: usize = 4;

enum Placement {
    /// The receiver joins the chain with this index.
    Join(usize),
    /// The receiver is the head of a new chain.
    Lead(Chain),
    /// The receiver waits for the swarm, or for a holder that is free.
    Wait,
    NoSource,
}

impl Crowd {
    /// Places the receivers that wait, and adds every direction that has changed to the news.
    pub(super) fn update_routes(&mut self, now: Instant) {
        let awaiting_swarm = self.gather_swarm(now);
        self.introduce(now);
        self.chains.retain(|chain| !chain.seats.is_empty());
        for id in std::mem::take(&mut self.waiting) {
            let awaits_swarm = awaiting_swarm.binary_search(&id).is_ok();
            match if awaits_swarm { Placement::Wait } else { self.choose_placement(id, now) } {
                Placement::Join(chain) => self.insert(chain, id),
                Placement::Lead(chain) => self.chains.push(chain),
                Placement::Wait => self.waiting.push(id),
                Placement::NoSource => self.dismiss(id),
            }
        }
        for chain in &self.chains {
            let mut previous = None;
            for &id in &chain.seats {
                let Some(seat) = self.seats.get_mut(&id) else { continue };
                let way = match seat.receiver.offer {
                    _ if chain.torrent && previous.is_none() => Way::Torrent,
                    Offer::Bittorrent => Way::Stream,
                    Offer::Ftp | Offer::Both => Way::Ftp,
                };
                let sources = previous.map_or_else(|| chain.sources.clone(), |node| vec![node]);
                previous = Some(seat.receiver.node);
                let is_same =
                    seat.route.as_ref().is_some_and(|route| route.sources == sources && route.way == way);
                if seat.needs_route || !is_same {
                    seat.needs_route = false;
                    seat.used.extend(&sources);
                    seat.pace.restart();
                    seat.note_start(now);
                    let serial = seat.route.as_ref().map_or(0, |route| route.serial + 1);
                    let route = seat.route.insert(Route { serial, sources, way });
                    self.news.push((id, Direction::Take(route.clone())));
                }
            }
        }
    }

    fn choose_placement(&self, id: SeatId, now: Instant) -> Placement {
        let seat = &self.seats[&id];
        let Receiver { site, wishes, .. } = seat.receiver;
        let mut loads: BTreeMap<NodeId, usize> = BTreeMap::new();
        for &source in self.chains.iter().flat_map(|chain| &chain.sources) {
            *loads.entry(source).or_default() += 1;
        }
        let load = |node: &NodeId| loads.get(node).copied().unwrap_or(0);
        let is_spared = |node: &NodeId| self.spares_origin && *node == self.origin;
        let is_near = |node: &NodeId| self.holders[node].site == Some(site);

        let mut usable: Vec<NodeId> =
            self.holders.keys().copied().filter(|node| !seat.avoids.contains(node)).collect();
        let is_trusted = |node: &NodeId| self.holders[node].is_trusted(now);
        if usable.iter().any(is_trusted) {
            usable.retain(is_trusted);
        }
        usable.sort_by_key(|node| (load(node), is_spared(node), !is_near(node)));
        let idle: Vec<NodeId> = usable.iter().copied().filter(|node| load(node) == 0).collect();
        let seeds: Vec<NodeId> =
            idle.iter().copied().filter(|node| !is_spared(node)).take(MAX_SEEDS).collect();

        let takes_relay = wishes.relay && self.size >= RELAY_BYTES;
        let shares_chain = takes_relay && seat.failures < FAILURES_UNTIL_ALONE;
        let has_neighbour =
            |chain: &Chain| chain.seats.iter().any(|other| self.seats[other].receiver.site == site);
        let open = self.chains.iter().enumerate().filter(|(_, chain)| chain.open && shares_chain);
        let best_chain = open.min_by_key(|(_, chain)| (!has_neighbour(chain), chain.seats.len()));

        let by_ftp = |source, open| Chain {
            sources: vec![source],
            torrent: false,
            seats: vec![id],
            open,
            probed: false,
        };
        let by_torrent =
            |sources, open| Chain { sources, torrent: true, seats: vec![id], open, probed: true };
        if seat.insists_on_torrent() && !usable.is_empty() {
            // librqbit is slow among peers that lack the file, so receivers go in waves: each
            // waits for a holder that is free, and is a holder itself in the next wave.
            idle.first().map_or(Placement::Wait, |&holder| Placement::Lead(by_torrent(vec![holder], false)))
        } else if let Some((index, chain)) = best_chain
            && seeds.first().is_none_or(|holder| has_neighbour(chain) && !is_near(holder))
        {
            Placement::Join(index)
        } else if seeds.len() > 1 && seat.can_torrent() && wishes.prefer == Prefer::Fastest {
            Placement::Lead(by_torrent(seeds, shares_chain))
        } else if takes_relay {
            usable
                .first()
                .map_or(Placement::NoSource, |&holder| Placement::Lead(by_ftp(holder, shares_chain)))
        } else if seat.avoids.contains(&self.origin) {
            Placement::NoSource
        } else {
            Placement::Lead(by_ftp(self.origin, false))
        }
    }

    /// Puts a receiver behind the last receiver of its site, so that the blob crosses into a site once.
    fn insert(&mut self, chain: usize, id: SeatId) {
        let seats = &self.chains[chain].seats;
        let new = &self.seats[&id];
        let at = |position: usize| &self.seats[&seats[position]];
        let end = (1..seats.len()).find(|&position| at(position).rank > new.rank).unwrap_or(seats.len());
        // The receiver that is displaced must wait for the new one to catch up, so it must not be far ahead.
        let fits = |&position: &usize| {
            at(position - 1).receiver.site == new.receiver.site
                && (position == end
                    || at(position).receiver.received <= new.receiver.received + self.size / 4)
        };
        let position = (1..=end).rev().find(fits).filter(|_| new.rank == Rank::Good).unwrap_or(end);
        self.chains[chain].seats.insert(position, id);
    }
}
