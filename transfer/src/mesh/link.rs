//! What a node has measured of its link to another node.

use std::time::Duration;

use troc_model::internal::Instant;

use super::window::blend;
use super::{Distance, Probe};

/// Nodes whose shortest round trip is no longer than this are near each other.
const NEAR_ROUND_TRIP: Duration = Duration::from_millis(10);
/// A single round trip may have waited in a queue or for the processor. So a link that seems far is pinged
/// this many times in a row, and then with pauses that double.
const PINGS_IN_A_ROW: u32 = 3;
/// A link is reported as far only after this many pings have been answered.
const PINGS_TO_SETTLE: u32 = 4;
const SHORTEST_PING_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PING_PAUSE: Duration = Duration::from_secs(4);
/// A piece is slow if it takes this many times as long as both ends manage elsewhere, plus the margin.
const SLOW_FACTOR: u32 = 5;
const SLOW_MARGIN: Duration = Duration::from_millis(50);
/// A link counts as far once this many pieces in a row have been slow.
const SLOW_PIECES: u32 = 3;
/// The piece time that the other node reports is cut to this, so that no sum overflows.
const LONGEST_PIECE_TIME: Duration = Duration::from_secs(3600);

/// Each *piece time* is how long a piece took from its request until it had arrived, less the round trip.
pub(super) struct Link {
    /// The shortest so far.
    pub(super) round_trip: Option<Duration>,
    pongs: u32,
    pinged_at: Option<Instant>,
    next_ping: Instant,
    /// The usual piece time from the other node.
    pub(super) receive_time: Option<Duration>,
    /// The other node's best piece time as a sender, as it says.
    pub(super) peer_best_send_time: Option<Duration>,
    /// The best piece time as a sender that this node last reported to the other.
    told_best_send_time: Option<Duration>,
    slow_pieces_in_a_row: u32,
    /// This is `None` before the first round trip, and while queues could explain a long one.
    pub(super) distance: Option<Distance>,
}

impl Link {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            round_trip: None,
            pongs: 0,
            pinged_at: None,
            next_ping: now,
            receive_time: None,
            peer_best_send_time: None,
            told_best_send_time: None,
            slow_pieces_in_a_row: 0,
            distance: None,
        }
    }

    /// Judges the distance anew. `queue_time` is how much longer than its shortest a near round trip now takes.
    pub(super) fn judge(&mut self, queue_time: Duration) {
        self.distance = match self.round_trip {
            _ if self.slow_pieces_in_a_row >= SLOW_PIECES => Some(Distance::Far),
            Some(time) if time <= NEAR_ROUND_TRIP => Some(Distance::Near),
            Some(time) if time > NEAR_ROUND_TRIP + queue_time => Some(Distance::Far),
            _ => None,
        };
    }

    /// The distance by which its pieces are counted in a window.
    pub(super) fn likely_distance(&self) -> Distance {
        self.distance.unwrap_or(Distance::Near)
    }

    /// The distance, once there is enough to go by.
    pub(super) fn settled_distance(&self) -> Option<Distance> {
        self.distance.filter(|&distance| distance == Distance::Near || self.pongs >= PINGS_TO_SETTLE)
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

    /// Gives how long the ping has taken, unless none was sent.
    pub(super) fn on_pong(&mut self, now: Instant) -> Option<Duration> {
        let time = now - self.pinged_at.take()?;
        self.pongs += 1;
        let doublings = self.pongs.checked_sub(PINGS_IN_A_ROW).map(|later_pongs| later_pongs.min(8));
        let pause = doublings.map_or(Duration::ZERO, |doublings| SHORTEST_PING_PAUSE * (1 << doublings));
        let is_short = time.min(self.round_trip.unwrap_or(time)) <= NEAR_ROUND_TRIP;
        self.next_ping = now + if is_short { LONGEST_PING_PAUSE } else { pause.min(LONGEST_PING_PAUSE) };
        Some(time)
    }

    /// Gives how much longer than its shortest this round trip was, if the link was known to be near.
    pub(super) fn note_round_trip(&mut self, time: Duration) -> Option<Duration> {
        let shortest = *self.round_trip.insert(self.round_trip.map_or(time, |shortest| shortest.min(time)));
        (self.distance == Some(Distance::Near)).then_some(time - shortest)
    }

    pub(super) fn piece_time(&self, since_request: Duration) -> Duration {
        since_request.saturating_sub(self.round_trip.unwrap_or_default())
    }

    /// A slow uplink or downlink slows all of its node's pieces alike. So only a link in between makes a piece
    /// much slower than both the sender's best and this node's `quick_receive_time`.
    pub(super) fn note_received_piece(&mut self, time: Duration, quick_receive_time: Option<Duration>) {
        self.receive_time = Some(blend(self.receive_time, time));
        if let (Some(sending), Some(receiving)) = (self.peer_best_send_time, quick_receive_time) {
            let is_slow = time > SLOW_FACTOR * sending.max(receiving) + SLOW_MARGIN;
            self.slow_pieces_in_a_row = if is_slow { self.slow_pieces_in_a_row.saturating_add(1) } else { 0 };
        }
    }
}
