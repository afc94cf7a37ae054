//! When a crowd's receivers leave their chains for a swarm, and the swarm's roster.

use std::collections::BTreeMap;

use troc_model::NodeId;
use troc_model::internal::Instant;

use super::placement::RELAY_BYTES;
use super::{Crowd, Direction, Seat, SeatId};
use crate::mesh::{Distance, Layout};
use crate::roster::{Introduction, Roster};
use crate::{Offer, Prefer};

/// The pieces of a blob up to this size are hashed in a moment, so its receivers wait for the swarm. The
/// receivers of a larger blob start in a chain while it is hashed.
const QUICKLY_HASHED_BYTES: u64 = 256 << 20;
/// A receiver that has failed to reach the origin this often starts a new attempt.
const MAX_ORIGIN_FAILURES: u32 = 3;

/// How far the tracker is with hashing the blob's pieces.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Hashing {
    #[default]
    NotAsked,
    Wanted,
    UnderWay,
    Done,
}

/// Where a receiver stands with the swarm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Outside,
    /// It has been told to enter, and is checking the pieces that it has.
    Entering,
    Inside,
}

impl Seat {
    fn insists_on_swarm(&self) -> bool {
        self.receiver.offer != Offer::Ftp
            && (self.receiver.wishes.prefer == Prefer::Bittorrent || self.receiver.offer == Offer::Bittorrent)
    }

    /// Whether the receiver would enter a swarm, if there were one.
    fn is_for_swarm(&self) -> bool {
        let receiver = &self.receiver;
        let is_fastest_way = receiver.offer == Offer::Both || receiver.may_swarm_without_offer;
        receiver.swarm_wish.is_some()
            && (self.insists_on_swarm() || receiver.wishes.prefer != Prefer::Ftp && is_fastest_way)
    }
}

impl Crowd {
    /// Gives true, once, when the tracker is to hash the blob's pieces and then call
    /// [`pieces_hashed`](Self::pieces_hashed).
    pub fn take_wish_for_hashes(&mut self) -> bool {
        let is_wanted = self.hashing == Hashing::Wanted;
        if is_wanted {
            self.hashing = Hashing::UnderWay;
        }
        is_wanted
    }

    /// The tracker has the hashes of the blob's pieces, or has failed to read them.
    pub fn pieces_hashed(&mut self, has_succeeded: bool, now: Instant) {
        self.hashing = if has_succeeded { Hashing::Done } else { Hashing::NotAsked };
        if !has_succeeded {
            self.seats.values_mut().for_each(|seat| seat.receiver.swarm_wish = None);
        }
        self.update_routes(now);
    }

    /// A receiver that was told to enter the swarm can now be met.
    pub fn entered_swarm(&mut self, id: SeatId, now: Instant) {
        if let Some(seat) = self.seats.get_mut(&id).filter(|seat| seat.stage == Stage::Entering)
            && let Some(roster) = &mut self.roster
        {
            seat.stage = Stage::Inside;
            roster.add_receiver(seat.receiver.node);
            self.introduce(now);
        }
    }

    /// A receiver says how far a neighbour is, or with `None` that it has lost that neighbour.
    pub fn neighbour_reported(
        &mut self,
        id: SeatId,
        neighbour: NodeId,
        distance: Option<Distance>,
        now: Instant,
    ) {
        let (Some(seat), Some(roster)) = (self.seats.get(&id), &mut self.roster) else { return };
        if let Some(distance) = distance {
            roster.measured(seat.receiver.node, neighbour, distance);
        } else if let Some(failures) = roster.lost(seat.receiver.node, neighbour, now) {
            if neighbour != self.origin && self.holders.contains_key(&neighbour) {
                roster.remove(neighbour);
                self.shun(neighbour, now);
            } else if neighbour == self.origin && failures >= MAX_ORIGIN_FAILURES {
                self.dismiss(id);
                return self.update_routes(now);
            }
        }
        self.introduce(now);
    }

