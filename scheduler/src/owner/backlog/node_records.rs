//! What one job has learned of each node: assessments, refusals and faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::{Instant, Outcome};

use crate::internal::Assessment;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(64);
/// After a run has lacked an input, this gives the owner time to notice that its own copy is damaged.
const MISSING_INPUT_PAUSE: Duration = Duration::from_millis(250);
/// After this long, a node that declined a job is tried again, as its settings may have changed.
const DECLINE_TIME: Duration = Duration::from_secs(5);
/// A job's user is told of at most this many nodes that are too old.
const MAX_REPORTED_TOO_OLD: usize = 4096;

/// The question to one node of what the rules make of the job, and the node's latest answer.
#[derive(Default)]
pub(crate) struct Consultation {
    /// When the node was last asked. A node that has answered unasked counts as asked long ago.
    pub(crate) asked_at: Instant,
    pub(crate) assessment: Option<Assessment>,
    /// Why the assessment keeps the job's tasks from the node, if it does.
    pub(crate) objection: Option<Arc<str>>,
    /// Whether the job's user has been told of an objection.
    is_reported: bool,
}

/// A time in which a node gets no ordinary task, as it could not stage or launch one.
struct Backoff {
    length: Duration,
    ends_at: Instant,
    cause: Outcome,
}

struct Decline {
    ends_at: Instant,
    reason: Arc<str>,
}

#[derive(Default)]
pub(crate) struct NodeRecords {
    consultations: BTreeMap<NodeId, Consultation>,
    /// A backoff that has ended stays here until a task runs on its node, so that the next is longer.
    backoffs: BTreeMap<NodeId, Backoff>,
    /// Backoffs are normally ignored if every node has one. Until this time, they are not.
    backoffs_are_strict_until: Instant,
    declines: BTreeMap<NodeId, Decline>,
    reported_too_old: BTreeSet<NodeId>,
    /// The best nodes, if they are enough to meet the job's deadline. The job then uses no others.
    enough_for_deadline: Option<BTreeSet<NodeId>>,
}

impl NodeRecords {
    pub(crate) fn consultation(&self, node: NodeId) -> Option<&Consultation> {
        self.consultations.get(&node)
    }

    pub(crate) fn assessments(&self) -> impl Iterator<Item = &Assessment> {
        self.consultations.values().filter_map(|consultation| consultation.assessment.as_ref())
    }

    pub(super) fn consulted_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.consultations.keys().copied()
    }

    pub(super) fn have_all_assessed(&self) -> bool {
        self.consultations.values().all(|consultation| consultation.assessment.is_some())
    }

    pub(crate) fn on_consulted(&mut self, node: NodeId, now: Instant) {
        self.consultations.entry(node).or_default().asked_at = now;
    }

    pub(crate) fn on_assessed(&mut self, node: NodeId, assessment: Option<Assessment>) {
        let consultation = self.consultations.entry(node).or_default();
        consultation.assessment = assessment.map(Assessment::clamped);
        consultation.objection =
            consultation.assessment.as_ref().and_then(Assessment::why_not).map(Arc::from);
    }

    /// Gives a node's objection for the job's user to hear, unless the user has heard one from that node.
    pub(crate) fn take_objection_to_report(&mut self, node: NodeId) -> Option<String> {
        let consultation = self.consultations.get_mut(&node).filter(|known| !known.is_reported)?;
        let objection = consultation.objection.as_deref()?.to_owned();
        consultation.is_reported = true;
        Some(objection)
    }

    pub(super) fn forget_assessment(&mut self, node: NodeId) {
        self.consultations.remove(&node);
    }

    /// Whether a node could not stage or launch the last task of the job that it tried.
    pub(crate) fn has_fault(&self, node: NodeId) -> bool {
        self.backoffs.contains_key(&node)
    }

    /// Some node that [has a fault](Self::has_fault), with the outcome that showed it.
    pub(crate) fn any_fault(&self) -> Option<(NodeId, &Outcome)> {
        self.backoffs.first_key_value().map(|(&node, backoff)| (node, &backoff.cause))
    }

    pub(crate) fn backoff_ends_at(&self, node: NodeId) -> Option<Instant> {
        self.backoffs.get(&node).map(|backoff| backoff.ends_at)
    }

    /// Begins a backoff for a node, which is twice as long as its last.
    pub(crate) fn on_fault(&mut self, node: NodeId, cause: Outcome, now: Instant) {
        let last = self.backoffs.get(&node);
        let length = last.map_or(FIRST_BACKOFF, |last| LONGEST_BACKOFF.min(last.length * 2));
        self.backoffs.insert(node, Backoff { length, ends_at: now + length, cause });
    }

    /// Makes all backoffs hold for a moment, and gives the end of that moment.
    pub(crate) fn on_missing_input(&mut self, now: Instant) -> Instant {
        self.backoffs_are_strict_until = now + MISSING_INPUT_PAUSE;
        self.backoffs_are_strict_until
    }

    pub(crate) fn are_backoffs_strict(&self, now: Instant) -> bool {
        now < self.backoffs_are_strict_until
    }

    pub(crate) fn clear_fault(&mut self, node: NodeId) {
        self.backoffs.remove(&node);
    }

    /// Why a node has declined the job, if it has done so lately.
    pub(crate) fn decline_reason(&self, node: NodeId, now: Instant) -> Option<&Arc<str>> {
        self.declines.get(&node).filter(|decline| now < decline.ends_at).map(|decline| &decline.reason)
    }

    /// Notes that a node has declined the job, and says whether it has done so for the first time.
    pub(crate) fn on_declined(&mut self, node: NodeId, reason: &str, now: Instant) -> bool {
        self.declines.insert(node, Decline { ends_at: now + DECLINE_TIME, reason: reason.into() }).is_none()
    }

    /// Notes that a node is too old for the job, and says whether to tell the job's user. The user is
    /// told once for each node.
    pub(crate) fn on_too_old(&mut self, node: NodeId) -> bool {
        self.reported_too_old.len() < MAX_REPORTED_TOO_OLD && self.reported_too_old.insert(node)
    }

    /// Whether better nodes than this one are enough to meet the job's deadline.
    pub(crate) fn is_not_needed(&self, node: NodeId) -> bool {
        self.enough_for_deadline.as_ref().is_some_and(|enough| !enough.contains(&node))
    }

    pub(crate) fn set_enough_for_deadline(&mut self, nodes: Option<BTreeSet<NodeId>>) {
        self.enough_for_deadline = nodes;
    }
}
