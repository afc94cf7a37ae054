//! Asking a supplier about a job: which of its inputs are cached there, and what the rules make of it.

use std::time::Duration;

use troc_model::{JobId, NodeId};

use super::Owner;
use super::backlog::Backlog;
use super::eligibility::Reason;
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::internal::{Action, Assessment};
use crate::message::ToSupplier;
use crate::workload::InputId;

/// How often a supplier is asked again about a job. The supplier reports a changed decision unasked, so this
/// only mends lost messages and renews the scores.
const CONSULT_INTERVAL: Duration = Duration::from_secs(2);
/// How many jobs one supplier is consulted about at once.
const MAX_CONSULTED_JOBS: usize = 32;
/// How many of a job's inputs a supplier is asked about. The largest are taken.
const MAX_PROBED_INPUTS: usize = 4096;

/// Whether a supplier's assessment of a job could change where the job's tasks run.
fn does_assessment_matter(supplier: &KnownSupplier, backlog: &Backlog, cx: &Context) -> bool {
    // Of the permanent reasons, a new assessment can lift only the one that came from an assessment.
    let may_be_lifted = |reason: Reason| !reason.is_permanent() || matches!(reason, Reason::BarredByJob(_));
    supplier.must_assess(backlog)
        && supplier.why_not(backlog, cx).is_none_or(may_be_lifted)
        && (backlog.tasks().could_use_slot() || supplier.run_count(backlog.id()) > 0)
}

impl Owner {
    /// Asks a supplier which of a job's large inputs it has cached.
    pub(super) fn probe(&mut self, node: NodeId, job: JobId, cx: &mut Context) {
        let (Some(backlog), Some(supplier)) = (self.backlogs.get_mut(&job), self.suppliers.get(node)) else {
            return;
        };
        if cx.settings.affinity
            && backlog.has_large_inputs()
            && node != cx.own.node
            && supplier.can_ever_run(backlog, cx)
        {
            let inputs = backlog.catalogue().large_inputs().iter().take(MAX_PROBED_INPUTS);
            let blobs = inputs.map(|input| input.blob).collect();
            backlog.startup_mut().begin_probe(node);
            cx.tell_supplier(node, ToSupplier::Probe { job, blobs });
        }
    }

    pub(super) fn on_probe_answered(&mut self, node: NodeId, job: JobId, mut cached: Vec<InputId>) {
        if let Some(backlog) = self.backlogs.get_mut(&job)
            && let Some(supplier) = self.suppliers.get(node)
            && backlog.startup_mut().end_probe(node)
        {
            cached.retain(|&input| (input as usize) < backlog.catalogue().large_inputs().len());
            backlog.tasks_mut().add_inputs_at(node, supplier.capacity.cpus, &cached);
        }
    }

    /// Asks a supplier what the rules make of the jobs that it has not been asked about lately, or of
    /// only one such job.
    pub(super) fn consult(&mut self, node: NodeId, only: Option<JobId>, cx: &mut Context) {
        let Some(supplier) = self.suppliers.get(node) else { return };
        let jobs = match only {
            Some(job) => self.backlogs.range(job..=job),
            None => self.backlogs.range(..),
        };
        let mut due = Vec::new();
        for (&job, backlog) in jobs.filter(|(_, backlog)| does_assessment_matter(supplier, backlog, cx)) {
            let asked_at = backlog.nodes().consultation(node).map(|consultation| consultation.asked_at);
            if asked_at.is_none_or(|asked_at| cx.now() >= asked_at + CONSULT_INTERVAL) {
                due.push((asked_at, job));
            }
        }
        due.sort();
        for (_, job) in due.into_iter().take(MAX_CONSULTED_JOBS) {
            let Some(backlog) = self.backlogs.get_mut(&job) else { continue };
            backlog.nodes_mut().on_consulted(node, cx.now());
            cx.tell_supplier(node, ToSupplier::Consult { job, request: backlog.terms().request.clone() });
        }
    }

    pub(super) fn on_assessed(
        &mut self,
        node: NodeId,
        job: JobId,
        assessment: Option<Assessment>,
        cx: &mut Context,
    ) {
        let Some(supplier) = self.suppliers.get(node) else { return };
        let Some(backlog) = self.backlogs.get_mut(&job) else { return };
        backlog.nodes_mut().on_assessed(node, assessment);
        // A supplier that has runs of the job is merely full, or will object again after handing them back.
        if supplier.run_count(job) == 0
            && supplier.capacity.cpus > 0
            && let Some(objection) = backlog.nodes_mut().take_objection_to_report(node)
        {
            cx.act(Action::ReportLeftOut(backlog.terms().job, node, objection));
        }
    }
}
