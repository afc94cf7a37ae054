//! A rented node's side: what it reports, and when it drains and leaves.

use troc_model::internal::Instant;

use super::{Orders, Report, Settings};
use crate::internal::{Scheduler, Service};

/// What a rented node is to do now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    /// Take tasks.
    Serve,
    /// Finish the tasks that it has, and take no more.
    Drain,
    /// Hand back the tasks that it has and stop, for this reason.
    Leave(&'static str),
}

/// A rented node, as it sees itself. Its manager is the node that rented it.
pub struct Tenant {
    /// The manager's last answer.
    orders: Orders,
    answered_at: Instant,
    is_retiring: bool,
    last_busy_at: Instant,
    /// How many runs had ended on this node at its last report.
    runs_ended: u64,
}

impl Tenant {
    /// A rented node that has just started.
    pub fn new(now: Instant) -> Self {
        let orders =
            Orders::Stay { drain: false, orphan_after: Settings::default().orphan_after.0, leave_in: None };
        Self { orders, answered_at: now, is_retiring: false, last_busy_at: now, runs_ended: 0 }
    }

    /// Makes the node drain for good.
    pub fn retire(&mut self) {
        self.is_retiring = true;
    }

    /// What to tell the manager. `runs_ended` counts all runs that have ended on this node, which shows
    /// the tasks that came and went since the last report.
    pub fn report(&mut self, now: Instant, scheduler: &Scheduler, runs_ended: u64) -> Report {
        if self.runs_ended != runs_ended || !scheduler.is_idle() {
            self.last_busy_at = now;
        }
        self.runs_ended = runs_ended;
        Report {
            running: scheduler.slots_in_use(),
            idle_for: now - self.last_busy_at,
            is_retiring: self.is_retiring,
            is_drained: scheduler.service() != Service::Open && scheduler.is_idle(),
        }
    }

    /// Takes the manager's answer.
    pub fn on_orders(&mut self, now: Instant, orders: Orders) {
        self.orders = orders;
        self.answered_at = now;
    }

    /// What the node is to do. Without its manager, it still finishes the tasks of the owners that
    /// it hears from.
    pub fn conduct(&self, now: Instant, scheduler: &Scheduler) -> Conduct {
        let Orders::Stay { drain, orphan_after, leave_in } = self.orders else {
            return Conduct::Leave("it has been released");
        };
        let silence = now - self.answered_at;
        if leave_in.is_some_and(|time| silence >= time) {
            Conduct::Leave("the budget may cover no more of its time")
        } else if silence >= orphan_after && !scheduler.is_awaited() {
            Conduct::Leave("it cannot reach the node that rented it")
        } else if drain || self.is_retiring || silence >= orphan_after {
            Conduct::Drain
        } else {
            Conduct::Serve
        }
    }
}
