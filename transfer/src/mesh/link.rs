//! What a node has measured of its link to another node.

use std::time::Duration;

use troc_model::internal::Instant;

use super::window::blend;
use super::{Distance, Probe};

/// Nodes whose shortest round trip is longer than this are far from each other.
const NEAR_ROUND_TRIP: Duration = Duration::from_millis(10);
/// A single round trip may have waited in a queue, so a new link is measured this often in a row.
const FIRST_PINGS: u32 = 4;
const SHORTEST_PING_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PING_PAUSE: Duration = Duration::from_secs(4);
/// A path is slow if its pieces take this many times as long as both ends manage elsewhere, plus the margin.
const SLOW_FACTOR: u32 = 4;
const SLOW_MARGIN: Duration = Duration::from_millis(50);
/// A peer's word for its time is cut to this, so that no sum overflows.
const LONGEST_PIECE_TIME: Duration = Duration::from_secs(3600);

/// Each *piece time* is how long a piece took from its request until it had arrived, less the round trip.
pub(super) struct Link {
    /// The shortest so far.
    pub(super) round_trip: Option<Duration>,
    pongs: u32,
    pinged_at: Option<Instant>,
    next_ping: Instant,
    /// The usual piece time towards the other node.
    pub(super) send_time: Option<Duration>,
    /// The usual piece time from the other node.
    pub(super) receive_time: Option<Duration>,
    /// The piece time of the last piece from the other node.
    last_receive_time: Option<Duration>,
    /// The other node's usual piece time over its best link, as it says.
    pub(super) peer_best_send_time: Option<Duration>,
    /// What this node last said of its own.
    told_best_send_time: Option<Duration>,
    is_slow_path: bool,
}

impl Link {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            round_trip: None,
            pongs: 0,
            pinged_at: None,
            next_ping: now,
            send_time: None,
            receive_time: None,
            last_receive_time: None,
            peer_best_send_time: None,
            told_best_send_time: None,
            is_slow_path: false,
        }
    }

    /// A link that has not been measured counts as far.
    pub(super) fn distance(&self) -> Distance {
        let is_short = self.round_trip.is_some_and(|time| time <= NEAR_ROUND_TRIP);
        if is_short && !self.is_slow_path { Distance::Near } else { Distance::Far }
    }

    /// The distance, once there is enough to go by.
    pub(super) fn settled_distance(&self) -> Option<Distance> {
        Some(self.distance()).filter(|&distance| distance == Distance::Near || self.pongs >= FIRST_PINGS)
    }

    /// A ping, if one is due or if this node's best piece time is no longer what the other node was told.
    pub(super) fn ping_if_due(&mut self, best_send_time: Option<Duration>, now: Instant) -> Option<Probe> {
        let has_changed = match (self.told_best_send_time, best_send_time) {
            (Some(told), Some(best)) => told.max(best) > 2 * told.min(best) + SLOW_MARGIN,
            (told, best) => told.is_none() && best.is_some(),
        };
        if self.pinged_at.is_some() || (now < self.next_ping && !has_changed) {
            return None;
        }
        self.pinged_at = Some(now);
        self.told_best_send_time = best_send_time;
        Some(Probe::Ping(best_send_time))
    }

    pub(super) fn on_ping(&mut self, peer_best_send_time: Option<Duration>) {
        self.peer_best_send_time = peer_best_send_time.map(|time| time.min(LONGEST_PIECE_TIME));
    }

    pub(super) fn on_pong(&mut self, now: Instant) {
        let Some(pinged_at) = self.pinged_at.take() else { return };
        self.note_round_trip(now - pinged_at);
        self.pongs += 1;
        let doublings = self.pongs.checked_sub(FIRST_PINGS).map(|later_pongs| later_pongs.min(8));
        let pause = doublings.map_or(Duration::ZERO, |doublings| SHORTEST_PING_PAUSE * (1 << doublings));
        self.next_ping = now + pause.min(LONGEST_PING_PAUSE);
    }

    pub(super) fn note_round_trip(&mut self, time: Duration) {
        self.round_trip = Some(self.round_trip.map_or(time, |shortest| shortest.min(time)));
    }

    fn piece_time(&self, since_request: Duration) -> Duration {
        since_request.saturating_sub(self.round_trip.unwrap_or_default())
    }

    pub(super) fn note_sent_piece(&mut self, since_request: Duration) {
        self.send_time = Some(blend(self.send_time, self.piece_time(since_request)));
    }

    /// Judges the path by its last two pieces. A slow uplink or downlink slows all of its node's pieces alike,
    /// so only a link in between makes this path slower than the best of both ends.
    pub(super) fn note_received_piece(
        &mut self,
        since_request: Duration,
        best_receive_time: Option<Duration>,
    ) {
        let time = self.piece_time(since_request);
        self.receive_time = Some(blend(self.receive_time, time));
        if let Some(before) = self.last_receive_time.replace(time)
            && let (Some(sending), Some(receiving)) = (self.peer_best_send_time, best_receive_time)
        {
            self.is_slow_path = time.min(before) > SLOW_FACTOR * sending.max(receiving) + SLOW_MARGIN;
        }
    }
}
