//! An owner as the tracker of its jobs' inputs: the data plane's real crowds, and the streams
//! over which receivers talk to them.

use std::collections::BTreeMap;

use troc_model::internal::Instant;
use troc_model::{BlobRef, GridId};
use troc_transfer::internal::{Crowd, LastReport, REPORT_EVERY, Route, SeatId, Terms};

use super::downloads::{Download, DownloadKey};
use super::network::Reach;
use super::world::{Local, World};

/// Receivers are sent to each other, so the receivers of different grids form different crowds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CrowdKey {
    blob: BlobRef,
    grid: GridId,
}

pub(super) struct Tracker {
    crowd: Crowd,
    /// The latest direction that each receiver has yet to hear. `None` says that no source is left.
    unsent: BTreeMap<SeatId, Option<Route>>,
}

/// A receiver's stream to its tracker.
pub(super) struct Stream {
    crowd: CrowdKey,
    seat: SeatId,
    /// The stream breaks when this life of the tracker's node ends.
    tracker_life: u64,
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
        let receiver = terms.receiver(receiver.node, receiver.site, wishes, download.received);
        let seat = tracker.crowd.join(receiver, self.now);
        tracker.unsent.extend(tracker.crowd.take_news());
        Some(Stream {
            crowd,
            seat,
            tracker_life: node.life,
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

    /// Tells a download's tracker what is due, and gives the tracker's new route if there is one. A
    /// stream that has broken or has been silent for too long is closed.
    pub(super) fn talk_to_tracker(&mut self, key: DownloadKey, download: &mut Download) -> Option<Route> {
        let now = self.now;
        let origin = download.origin;
        let mut stream = download.stream.take()?;
        match self.reach_life(key.receiver, origin, stream.tracker_life) {
            Reach::Open => stream.last_contact = now,
            Reach::Silent if now <= stream.last_contact + self.policy.stall_timeout.0 => {
                download.stream = Some(stream);
                return None;
            }
            Reach::Silent | Reach::Refused => {
                self.close_stream(key.receiver, origin, &stream);
                return None;
            }
        }
        let seat = stream.seat;
        if let Some(serial) = stream.failed_route.take() {
            self.change_crowd(origin, stream.crowd, |crowd| crowd.failed(seat, serial, now));
        }
        if now >= stream.next_report_check {
            stream.next_report_check = now + REPORT_EVERY;
            if stream.last_report.renew_if_due(download.received, now) {
                self.change_crowd(origin, stream.crowd, |crowd| crowd.progress(seat, download.received, now));
            }
        }
        let direction = self.nodes[origin].memory.trackers.get_mut(&stream.crowd)?.unsent.remove(&seat);
        let is_dismissed = direction == Some(None);
        if !is_dismissed {
            download.stream = Some(stream);
        }
        direction.flatten()
    }

    /// Tells a tracker that its receiver has the whole blob, if the two can reach each other.
    pub(super) fn report_done(&mut self, receiver: usize, origin: usize, stream: &Stream) {
        if self.reach_life(receiver, origin, stream.tracker_life) == Reach::Open {
            let now = self.now;
            self.change_crowd(origin, stream.crowd, |crowd| crowd.done(stream.seat, now));
        }
        self.close_stream(receiver, origin, stream);
    }

    /// Closes the receiver's end of a stream. A tracker that is cut off notices that only by the silence.
    pub(super) fn close_stream(&mut self, receiver: usize, origin: usize, stream: &Stream) {
        let delay = match self.reach_life(receiver, origin, stream.tracker_life) {
            Reach::Open => self.scenario.latency.0,
            Reach::Silent => stream.last_contact + self.policy.stall_timeout.0 - self.now,
            Reach::Refused => return,
        };
        if self.nodes[origin].life == stream.tracker_life {
            self.after(delay, origin, Local::StreamClosed(stream.crowd, stream.seat));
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
        if let Some(tracker) = self.nodes[origin].memory.trackers.get_mut(&key) {
            change(&mut tracker.crowd);
            tracker.unsent.extend(tracker.crowd.take_news());
        }
    }
}
