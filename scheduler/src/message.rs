//! What schedulers say to each other.
//!
//! A receiver ignores a message that is not newer than the last from that sender, so a repeated or
//! late one is the same as a lost one. Losses are mended by state: each second the owner sends a
//! `Demand` and the supplier answers with a `Lease`, and both list every run between the two.
//!
//! A type here that derives `Serialize` is sent as it is, and can never change. The others can grow, as
//! [`wire`](crate::internal::wire) converts them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::internal::{Capabilities, Needs, Request, Resources, Task};
use troc_model::{BlobRef, Checkpoint, Digest, JobId, NodeId, TaskNumber};

use crate::fair_share::{UsersAtSupplier, WaitingUsers};
use crate::indices::ReportedIndices;
use crate::internal::{Account, Assessment, Ending, QuotaLimit, SiteRules};
use crate::parcel::{MemberTerms, Note, Parcel};
use crate::tree::{BranchOffer, ToTree, WorkerState};

/// Orders all the messages that one node ever sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Serial {
    /// Grows at each start of the node.
    pub(crate) incarnation: u64,
    /// Grows with each message since that start.
    pub(crate) count: u64,
}

impl Serial {
    /// The serial that comes so many after this one.
    pub(crate) fn plus(self, count: u64) -> Self {
        Self { count: self.count.saturating_add(count), ..self }
    }
}

/// Names one run of a task among all the runs of its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    /// The job, or for a job whose tasks differ in their needs, the [backlog](crate::internal::BacklogId).
    pub job: JobId,
    /// The task, or 0 for a run that only fetches inputs ahead of their tasks.
    pub task: TaskNumber,
    /// Which of the task's runs this is, from 1.
    pub attempt: u32,
    incarnation: u64,
    count: u64,
}

impl RunId {
    /// Stands for the task of a run that only fetches inputs. Real tasks are numbered from 1.
    pub(crate) const PREFETCH: TaskNumber = 0;

    /// `assigned` is the serial of the message that assigns the run.
    pub(crate) fn new(job: JobId, task: TaskNumber, attempt: u32, assigned: Serial) -> Self {
        Self { job, task, attempt, incarnation: assigned.incarnation, count: assigned.count }
    }

    /// The serial of the message that assigned this run.
    pub(crate) fn assigned(self) -> Serial {
        Serial { incarnation: self.incarnation, count: self.count }
    }

    /// The id of a task's run if a head has placed that task so many times before. The owner leaves the serials of
    /// those runs unused.
    pub(crate) fn placed_again(self, earlier_placements: u64) -> Self {
        Self::new(self.job, self.task, self.attempt, self.assigned().plus(earlier_placements))
    }

    pub(crate) fn is_prefetch(self) -> bool {
        self.task == Self::PREFETCH
    }
}

/// A message from one scheduler to another.
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) serial: Serial,
    pub(crate) body: Body,
    /// What a node of the sender's site must understand to obey the site's hard rules.
    pub(crate) site_requires: Capabilities,
    /// The addresses of the [nodes to introduce](Self::nodes_to_introduce), as text. The sender's node adds them, and
    /// the receiver's node takes them. They only spare the receiver a lookup.
    pub introductions: Vec<(NodeId, Vec<String>)>,
}

impl Message {
    pub(crate) fn new(serial: Serial, body: Body, site_requires: Capabilities) -> Self {
        Self { serial, body, site_requires, introductions: Vec::new() }
    }

    /// The third nodes that this message will make its receiver dial, most likely for the first time.
    pub fn nodes_to_introduce(&self) -> Vec<NodeId> {
        let is_first_demand =
            |message: &Message| matches!(message.body, Body::Supplier(ToSupplier::Demand { runs: None, .. }));
        match &self.body {
            Body::Tree(ToTree::RelayedSearch { search, .. }) => vec![search.owner],
            Body::BranchOffer(offer) => offer.workers.iter().map(|worker| worker.node).collect(),
            Body::Parcel(Parcel { appointment, note, enclosures }) => {
                let first_demands = enclosures.iter().filter(|enclosure| is_first_demand(&enclosure.message));
                match note {
                    Note::OwnerToHead { .. } => {
                        first_demands.filter_map(|enclosure| enclosure.member).collect()
                    }
                    _ => first_demands.take(1).map(|_| appointment.owner).collect(),
                }
            }
            _ => Vec::new(),
        }
    }

