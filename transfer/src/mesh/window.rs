//! The pieces on their way in one direction, and whether there is room for another.
//!
//! There is room for what the measured rate moves in the round trips that a piece needs, and for a little more.
//! So a link stays full, and its queue stays short. Near and far pieces are counted apart, as a slow link
//! that the far ones share must not hold up the near ones.

use std::time::Duration;

use troc_model::internal::Instant;

use super::link::Link;
use super::{Distance, LinkId, TorrentId};

/// How long a rate remembers the bytes that have moved.
const RATE_MEMORY: Duration = Duration::from_millis(200);
/// Room for more than the measured rate needs is what lets the rate grow.
const GROWTH: f64 = 1.5;
/// The most room that near pieces get, and the most that far ones get. Overdue pieces are not counted.
const MAX_BYTES: u64 = 32 << 20;
/// Many nodes may share the link that far pieces cross, so each starts with room for only so many.
const FAR_PIECES: u64 = 2;
/// Until a piece has been timed, pieces are expected to move this many bytes a second.
const ASSUMED_RATE: f64 = 128.0 * 1024.0;

/// A moving average, after one more sample.
pub(super) fn blend(average: Option<Duration>, sample: Duration) -> Duration {
    average.map_or(sample, |average| (3 * average + sample) / 4)
}

/// One piece on its way.
pub(super) struct Transfer {
    pub(super) link: LinkId,
    pub(super) torrent: TorrentId,
    pub(super) piece: u32,
    pub(super) bytes: u64,
    pub(super) distance: Distance,
    /// When the piece was requested, or while it is only offered, when it was offered.
    pub(super) since: Instant,
    pub(super) is_requested: bool,
    /// A piece that takes much longer than the others gives up its room, and its link gets no further piece.
    pub(super) is_overdue: bool,
}

/// How much room a direction has, beside that for its round trips.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// How many round trips a piece spends without using the link.
    pub(super) round_trips: f64,
    /// There is room for what moves in this time, or for this many near pieces if that is more.
    pub(super) queue_budget: Duration,
    pub(super) pieces: u64,
}

/// What has been measured of the near pieces, or of the far ones.
#[derive(Clone, Copy, Default)]
struct History {
    /// The rate at the end of the last piece, and when that was.
    rate: Option<(f64, Instant)>,
    /// From a piece's request until its end.
    usual_time: Option<Duration>,
}

pub(super) struct Window {
    allowance: Allowance,
    transfers: Vec<Transfer>,
    histories: [History; 2],
}

impl Window {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self { allowance, transfers: Vec::new(), histories: Default::default() }
    }

    pub(super) fn bytes_per_second(&self, distance: Distance, now: Instant) -> f64 {
        let faded =
            |(rate, at): (f64, Instant)| rate * RATE_MEMORY.div_duration_f64(RATE_MEMORY + (now - at));
        self.histories[distance as usize].rate.map_or(0.0, faded)
    }

    pub(super) fn usual_time(&self, distance: Distance) -> Option<Duration> {
        self.histories[distance as usize].usual_time
    }

    /// Whether a further piece of this size may start on a link, if `extra_pieces` more than usual are allowed.
    pub(super) fn has_room(
        &self,
        id: LinkId,
        link: &Link,
        piece_bytes: u64,
        extra_pieces: u64,
        now: Instant,
    ) -> bool {
        let distance = link.likely_distance();
        let mut bytes = 0;
        for transfer in &self.transfers {
            if transfer.is_overdue && transfer.link == id {
                return false;
            } else if !transfer.is_overdue && transfer.distance == distance {
                bytes += transfer.bytes;
            }
        }
        let Allowance { round_trips, queue_budget, pieces } = self.allowance;
        let rate = self.bytes_per_second(distance, now);
        let in_flight = rate * GROWTH * round_trips * link.round_trip.unwrap_or_default().as_secs_f64();
        let pieces = if distance == Distance::Far { FAR_PIECES } else { pieces };
        let queued = (pieces * piece_bytes).max((rate * queue_budget.as_secs_f64()) as u64);
        bytes < (in_flight as u64 + queued + extra_pieces * piece_bytes).min(MAX_BYTES)
    }

    pub(super) fn add(&mut self, transfer: Transfer) {
        self.transfers.push(transfer);
    }

    /// The oldest first.
    pub(super) fn transfers(&self) -> &[Transfer] {
        &self.transfers
    }

    /// Takes out the oldest transfer of this kind.
    pub(super) fn take(&mut self, is_wanted: impl Fn(&Transfer) -> bool) -> Option<Transfer> {
        Some(self.transfers.remove(self.transfers.iter().position(is_wanted)?))
    }

    /// Takes out a requested piece that has arrived, and learns from it.
    pub(super) fn finish(
        &mut self,
        link: LinkId,
        torrent: TorrentId,
        piece: u32,
        now: Instant,
    ) -> Option<Transfer> {
        let transfer =
            self.take(|it| it.is_requested && (it.link, it.piece, it.torrent) == (link, piece, torrent))?;
        let rate =
            self.bytes_per_second(transfer.distance, now) + transfer.bytes as f64 / RATE_MEMORY.as_secs_f64();
        let history = &mut self.histories[transfer.distance as usize];
        history.rate = Some((rate, now));
        history.usual_time = Some(blend(history.usual_time, now - transfer.since));
        Some(transfer)
    }

    /// Marks the transfers that have taken longer than `patience` allows them, and gives their pieces.
    /// `patience` is told the usual time of such a transfer.
    pub(super) fn mark_overdue(
        &mut self,
        patience: impl Fn(&Transfer, Duration) -> Duration,
        now: Instant,
    ) -> Vec<(TorrentId, u32)> {
        let mut pieces = Vec::new();
        for transfer in self.transfers.iter_mut().filter(|transfer| !transfer.is_overdue) {
            let usual_time = &mut self.histories[transfer.distance as usize].usual_time;
            let assumed = || Duration::from_secs_f64(transfer.bytes as f64 / ASSUMED_RATE);
            let age = now - transfer.since;
            if age > patience(transfer, usual_time.unwrap_or_else(assumed)) {
                transfer.is_overdue = true;
                // If all pieces have become slow, this gives the next ones more time.
                *usual_time = Some(blend(*usual_time, age));
                pieces.push((transfer.torrent, transfer.piece));
            }
        }
        pieces
    }
}
