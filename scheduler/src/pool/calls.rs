//! Executing the plan: the calls to the journal and the provider, and what follows from their answers.
//!
//! A node is on disk before it is requested. It stays on disk until it is missing from a list that began
//! after the provider was asked to stop it. So wherever a crash comes, the next start knows of every node.

use std::time::Duration;

use super::{Action, Number, Pool, Stage, Step};

/// The longest time for which a failing provider is left alone.
const LONGEST_PAUSE: Duration = Duration::from_secs(1800);
/// No node is stopped while this many calls are under way, as each call may be a process.
const MAX_CALLS: usize = 64;

impl Pool {
    /// Gives the actions that are due.
    pub(super) fn execute(&mut self) {
        let now = self.now;
        self.call_stops();
        if !self.is_listing && now >= self.next_list.max(self.list_backoff.until) {
            self.is_listing = true;
            for rental in self.book.rentals.values_mut() {
                rental.tracking.is_covered_by_list = !rental.tracking.is_call_under_way;
            }
            self.actions.push_back(Action::List);
        }
        if self.has_listed && !self.is_measuring && now >= self.next_round {
            self.is_measuring = true;
            self.next_round = now + self.settings.interval.0;
            self.actions.push_back(Action::Measure);
        }
        if self.last_number_being_saved.is_none() && self.must_save {
            self.must_save = false;
            self.last_number_being_saved = Some(self.book.last);
            self.actions.push_back(Action::Record(self.book.clone()));
        }
    }

    fn call_stops(&mut self) {
        let mut calls = self.rentals().filter(|(_, rental)| rental.tracking.is_call_under_way).count();
        for (&number, rental) in &mut self.book.rentals {
            let tracking = &mut rental.tracking;
            let is_due = tracking.stop_called_at.is_none()
                && !tracking.is_call_under_way
                && !tracking.is_start_in_doubt;
            if rental.stage == Stage::Stopping && is_due && calls < MAX_CALLS {
                tracking.stop_called_at = Some(self.now);
                tracking.begin_call();
                self.actions.push_back(Action::Stop(number));
                calls += 1;
            }
        }
    }

    /// Requests the planned nodes that are now on disk, or drops them if the book could not be written.
    pub(super) fn on_recorded(&mut self, result: Result<(), String>) {
        let Some(last_saved) = self.last_number_being_saved.take() else { return };
        self.has_save_failed = result.is_err();
        let mut planned = self.numbers_where(|rental| rental.stage == Stage::Planned);
        planned.retain(|&number| number <= last_saved);
        for number in planned {
            if let Err(problem) = &result {
                self.book.rentals.remove(&number);
                self.back_off_starting(format!("no node is requested unless it is on disk: {problem}"));
            } else if let Some(rental) = self.book.rentals.get_mut(&number) {
                rental.stage = Stage::Starting;
                rental.tracking.begin_call();
                self.actions.push_back(Action::Start(number));
            }
        }
    }

    pub(super) fn on_started(&mut self, number: Number, result: Result<(), String>) {
        let Some(rental) = self.book.rentals.get_mut(&number) else { return };
        rental.tracking.is_call_under_way = false;
        self.next_list = self.now;
        // A node that has joined exists, whatever the provider says.
        if let Err(problem) = result
            && rental.node.is_none()
        {
            rental.tracking.is_start_in_doubt = true;
            self.abandon(vec![number], format!("cannot start a node: {problem}"));
        }
    }

    pub(super) fn on_stopped(&mut self, number: Number, result: Result<(), String>) {
        let Some(rental) = self.book.rentals.get_mut(&number) else { return };
        rental.tracking.is_call_under_way = false;
        self.next_list = self.now;
        self.must_save = true;
        match result {
            Ok(()) => rental.ended = rental.ended.or(Some(self.now)),
            Err(problem) => self.back_off_stopping(format!("cannot stop a node: {problem}")),
        }
    }

    pub(super) fn abandon_silent_nodes(&mut self) {
        let now = self.now;
        let orphan_after = self.settings.orphan_after;
        let silent = self.numbers_where(|rental| {
            matches!(rental.stage, Stage::Ready | Stage::Draining)
                && now > rental.tracking.heard_at + orphan_after.0
        });
        if !silent.is_empty() {
            self.abandon(silent, format!("a node has not been heard from for {orphan_after}"));
        }
    }

    /// Stops nodes that were of no use, and waits before it replaces them.
    pub(super) fn abandon(&mut self, nodes: Vec<Number>, problem: String) {
        if !nodes.is_empty() {
            self.decide(Step::Stop, nodes, problem.clone());
            self.back_off_starting(problem);
        }
    }

    fn back_off_starting(&mut self, problem: String) {
        self.start_backoff.fail(self.now, problem, 2 * self.settings.interval.0, LONGEST_PAUSE);
    }

    pub(super) fn back_off_stopping(&mut self, problem: String) {
        self.stop_backoff.fail(self.now, problem, self.settings.time_to_stop(), LONGEST_PAUSE);
    }

    pub(super) fn back_off_listing(&mut self, problem: String) {
        self.list_backoff.fail(self.now, problem, self.settings.interval.0, LONGEST_PAUSE);
    }
}
