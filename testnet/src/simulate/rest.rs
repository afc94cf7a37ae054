//! What must come about once the faults stop.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use troc_scheduler::internal::Scheduler;

use super::world::World;

impl World<'_> {
    /// Whether the grid is at rest. It is a violation if it is not when the scenario's patience is over.
    pub(super) fn is_at_rest(&self) -> Result<bool> {
        let patience = self.scenario.patience;
        let is_overdue = self.now > self.scenario.end_of_faults() + patience.0;
        if self.jobs_left > 0 && !is_overdue {
            return Ok(false);
        }
        match self
            .unfinished_job()
            .or_else(|| self.busy_node())
            .or_else(|| self.wrong_records())
            .or_else(|| self.wrong_ledger())
            .or_else(|| self.broken_tree())
        {
            Some(unrest) if is_overdue => bail!("after {patience} without faults, {unrest}"),
            unrest => Ok(unrest.is_none()),
        }
    }

    fn unfinished_job(&self) -> Option<String> {
        let open = self.nodes.iter().enumerate().find_map(|(index, node)| {
            let id = *node.unfinished.first()?;
            let job = &self.jobs[&id];
            let why = node.scheduler.as_ref()?.explain(id, None);
            let results = job.done.len();
            let tasks = job.kind.tasks.0;
            Some(format!("job {id} of n{index} has {results} of its {tasks} results: {why:?}"))
        });
        open.or_else(|| (self.jobs_left > 0).then(|| format!("{} jobs are still to come", self.jobs_left)))
    }

    fn busy_node(&self) -> Option<String> {
        let index = self.nodes.iter().position(|node| {
            let is_idle = node.scheduler.as_ref().is_some_and(Scheduler::is_idle);
            !node.is_gone && (!is_idle || !node.memory.runs.is_empty() || node.cache.usage().pinned > 0)
        })?;
        Some(format!("every job has ended, but n{index} is down or still keeps a job, a run or a pin"))
    }

    fn broken_tree(&self) -> Option<String> {
        Some(self.unstable())
            .filter(|&nodes| nodes > 0)
            .map(|nodes| format!("{nodes} nodes are not in a stable tree"))
    }

    fn wrong_ledger(&self) -> Option<String> {
        let ledger = |index: usize| self.nodes[index].scheduler.iter().flat_map(Scheduler::ledger);
        self.sites.iter().find_map(|nodes| {
            let mut staying = nodes.iter().filter(|&&index| !self.nodes[index].is_gone);
            let first = *staying.next()?;
            if let Some(other) = staying.find(|&&other| !ledger(other).eq(ledger(first))) {
                return Some(format!("n{first} and n{other} disagree on their site's ledger"));
            }
            let received = ledger(first).map(|(site, favours)| (site, favours.received));
            let booked: BTreeMap<_, _> = received.filter(|&(_, worth)| worth > 0).collect();
            let earned = self.audit.received_by(nodes.iter().map(|&index| self.nodes[index].peer.node));
            (booked != earned).then(|| format!("n{first} has booked {booked:?} for results worth {earned:?}"))
        })
    }
}
