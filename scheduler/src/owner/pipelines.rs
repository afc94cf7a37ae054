//! What follows from a lookup, from the loss of temporaries, and from a task that gives other outputs than before.

use std::collections::BTreeSet;

use troc_model::internal::{FailureKind, Outcome, Report};
use troc_model::{JobId, NodeId, RangeSet, TaskNumber};

use super::Owner;
use super::backlog::Run;
use crate::context::Context;
use crate::internal::{Action, Found, Provision, Retraction, RunId};

impl Owner {
    pub(crate) fn on_looked_up(
        &mut self,
        id: JobId,
        ticket: u64,
        answers: Vec<(TaskNumber, Found)>,
        cx: &mut Context,
    ) {
        let mut backlogs = BTreeSet::new();
        let mut homes = BTreeSet::new();
        let mut to_remake = RangeSet::default();
        for (task, found) in answers {
            let Some(job) = self.jobs.get_mut(&id).filter(|job| job.awaits_lookup(task, ticket)) else {
                continue;
            };
            let (provision, result) = match found {
                Found::MustRun(provision) => (provision, None),
                Found::Reusable(report, origin) => (Provision::default(), Some((*report, Some(origin)))),
                Found::Impossible(reason) => (
                    Provision::default(),
                    Some((Report::bare(Outcome::failed(FailureKind::Other, reason)), None)),
                ),
            };
            let lost = job.makers_of_lost_inputs(&provision);
            if !lost.is_empty() {
                to_remake.insert_all(&lost);
                continue;
            }
            let feed = job.on_looked_up(task, provision, cx.now());
            homes.extend(feed.home.as_ref().map(|home| home.node));
            backlogs.extend(self.feed(id, feed, result, cx));
        }
        self.remake(id, &to_remake, cx);
        // A home may have room only in its queue, and so would not be offered the work.
        homes.into_iter().for_each(|node| self.fill(node, cx));
        backlogs.into_iter().for_each(|backlog| self.offer_backlog(backlog, cx));
    }

    /// Runs tasks again to make their temporaries. Their readers wait for that, unless they have their inputs.
    fn remake(&mut self, id: JobId, makers: &RangeSet, cx: &mut Context) {
        let Some(flow) = self.jobs.get_mut(&id).and_then(|job| job.flow_mut()) else { return };
        let tasks = flow.begin_remaking(makers);
        if !tasks.is_empty() {
            self.retract(id, Retraction { tasks, outdated: RangeSet::default() }, cx);
        }
    }

    /// Takes back the results of some tasks, and makes those tasks start afresh.
    fn retract(&mut self, id: JobId, retraction: Retraction, cx: &mut Context) {
        self.restart_tasks(id, &retraction.tasks, cx);
        self.jobs.entry(id).and_modify(|job| job.adopts_runs_from = cx.next_serial());
        cx.act(Action::Retract(id, retraction));
    }

    fn lose_temporaries(&mut self, id: JobId, makers: &RangeSet, cx: &mut Context) {
        let Some(flow) = self.jobs.get_mut(&id).and_then(|job| job.flow_mut()) else { return };
        let (readers, awaited) = flow.lose(makers);
        self.stop_staging_runs(id, &readers, cx);
        self.outdate_tasks(id, &readers, cx);
        self.remake(id, &awaited, cx);
    }

    /// Gives up all temporaries on a node that has gone or restarted.
    pub(super) fn lose_temporaries_at(&mut self, node: NodeId, cx: &mut Context) {
        for id in self.suppliers.jobs_with_leftovers().clone() {
            let makers = self.jobs.get(&id).and_then(|job| job.flow()).map(|flow| flow.makers_at(node));
            self.lose_temporaries(id, &makers.unwrap_or_default(), cx);
        }
    }

    pub(super) fn give_up_unreachable_temporaries(&mut self, id: JobId, cx: &mut Context) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.unreachable_makers.is_empty()) {
            let makers = std::mem::take(&mut job.unreachable_makers);
            self.lose_temporaries(id, &makers, cx);
        }
    }

    /// Has the next demand to each holder say which of its temporaries are no longer needed.
    pub(super) fn free_used_temporaries(&mut self, id: JobId) {
        let Some(flow) = self.jobs.get_mut(&id).and_then(|job| job.flow_mut()) else { return };
        for holding in flow.take_freed() {
            if let Some(holder) = self.suppliers.get_mut(holding.node) {
                holder.freed_temporaries.push(holding.key);
            }
        }
    }

    /// A task that ran again has made other bytes, so all that was computed from the old ones must run again too.
    pub(crate) fn on_outputs_changed(&mut self, run: RunId, cx: &mut Context) {
        let Some(backlog) = self
            .backlogs
            .get(&run.job)
            .filter(|backlog| backlog.runs().get(run).is_some_and(Run::is_storing))
        else {
            return;
        };
        let id = backlog.terms().job;
        let Some(flow) = self.jobs.get_mut(&id).and_then(|job| job.flow_mut()) else { return };
        flow.mark_unsteady(run.task);
        let (outdated, tasks) = flow.descendants_of(run.task);
        self.retract(id, Retraction { tasks, outdated }, cx);
        self.offer_work(cx);
    }

    pub(crate) fn skipped_tasks(&self, id: JobId) -> RangeSet {
        self.jobs.get(&id).and_then(|job| job.flow()).map(|flow| flow.skipped().clone()).unwrap_or_default()
    }
}
