//! What the node keeps in memory for each job that the scheduler has open, or that could not be loaded.
//!
//! The scheduler's task calls these methods, so none of them may block.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio_util::sync::CancellationToken;
use troc_client::internal::api::LeftOut;
use troc_model::internal::Task;
use troc_model::{BlobRef, JobId, NodeId, TaskNumber};
use troc_scheduler::internal::{Opening, RunId, Workload};
use troc_transfer::{DataManager, Share};

use super::served_checkpoints::ServedCheckpoints;
use crate::services::share_ids;

const MAX_LEFT_OUT: usize = 256;

#[derive(Clone)]
pub(crate) struct OpenJobs(Arc<Shared>);

struct Shared {
    jobs: Mutex<HashMap<JobId, OpenJob>>,
    /// The unfinished jobs that could not be loaded, each with the reason.
    unloaded: Mutex<HashMap<JobId, String>>,
    /// The latest nodes that were left out of jobs. They outlast their jobs, because a short job may end
    /// before its user asks.
    left_out: Mutex<VecDeque<(JobId, LeftOut)>>,
    job_ended: Notify,
    results_changed: Notify,
    transfers: DataManager,
}

struct OpenJob {
    workload: Arc<Workload>,
    inputs: Share,
    checkpoints: ServedCheckpoints,
    is_from_here: bool,
    mending: Option<Mending>,
    given_up_inputs: GivenUpInputs,
    closed: CancellationToken,
}

/// How far the mending of a job's damaged inputs has come.
#[derive(Clone, Copy)]
pub(super) enum Mending {
    Searching,
    WaitingForDisk,
}

/// The damaged blobs of a job's inputs of which no copy was found. Whoever mends the job keeps this locked.
type GivenUpInputs = Arc<tokio::sync::Mutex<BTreeSet<BlobRef>>>;

/// All that is needed to open a job.
pub(super) struct PreparedJob {
    pub(super) opening: Opening,
    /// How many tasks read each blob of the inputs.
    pub(super) readers: HashMap<BlobRef, u64>,
    pub(super) checkpoints: ServedCheckpoints,
    /// Whether the job's program is installed on this node, if that is known.
    pub(super) is_program_here: Option<bool>,
}

/// What is needed of an open job to fetch its results and checkpoints, or to mend its inputs.
pub(super) struct JobContext {
    pub(super) workload: Arc<Workload>,
    pub(super) given_up_inputs: GivenUpInputs,
    /// Canceled when the job is closed.
    pub(super) closed: CancellationToken,
}

impl OpenJobs {
    pub(crate) fn new(transfers: DataManager) -> Self {
        Self(Arc::new(Shared {
            jobs: Mutex::default(),
            unloaded: Mutex::default(),
            left_out: Mutex::default(),
            job_ended: Notify::new(),
            results_changed: Notify::new(),
            transfers,
        }))
    }

    /// Serves a job's inputs and checkpoints, unless the job is open already.
    /// Gives the `Opening` for the scheduler.
    pub(super) fn add(&self, PreparedJob { opening, readers, checkpoints, .. }: PreparedJob) -> Opening {
        match self.0.jobs.lock().entry(opening.id) {
            Entry::Occupied(_) => {}
            Entry::Vacant(place) => {
                place.insert(OpenJob {
                    workload: opening.workload.clone(),
                    inputs: self.0.transfers.share(share_ids::of_inputs(opening.id), readers),
                    checkpoints,
                    is_from_here: opening.is_from_here,
                    mending: None,
                    given_up_inputs: Arc::default(),
                    closed: CancellationToken::new(),
                });
            }
        }
        opening
    }

    pub(crate) fn close(&self, id: JobId) {
        let removed = self.0.jobs.lock().remove(&id);
        if let Some(job) = removed {
            job.closed.cancel();
        }
        self.announce_job_end();
    }

    pub(super) fn context(&self, id: JobId) -> Option<JobContext> {
        let jobs = self.0.jobs.lock();
        jobs.get(&id).map(|job| JobContext {
            workload: job.workload.clone(),
            given_up_inputs: job.given_up_inputs.clone(),
            closed: job.closed.clone(),
        })
    }

    pub(super) fn ids(&self) -> Vec<JobId> {
        self.0.jobs.lock().keys().copied().collect()
    }