    /// The tasks of the sender's own jobs that the message assigns, so that the sender can put tiny inputs into them.
    /// Each comes with its run, and with the member that is to run it if the message is for that member's head.
    ///
    /// The tasks that a head passes on are not among them. Their owner must not get at the head's blobs by naming them.
    pub fn own_tasks_mut(&mut self) -> Vec<(Option<NodeId>, RunId, &mut Task)> {
        match &mut self.body {
            Body::Supplier(ToSupplier::Assign { run, task, .. }) => vec![(None, *run, task)],
            Body::Parcel(Parcel { note: Note::OwnerToHead { .. }, enclosures, .. }) => enclosures
                .iter_mut()
                .filter_map(|enclosure| {
                    enclosure.message.task_mut().map(|(run, task)| (enclosure.member, run, task))
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The task that the message assigns, with its run.
    pub(crate) fn task_mut(&mut self) -> Option<(RunId, &mut Task)> {
        match &mut self.body {
            Body::Supplier(ToSupplier::Assign { run, task, .. }) => Some((*run, task)),
            _ => None,
        }
    }
}

/// What a message says, sorted by the machine that receives it.
#[derive(Clone, Debug)]
pub(crate) enum Body {
    Supplier(ToSupplier),
    Owner(ToOwner),
    Ledger(ToLedger),
    Tree(ToTree),
    /// To an owner, from a node that its search for suppliers has reached.
    Offer {
        round: u64,
        slots: u32,
    },
    /// To an owner, from a master that has passed its search on to this many nodes.
    SearchRelayed {
        round: u64,
        nodes: u32,
        coverage: Coverage,
    },
    /// Between the nodes of one site. A receiver that has newer rules answers with them.
    SiteRules(SiteRules),
    /// Asks for a [`Body::Status`].
    StatusRequest,
    Status(NodeStatus),
    /// Between a head and its owner, or a head and one of its members.
    Parcel(Parcel),
    /// From a worker to its parent in the tree.
    WorkerState(Box<WorkerState>),
    /// To an owner, from an agent that its search for suppliers has reached.
    BranchOffer(BranchOffer),
}

/// What a node tells others of itself, for people to see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    /// The slots in use.
    pub(crate) running: u32,
    /// Why the node takes no work, if it takes none.
    pub(crate) unavailable: Option<String>,
    pub(crate) reported: ReportedIndices,
}

/// The slots that an owner asks of one supplier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Want {
    /// The slots that the owner wants, including those that it uses already.
    pub(crate) slots: u32,
    /// The slots that the owner's next task takes.
    pub(crate) slots_per_task: u32,
    /// The priority of the owner's next task.
    pub(crate) priority: i32,
}

/// What a supplier gives one owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The slots leased to the owner, including those that it uses already.
    pub(crate) slots: u32,
    /// Further slots, which the supplier would take from guests if the owner sent tasks for them.
    pub(crate) reclaimable: u32,
    /// Nobody else waits, so the owner may queue tasks behind its slots.
    pub(crate) may_queue: bool,
    /// The owner's site is not welcome.
    pub(crate) refused: bool,
    /// The supplier takes no tasks for now.
    pub(crate) is_drained: bool,
    /// The supplier has rules, so the owner must consult it about each job.
    pub(crate) has_rules: bool,
}

/// How many units of one counted resource a supplier gives one owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// The units that the owner could have if nobody else wanted any.
    pub(crate) most: u32,
    /// The units that the owner may have now, including those that its runs hold.
    pub(crate) now: u32,
}

/// The allowance for each resource of which an owner could have any.
pub(crate) type Allowances = BTreeMap<String, Allowance>;

/// How far a run is. Each duration is how long the task has run, including the work in the checkpoint that
/// the run started from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Staging,
    Ready,
    Running(Duration),
    Paused(Duration),
    /// The run is being handed back. It is saving its last checkpoint, or has saved it.
    Leaving(Duration),
    Finished,
}

impl Phase {
    /// How long the task has run, if the run has started and has no result.
    pub(crate) fn work(self) -> Option<Duration> {
        match self {
            Self::Running(work) | Self::Paused(work) | Self::Leaving(work) => Some(work),
            Self::Staging | Self::Ready | Self::Finished => None,
        }
    }
}

