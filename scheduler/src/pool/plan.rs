//! One round: from the signal to what is rented or released.

use std::time::Duration;

use super::monitor::Signal;
use super::policy::Candidate;
use super::{Number, Pool, Release, Rental, Stage, Step, rounded};

/// How many nodes one round may request.
const MAX_BATCH: usize = 32;
/// How long owners may take to find a new node and give it a task.
const FINDING_TIME: Duration = Duration::from_secs(20);
/// Ticks may come so late.
const LEAST_WINDOW: Duration = Duration::from_secs(2);
const FIRST_FUTILE_INTERVALS: u32 = 10;
const LONGEST_FUTILE_PAUSE: Duration = Duration::from_secs(86_400);

impl Pool {
    pub(super) fn plan(&mut self, signal: &Signal) {
        if signal.arrived > 0.0 {
            self.futility = Default::default();
        }
        self.finding = Some((signal.delay, self.resize(signal)));
        // So that a later start knows until when the nodes were there.
        self.is_changed |= !self.book.rentals.is_empty() || self.is_unsaved;

        // A round comes early, rather than just too late to give up a node before it is billed again.
        let chances = self.candidates(signal, |rental| rental.stage == Stage::Ready);
        let chances = chances.iter().map(|node| node.unused(self.now, self.settings.margin()));
        let chance = chances.filter(|&unused| self.holds(unused)).min();
        if let Some(chance) = chance {
            self.next_round = self.next_round.min(self.now + chance);
        }
    }

    /// Gives the verdict.
    fn resize(&mut self, signal: &Signal) -> String {
        let (settings, delay) = (self.settings.clone(), rounded(signal.delay));
        let serving = self.numbers(|rental| rental.stage <= Stage::Ready).len();
        let (min, max) = (settings.min as usize, settings.max as usize);
        if serving > max {
            let mut nodes = self.candidates(signal, |rental| rental.stage <= Stage::Ready);
            nodes.sort_by_key(|node| node.rental.stage);
            let nodes = nodes.iter().take(serving - max).map(|node| node.number).collect();
            self.decide(Step::Release, nodes, format!("max is {max}"));
            return "releasing".into();
        }
        if serving < min {
            return self.rent(min - serving, format!("min is {min}"));
        }
        let spare = serving - min;
        if !signal.has_open_tasks() && signal.finished == 0.0 {
            return self.release(signal, spare, |rental| rental.stage <= Stage::Ready, "there are no tasks");
        }

        let patience =
            settings.interval.0.max(if signal.waiting > 0.0 { FINDING_TIME } else { Duration::ZERO });
        let is_idle = |rental: &Rental| rental.stage == Stage::Ready && rental.report.idle_for >= patience;
        if !self.numbers(is_idle).is_empty() && (signal.waiting == 0.0 || signal.waited >= patience) {
            let mut reason = "idle for a whole interval";
            if signal.waiting > 0.0 {
                reason = "the tasks that wait do not run on rented nodes; `troc explain` says why";
                let first = settings.interval.0 * FIRST_FUTILE_INTERVALS;
                self.futility.fail(self.now, reason.into(), first, LONGEST_FUTILE_PAUSE);
            }
            return self.release(signal, spare, is_idle, reason);
        }

        if signal.delay > settings.rent_above.0 {
            if self.now < self.futility.until {
                return "not renting, as the tasks that wait did not run on rented nodes".into();
            }
            // Delays of the past call for a node only if tasks go on arriving.
            if signal.waiting == 0.0 && (signal.arrived == 0.0 || !signal.has_open_tasks()) {
                return "not renting, as no task waits any more".into();
            }
            let reason = format!("the mean delay of {delay} is above {}", settings.rent_above);
            return match self.shortfall(signal, serving) {
                0 => "waiting for the nodes that were requested".into(),
                count => self.rent(count, reason),
            };
        }
        // A job that has just arrived has no delay yet.
        if signal.delay < settings.release_below.0 && signal.waiting <= signal.finished {
            let reason = format!("the mean delay of {delay} is below {}", settings.release_below);
            return self.release(signal, spare.min(1), |rental| rental.stage == Stage::Ready, &reason);
        }
        "no change is needed".into()
    }

