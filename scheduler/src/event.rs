//! What goes into a scheduler, and what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::{
    BlobRef, Checkpoint, Digest, GridId, Input, JobId, Needs, NodeId, RangeSet, Report, SiteId, Task,
    TaskNumber,
};

use crate::{
    Account, Attendance, Gauges, Message, Observation, Portrait, Rulebook, RunId, SiteRules, Workload,
};

/// A node that has proved its membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its id.
    pub node: NodeId,
    /// Its site.
    pub site: SiteId,
    /// Whether it shares only public grids with this node.
    pub is_stranger: bool,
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
    /// Whether it was submitted on this node, rather than handed to it.
    pub is_from_here: bool,
    /// How long ago it was submitted.
    pub age: Duration,
    /// What earlier runs have saved.
    pub checkpoints: BTreeMap<TaskNumber, Checkpoint>,
}

impl Opening {
    /// That of a job which has just been submitted on this node.
    pub fn new(id: JobId, workload: Arc<Workload>, tasks: RangeSet) -> Self {
        let (age, checkpoints) = Default::default();
        Self { id, workload, tasks, failed: 0, resumed: false, is_from_here: true, age, checkpoints }
    }
}

/// Whether a node runs tasks, the most willing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    /// It does, as far as the rules allow.
    Open,
    /// It takes none, and finishes those that have begun.
    Finishing,
    /// It takes none. Those that can checkpoint are handed back, and the others paused first.
    Drained,
    /// It hands all back, as it is about to stop. Nothing ends this.
    Leaving,
}

/// What is to be done to a run that has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    /// Stop its processes.
    Pause,
    /// Let them go on.
    Resume,
    /// Take a snapshot of its checkpoint, keep that until the next, and give an [`Event::Saved`].
    Save,
    /// Ask it to end. If that reaches it, it gives an [`Event::Vacated`] in place of [`Event::Ended`].
    Terminate,
    /// End it, after it was asked to.
    Kill,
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

/// Whom to look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// A few other nodes of this site, at best its masters.
    Site,
    /// A node or two of each other site, at best its master.
    OtherSites,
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
    /// A member has been [searched for](Action::Search) or [identified](Action::Identify), and shares these
    /// grids with this node.
    Found(Peer, Vec<GridId>),
    /// That search is over.
    Searched(Search),
    /// The result that was to be [stored](Action::Store) is on disk.
    Stored(RunId),
    /// It could not be fetched or written, for this reason.
    NotStored(RunId, String),
    /// These accounts of this node's site are on disk.
    Recorded(Vec<Account>),
    /// The answer to an [`Action::Look`]: the places of the blobs that are here.
    Looked(NodeId, JobId, Vec<u32>),
    /// This node will not stage an owner's run, for a reason that holds for all tasks of its job.
    Declined(NodeId, RunId, String),
    /// The inputs of an owner's run are here.
    Staged(NodeId, RunId),
    /// An owner's run could not be staged, or no longer takes its slot. This comes once for each
    /// that was [started](Action::Start), also if it was discarded.
    Ended(NodeId, RunId, Ending),
    /// The answer to a [`Cue::Save`]. There is no state if the task has written none.
    Saved(NodeId, RunId, Option<Input>),
    /// A run that was asked to end has done so, and has left this state.
    Vacated(NodeId, RunId, Option<Input>),
    /// The answer to an [`Action::Keep`]: its checkpoint, if that is on disk.
    Kept(RunId, Option<Checkpoint>),
    /// These are now the node's properties, sensors and rules.
    Ruled(Box<Rulebook>),
    /// These rules of the site were on disk, or have been stated on this node.
    SiteRuled(SiteRules),
    /// A sensor has been read.
    Observed(String, Observation),
    /// The machine has been measured.
    Gauged(Gauges),
    /// The node's attendance when it last stopped.
    Remembered(Attendance),
    /// The node is to run tasks, or not.
    Serving(Service),
    /// Someone wants to know how a member is.
    Enquired(NodeId),
    /// What this node has for tasks has changed. No disk means that it is full.
    Resized(Needs),
    /// This node has left a grid or changed its site, which is now this.
    Moved(SiteId),
    /// A node is no member any more.
    Expelled(NodeId),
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
    /// Ask Kademlia. What it names may be dead, or no master any more.
    Search(Search),
    /// Have Kademlia name this node as the master of its site, or no longer.
    Announce(bool),
    /// Give an [`Event::Found`] for a member that has just sent a message.
    Identify(NodeId),
    /// Let a node read a job's inputs.
    Admit(JobId, NodeId),
    /// Stop letting it.
    Dismiss(JobId, NodeId),
    /// Fetch what a result names from its supplier, and record it.
    Store(Box<Verdict>),
    /// Tell a job's user that a node gets none of its tasks, and why.
    LeftOut(JobId, NodeId, String),
    /// Too many of a job's tasks have failed. Record it as canceled.
    Halt(JobId),
    /// A job has ended or was canceled, so its inputs need no longer be served.
    Close(JobId),
    /// Raise these accounts on disk to at least these amounts.
    Record(Vec<Account>),
    /// Find which of these blobs of a job the cache has for the owner's site.
    Look(Peer, JobId, Vec<BlobRef>),
    /// Pin and fetch the inputs of an owner's run.
    Stage(Peer, RunId, Box<Task>),
    /// Run what was staged, and keep what it leaves until it is discarded.
    Start(NodeId, RunId),
    /// Act on a run that was started.
    Cue(NodeId, RunId, Cue),
    /// Fetch a run's checkpoint from its supplier, record it in place of the task's last, and serve it.
    Keep(NodeId, RunId, Checkpoint),
    /// Read these sensors from now on, and no others.
    Watch(BTreeSet<String>),
    /// Another node has newer rules for the site. Record them.
    RecordSiteRules(SiteRules),
    /// The answer to an [`Event::Enquired`], if the member gives one.
    Portray(NodeId, Portrait),
    /// Messages do not reach a node. Drop the connections to it, as either end may have moved.
    Redial(NodeId),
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