/// Which *leftovers* of runs an owner wants a supplier to keep: temporaries, and warm processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keeping {
    /// The owner's unfinished jobs that have leftovers. Those of other jobs may go.
    pub(crate) jobs: BTreeSet<JobId>,
    /// The keys of the temporaries that have had their last use since the owner's last demand.
    pub(crate) freed: Vec<Digest>,
}

/// What an owner tells a supplier.
#[derive(Clone, Debug)]
pub(crate) enum ToSupplier {
    Demand {
        want: Want,
        /// The counted resources of the first waiting task that needs any.
        wanted_resources: Resources,
        /// The users who wait for the slots. Only a supplier of the owner's site is told them.
        users: WaitingUsers,
        /// How many of the owner's jobs could use a slot.
        jobs: u32,
        /// Whether the owner had given the supplier up as lost.
        was_given_up: bool,
        /// The only runs that the owner wants kept. There is no list until the owner has heard which
        /// runs the supplier has.
        runs: Option<BTreeSet<RunId>>,
        keeping: Keeping,
        /// This is there only for a member of a group.
        as_member: Option<MemberTerms>,
    },
    /// Run this task. A supplier that has no room for it, or whose rules forbid it, sends a lease without it.
    Assign {
        run: RunId,
        task: Box<Task>,
        request: Arc<Request>,
        /// The task's user. It is empty for a supplier of another site.
        user: String,
    },
    /// Say what the rules make of this job.
    Consult { job: JobId, request: Arc<Request> },
    /// The owner no longer needs the checkpoint that this run last saved.
    CheckpointTaken { run: RunId },
    /// Give this run back, unless it has started.
    Recall { run: RunId },
    /// Stop this run, or forget its result. `accepted` says whether the owner counts the result, or the last
    /// checkpoint, as a favour. A vote is first released as not accepted, and then once more if it wins.
    Release { run: RunId, accepted: bool },
    /// Say which of these inputs of a job are cached already.
    Probe { job: JobId, blobs: Vec<BlobRef> },
}

/// What a supplier tells an owner.
#[derive(Clone, Debug)]
pub(crate) enum ToOwner {
    /// Having read the owner's messages up to `seen`, the supplier has these runs.
    Lease {
        grant: Grant,
        capacity: Needs,
        allowances: Allowances,
        /// The users' loads at this supplier. Only an owner of the supplier's site is told them.
        users: UsersAtSupplier,
        /// For an owner of another site, the limit of that site's quota that keeps the owner from running more here.
        reached_quota: Option<QuotaLimit>,
        /// For a stranger, the most bytes that the supplier moves for it in an hour.
        byte_limit: Option<u64>,
        reported: ReportedIndices,
        seen: Serial,
        runs: BTreeMap<RunId, Phase>,
    },
    /// A run has reached a new phase. With [`Phase::Staging`], a member says that it has taken the run from its head.
    Reached { run: RunId, phase: Phase },
    /// A run has ended. The supplier repeats this until the run is released.
    Finished { run: RunId, ending: Box<Ending> },
    /// A run has saved a checkpoint. The supplier repeats this until the checkpoint is taken or, for a
    /// run's last checkpoint, until the run is released.
    Saved { run: RunId, checkpoint: Checkpoint, is_last: bool },
    /// What the rules make of a job. There is no assessment until the sensors that they need have been read.
    Assessed { job: JobId, assessment: Option<Assessment> },
    /// Answers a probe with the indices, in its list, of the blobs that are cached.
    CachedInputs { job: JobId, places: Vec<u32> },
    /// The supplier has dropped a run, and would drop any other run of that job.
    Declined { run: RunId, reason: String },
    /// The supplier is stopping, and has dropped all runs.
    Leaving,
}

/// How much of a site a search for suppliers has gone to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Coverage {
    /// The whole site.
    All,
    /// The site's whole tree, which may be missing nodes while it heals.
    Unsure,
    /// Only as many nodes as the owner asked for.
    Part,
}

/// What the nodes of one site say of its ledger. These messages are safe in any order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ToLedger {
    /// A receiver whose own ledger has another checksum answers with all of its accounts.
    Summary {
        checksum: u64,
        /// The version of the site's rules that the sender has.
        rules_version: u64,
        is_answer: bool,
    },
    Accounts(Vec<Account>),
}
