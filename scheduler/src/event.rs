//! What goes into a scheduler, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::{BlobRef, Digest, GridId, JobId, Needs, NodeId, RangeSet, Report, SiteId, Task};

use crate::{Account, Message, RunId, Workload};

/// A node that has proved its membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its id.
    pub node: NodeId,
    /// Its site.
    pub site: SiteId,
}

/// Some tasks of a job, which is on disk, that need a result. The job may be open already.
#[derive(Debug)]
pub struct Opening {
    /// The job's id.
    pub id: JobId,
    /// The job.
    pub workload: Arc<Workload>,
    /// The tasks.
    pub tasks: RangeSet,
    /// How many of its other tasks have failed.
    pub failed: u64,
    /// Whether an earlier start of this node had it open, so that suppliers may have runs of it.
    pub resumed: bool,
}

/// What came of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// Its outcome, and what it left.
    pub report: Report,
    /// Equal for runs with equal outcomes, stdout and outputs.
    pub fingerprint: Digest,
    /// Its inputs' sources could not deliver, which another try on the same node may mend.
    pub lacked_source: bool,
}

/// A task's one result.
#[derive(Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// Which run gave it.
    pub run: RunId,
    /// Where that ran.
    pub supplier: NodeId,
    /// What came of it.
    pub report: Report,
    /// If several sites agreed on it, what the fetched result must match.
    pub fingerprint: Option<Digest>,
    /// The nodes that got another result.
    pub dissenters: Vec<NodeId>,
    /// Slot-milliseconds to add to what this node has received from each site, if and only if the
    /// result is recorded. The new accounts come back as [`Event::Recorded`].
    pub favours: Vec<(SiteId, u64)>,
}

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    /// Another [`TICK`](crate::TICK) has passed. The first comes as the node starts.
    Tick,
    /// The time of an [`Action::Wake`] has passed.
    Woken,
    /// A member has sent a message.
    Received(Peer, Message),
    /// Tasks need results.
    Opened(Opening),
    /// A job needs no more results.
    Canceled(JobId),
    /// A [survey](Action::Survey) has found a member, with its slots and the grids shared with it.
    Found(Peer, u32, Vec<GridId>),
    /// The survey is over.
    Surveyed,
    /// The result that was to be [stored](Action::Store) is on disk.
    Stored(RunId),
    /// It could not be fetched or written, for this reason.
    NotStored(RunId, String),
    /// These accounts of this node's site are on disk.
    Recorded(Vec<Account>),
    /// The answer to an [`Action::Look`]: the places of the blobs that are here.
    Looked(NodeId, JobId, Vec<u32>),
    /// The inputs of an owner's run are here.
    Staged(NodeId, RunId),
    /// An owner's run could not be staged, or no longer takes its slot. This comes once for each
    /// that was [started](Action::Start), also if it was discarded.
    Ended(NodeId, RunId, Ending),
    /// What this node has for tasks has changed. No disk means that it is full.
    Resized(Needs),
    /// This node has left a grid or changed its site, which is now this.
    Moved(SiteId),
    /// This node is about to stop.
    Stopping,
}

/// Something to do.
#[derive(Debug)]
pub enum Action {
    /// Send a message to another node. It may be lost, repeated or late.
    Send(NodeId, Message),
    /// Give an [`Event::Woken`] after so long.
    Wake(Duration),
    /// Ask who is in the grid.
    Survey,
    /// Let a node read a job's inputs.
    Admit(JobId, NodeId),
    /// Stop letting it.
    Dismiss(JobId, NodeId),
    /// Fetch what a result names from its supplier, and record it.
    Store(Box<Verdict>),
    /// Too many of a job's tasks have failed. Record it as canceled.
    Halt(JobId),
    /// A job has ended or was canceled, so its inputs need no longer be served.
    Close(JobId),
    /// Raise these accounts on disk to at least these amounts.
    Record(Vec<Account>),
    /// Find which of these blobs of a job the cache has for the owner's site.
    Look(Peer, JobId, Vec<BlobRef>),
    /// Pin and fetch the inputs of an owner's run.
    Stage(Peer, RunId, Task),
    /// Run what was staged, and keep what it leaves until it is discarded.
    Start(NodeId, RunId),
    /// Stop an owner's run if it has not ended, and drop its inputs and what it left.
    Discard(NodeId, RunId),
}

/// Where an open job stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Its tasks that have a slot, or whose result is on its way.
    pub running: u64,
    /// Whether the known nodes can run it.
    pub has_supplier: bool,
}
