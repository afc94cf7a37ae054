//! What suppliers' rules and a job's own say of it, node by node.

use std::sync::Arc;
use std::time::Duration;

use troc_model::{JobId, NodeId};

use super::Owner;
use super::backlog::Backlog;
use super::roster::Link;
use crate::context::Context;
use crate::internal::{Action, Assessment, SupplierStatus};
use crate::message::ToSupplier;

/// A supplier says by itself when its decision changes. Asking again mends losses, and renews the scores.
const CONSULT_INTERVAL: Duration = Duration::from_secs(2);
/// How many jobs one supplier is asked about again in a tick.
const MAX_CONSULTED: usize = 32;

/// One node's, of one job.
#[derive(Default)]
pub(super) struct Opinion {
    asked: Duration,
    pub(super) assessment: Option<Assessment>,
    objection: Option<Arc<str>>,
    /// Whether the job's user has been told of an objection.
    is_reported: bool,
}

impl Link {
    pub(super) fn judges(&self, backlog: &Backlog) -> bool {
        self.grant.is_ruled || backlog.has_rules()
    }

    pub(super) fn assessment<'a>(&self, backlog: &'a Backlog) -> Option<&'a Assessment> {
        backlog.opinions.get(&self.peer.node).filter(|_| self.judges(backlog))?.assessment.as_ref()
    }

    /// What rules have against the job there, if any do.
    pub(super) fn objection(&self, backlog: &Backlog) -> Option<SupplierStatus> {
        match backlog.opinions.get(&self.peer.node) {
            _ if !self.judges(backlog) => None,
            Some(Opinion { assessment: Some(_), objection, .. }) => {
                objection.clone().map(SupplierStatus::Objects)
            }
            _ => Some(SupplierStatus::Assessing),
        }
    }
}

impl Owner {
    /// Asks a supplier about the jobs that rules have a say in, and that it has not judged lately.
    pub(super) fn consult(&mut self, node: NodeId, only: Option<JobId>, cx: &mut Context) {
        let Some(link) = self.roster.links.get(&node) else { return };
        let jobs = only.map_or_else(|| self.jobs.range(..), |job| self.jobs.range(job..=job));
        let is_due = |backlog: &Backlog| {
            link.judges(backlog)
                && link.lack(backlog, cx).is_none()
                && (backlog.has_waiting() || !backlog.stragglers.is_empty() || link.runs_of(backlog.id) > 0)
        };
        let asked = |backlog: &Backlog| backlog.opinions.get(&node).map(|opinion| opinion.asked);
        let mut due: Vec<_> = jobs
            .filter(|(_, backlog)| is_due(backlog))
            .map(|(&job, backlog)| (asked(backlog), job))
            .collect();
        due.retain(|(asked, _)| asked.is_none_or(|asked| cx.now >= asked + CONSULT_INTERVAL));
        due.sort();
        for (_, job) in due.into_iter().take(MAX_CONSULTED) {
            let Some(backlog) = self.jobs.get_mut(&job) else { continue };
            backlog.opinions.entry(node).or_default().asked = cx.now;
            cx.tell_supplier(node, ToSupplier::Consult { job, request: backlog.request.clone() });
        }
    }

    pub(super) fn on_assessed(
        &mut self,
        node: NodeId,
        job: JobId,
        assessment: Option<Assessment>,
        cx: &mut Context,
    ) {
        let (Some(backlog), Some(link)) = (self.jobs.get_mut(&job), self.roster.links.get(&node)) else {
            return;
        };
        let opinion = backlog.opinions.entry(node).or_default();
        opinion.assessment = assessment.map(Assessment::trimmed);
        opinion.objection = opinion.assessment.as_ref().and_then(Assessment::objection).map(Arc::from);
        // A node that is at work on the job is merely full, or will say so when it hands that back.
        if let Some(objection) = opinion.objection.as_ref().filter(|_| link.runs_of(job) == 0)
            && link.capacity.cpus > 0
            && !std::mem::replace(&mut opinion.is_reported, true)
        {
            cx.act(Action::ReportLeftOut(job, node, objection.to_string()));
        }
    }
}
