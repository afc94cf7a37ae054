//! When a task leaves its *home*, the node that has its temporaries, for a slot that would otherwise be idle.

use troc_model::{NodeId, TaskNumber};

use super::Owner;
use super::backlog::Backlog;
use crate::context::Context;

/// How many homes are looked at for one idle slot.
const HOMES_LOOKED_AT: usize = 16;

impl Owner {
    /// A waiting task that would start sooner on `node`, after fetching its temporaries, than at its home.
    ///
    /// The wait at home is estimated from the times of earlier tasks. Even if that estimate is short, a task leaves
    /// once it has waited as long as the fetch would take. So a wrong estimate costs at most the time of one fetch.
    pub(super) fn task_worth_fetching_for(
        &self,
        backlog: &Backlog,
        node: NodeId,
        cx: &mut Context,
    ) -> Option<TaskNumber> {
        let homes = backlog.ordinary().homes();
        let after_node = homes.waiting().range(node..).chain(homes.waiting().range(..node));
        let mut next_look = None;
        for (&home_node, tasks) in after_node.take(HOMES_LOOKED_AT) {
            let task = *tasks.last()?;
            let able_home = self.suppliers.get(home_node).filter(|home| {
                home.why_not(backlog, cx).is_none() && self.suppliers.may_assign_ordinary(backlog, home, cx)
            });
            let Some(home) = able_home else { return Some(task) };
            let extra_bytes = backlog
                .bytes_missing_at(node, task)
                .saturating_sub(backlog.bytes_missing_at(home_node, task));
            let fetch_time = self.transfer_rate.time_for(extra_bytes);
            let rounds_ahead = (tasks.len() as u32 - 1) / (home.capacity.cpus / backlog.needs().cpus).max(1);
            let expected_wait = backlog.times().mean().unwrap_or_default() * rounds_ahead;
            let patience_ends_at = homes.of(task)?.since + fetch_time;
            if expected_wait > fetch_time || cx.now() >= patience_ends_at {
                return Some(task);
            }
            next_look = Some(next_look.unwrap_or(patience_ends_at).min(patience_ends_at));
        }
        next_look.into_iter().for_each(|time| cx.wake_at(time));
        None
    }
}
