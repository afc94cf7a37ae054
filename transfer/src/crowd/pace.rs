//! Finding the link that holds a chain back.
//!
//! A receiver *crawls* if its source has much more than it has taken, and it takes far less than
//! others manage. It then goes to the back. If two crawl behind one source, the source is to blame.
//! A slow head makes all equally slow, so each long transfer tries a second node at the head once.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::Instant;

use super::{Crowd, Rank, Sample, SeatId, Stage};

/// How long a rate is measured for.
const WINDOW: Duration = Duration::from_millis(450);
/// A receiver that says nothing for this long has hung or been cut off.
const SILENCE: Duration = Duration::from_secs(2);
/// How many times slower than the best counts as crawling.
const CRAWL_FACTOR: f64 = 2.5;
/// With less than this to go, changing sources costs more than it can gain.
const WORTHWHILE_SECONDS: f64 = 1.5;

pub(super) struct Pace {
    heard: Instant,
    /// When the current measurement began, and how much had arrived.
    window: Option<Sample>,
    has_accused: bool,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { heard: now, window: None, has_accused: false }
    }

    pub(super) fn restart(&mut self) {
        self.window = None;
    }
}

#[derive(Default)]
pub(super) struct Rates {
    best_bytes_per_second: f64,
    /// For each source, a receiver that crawled behind it.
    accusers: BTreeMap<NodeId, SeatId>,
    next_silence_check: Option<Instant>,
}

impl Crowd {
    /// The receiver says how much it has.
    pub fn progress(&mut self, id: SeatId, received: u64, now: Instant) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        let received = received.min(self.size);
        let is_moving = received > seat.receiver.received;
        seat.receiver.received = received;
        seat.pace.heard = now;
        match seat.pace.window {
            // Connecting takes a while, so the clock starts with the first bytes.
            None if is_moving => seat.pace.window = Some(Sample { at: now, received }),
            Some(start) if now >= start.at + WINDOW && received < self.size => {
                seat.pace.window = Some(Sample { at: now, received });
                let taken = received.saturating_sub(start.received);
                self.judge(id, taken, taken as f64 / (now - start.at).as_secs_f64(), now);
            }
            _ => {}
        }
        if self.rates.next_silence_check.is_none_or(|check| now >= check) {
            self.rates.next_silence_check = Some(now + WINDOW);
            self.demote_silent(now);
        }
        self.introduce(now);
    }

    fn demote_silent(&mut self, now: Instant) {
        let silent = self.seats.iter().filter(|(_, seat)| {
            seat.stage == Stage::Outside && seat.rank != Rank::Slow && now > seat.pace.heard + SILENCE
        });
        for id in silent.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.set_rank(id, Rank::Slow);
            self.update_routes(now);
        }
    }

    fn judge(&mut self, id: SeatId, taken: u64, rate: f64, now: Instant) {
        let best = self.rates.best_bytes_per_second.max(rate);
        self.rates.best_bytes_per_second = best;
        let Some((index, position)) = self.position(id) else { return };
        let chain = &self.chains[index];
        let seat = &self.seats[&id];
        let received = seat.receiver.received;
        if !chain.open
            || seat.rank == Rank::Slow
            || ((self.size - received) as f64) < rate * WORTHWHILE_SECONDS
        {
            return;
        }
        let parent = position.checked_sub(1).map(|before| chain.seats[before]);
        let available = parent.map_or(self.size, |parent| self.seats[&parent].receiver.received);
        // The receiver could have taken a good deal more, even allowing for reports that are a little old.
        let lags = available.saturating_sub(received) as f64 > (1.5 * taken as f64).max(best * 0.25);
        if lags && rate * CRAWL_FACTOR < best {
            self.crawls(id, index, parent, rate, now);
        } else if position == 0 && !chain.probed && chain.seats.len() > 1 {
            self.probe(index);
        } else {
            return;
        }
        self.update_routes(now);
    }

    fn crawls(&mut self, id: SeatId, chain: usize, parent: Option<SeatId>, rate: f64, now: Instant) {
        let source = parent.map_or(self.chains[chain].sources[0], |parent| self.seats[&parent].receiver.node);
        let mut behind = self.chains[chain].seats.iter().skip_while(|&&seat| seat != id).skip(1);
        let is_last = behind.all(|seat| self.seats[seat].rank == Rank::Slow);
        let may_accuse =
            self.seats.get_mut(&id).is_some_and(|seat| !std::mem::replace(&mut seat.pace.has_accused, true));
        let earlier = if may_accuse { self.rates.accusers.insert(source, id) } else { None };
        // With nobody behind it to try the same source, a receiver gets the benefit of the doubt once.
        let Some(earlier) = earlier.or(Some(id).filter(|_| is_last && may_accuse)) else {
            return self.set_rank(id, Rank::Slow);
        };
        self.rates.accusers.remove(&source);
        self.set_rank(earlier, Rank::Good);
        match parent {
            Some(parent) => self.set_rank(parent, Rank::PoorSource),
            // The origin has become busy with other blobs, and nobody can do better.
            None if source == self.origin => self.rates.best_bytes_per_second = rate,
            None => {
                self.shun(source, now);
                self.disband(chain);
            }
        }
    }

    /// Moves the head behind the run of one site that follows it.
    fn probe(&mut self, chain: usize) {
        let chain = &mut self.chains[chain];
        let second = &self.seats[&chain.seats[1]];
        let is_like_second = |id: &&SeatId| {
            self.seats[id].receiver.site == second.receiver.site && self.seats[id].rank == Rank::Good
        };
        let run = chain.seats[1..].iter().take_while(is_like_second).count();
        chain.seats[..=run].rotate_left(1);
        chain.probed = true;
    }
}
