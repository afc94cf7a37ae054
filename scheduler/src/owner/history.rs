//! What has happened to one task so far, and whether that settles its result.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::internal::{FailureKind, Outcome, Report};
use troc_model::{Checkpoint, Content, Digest, NodeId, SiteId};

use crate::internal::Peer;

/// A task that was lost so often is taken for the cause.
const MAX_LOSSES: u32 = 10;

/// One site's result, for a job that is verified.
#[derive(Clone, Copy)]
pub(super) struct Vote {
    pub(super) from: Peer,
    pub(super) fingerprint: Digest,
    pub(super) worth: u64,
}

/// Most tasks never get one.
#[derive(Default)]
pub(super) struct History {
    /// The highest attempt that came to nothing, or that is under way.
    pub(super) attempts: u32,
    pub(super) failures: u32,
    losses: u32,
    /// The nodes that could not stage or launch it.
    pub(super) unable: BTreeSet<NodeId>,
    /// The last of them, with its report.
    pub(super) fault: Option<(NodeId, Report)>,
    pub(super) votes: Vec<Vote>,
    /// Its run is slow, and should get a second.
    pub(super) straggles: bool,
    /// Whether its last run may live on, at a node that has gone quiet, and when that was given up.
    pub(super) interrupted: Option<(bool, Duration)>,
    /// What its next run starts from.
    pub(super) checkpoint: Option<Checkpoint>,
}

impl History {
    /// Gives the task's result if this has happened too often.
    pub(super) fn on_lost(&mut self, reason: &str) -> Option<Report> {
        self.losses += 1;
        let failure = || {
            Outcome::failed(
                FailureKind::Lost,
                format!("it was lost {MAX_LOSSES} times; the last time, {reason}"),
            )
        };
        (self.losses >= MAX_LOSSES).then(|| Report::bare(failure()))
    }

    /// A task that gets further is not what takes its nodes down.
    pub(super) fn on_checkpoint(&mut self, checkpoint: Checkpoint) {
        (self.checkpoint, self.losses) = (Some(checkpoint), 0);
    }

    /// Keeps what needs no blob, as the supplier is about to drop those.
    pub(super) fn keep_fault(&mut self, node: NodeId, mut report: Report) {
        report.outputs = None;
        for log in [&mut report.stdout, &mut report.stderr].into_iter().filter(|log| log.blob().is_some()) {
            *log = Content::default();
        }
        self.fault = Some((node, report));
    }

    pub(super) fn votes_for(&self, fingerprint: Digest) -> u32 {
        self.votes.iter().filter(|vote| vote.fingerprint == fingerprint).count() as u32
    }

    pub(super) fn most_votes(&self) -> u32 {
        self.votes.iter().map(|vote| self.votes_for(vote.fingerprint)).max().unwrap_or(0)
    }

    pub(super) fn has_voted(&self, site: SiteId) -> bool {
        self.votes.iter().any(|vote| vote.from.site == site)
    }

    /// The task's result if no node is left to run it, unless it should wait for one.
    pub(super) fn last_word(&self) -> Option<(NodeId, Report)> {
        match self.votes.last() {
            Some(vote) if self.most_votes() < self.votes.len() as u32 => {
                let sites = self.votes.len();
                let reason =
                    format!("the results of {sites} sites disagree, and no further site can settle it");
                Some((vote.from.node, Report::bare(Outcome::failed(FailureKind::NoAgreement, reason))))
            }
            _ => self.fault.clone(),
        }
    }
}
