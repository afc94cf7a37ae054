//! Keeping within the budget.
//!
//! A node's billing periods are *funded*, that is set aside in the budget, before they begin. That happens
//! far enough ahead that a node which gets no further period can still be drained and stopped in time.

use std::time::Duration;

use super::{Pool, Rental, Stage, Step};

/// The share by which sums may exceed the budget, as prices such as 0.1 do not add up exactly.
const TOLERANCE: f64 = 1e-9;

impl Pool {
    /// How long before its start a billing period is funded.
    fn funding_lead(&self) -> Duration {
        2 * self.settings.time_to_stop() + self.settings.interval.0
    }

    /// The part of the budget that is neither spent nor set aside.
    fn budget_left(&self) -> f64 {
        if !self.settings.has_budget() {
            return f64::INFINITY;
        }
        let committed = |rental: &Rental| match rental.ended {
            Some(_) => rental.cost(self.now),
            None => rental.cost(self.now).max(rental.price * rental.funded as f64),
        };
        let committed: f64 = self.book.rentals.values().map(committed).sum();
        self.settings.budget * (1.0 + TOLERANCE) - self.book.spent - committed
    }

    /// Funds a new node for long enough to start and do some work. Returns whether the budget covers that.
    pub(super) fn fund_new_node(&self, rental: &mut Rental) -> bool {
        rental.funded = rental.periods_begun(self.now + self.settings.startup.0 + self.funding_lead());
        rental.price * rental.funded as f64 <= self.budget_left()
    }

    /// Funds each node's next billing period, and releases or stops the nodes for which there is no money.
    pub(super) fn fund_next_periods(&mut self) {
        if !self.settings.has_budget() {
            for rental in self.book.rentals.values_mut() {
                rental.tracking.is_unfunded = false;
            }
            return;
        }
        let now = self.now;
        let horizon = now + self.funding_lead();
        let mut left = self.budget_left();
        let mut to_drain = Vec::new();
        let mut to_stop = Vec::new();
        for (&number, rental) in
            self.book.rentals.iter_mut().filter(|(_, rental)| rental.stage < Stage::Stopping)
        {
            // The budget may have been set or lowered since the funding, or the manager may have been off.
            let begun = rental.periods_begun(now);
            if left < 0.0 && rental.funded > begun {
                left += rental.price * (rental.funded - begun) as f64;
                rental.funded = begun;
            }
            let covered = rental.funded.max(begun);
            let needed = rental.periods_begun(horizon);
            let extra_cost = rental.price * needed.saturating_sub(covered) as f64;
            let cannot_afford_more = needed > covered && extra_cost > left;
            let has_overrun = begun > rental.funded && left < 0.0;
            rental.tracking.is_unfunded = cannot_afford_more || has_overrun;
            if !rental.tracking.is_unfunded {
                self.must_save |= needed > rental.funded;
                rental.funded = covered.max(needed);
                left -= extra_cost;
            } else if now + self.settings.time_to_stop() >= rental.end_of_period(rental.funded) {
                to_stop.push(number);
            } else if rental.stage < Stage::Draining {
                to_drain.push(number);
            }
        }
        let reason = format!("the budget of {} covers no further billing period", self.settings.budget);
        self.decide(Step::Release, to_drain, reason.clone());
        self.decide(Step::Stop, to_stop, reason);
    }

    /// How long a node may go on without further orders, if there is a budget. That ends a little before the
    /// pool would stop the node, so that the node can hand its tasks back.
    pub(super) fn time_funded(&self, rental: &Rental) -> Option<Duration> {
        let end = rental.end_of_period(rental.funded);
        let reserve = self.settings.time_to_stop().mul_f64(1.5);
        self.settings.has_budget().then(|| end.saturating_sub(self.now + reserve))
    }
}
