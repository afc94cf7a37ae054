//! Keeping within the budget. A node's time is set aside before it begins, far enough ahead that one
//! which gets no more can still be drained and stopped.

use std::time::Duration;

use super::{Pool, Rental, Stage, Step};

/// Prices such as 0.1 do not add up exactly.
const TOLERANCE: f64 = 1e-9;

impl Pool {
    fn notice(&self) -> Duration {
        2 * self.settings.margin() + self.settings.interval.0
    }

    /// What is neither spent nor set aside.
    fn unassigned(&self) -> f64 {
        let assigned = |rental: &Rental| match rental.ended {
            Some(_) => rental.cost(self.now),
            None => rental.cost(self.now).max(rental.price * rental.funded as f64),
        };
        match self.settings.budget {
            0.0 => f64::INFINITY,
            budget => {
                budget * (1.0 + TOLERANCE)
                    - self.book.spent
                    - self.book.rentals.values().map(assigned).sum::<f64>()
            }
        }
    }

    /// Says whether there is enough for a new node to start and do some work.
    pub(super) fn fund_first(&self, rental: &mut Rental) -> bool {
        rental.funded = rental.periods(self.now + self.settings.startup.0 + self.notice());
        rental.price * rental.funded as f64 <= self.unassigned()
    }

    pub(super) fn fund(&mut self) {
        if self.settings.budget == 0.0 {
            return self.book.rentals.values_mut().for_each(|rental| rental.watch.is_unfunded = false);
        }
        let (now, horizon, margin) = (self.now, self.now + self.notice(), self.settings.margin());
        let (mut left, mut to_drain, mut to_stop) = (self.unassigned(), Vec::new(), Vec::new());
        for (&number, rental) in
            self.book.rentals.iter_mut().filter(|(_, rental)| rental.stage < Stage::Stopping)
        {
            // The budget may have been set or lowered since, or this node may have been off.
            let begun = rental.periods(now);
            if left < 0.0 && rental.funded > begun {
                left += rental.price * (rental.funded - begun) as f64;
                rental.funded = begun;
            }
            let (has, needs) = (rental.funded.max(begun), rental.periods(horizon));
            let extra = rental.price * needs.saturating_sub(has) as f64;
            rental.watch.is_unfunded = needs > has && extra > left || begun > rental.funded && left < 0.0;
            if !rental.watch.is_unfunded {
                self.is_changed |= needs > rental.funded;
                (rental.funded, left) = (has.max(needs), left - extra);
            } else if now + margin >= rental.end_of(rental.funded) {
                to_stop.push(number);
            } else if rental.stage < Stage::Draining {
                to_drain.push(number);
            }
        }
        let reason = format!("the budget of {} covers no further billing period", self.settings.budget);
        self.decide(Step::Release, to_drain, reason.clone());
        self.decide(Step::Stop, to_stop, reason);
    }

    /// How long a node may go on without further word. It hands its tasks back before it is stopped.
    pub(super) fn time_funded(&self, rental: &Rental) -> Option<Duration> {
        let end = rental.end_of(rental.funded);
        (self.settings.budget > 0.0)
            .then(|| end.saturating_sub(self.now + self.settings.margin().mul_f64(1.5)))
    }
}
