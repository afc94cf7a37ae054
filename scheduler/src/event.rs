//! What goes into a scheduler, and what comes out.

use std::sync::Arc;

use troc_model::{Job, JobId, NodeId, RangeSet, Report, SiteId, Task};

use crate::{Message, RunId};

/// A node that has proved its membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its id.
    pub node: NodeId,
    /// Its site.
    pub site: SiteId,
}

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    /// Another [`TICK`](crate::TICK) has passed.
    Tick,
    /// A member has sent a message.
    Received(Peer, Message),
    /// These tasks of a job, which is on disk, need a result. The job may be open already.
    Opened(JobId, Arc<Job>, RangeSet),
    /// A job needs no more results.
    Canceled(JobId),
    /// A [survey](Action::Survey) has found a member with so many slots.
    Found(Peer, u32),
    /// The survey is over.
    Surveyed,
    /// The result that was to be [stored](Action::Store) is on disk.
    Stored(RunId),
    /// It could not be fetched or written, for this reason.
    NotStored(RunId, String),
    /// An owner's run that was [started](Action::Start) no longer takes its slot. This comes once
    /// for each, also if it was discarded.
    Ended(NodeId, RunId, Report),
    /// This node has moved to another grid, where it is of this site.
    Moved(SiteId),
    /// This node is about to stop.
    Stopping,
}

/// Something to do.
#[derive(Debug)]
pub enum Action {
    /// Send a message to another node. It may be lost, repeated or late.
    Send(NodeId, Message),
    /// Ask who is in the grid.
    Survey,
    /// Let a node read a job's inputs.
    Admit(JobId, NodeId),
    /// Stop letting it.
    Dismiss(JobId, NodeId),
    /// Fetch what a report names from the supplier, and record it as the task's one result.
    Store {
        /// Which run.
        run: RunId,
        /// Where it ran.
        supplier: NodeId,
        /// Which of the task's runs it was, from 1.
        attempt: u32,
        /// What came of it.
        report: Report,
    },
    /// A job has ended or was canceled, so its inputs need no longer be served.
    Close(JobId),
    /// Stage and run a task, and keep what it leaves until it is discarded.
    Start {
        /// Whose it is.
        owner: Peer,
        /// Which run.
        run: RunId,
        /// Which of the task's runs it is, from 1.
        attempt: u32,
        /// What to run.
        task: Task,
    },
    /// Stop an owner's run if it has not ended, and drop what it left.
    Discard(NodeId, RunId),
}

/// Where an open job stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Its tasks that are at a supplier, or whose result is on its way.
    pub running: u64,
    /// Whether any known node with slots may run it.
    pub has_supplier: bool,
}
