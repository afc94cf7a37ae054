//! A rented node's side: what it reports, and when it drains and leaves.

use std::time::Duration;

use super::{Orders, Report, Settings};
use crate::{Scheduler, Service};

/// What a rented node is to do now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    /// Take tasks.
    Serve,
    /// Finish those that it has, and take no more.
    Drain,
    /// Hand back what it has and stop, for this reason.
    Leave(&'static str),
}

/// A rented node, as it sees itself.
pub struct Tenant {
    orders: Orders,
    /// When those came.
    answered: Duration,
    is_retiring: bool,
    busy: Duration,
    runs_ended: u64,
}

impl Tenant {
    /// One that has just started.
    pub fn new(now: Duration) -> Self {
        let orders =
            Orders::Stay { drain: false, orphan_after: Settings::default().orphan_after.0, leave_in: None };
        Self { orders, answered: now, is_retiring: false, busy: now, runs_ended: 0 }
    }

    /// Has it drain for good.
    pub fn retire(&mut self) {
        self.is_retiring = true;
    }

    /// What to tell the manager. `runs_ended` shows the tasks that came and went since the last report.
    pub fn report(&mut self, now: Duration, scheduler: &Scheduler, runs_ended: u64) -> Report {
        if std::mem::replace(&mut self.runs_ended, runs_ended) != runs_ended || !scheduler.is_idle() {
            self.busy = now;
        }
        Report {
            running: scheduler.slots_in_use(),
            idle_for: now - self.busy,
            is_retiring: self.is_retiring,
            is_drained: scheduler.service() != Service::Open && scheduler.is_idle(),
        }
    }

    /// Takes the manager's answer.
    pub fn on_orders(&mut self, now: Duration, orders: Orders) {
        (self.orders, self.answered) = (orders, now);
    }

    /// Without its manager, it still finishes the tasks of the owners that it hears from.
    pub fn conduct(&self, now: Duration, scheduler: &Scheduler) -> Conduct {
        let Orders::Stay { drain, orphan_after, leave_in } = self.orders else {
            return Conduct::Leave("it has been released");
        };
        let silence = now - self.answered;
        if leave_in.is_some_and(|time| silence >= time) {
            Conduct::Leave("the budget may cover no more of its time")
        } else if silence >= orphan_after && !scheduler.0.is_awaited() {
            Conduct::Leave("it cannot reach the node that rented it")
        } else if drain || self.is_retiring || silence >= orphan_after {
            Conduct::Drain
        } else {
            Conduct::Serve
        }
    }
}