    pub(super) fn set_mending(&self, id: JobId, mending: Option<Mending>) {
        if let Some(job) = self.0.jobs.lock().get_mut(&id) {
            job.mending = mending;
        }
    }

    pub(super) fn note_unloaded(&self, id: JobId, reason: String) {
        self.0.unloaded.lock().insert(id, reason);
    }

    pub(super) fn forget_unloaded(&self, id: JobId) {
        self.0.unloaded.lock().remove(&id);
    }

    pub(super) fn is_unloaded(&self, id: JobId) -> bool {
        self.0.unloaded.lock().contains_key(&id)
    }

    /// Why no task of a job may start, if this node holds the job back.
    pub(super) fn why_held(&self, id: JobId) -> Option<String> {
        if let Some(reason) = self.0.unloaded.lock().get(&id) {
            return Some(format!("its node cannot load it, and keeps trying: {reason}"));
        }
        let cause = match self.0.jobs.lock().get(&id)?.mending? {
            Mending::Searching => "is looking for a copy",
            Mending::WaitingForDisk => "has found a copy but has no room for it on its disk",
        };
        Some(format!("an input was damaged on its node, which {cause}"))
    }

    /// Whether a job is open, and this node's own user submitted it here.
    pub(crate) fn is_from_here(&self, id: JobId) -> bool {
        self.0.jobs.lock().get(&id).is_some_and(|job| job.is_from_here)
    }

    /// Whether a job is open, and its tasks save checkpoints.
    pub(super) fn takes_checkpoints(&self, id: JobId) -> bool {
        self.0.jobs.lock().get(&id).is_some_and(|job| job.workload.job().plan().spec().checkpoint.is_some())
    }

    pub(crate) fn grant_input_access(&self, id: JobId, node: NodeId) {
        if let Some(job) = self.0.jobs.lock().get(&id) {
            job.inputs.set_reader(node, true);
        }
    }

    /// Lets a node read the checkpoint that a run starts from, if there is one.
    pub(crate) fn grant_checkpoint_access(&self, run: RunId, task: &Task, node: NodeId) {
        if let Some(checkpoint) =
            task.checkpoint.as_ref().and_then(|checkpointing| checkpointing.from.as_ref())
            && let Some(job) = self.0.jobs.lock().get(&run.job)
        {
            job.checkpoints.grant_access(
                run.task,
                share_ids::of_resumption(run.job, run.task, checkpoint),
                node,
            );
        }
    }

    /// Stops a node from reading a job's inputs and checkpoints.
    pub(crate) fn revoke_access(&self, id: JobId, node: NodeId) {
        if let Some(job) = self.0.jobs.lock().get(&id) {
            job.inputs.set_reader(node, false);
            job.checkpoints.revoke_access(node);
        }
    }

    pub(super) fn serve_checkpoints(&self, id: JobId, newer: ServedCheckpoints) {
        if let Some(job) = self.0.jobs.lock().get_mut(&id) {
            job.checkpoints.add(newer);
        }
    }

    pub(super) fn stop_serving_checkpoints(&self, id: JobId, task: TaskNumber) {
        if let Some(job) = self.0.jobs.lock().get_mut(&id) {
            job.checkpoints.remove(task);
        }
    }

    pub(crate) fn note_left_out(&self, id: JobId, node_name: String, reason: String) {
        let mut left_out = self.0.left_out.lock();
        if left_out.len() == MAX_LEFT_OUT {
            left_out.pop_front();
        }
        left_out.push_back((id, LeftOut { node: node_name, reason }));
    }

    pub(super) fn left_out(&self, id: JobId) -> Vec<LeftOut> {
        self.0.left_out.lock().iter().filter(|(job, _)| *job == id).map(|(_, entry)| entry.clone()).collect()
    }

    pub(super) fn announce_job_end(&self) {
        self.0.job_ended.notify_waiters();
        self.announce_results();
    }

    pub(super) fn announce_results(&self) {
        self.0.results_changed.notify_waiters();
    }

    /// Resolves when any job ends after this call, even if the future is first polled later.
    pub(super) fn next_job_end(&self) -> Notified<'_> {
        self.0.job_ended.notified()
    }

    /// Resolves when any job gets a result or ends after this call, even if the future is first polled later.
    pub(super) fn next_results(&self) -> Notified<'_> {
        self.0.results_changed.notified()
    }
}
