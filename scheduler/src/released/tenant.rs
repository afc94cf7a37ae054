//! The released tenant.

use std::time::Duration;

use troc_model::internal::Instant;

use super::Scheduler;
use crate::internal;
use crate::pool::{Conduct, Orders, Report};

/// A rented node, as it sees itself. The time is that of its scheduler.
pub struct Tenant(internal::Tenant);

impl Tenant {
    /// A rented node that has just started.
    pub fn new(now: Duration) -> Self {
        Self(internal::Tenant::new(Instant::at(now)))
    }

    /// Makes the node drain for good.
    pub fn retire(&mut self) {
        self.0.retire();
    }

    /// What to tell the manager. `runs_ended` counts all runs that have ended on this node.
    pub fn report(&mut self, now: Duration, scheduler: &Scheduler, runs_ended: u64) -> Report {
        self.0.report(Instant::at(now), &scheduler.0, runs_ended)
    }

    /// Takes the manager's answer.
    pub fn on_orders(&mut self, now: Duration, orders: Orders) {
        self.0.on_orders(Instant::at(now), orders);
    }

    /// What the node is to do now.
    pub fn conduct(&self, now: Duration, scheduler: &Scheduler) -> Conduct {
        self.0.conduct(Instant::at(now), &scheduler.0)
    }
}
