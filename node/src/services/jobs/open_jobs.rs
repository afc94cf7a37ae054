//! What the node keeps in memory for each job that the scheduler has open, or that could not be loaded.
//!
//! The scheduler's task calls these methods, so none of them may block.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use troc_client::internal::api::LeftOut;
use troc_model::internal::Task;
use troc_model::{BlobRef, JobId, NodeId, TaskNumber};
use troc_scheduler::internal::{BacklogId, LoadedJob, RunId};
use troc_transfer::internal::{Readers, share_sets};
use troc_transfer::{DataManager, Share};

use super::job_context::JobContext;
use super::served_checkpoints::ServedCheckpoints;
use crate::services::blob_names::BlobNames;
use crate::services::share_ids;

const MAX_LEFT_OUT: usize = 256;

#[derive(Clone)]
pub(crate) struct OpenJobs(Arc<Shared>);

struct Shared {
    jobs: Mutex<HashMap<JobId, OpenJob>>,
    /// The job of each backlog, and the share from which the backlog's suppliers fetch that job's inputs.
    backlogs: Mutex<HashMap<BacklogId, (JobId, Share)>>,
    /// The unfinished jobs that could not be loaded, each with the reason.
    unloaded: Mutex<HashMap<JobId, String>>,
    /// The latest nodes that were left out of jobs. They outlast their jobs, because a short job may end
    /// before its user asks.
    left_out: Mutex<VecDeque<(JobId, LeftOut)>>,
    job_ended: Notify,
    results_changed: Notify,
    transfers: DataManager,
    blob_names: BlobNames,
}

struct OpenJob {
    context: Arc<JobContext>,
    checkpoints: ServedCheckpoints,
    mending: Option<Mending>,
}

/// How far the mending of a job's damaged inputs has come.
#[derive(Clone, Copy)]
pub(super) enum Mending {
    Searching,
    WaitingForDisk,
}

/// All that is needed to open a job, or to run tasks again in a job that the scheduler has already.
pub(super) struct PreparedJob {
    pub(super) loaded: LoadedJob,
    pub(super) context: JobContext,
    /// How many tasks read each blob of the inputs.
    pub(super) readers: HashMap<BlobRef, u64>,
    pub(super) checkpoints: ServedCheckpoints,
}

impl OpenJobs {
    pub(crate) fn new(transfers: DataManager, blob_names: BlobNames) -> Self {
        Self(Arc::new(Shared {
            jobs: Mutex::default(),
            backlogs: Mutex::default(),
            unloaded: Mutex::default(),
            left_out: Mutex::default(),
            job_ended: Notify::new(),
            results_changed: Notify::new(),
            transfers,
            blob_names,
        }))
    }

    /// Serves a job's inputs and checkpoints, and gives the job for the scheduler.
    pub(super) fn add(
        &self,
        PreparedJob { loaded, context, readers, checkpoints }: PreparedJob,
    ) -> LoadedJob {
        let mut jobs = self.0.jobs.lock();
        let job = jobs.entry(loaded.id).or_insert_with(|| OpenJob {
            context: Arc::new(context),
            checkpoints: ServedCheckpoints::default(),
            mending: None,
        });
        job.context.inputs.add(readers);
        job.checkpoints.add_for_other_tasks(checkpoints);
        loaded
    }

    pub(crate) fn open_backlog(&self, id: JobId, backlog: BacklogId) {
        let Some(job) = self.context(id) else { return };
        self.0.backlogs.lock().entry(backlog).or_insert_with(|| {
            (
                id,
                share_sets(
                    &self.0.transfers,
                    share_ids::of_inputs(backlog),
                    vec![job.inputs.clone()],
                    Readers::Admitted,
                ),
            )
        });
    }

    pub(crate) fn close_backlog(&self, backlog: BacklogId) {
        self.0.backlogs.lock().remove(&backlog);
    }

    pub(super) fn job_of(&self, backlog: BacklogId) -> Option<JobId> {
        self.0.backlogs.lock().get(&backlog).map(|(job, _)| *job)
    }

    pub(crate) fn close(&self, id: JobId) {
        let removed = self.0.jobs.lock().remove(&id);
        if let Some(job) = removed {
            job.context.closed.cancel();
        }
        self.announce_job_end();
    }

    pub(crate) fn user_and_name(&self, id: JobId) -> Option<(String, Option<String>)> {
        self.context(id).map(|job| (job.user.clone(), job.header.spec.name.clone()))
    }

    pub(super) fn context(&self, id: JobId) -> Option<Arc<JobContext>> {
        self.0.jobs.lock().get(&id).map(|job| job.context.clone())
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

    /// Whether a backlog is open, and this node's own user submitted its job here.
    pub(crate) fn is_from_here(&self, backlog: BacklogId) -> bool {
        self.job_of(backlog).and_then(|id| self.context(id)).is_some_and(|job| job.is_from_here)
    }

    pub(crate) fn grant_input_access(&self, backlog: BacklogId, node: NodeId) {
        if let Some((_, inputs)) = self.0.backlogs.lock().get(&backlog) {
            inputs.set_reader(node, true);
        }
    }

    /// Lets a node read the checkpoint that a run starts from, if there is one.
    pub(crate) fn grant_checkpoint_access(&self, run: RunId, task: &Task, node: NodeId) {
        if let Some(checkpoint) =
            task.checkpoint.as_ref().and_then(|checkpointing| checkpointing.from.as_ref())
            && let Some(id) = self.job_of(run.job)
            && let Some(job) = self.0.jobs.lock().get_mut(&id)
            && let Some(share) =
                job.checkpoints.share_for(run, checkpoint, &job.context.inputs, &self.0.transfers)
        {
            share.set_reader(node, true);
        }
    }

    /// Notes the names of the blobs that a run's supplier may have to fetch.
    pub(crate) fn name_inputs(&self, run: RunId, task: &Task) {
        if let Some(id) = self.job_of(run.job)
            && let Some(job) = self.context(id)
        {
            self.0.blob_names.note_inputs(&job.as_job_of_blobs(id), task);
        }
    }

    /// Stops a node from reading the inputs and checkpoints of a backlog.
    pub(crate) fn revoke_access(&self, backlog: BacklogId, node: NodeId) {
        let Some(id) = self.job_of(backlog) else { return };
        if let Some((_, inputs)) = self.0.backlogs.lock().get(&backlog) {
            inputs.set_reader(node, false);
        }
        if let Some(job) = self.0.jobs.lock().get(&id) {
            job.checkpoints.revoke_access(backlog, node);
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

    /// Why one of a job's results stays at its supplier, if a limit on a stranger's bytes keeps any there.
    pub(super) fn why_result_waits(&self, id: JobId) -> Option<String> {
        self.context(id)?.results_awaiting_bytes.lock().values().next().cloned()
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
