//! Executing the plan: what is asked of the journal and the provider, and what follows from their answers.
//!
//! A node is on disk before it is requested, and stays there until a list lacks it that began after the
//! provider was asked to stop it. So wherever a crash comes, the next start knows of every node.

use std::collections::BTreeSet;
use std::time::Duration;

use super::settings::MAX_NODES;
use super::{Action, Number, Pool, Rental, Stage, Step};

const LONGEST_PAUSE: Duration = Duration::from_secs(1800);
/// How often the provider is asked while a node is being stopped, and while there is none at all.
const STOPPING_LIST_TIME: Duration = Duration::from_secs(5);
const EMPTY_LIST_INTERVALS: u32 = 10;
/// A node that is not listed counts as ended only if it has missed its reports for so long.
const SILENT_TIME: Duration = Duration::from_secs(10);
/// Each call may be a process.
const MAX_CALLS: usize = 64;

impl Pool {
    pub(super) fn execute(&mut self) {
        let now = self.now;
        let mut calls = self.rentals().filter(|(_, rental)| rental.watch.is_called).count();
        for (&number, rental) in &mut self.book.rentals {
            let watch = &mut rental.watch;
            let is_due = watch.stopped.is_none() && !watch.is_called && !watch.is_in_doubt;
            if rental.stage == Stage::Stopping && is_due && calls < MAX_CALLS {
                (watch.stopped, watch.is_called, watch.is_listable) = (Some(now), true, false);
                self.actions.push_back(Action::Stop(number));
                calls += 1;
            }
        }
        if !self.is_listing && now >= self.next_list.max(self.listing.until) {
            self.is_listing = true;
            self.book
                .rentals
                .values_mut()
                .for_each(|rental| rental.watch.is_listable = !rental.watch.is_called);
            self.actions.push_back(Action::List);
        }
        if self.has_listed && !self.is_measuring && now >= self.next_round {
            (self.is_measuring, self.next_round) = (true, now + self.settings.interval.0);
            self.actions.push_back(Action::Measure);
        }
        if self.recording.is_none() && std::mem::take(&mut self.is_changed) {
            self.recording = Some(self.book.last);
            self.actions.push_back(Action::Record(self.book.clone()));
        }
    }

    pub(super) fn on_recorded(&mut self, result: Result<(), String>) {
        let Some(last) = self.recording.take() else { return };
        self.is_unsaved = result.is_err();
        let mut planned = self.numbers(|rental| rental.stage == Stage::Planned);
        planned.retain(|&number| number <= last);
        for number in planned {
            match (&result, self.book.rentals.get_mut(&number)) {
                (Ok(()), Some(rental)) => {
                    (rental.stage, rental.watch.is_called, rental.watch.is_listable) =
                        (Stage::Starting, true, false);
                    self.actions.push_back(Action::Start(number));
                }
                (Err(problem), _) => {
                    self.book.rentals.remove(&number);
                    self.fail_starting(format!("no node is requested unless it is on disk: {problem}"));
                }
                (Ok(()), None) => {}
            }
        }
    }

    pub(super) fn on_started(&mut self, number: Number, result: Result<(), String>) {
        let Some(rental) = self.book.rentals.get_mut(&number) else { return };
        (rental.watch.is_called, self.next_list) = (false, self.now);
        // One that has joined is there, whatever the provider says.
        if let (Err(problem), None) = (result, rental.node) {
            rental.watch.is_in_doubt = true;
            self.abandon(vec![number], format!("cannot start a node: {problem}"));
        }
    }

    pub(super) fn on_stopped(&mut self, number: Number, result: Result<(), String>) {
        let Some(rental) = self.book.rentals.get_mut(&number) else { return };
        (rental.watch.is_called, self.next_list, self.is_changed) = (false, self.now, true);
        match result {
            Ok(()) => _ = rental.ended.get_or_insert(self.now),
            Err(problem) => self.fail_stopping(format!("cannot stop a node: {problem}")),
        }
    }

    pub(super) fn on_listed(&mut self, result: Result<BTreeSet<Number>, String>) {
        (self.is_listing, self.has_listed) = (false, true);
        let listed = match result {
            Ok(listed) => listed,
            Err(problem) => {
                self.book.rentals.values_mut().for_each(|rental| rental.watch.is_in_doubt = false);
                return self.fail_listing(format!("cannot list the nodes: {problem}"));
            }
        };
        if self.compare(&listed) {
            self.listing = Default::default();
        }
        self.adopt(&listed);
        let is_stopping = self.rentals().any(|(_, rental)| rental.stage == Stage::Stopping);
        if !is_stopping {
            self.stopping = Default::default();
        }
        let interval = self.settings.interval.0;
        let is_outdated = self.rentals().any(|(_, rental)| {
            !rental.watch.is_listable && !rental.watch.is_called && rental.watch.stopped.is_some()
        });
        self.next_list = match is_stopping {
            _ if is_outdated => self.now,
            true => self.stopping.until.max(self.now + interval.min(STOPPING_LIST_TIME)),
            false if self.book.rentals.is_empty() => self.now + interval * EMPTY_LIST_INTERVALS,
            false => self.now + interval,
        };
    }