    /// The holders, apart from the origin, that have not failed lately.
    fn other_holders(&self, now: Instant) -> impl Iterator<Item = NodeId> {
        let trusted = self.holders.iter().filter(move |(_, holder)| holder.is_trusted(now));
        trusted.map(|(&node, _)| node).filter(|&node| node != self.origin)
    }

    /// Whether a swarm would do better than FTP from one holder, or is what a receiver asks for.
    fn needs_swarm(&self, candidates: &[SeatId], now: Instant) -> bool {
        let seats = || candidates.iter().map(|id| &self.seats[id]);
        let is_offered = seats().any(|seat| seat.receiver.offer == Offer::Both);
        let has_several_sources = is_offered && self.other_holders(now).nth(1).is_some();
        let relaying = || seats().filter(|seat| seat.receiver.wishes.relay);
        let expects_others =
            relaying().any(|seat| seat.receiver.swarm_wish.is_some_and(|wish| wish.has_company));
        let is_crowd = relaying().count() > 1 || expects_others;
        let is_worthwhile = is_crowd || has_several_sources || self.roster.is_some();
        let has_scattered_pieces =
            |seat: &Seat| seat.receiver.swarm_wish.is_some_and(|wish| wish.has_scattered_pieces);
        seats().any(|seat| seat.insists_on_swarm() || has_scattered_pieces(seat))
            || is_worthwhile && self.size >= RELAY_BYTES
    }

    /// Moves into the swarm the receivers that belong there. Gives those that are to wait for it.
    pub(super) fn gather_swarm(&mut self, now: Instant) -> Vec<SeatId> {
        if self.seats.values().all(|seat| seat.stage == Stage::Outside) {
            self.roster = None;
        }
        let outside =
            self.seats.iter().filter(|(_, seat)| seat.stage == Stage::Outside && seat.is_for_swarm());
        let mut candidates: Vec<SeatId> = outside.map(|(&id, _)| id).collect();
        if candidates.is_empty() || Layout::of(self.size).is_none() || !self.needs_swarm(&candidates, now) {
            return Vec::new();
        }
        if self.hashing != Hashing::Done {
            if self.hashing == Hashing::NotAsked {
                self.hashing = Hashing::Wanted;
            }
            let can_start_in_chain = |seat: &Seat| {
                !seat.insists_on_swarm()
                    && seat.receiver.swarm_wish.is_some_and(|wish| !wish.has_scattered_pieces)
            };
            candidates.retain(|id| self.size <= QUICKLY_HASHED_BYTES || !can_start_in_chain(&self.seats[id]));
            return candidates;
        }
        if self.roster.is_none() {
            let mut roster = Roster::new(self.origin, self.next_seat);
            self.other_holders(now).for_each(|holder| roster.add_holder(holder));
            self.roster = Some(roster);
        }
        for id in candidates {
            self.unseat(id);
            let seat = self.seats.get_mut(&id).expect("it is a candidate");
            seat.stage = Stage::Entering;
            seat.route = None;
            seat.note_start(now);
            self.news.push((id, Direction::EnterSwarm));
        }
        Vec::new()
    }

    /// Adds to the news whom the swarm's receivers are to meet, or to part from.
    pub(super) fn introduce(&mut self, now: Instant) {
        if !self.roster.as_ref().is_some_and(|roster| roster.is_plan_due(now)) {
            return;
        }
        let holders = self.other_holders(now).count();
        let spares_origin = self.spares_origin && holders > 1 && holders >= self.seats.len();
        let introductions = self.roster.as_mut().map(|roster| roster.plan(spares_origin, now));
        let seats: BTreeMap<NodeId, SeatId> =
            self.seats.iter().map(|(&id, seat)| (seat.receiver.node, id)).collect();
        for (receiver, introduction) in introductions.unwrap_or_default() {
            let direction = match introduction {
                Introduction::Meet(node) => Direction::Meet(node),
                Introduction::Part(node) => Direction::Part(node),
            };
            self.news.extend(seats.get(&receiver).map(|&id| (id, direction)));
        }
    }
}
