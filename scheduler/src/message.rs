//! What owners and suppliers say to each other.
//!
//! A receiver ignores a message that is not newer than the last from that sender, so a repeated or
//! late one is the same as a lost one. Losses are mended by state: each second the owner sends a
//! `Demand` and the supplier answers with a `Lease`, and both list every run between the two.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use troc_model::{JobId, Report, Task, TaskNumber};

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
    /// The task.
    pub task: TaskNumber,
    incarnation: u64,
    count: u64,
}

impl RunId {
    pub(crate) fn new(job: JobId, task: TaskNumber, Serial { incarnation, count }: Serial) -> Self {
        Self { job, task, incarnation, count }
    }

    /// The serial of the message that assigned it.
    pub(crate) fn assigned(self) -> Serial {
        Serial { incarnation: self.incarnation, count: self.count }
    }
}

/// A message from one scheduler to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub(crate) serial: Serial,
    pub(crate) body: Body,
}

impl Message {
    /// The task that it carries, so that the sender can put tiny inputs into it.
    pub fn task_mut(&mut self) -> Option<&mut Task> {
        match &mut self.body {
            Body::ToSupplier(ToSupplier::Assign { task, .. }) => Some(task),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    ToSupplier(ToSupplier),
    ToOwner(ToOwner),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ToSupplier {
    /// The owner could fill so many slots there, those in use included, and wants no runs but these.
    Demand { wanted: u32, runs: BTreeSet<RunId> },
    /// Run this in a leased slot. Without one, the supplier answers with a lease that lacks it.
    Assign { run: RunId, attempt: u32, task: Task },
    /// Stop this run, or forget its result.
    Release { run: RunId },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a message is encoded or handled as soon as it is made")]
pub(crate) enum ToOwner {
    /// The owner may use `slots` of the supplier's `capacity`. Having read the owner's messages up
    /// to `seen`, the supplier has these runs, at work or ended.
    Lease { slots: u32, capacity: u32, seen: Serial, runs: BTreeSet<RunId> },
    /// A run has ended. This is repeated until the run is released.
    Finished { run: RunId, report: Report },
    /// The supplier is stopping, and has dropped all runs.
    Leaving,
}
