//! What this node has seen of the incarnations of one member, and whether two of them ran at once.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::wire::Sighting;

pub(super) const MAX_INCARNATIONS: usize = 8;
/// An alert is itself made of greetings, so it must not set off the next one.
const TIME_BETWEEN_ALERTS: Duration = Duration::from_secs(60);

struct Incarnation {
    number: u64,
    name: String,
    sockets: Vec<SocketAddr>,
    /// When its first greeting had arrived. It started before that.
    started_before: Instant,
    /// When the exchange of its latest greeting began. It still ran after that.
    ran_after: Instant,
}

impl Incarnation {
    /// True only if each of the two had started before the other ended. It uses this node's clock alone.
    fn overlaps(&self, other: &Self) -> bool {
        self.number != other.number
            && self.started_before < other.ran_after
            && other.started_before < self.ran_after
    }
}

/// The latest incarnations that have greeted with one key.
#[derive(Default)]
pub(crate) struct Incarnations {
    /// The one that greeted last is at the end.
    seen: Vec<Incarnation>,
    last_alert: Option<Instant>,
}

impl Incarnations {
    /// Notes a greeting, which the member wrote at some moment within `written`. Returns true if the member
    /// has twins, and it is time to tell them so.
    pub(crate) fn note_greeting(
        &mut self,
        number: u64,
        name: String,
        sockets: Vec<SocketAddr>,
        written: Range<Instant>,
    ) -> bool {
        let mut greeter =
            Incarnation { number, name, sockets, started_before: written.end, ran_after: written.start };
        if let Some(index) = self.seen.iter().position(|seen| seen.number == number) {
            let earlier = self.seen.remove(index);
            greeter.started_before = greeter.started_before.min(earlier.started_before);
            greeter.ran_after = greeter.ran_after.max(earlier.ran_after);
        }
        let took_turns = self.seen.last().is_some_and(|previous| previous.overlaps(&greeter));
        if self.seen.len() == MAX_INCARNATIONS {
            self.seen.remove(0);
        }
        self.seen.push(greeter);

        let is_alert_due =
            took_turns && self.last_alert.is_none_or(|last| written.end >= last + TIME_BETWEEN_ALERTS);
        if is_alert_due {
            self.last_alert = Some(written.end);
        }
        is_alert_due
    }

    /// What to tell the member of its incarnations.
    pub(crate) fn sightings(&self, now: Instant) -> Vec<Sighting> {
        let describe = |seen: &Incarnation| Sighting {
            incarnation: seen.number,
            name: seen.name.clone(),
            sockets: seen.sockets.clone(),
            age: now - seen.ran_after,
            has_twin: self.seen.iter().any(|other| other.overlaps(seen)),
        };
        self.seen.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each greeting is an incarnation and the seconds within which it was written. Gives the twins.
    fn twins_after(greetings: &[(u64, Range<u64>)]) -> Vec<u64> {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut incarnations = Incarnations::default();
        for (number, written) in greetings {
            incarnations.note_greeting(*number, "pc".into(), Vec::new(), at(written.start)..at(written.end));
        }
        let sightings = incarnations.sightings(at(10_000));
        sightings.iter().filter(|seen| seen.has_twin).map(|seen| seen.incarnation).collect()
    }

    #[test]
    fn two_incarnations_that_greet_in_turn_are_twins_and_an_earlier_one_is_not() {
        assert_eq!(twins_after(&[(1, 0..1), (2, 2..3), (3, 4..5), (2, 6..7)]), [3, 2]);
    }

    #[test]
    fn restarts_are_never_twins_however_late_their_greetings_arrive() {
        const LIFETIME: u64 = 100;
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut greetings = Vec::new();
            for _ in 0..30 {
                let written = rng.u64(LIFETIME..12 * LIFETIME);
                let exchange = written - rng.u64(..LIFETIME)..written + rng.u64(..3 * LIFETIME);
                greetings.push((written / LIFETIME, exchange));
            }
            greetings.sort_by_key(|(_, exchange)| exchange.end);
            assert!(twins_after(&greetings).is_empty(), "seed {seed}");
        }
    }
}
