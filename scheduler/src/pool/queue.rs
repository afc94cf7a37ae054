//! Nodes that wait in their provider's queue, as Slurm's jobs do. That wait is no part of `join_timeout`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::units::Span;

use super::{Date, Event, Number, Pool, Rental, Stage};

/// A node that has been queued for this long is stopped, so that its token need not last for ever.
pub const LONGEST_QUEUE_TIME: Duration = Duration::from_secs(7 * 86_400);

/// What a provider's list says of a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Listed {
    /// The node runs, or the provider cannot tell whether it does.
    Running,
    /// The node waits for a machine.
    Queued {
        /// Why it waits, in the provider's words.
        reason: String,
    },
}

/// A node's time in the queue. It is stored as JSON, so its names never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Queue {
    Waiting {
        reason: String,
    },
    /// The first list that showed the node running came at this date.
    Left(Date),
}

/// Answers an [`Action::List`](super::Action::List) as [`Event::Listed`] does, and also tells the pool which
/// nodes are queued.
pub fn handle_list(pool: &mut Pool, now: Date, list: Result<BTreeMap<Number, Listed>, String>) {
    for (number, listed) in list.iter().flatten() {
        let Some(rental) = pool.book.rentals.get_mut(number) else { continue };
        match (listed, &rental.queue) {
            (Listed::Queued { reason }, _) => rental.queue = Some(Queue::Waiting { reason: reason.clone() }),
            (Listed::Running, Some(Queue::Waiting { .. })) => rental.queue = Some(Queue::Left(now)),
            (Listed::Running, _) => {}
        }
    }
    pool.handle(now, Event::Listed(list.map(|list| list.into_keys().collect())));
}

/// The provider's reason for keeping a node in its queue, if it does.
pub fn queue_reason(rental: &Rental) -> Option<&str> {
    match &rental.queue {
        Some(Queue::Waiting { reason }) if rental.stage == Stage::Starting => Some(reason),
        _ => None,
    }
}

impl Pool {
    /// Stops the nodes that have not joined in time, or have been queued for too long.
    pub(super) fn abandon_late_nodes(&mut self) {
        // After a restart, only a list shows whether a node is late or queued.
        if !self.has_listed {
            return;
        }
        let now = self.now;
        let join_timeout = self.settings.join_timeout;
        let mut late = Vec::new();
        let mut stuck = Vec::new();
        for (number, rental) in self.rentals().filter(|(_, rental)| rental.stage == Stage::Starting) {
            match rental.queue {
                None if now > rental.requested + join_timeout.0 => late.push(number),
                Some(Queue::Left(date)) if now > date + join_timeout.0 => late.push(number),
                Some(Queue::Waiting { .. }) if now > rental.requested + LONGEST_QUEUE_TIME => {
                    stuck.push(number)
                }
                _ => {}
            }
        }
        self.abandon(late, format!("a node did not join within {join_timeout}; can it reach this one?"));
        self.abandon(
            stuck,
            format!("a node has been in the provider's queue for {}", Span(LONGEST_QUEUE_TIME)),
        );
    }
}
