//! What schedulers say to each other.
//!
//! A receiver ignores a message that is not newer than the last from that sender, so a repeated or
//! late one is the same as a lost one. Losses are mended by state: each second the owner sends a
//! `Demand` and the supplier answers with a `Lease`, and both list every run between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::{BlobRef, Checkpoint, JobId, Needs, Request, Task, TaskNumber};

use crate::indices::Vitals;
use crate::tree::ToTree;
use crate::{Account, Assessment, Ending, SiteRules};

/// Orders all that one node ever sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Serial {
    pub(crate) incarnation: u64,
    pub(crate) count: u64,
}

/// Names one run of a task among all of its owner's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    /// The job.
    pub job: JobId,
    /// The task, or 0 for a run that only fetches inputs ahead.
    pub task: TaskNumber,
    /// Which of the task's runs it is, from 1.
    pub attempt: u32,
    incarnation: u64,
    count: u64,
}

impl RunId {
    pub(crate) fn new(
        job: JobId,
        task: TaskNumber,
        attempt: u32,
        Serial { incarnation, count }: Serial,
    ) -> Self {
        Self { job, task, attempt, incarnation, count }
    }

    /// The serial of the message that assigned it.
    pub(crate) fn assigned(self) -> Serial {
        Serial { incarnation: self.incarnation, count: self.count }
    }

    pub(crate) fn is_prefetch(self) -> bool {
        self.task == 0
    }
}

/// A message from one scheduler to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub(crate) serial: Serial,
    pub(crate) body: Body,
}

impl Message {
    /// The task that it carries, with its run, so that the sender can put tiny inputs into it.
    pub fn task_mut(&mut self) -> Option<(RunId, &mut Task)> {
        match &mut self.body {
            Body::Supplier(ToSupplier::Assign { run, task, .. }) => Some((*run, task)),
            _ => None,
        }
    }
}

/// By the machine that it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Supplier(ToSupplier),
    Owner(ToOwner),
    Ledger(ToLedger),
    Tree(ToTree),
    /// A worker has heard of an owner's demand.
    Offer {
        round: u64,
        slots: u32,
    },
    /// A master has passed that demand on, and so many offers should come.
    Sought {
        round: u64,
        nodes: u32,
        coverage: Coverage,
    },
    /// Between the nodes of one site. One that has newer rules answers with those.
    SiteRules(SiteRules),
    /// It is answered with a card.
    Enquiry,
    Card(Card),
}

/// How a node is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) running: u32,
    pub(crate) unavailable: Option<String>,
    pub(crate) vitals: Vitals,
}

/// What an owner could use at one supplier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Want {
    /// Those in use included.
    pub(crate) slots: u32,
    /// How many its next task takes.
    pub(crate) grain: u32,
    /// Its next task's.
    pub(crate) priority: i32,
}

/// What a supplier gives one owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// Those in use included.
    pub(crate) slots: u32,
    /// More, which it would take from guests.
    pub(crate) reclaimable: u32,
    /// Nobody else waits, so the owner may queue tasks behind its slots.
    pub(crate) may_queue: bool,
    /// The owner's site is not welcome.
    pub(crate) refused: bool,
    /// The supplier takes no tasks for now.
    pub(crate) is_drained: bool,
    /// It has rules, and so must be consulted about each job.
    pub(crate) is_ruled: bool,
}

/// How far a run is. A time is how long its task has run, in this run and up to its checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Staging,
    Ready,
    Running(Duration),
    Paused(Duration),
    /// It is saving its last checkpoint, or has.
    Leaving(Duration),
    Finished,
}

impl Phase {
    pub(crate) fn work(self) -> Option<Duration> {
        match self {
            Self::Running(work) | Self::Paused(work) | Self::Leaving(work) => Some(work),
            Self::Staging | Self::Ready | Self::Finished => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ToSupplier {
    /// The owner has so many jobs waiting, and wants no runs but these. It lists none until it has
    /// heard which the supplier has. `was_missed` says that it had given the supplier up.
    Demand { want: Want, jobs: u32, was_missed: bool, runs: Option<BTreeSet<RunId>> },
    /// Run this. Without room for it, or against the rules, the supplier answers with a lease that lacks it.
    Assign { run: RunId, task: Box<Task>, request: Arc<Request> },
    /// What do the rules say of this job?
    Consult { job: JobId, request: Arc<Request> },
    /// The owner is done with the checkpoint that this run last saved.
    Taken { run: RunId },
    /// Give this run back, unless it has started.
    Recall { run: RunId },
    /// Stop this run, or forget its result.
    Release { run: RunId, accepted: bool },
    /// Which of a job's inputs are there already?
    Probe { job: JobId, blobs: Vec<BlobRef> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ToOwner {
    /// Having read the owner's messages up to `seen`, the supplier has these runs.
    Lease {
        grant: Grant,
        capacity: Needs,
        vitals: Vitals,
        seen: Serial,
        runs: BTreeMap<RunId, Phase>,
    },
    Reached {
        run: RunId,
        phase: Phase,
    },
    /// This is repeated until the run is released.
    Finished {
        run: RunId,
        ending: Box<Ending>,
    },
    /// This is repeated until it is taken, or if it is the last, until the run is released.
    Saved {
        run: RunId,
        checkpoint: Checkpoint,
        is_last: bool,
    },
    /// There is none while sensors have yet to be read.
    Assessed {
        job: JobId,
        assessment: Option<Assessment>,
    },
    /// The places, in the probe, of the blobs that the supplier has.
    Holding {
        job: JobId,
        places: Vec<u32>,
    },
    /// The supplier has dropped a run, and would drop any other of that job.
    Declined {
        run: RunId,
        reason: String,
    },
    /// The supplier is stopping, and has dropped all runs.
    Leaving,
}

/// How much of a site a demand has gone to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Coverage {
    All,
    /// All of its tree, which is healing.
    Unsure,
    /// As much as was asked for.
    Part,
}

/// Between the nodes of one site. These are safe in any order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ToLedger {
    /// A checksum of the sender's ledger. A node whose own differs answers with all of its accounts.
    Summary {
        checksum: u64,
        /// That of its site rules.
        rules_version: u64,
        is_answer: bool,
    },
    Accounts(Vec<Account>),
}