    /// Squares the book with a list, and says whether that has every node which is known to run.
    fn compare(&mut self, listed: &BTreeSet<Number>) -> bool {
        let (now, settings) = (self.now, &self.settings);
        let (mut gone, mut lost, mut stillborn, mut stubborn) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut is_believable = true;
        for (&number, rental) in self.book.rentals.iter_mut().filter(|(_, rental)| rental.watch.is_listable) {
            let (is_there, watch) = (listed.contains(&number), &mut rental.watch);
            watch.is_in_doubt = false;
            if is_there {
                (rental.seen, watch.is_unlisted) = (Some(now), false);
            }
            match (rental.stage, is_there) {
                (Stage::Stopping, false) if watch.stopped.is_some() => gone.push(number),
                (Stage::Stopping, true) => {
                    // A provider may take a while over a stop that it has accepted.
                    let patience = if rental.ended.is_some() { settings.timeout.0 } else { Duration::ZERO };
                    if watch.stopped.is_some_and(|asked| now >= self.stopping.until.max(asked + patience)) {
                        stubborn.extend(rental.ended.take());
                        watch.stopped = None;
                    }
                }
                // A list may lag, and a request from before a crash may still be on its way.
                (Stage::Starting, false)
                    if rental.seen.is_some() || now > rental.requested + settings.timeout.0 =>
                {
                    stillborn.push(number);
                }
                (Stage::Ready | Stage::Draining, false) => {
                    is_believable = false;
                    if std::mem::replace(&mut watch.is_unlisted, true) && now >= watch.heard + SILENT_TIME {
                        lost.push(number);
                    }
                }
                _ => {}
            }
        }
        for number in lost.iter().chain(&stillborn) {
            self.book.rentals.entry(*number).and_modify(|rental| {
                // If this node was off, that one has stopped itself.
                let orphaned = rental.seen.map(|seen| seen + settings.interval.0 + settings.orphan_after.0);
                let unfunded = (settings.budget > 0.0).then(|| rental.end_of(rental.funded));
                rental.ended = orphaned.into_iter().chain(unfunded).chain([now]).min();
            });
        }
        for rental in gone.iter().filter_map(|number| self.book.rentals.remove(number)) {
            self.book.spent += if rental.seen.is_some() { rental.cost(now) } else { 0.0 };
            self.is_changed = true;
        }
        self.abandon(stillborn, "a node ended, or was never listed, before it joined".into());
        self.abandon(lost, "a node has ended without being released".into());
        if !stubborn.is_empty() {
            self.fail_stopping("the provider still lists a node that it has said it stopped".into());
        }
        is_believable
    }

    /// Takes into the book what only the provider knows of, so that it is stopped.
    fn adopt(&mut self, listed: &BTreeSet<Number>) {
        let room = (2 * MAX_NODES as usize).saturating_sub(self.book.rentals.len());
        let strays = listed.iter().copied().filter(|number| !self.book.rentals.contains_key(number));
        let strays: Vec<Number> = strays.take(room).collect();
        for &number in &strays {
            let mut rental = Rental::new(self.now, Stage::Stopping, &self.settings);
            (rental.seen, self.book.last) = (Some(self.now), self.book.last.max(number));
            self.book.rentals.insert(number, rental);
        }
        self.decide(Step::Stop, strays, "the provider lists it, but it is not rented".into());
    }

    pub(super) fn give_up_on_the_silent(&mut self) {
        let (now, join_timeout, orphan_after) =
            (self.now, self.settings.join_timeout, self.settings.orphan_after);
        let late =
            self.numbers(|rental| rental.stage == Stage::Starting && now > rental.requested + join_timeout.0);
        if !late.is_empty() {
            self.abandon(late, format!("a node did not join within {join_timeout}; can it reach this one?"));
        }
        let silent = self.numbers(|rental| {
            matches!(rental.stage, Stage::Ready | Stage::Draining)
                && now > rental.watch.heard + orphan_after.0
        });
        if !silent.is_empty() {
            self.abandon(silent, format!("a node has not been heard from for {orphan_after}"));
        }
    }

    /// Stops nodes that were of no use, and is slow to replace them.
    fn abandon(&mut self, nodes: Vec<Number>, problem: String) {
        if !nodes.is_empty() {
            self.decide(Step::Stop, nodes, problem.clone());
            self.fail_starting(problem);
        }
    }

    fn fail_starting(&mut self, problem: String) {
        self.starting.fail(self.now, problem, 2 * self.settings.interval.0, LONGEST_PAUSE);
    }

    fn fail_stopping(&mut self, problem: String) {
        self.stopping.fail(self.now, problem, self.settings.margin(), LONGEST_PAUSE);
    }

    pub(super) fn fail_listing(&mut self, problem: String) {
        self.listing.fail(self.now, problem, self.settings.interval.0, LONGEST_PAUSE);
    }
}
