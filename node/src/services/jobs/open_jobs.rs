//! What the node keeps in memory for each job that the scheduler has open.
//!
//! The scheduler's task calls these methods, so none of them may block.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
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
    closed: CancellationToken,
}

/// All that is needed to open a job.
pub(super) struct PreparedJob {
    pub(super) opening: Opening,
    /// How many tasks read each blob of the inputs.
    pub(super) readers: HashMap<BlobRef, u64>,
    pub(super) checkpoints: ServedCheckpoints,
}

/// What the fetching of a result or a checkpoint needs of its job.
pub(super) struct JobContext {
    pub(super) workload: Arc<Workload>,
    /// Canceled when the job is closed.
    pub(super) closed: CancellationToken,
}

impl OpenJobs {
    pub(crate) fn new(transfers: DataManager) -> Self {
        Self(Arc::new(Shared {
            jobs: Mutex::default(),
            left_out: Mutex::default(),
            job_ended: Notify::new(),
            results_changed: Notify::new(),
            transfers,
        }))
    }

    /// Serves a job's inputs and checkpoints, unless the job is open already.
    /// Gives the `Opening` for the scheduler.
    pub(super) fn add(&self, PreparedJob { opening, readers, checkpoints }: PreparedJob) -> Opening {
        match self.0.jobs.lock().entry(opening.id) {
            Entry::Occupied(_) => checkpoints.drop_in_background(),
            Entry::Vacant(place) => {
                place.insert(OpenJob {
                    workload: opening.workload.clone(),
                    inputs: self.0.transfers.share(share_ids::of_inputs(opening.id), readers),
                    checkpoints,
                    is_from_here: opening.is_from_here,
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
            job.checkpoints.drop_in_background();
        }
        self.announce_job_end();
    }

    pub(super) fn context(&self, id: JobId) -> Option<JobContext> {
        let jobs = self.0.jobs.lock();
        jobs.get(&id).map(|job| JobContext { workload: job.workload.clone(), closed: job.closed.clone() })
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
        let unneeded = match self.0.jobs.lock().get_mut(&id) {
            Some(job) => job.checkpoints.add(newer),
            None => newer,
        };
        unneeded.drop_in_background();
    }

    pub(super) fn stop_serving_checkpoints(&self, id: JobId, task: TaskNumber) {
        if let Some(job) = self.0.jobs.lock().get_mut(&id) {
            job.checkpoints.remove(task).drop_in_background();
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
