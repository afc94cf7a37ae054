//! What has happened to one task so far.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::internal::{Capability, FailureKind, Instant, Outcome, Report};
use troc_model::{Checkpoint, Digest, NodeId, SiteId};

use crate::internal::{AttemptCounts, Peer, RunId};

/// A task that was lost this many times is taken to be the cause of the losses, and fails.
const MAX_LOSSES: u32 = 10;

/// One site's result of a task. A verified job needs several votes that agree.
#[derive(Clone, Copy)]
pub(crate) struct Vote {
    pub(crate) from: Peer,
    pub(crate) run: RunId,
    pub(crate) fingerprint: Digest,
    /// The slot-milliseconds that the site earns if this result is accepted.
    pub(crate) worth: u64,
}

impl Vote {
    /// Whether the supplier is told that its vote is accepted only once other sites agree. An older supplier must be
    /// told when the run is released, or it would count no vote at all.
    pub(crate) fn is_accepted_late(&self) -> bool {
        self.from.build.has(Capability::LateAcceptance)
    }
}

/// The last time that a task's run ended without a result.
#[derive(Clone, Copy)]
pub(crate) struct Interruption {
    /// Whether the run may live on, at a node that has stopped answering.
    pub(crate) may_return: bool,
    pub(crate) at: Instant,
}

/// The past of a task. A task whose first run gives its result never has a history.
#[derive(Default)]
pub(crate) struct History {
    counts: AttemptCounts,
    /// The nodes that could not stage or launch the task.
    unable_nodes: BTreeSet<NodeId>,
    /// The last node that could not stage or launch the task, with its report.
    last_fault: Option<(NodeId, Report)>,
    votes: Vec<Vote>,
    /// The size of each result that a site has said is too large for it to send.
    unsent_result_bytes: BTreeMap<SiteId, u64>,
    /// Whether the task's run is so slow that the task should get a second.
    is_straggler: bool,
    interruption: Option<Interruption>,
    /// The checkpoint that the task's next run starts from.
    checkpoint: Option<Checkpoint>,
}

impl History {
    pub(crate) fn counts(&self) -> AttemptCounts {
        self.counts
    }

    pub(crate) fn restore_counts(&mut self, counts: AttemptCounts) {
        self.counts = counts;
    }

    pub(crate) fn last_attempt(&self) -> u32 {
        self.counts.last_attempt
    }

    /// Notes that a run has ended without giving the task its result.
    pub(crate) fn on_attempt_ended(&mut self, attempt: u32) {
        self.counts.last_attempt = self.counts.last_attempt.max(attempt);
        self.is_straggler = false;
    }

    pub(crate) fn retries_used(&self) -> u32 {
        self.counts.retries_used
    }

    /// Notes that the task has failed and runs again. It starts afresh, as its checkpoint may be the cause.
    pub(crate) fn use_retry(&mut self) {
        self.counts.retries_used += 1;
        self.checkpoint = None;
    }

    /// Counts a lost run. Gives the task's result if it has been lost too often.
    pub(crate) fn on_lost(&mut self, reason: &str) -> Option<Report> {
        self.counts.losses += 1;
        if self.counts.losses < MAX_LOSSES {
            return None;
        }
        let message = format!("it was lost {MAX_LOSSES} times; the last time, {reason}");
        Some(Report::bare(Outcome::failed(FailureKind::Lost, message)))
    }

    pub(crate) fn interruption(&self) -> Option<Interruption> {
        self.interruption
    }

    pub(crate) fn on_interrupted(&mut self, interruption: Interruption) {
        self.interruption = Some(interruption);
    }

    pub(super) fn is_straggler(&self) -> bool {
        self.is_straggler
    }

    pub(super) fn mark_straggler(&mut self) {
        self.is_straggler = true;
    }

    pub(crate) fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_ref()
    }

    /// Sets the checkpoint, and forgets the task's losses: a task that makes progress is not what
    /// takes its nodes down.
    pub(crate) fn set_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint = Some(checkpoint);
        self.counts.losses = 0;
    }

    /// Drops a damaged checkpoint, and forgets the task's losses, which that damage may have caused.
    pub(crate) fn forget_checkpoint(&mut self) {
        self.checkpoint = None;
        self.counts.losses = 0;
    }

    pub(crate) fn is_unable(&self, node: NodeId) -> bool {
        self.unable_nodes.contains(&node)
    }

    pub(super) fn has_unable_nodes(&self) -> bool {
        !self.unable_nodes.is_empty()
    }

    /// Notes the size of a result that a site cannot send. Once `quorum` sites have named a size, gives the smallest.
    pub(crate) fn on_result_too_large(&mut self, site: SiteId, bytes: u64, quorum: u32) -> Option<u64> {
        self.unsent_result_bytes.insert(site, bytes);
        let smallest = self.unsent_result_bytes.values().copied().min();
        smallest.filter(|_| self.unsent_result_bytes.len() >= quorum as usize)
    }

    /// Notes that a node could not stage or launch the task.
    pub(crate) fn mark_unable(&mut self, node: NodeId) {
        self.unable_nodes.insert(node);
    }

    pub(crate) fn last_fault(&self) -> Option<&(NodeId, Report)> {
        self.last_fault.as_ref()
    }

    /// The report must have no blobs, as the supplier is about to drop them.
    pub(crate) fn set_last_fault(&mut self, node: NodeId, report: Report) {
        self.last_fault = Some((node, report));
    }

    pub(crate) fn votes(&self) -> &[Vote] {
        &self.votes
    }

    pub(crate) fn add_vote(&mut self, vote: Vote) {
        self.votes.push(vote);
    }

    pub(crate) fn votes_for(&self, fingerprint: Digest) -> u32 {
        self.votes.iter().filter(|vote| vote.fingerprint == fingerprint).count() as u32
    }

    /// How many votes the result with the most votes has.
    pub(super) fn most_agreeing_votes(&self) -> u32 {
        self.votes.iter().map(|vote| self.votes_for(vote.fingerprint)).max().unwrap_or(0)
    }

    pub(super) fn has_voted(&self, site: SiteId) -> bool {
        self.votes.iter().any(|vote| vote.from.site == site)
    }

    /// The failure that the task gets when no node is left to run it, with the node that ran it last.
    /// A task whose votes all agree, and that no node has been unable to run, waits for a node instead.
    pub(crate) fn final_failure(&self) -> Option<(NodeId, Report)> {
        let sites = self.votes.len();
        match self.votes.last() {
            Some(last) if (self.most_agreeing_votes() as usize) < sites => {
                let message =
                    format!("the results of {sites} sites disagree, and no further site can settle it");
                Some((last.from.node, Report::bare(Outcome::failed(FailureKind::NoAgreement, message))))
            }
            _ => self.last_fault.clone(),
        }
    }
}
