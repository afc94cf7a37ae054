//! What the services share of a job that the scheduler has, to store its results, look up its tasks and mend its
//! inputs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use troc_cache::{Hold, Store};
use troc_model::internal::Description;
use troc_model::{BlobRef, Digest, JobId};
use troc_scheduler::internal::RunId;
use troc_transfer::internal::SharedBlobs;

use super::RepeatedInputs;
use super::withdrawals::{Withdrawals, WrittenRetractions};
use crate::journal::jobs::JobRecord;
use crate::services::blob_names::JobOfBlobs;

#[derive(Clone, Copy)]
pub(super) struct InputSummary {
    /// There is none for a file, whose identity depends on its mode and costs nothing to work out.
    pub(super) folder_identity: Option<Digest>,
    /// Whether it has a script that may read the task's number.
    pub(super) names_task_number: bool,
}

pub(super) struct JobContext {
    /// What the job's description says of the whole job.
    pub(super) header: Arc<Description>,
    pub(super) user: String,
    pub(super) is_from_here: bool,
    /// The blobs that the job's suppliers may fetch.
    pub(super) inputs: SharedBlobs,
    pub(super) repeated_inputs: Arc<RepeatedInputs>,
    pub(super) withdrawals: Withdrawals,
    /// What has been worked out about the inputs for `--reuse`, by the blobs of their files or listings.
    pub(super) known_inputs: Mutex<HashMap<BlobRef, InputSummary>>,
    /// The damaged blobs of the inputs of which no copy was found. Whoever mends the job keeps this locked.
    pub(super) given_up_inputs: tokio::sync::Mutex<BTreeSet<BlobRef>>,
    /// The results that a limit on a stranger's bytes keeps at their suppliers, each with words that say so.
    pub(super) results_awaiting_bytes: Mutex<BTreeMap<RunId, String>>,
    /// Canceled when the job is closed.
    pub(super) closed: CancellationToken,
    /// The blobs that runs may still fetch, though the journal does not hold them.
    unrecorded: Mutex<Hold>,
    store: Store,
}

impl JobContext {
    pub(super) fn new(record: &JobRecord, header: Description, store: &Store) -> Self {
        Self {
            header: Arc::new(header),
            user: record.submitter.user.clone(),
            is_from_here: record.submitter.is_from_here,
            inputs: SharedBlobs::default(),
            repeated_inputs: Arc::default(),
            withdrawals: Withdrawals::new(record.retractions),
            known_inputs: Mutex::default(),
            given_up_inputs: tokio::sync::Mutex::default(),
            results_awaiting_bytes: Mutex::default(),
            closed: CancellationToken::new(),
            unrecorded: Mutex::new(store.hold([])),
            store: store.clone(),
        }
    }

    pub(super) fn as_job_of_blobs(&self, id: JobId) -> JobOfBlobs {
        JobOfBlobs { job: id, owner: None, user: Some(self.user.clone()) }
    }

    pub(super) fn hold_while_open(&self, blobs: impl IntoIterator<Item = BlobRef>) {
        let mut hold = self.unrecorded.lock();
        blobs.into_iter().for_each(|blob| hold.add(blob));
    }

    pub(super) fn on_retractions_written(&self, written: WrittenRetractions) {
        self.withdrawals.on_committed(&written);
        self.hold_while_open(written.released.iter().copied());
        self.store.release(written.released);
    }
}