    /// Enough nodes to clear the waiting work by the time that more could be asked for and arrive. That is
    /// at least one more, unless one is on its way or free for it.
    fn shortfall(&self, signal: &Signal, serving: usize) -> usize {
        let horizon = (self.settings.startup.0 + self.settings.interval.0).as_secs_f64();
        let for_work = ((signal.work / horizon).ceil() as usize).saturating_sub(serving);
        let starting = self.numbers(|rental| rental.stage < Stage::Ready).len();
        // One that has just joined has yet to get its first task.
        let lacks_task = |node| signal.waiting > 0.0 && !signal.suppliers.contains_key(&node);
        let unused =
            self.numbers(|rental| rental.stage == Stage::Ready && rental.node.is_some_and(lacks_task)).len();
        let usable = (signal.room.ceil() as usize).saturating_sub(starting + unused);
        for_work.min(usable).max(usize::from(starting == 0 && (unused == 0 || usable > 0)))
    }

    fn rent(&mut self, count: usize, reason: String) -> String {
        let mut recalled = self.numbers(|rental| {
            rental.stage == Stage::Draining && !rental.report.is_retiring && !rental.watch.is_unfunded
        });
        let (max, serving) =
            (self.settings.max as usize, self.numbers(|rental| rental.stage <= Stage::Ready));
        recalled.truncate(count.min(max.saturating_sub(serving.len())));
        let (count, has_recalled) = (count - recalled.len(), !recalled.is_empty());
        self.decide(Step::Recall, recalled, reason.clone());

        // A provider that has failed is tried with one node at a time.
        let is_on_trial = self.starting.problem.is_some();
        let (mut nodes, mut obstacle) = (Vec::new(), "");
        while nodes.len() < count.min(MAX_BATCH) && obstacle.is_empty() {
            let mut rental = Rental::new(self.now, Stage::Planned, &self.settings);
            let is_trying = is_on_trial && self.rentals().any(|(_, rental)| rental.stage < Stage::Ready);
            if self.book.rentals.len() >= max {
                obstacle = "the pool is at its max";
            } else if self.listing.problem.is_some() || self.now < self.starting.until || is_trying {
                obstacle = "the provider is failing";
            } else if !self.fund_first(&mut rental) {
                obstacle = "the budget covers no further node";
            } else if let Some(number) = self.book.last.checked_add(1) {
                self.book.last = number;
                self.book.rentals.insert(number, rental);
                nodes.push(number);
            } else {
                obstacle = "the pool has used up its numbers; give it another name";
            }
        }
        let has_grown = has_recalled || !nodes.is_empty();
        self.decide(Step::Rent, nodes, reason);
        if has_grown { "renting".into() } else { format!("not renting, as {obstacle}") }
    }

    /// In the order in which the policy would release them.
    fn candidates(&self, signal: &Signal, is_meant: impl Fn(&Rental) -> bool) -> Vec<Candidate<'_>> {
        let work = |rental: &Rental| rental.node.and_then(|node| signal.suppliers.get(&node)).copied();
        let meant = self.rentals().filter(|(_, rental)| is_meant(rental));
        let mut nodes: Vec<_> = meant
            .map(|(number, rental)| Candidate { number, rental, work: work(rental).unwrap_or_default() })
            .collect();
        nodes.sort_by_key(|node| self.settings.release.rank(node, self.now, self.settings.margin()));
        nodes
    }

    /// Whether the policy keeps a node that has so much paid time left.
    fn holds(&self, unused: Duration) -> bool {
        self.settings.release == Release::Balanced
            && self.settings.billing > self.settings.interval
            && unused >= LEAST_WINDOW.max(self.settings.interval.0 / 2)
    }

    fn release(
        &mut self,
        signal: &Signal,
        most: usize,
        is_meant: impl Fn(&Rental) -> bool,
        reason: &str,
    ) -> String {
        let candidates = self.candidates(signal, is_meant);
        if most == 0 || candidates.is_empty() {
            return if signal.waiting > signal.finished { reason } else { "no change is needed" }.into();
        }
        let due = candidates.iter().filter(|node| !self.holds(node.unused(self.now, self.settings.margin())));
        let nodes: Vec<Number> = due.take(most).map(|node| node.number).collect();
        if nodes.is_empty() {
            return "keeping the nodes until their paid time nears its end".into();
        }
        let reason = match nodes.len() == 1 && candidates.len() > 1 {
            true => format!("{reason}, and {}", self.settings.release.ground()),
            false => reason.into(),
        };
        self.decide(Step::Release, nodes, reason);
        "releasing".into()
    }
}
