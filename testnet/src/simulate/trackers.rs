//! An owner as the tracker of its jobs' inputs: the data plane's real crowds, and the streams
//! over which receivers talk to them.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::internal::Instant;
use troc_model::{BlobRef, GridId};
use troc_transfer::internal::{Crowd, Direction, LastReport, REPORT_EVERY, SeatId, SwarmWish, Terms};

use super::downloads::{Download, DownloadKey};
use super::network::Reach;
use super::world::{Local, World};

/// How many bytes a second a tracker hashes, when it describes a swarm.
const HASH_RATE: f64 = 1e9;

/// Receivers are sent to each other, so the receivers of different grids form different crowds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CrowdKey {
    blob: BlobRef,
    grid: GridId,
}

pub(super) struct Tracker {
    crowd: Crowd,
    /// The directions that each receiver has yet to hear.
    unsent: BTreeMap<SeatId, Vec<Direction>>,
}

/// Where a receiver sits at its tracker.
#[derive(Clone, Copy)]
pub(super) struct Place {
    crowd: CrowdKey,
    seat: SeatId,
    /// The seat is lost when this life of the tracker's node ends.
    tracker_life: u64,
}

/// A receiver's stream to its tracker.
pub(super) struct Stream {
    pub(super) place: Place,
    /// When the two ends could last reach each other.
    last_contact: Instant,
    last_report: LastReport,
    next_report_check: Instant,
    /// The serial of a route that has failed, until the tracker has been told.
    pub(super) failed_route: Option<u32>,
}

