//! How long the tasks of one job take.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;

/// A task that takes no time at all still costs its launch.
const SHORTEST_TASK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default)]
struct Mean {
    total: Duration,
    count: u32,
}

impl Mean {
    fn add(&mut self, time: Duration) {
        self.total += time.max(SHORTEST_TASK);
        self.count += 1;
    }

    fn get(self) -> Option<Duration> {
        self.total.checked_div(self.count)
    }
}

/// The times of the tasks that have succeeded.
#[derive(Default)]
pub(crate) struct TaskTimes {
    everywhere: Mean,
    in_own_site: Mean,
    on_other_sites_nodes: BTreeMap<NodeId, Mean>,
}

impl TaskTimes {
    pub(crate) fn mean(&self) -> Option<Duration> {
        self.everywhere.get()
    }

    pub(crate) fn add(&mut self, node: NodeId, is_own_site: bool, time: Duration) {
        self.everywhere.add(time);
        if is_own_site {
            self.in_own_site.add(time);
        } else {
            self.on_other_sites_nodes.entry(node).or_default().add(time);
        }
    }

    /// How many times faster a node of another site is than this site's nodes, or 1 if that is unknown.
    pub(crate) fn relative_speed(&self, node: NodeId) -> f64 {
        let there = self.on_other_sites_nodes.get(&node).and_then(|mean| mean.get());
        match (self.in_own_site.get(), there) {
            (Some(here), Some(there)) => here.div_duration_f64(there),
            _ => 1.0,
        }
    }
}
