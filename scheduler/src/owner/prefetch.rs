//! Having idle suppliers fetch the inputs that waiting tasks will need.

use troc_model::internal::{Needs, Resources, Task};
use troc_model::{JobId, NodeId};

use super::Owner;
use super::backlog::Backlog;
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::internal::RunId;

/// A prefetch is no attempt at a task. Attempts are numbered from 1.
const NO_ATTEMPT: u32 = 0;

fn could_use_prefetch(backlog: &Backlog) -> bool {
    backlog.startup().wait().is_none() && backlog.ordinary().len() > 0 && backlog.has_large_inputs()
}

impl Owner {
    /// Asks some of the suppliers that have nothing to run to fetch inputs. The inputs are those of the first
    /// job in the ranking that would gain by it.
    pub(super) fn prefetch_on_idle_nodes(&mut self, cx: &mut Context) {
        let Some(backlog) = self.ranked_backlogs(cx).find(|backlog| could_use_prefetch(backlog)) else {
            return;
        };
        let idle = self.suppliers.iter().filter(|supplier| self.may_prefetch(supplier, backlog, cx));
        let (free, fetching): (Vec<&KnownSupplier>, Vec<&KnownSupplier>) =
            idle.partition(|supplier| supplier.runs().is_empty());
        let most_fetching = ((free.len() + fetching.len()) as f64 * cx.settings.idle_replication).ceil();
        // Fetching further ahead than the inputs of one task for each node would only churn their caches.
        let chosen: Vec<NodeId> = free
            .iter()
            .map(|supplier| supplier.peer.node)
            .filter(|&node| !backlog.ordinary().has_task_with_inputs_at(node))
            .take((most_fetching as usize).saturating_sub(fetching.len()))
            .collect();
        let job = backlog.id();
        for node in chosen {
            self.send_prefetch(job, node, cx);
        }
    }

    /// Whether another node has no task to run, answers, and could later run a job.
    fn may_prefetch(&self, supplier: &KnownSupplier, backlog: &Backlog, cx: &Context) -> bool {
        let node = supplier.peer.node;
        // A supplier that is asked for slots and grants none is busy with other owners.
        supplier.load().cpus == 0
            && supplier.last_want().is_some_and(|want| want.slots == 0 || supplier.grant.slots > 0)
            && supplier.unanswered_since().is_none_or(|since| since == cx.now())
            && node != cx.own.node
            && self.suppliers.has_listed_runs(node)
            && supplier.why_not(backlog, cx).is_none()
            && !backlog.nodes().has_fault(node)
    }

    /// Sends a supplier a run that has the inputs of a waiting task, but no command.
    fn send_prefetch(&mut self, job: JobId, node: NodeId, cx: &mut Context) {
        let Some(backlog) = self.backlogs.get(&job) else { return };
        let Some(group) = backlog.ordinary().choose_to_prefetch(node, self.choice_terms(backlog, node, cx))
        else {
            return;
        };
        let Some(waiting_task) = backlog.ordinary().first_of(group) else { return };
        let task = Task {
            argv: Vec::new(),
            env: Vec::new(),
            outputs: Vec::new(),
            needs: Needs::default(),
            resources: Resources::new(),
            checkpoint: None,
            temporaries: Vec::new(),
            ..self.jobs[&backlog.terms().job].expand_without_made_inputs(waiting_task)
        };
        self.send_run(RunId::new(job, RunId::PREFETCH, NO_ATTEMPT, cx.next_serial()), task, group, node, cx);
    }
}