impl World<'_> {
    /// Asks the origin of a download for a seat in the blob's crowd. It refuses with `None`.
    pub(super) fn join_crowd(&mut self, key: DownloadKey, download: &Download) -> Option<Stream> {
        if !self.may_read(key.receiver, download) {
            return None;
        }
        let origin = download.origin;
        let receiver = self.nodes[key.receiver].peer;
        let wishes = download.attempts.wishes(&self.policy, !self.policy.require_encryption);
        let may_swarm =
            download.attempts.may_swarm() && self.knows_swarms(origin) && self.knows_swarms(key.receiver);
        let member = self.nodes[key.receiver].memory.member.as_ref();
        let has_company = member.is_some_and(|member| member.mesh.has_company());
        let swarm_wish = may_swarm
            .then_some(SwarmWish { has_scattered_pieces: download.scattered.is_some(), has_company });
        let terms = Terms::new(&self.policy, key.blob.size, Some(download.sharing));
        let crowd = CrowdKey { blob: key.blob, grid: self.shared_grids(origin, key.receiver)[0] };
        if terms.copies_are_announced() && !self.nodes[origin].memory.trackers.contains_key(&crowd) {
            self.after(self.lookup_time(), origin, Local::FindHolders(crowd));
        }

        let node = &mut self.nodes[origin];
        let tracker = node.memory.trackers.entry(crowd).or_insert_with(|| Tracker {
            crowd: terms.new_crowd(node.peer.node, node.peer.site),
            unsent: BTreeMap::new(),
        });
        let receiver = terms.receiver(receiver.node, receiver.site, wishes, swarm_wish, download.received);
        let place = Place { crowd, seat: tracker.crowd.join(receiver, self.now), tracker_life: node.life };
        self.change_crowd(origin, crowd, |_| {});
        Some(Stream {
            place,
            last_contact: self.now,
            last_report: LastReport::new(self.now),
            next_report_check: self.now + REPORT_EVERY,
            failed_route: None,
        })
    }

    /// Kademlia has named the nodes that held a blob before its crowd was made.
    pub(super) fn find_holders(&mut self, origin: usize, crowd: CrowdKey) {
        for holder in self.holders.get(&crowd.blob).cloned().unwrap_or_default() {
            if self.connects(origin, holder) && self.shared_grids(origin, holder).contains(&crowd.grid) {
                let peer = self.nodes[holder].peer;
                self.change_crowd(origin, crowd, |crowd| crowd.add_holder(peer.node, Some(peer.site)));
            }
        }
    }

    pub(super) fn on_pieces_hashed(&mut self, origin: usize, crowd: CrowdKey) {
        let now = self.now;
        self.change_crowd(origin, crowd, |crowd| crowd.pieces_hashed(true, now));
    }

    /// Tells a download's tracker what is due, and gives the tracker's new directions. A stream that has broken
    /// or has been silent for too long is closed.
    pub(super) fn talk_to_tracker(&mut self, key: DownloadKey, download: &mut Download) -> Vec<Direction> {
        let (now, origin) = (self.now, download.origin);
        let Some(stream) = &mut download.stream else { return Vec::new() };
        let Place { crowd, seat, tracker_life } = stream.place;
        match self.reach_life(key.receiver, origin, tracker_life) {
            Reach::Open => stream.last_contact = now,
            Reach::Silent if now <= stream.last_contact + self.policy.stall_timeout.0 => return Vec::new(),
            Reach::Silent | Reach::Refused => {
                self.close_stream(key.receiver, download);
                return Vec::new();
            }
        }
        if let Some(serial) = stream.failed_route.take() {
            self.change_crowd(origin, crowd, |crowd| crowd.failed(seat, serial, now));
        }
        if now >= stream.next_report_check {
            stream.next_report_check = now + REPORT_EVERY;
            if stream.last_report.renew_if_due(download.received, now) {
                self.change_crowd(origin, crowd, |crowd| crowd.progress(seat, download.received, now));
            }
        }
        let tracker = self.nodes[origin].memory.trackers.get_mut(&crowd);
        tracker.and_then(|tracker| tracker.unsent.remove(&seat)).unwrap_or_default()
    }

    /// Has a receiver tell its tracker something, if the two can reach each other.
    pub(super) fn tell_tracker(
        &mut self,
        receiver: usize,
        origin: usize,
        place: Place,
        tell: impl FnOnce(&mut Crowd, SeatId),
    ) {
        if self.reach_life(receiver, origin, place.tracker_life) == Reach::Open {
            self.change_crowd(origin, place.crowd, |crowd| tell(crowd, place.seat));
        }
    }

    /// Closes the receiver's end of a download's stream. A tracker that is cut off notices that only by the silence.
    pub(super) fn close_stream(&mut self, receiver: usize, download: &mut Download) {
        let Some(Stream { place, last_contact, .. }) = download.stream.take() else { return };
        let origin = download.origin;
        let delay = match self.reach_life(receiver, origin, place.tracker_life) {
            Reach::Open => self.delay(receiver, origin),
            Reach::Silent => last_contact + self.policy.stall_timeout.0 - self.now,
            Reach::Refused => return,
        };
        if self.nodes[origin].life == place.tracker_life {
            self.after(delay, origin, Local::StreamClosed(place.crowd, place.seat));
        }
    }

    pub(super) fn on_stream_closed(&mut self, origin: usize, crowd: CrowdKey, seat: SeatId) {
        let now = self.now;
        self.change_crowd(origin, crowd, |crowd| crowd.leave(seat, now));
        if let Some(tracker) = self.nodes[origin].memory.trackers.get_mut(&crowd) {
            tracker.unsent.remove(&seat);
        }
    }

    fn change_crowd(&mut self, origin: usize, key: CrowdKey, change: impl FnOnce(&mut Crowd)) {
        let Some(tracker) = self.nodes[origin].memory.trackers.get_mut(&key) else { return };
        change(&mut tracker.crowd);
        for (seat, direction) in tracker.crowd.take_news() {
            tracker.unsent.entry(seat).or_default().push(direction);
        }
        if tracker.crowd.take_wish_for_hashes() {
            self.after(
                Duration::from_secs_f64(key.blob.size as f64 / HASH_RATE),
                origin,
                Local::PiecesHashed(key),
            );
        }
    }
}
