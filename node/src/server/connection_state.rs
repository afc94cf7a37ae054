//! What the API keeps for one client, until that client's connection ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{MappedMutexGuard, MutexGuard, OnceCell};
use troc_cache::{Hold, Pins};
use troc_model::internal::JobPlan;
use troc_model::{BlobRef, JobId, NodeId};

use crate::caller::Caller;
use crate::journal::handed::JobLocation;
use crate::services::jobs::JobQueries;
use crate::services::site_link::SiteLink;
use crate::services::swarm::Swarm;

pub(crate) struct ConnectionState {
    pub(super) caller: Caller,
    /// Whether the user's other connections may name this one's uploads, which then outlast it.
    pub(super) shares_uploads: bool,
    /// The blobs that the client has uploaded, or has had fetched from an address.
    uploaded: Mutex<HashMap<BlobRef, Arc<Hold>>>,
    /// The temporaries that the node has fetched for the client to debug a task of this job.
    pub(super) temporaries: Mutex<Option<(JobId, Hold)>>,
    /// The input blobs of the jobs that the client may see, as they were when it first asked to reuse one.
    pub(super) inputs_of_own_jobs: OnceCell<BTreeSet<BlobRef>>,
    /// The blobs of the published data that the client has had the node fetch.
    pub(super) obtained: Mutex<Vec<Pins>>,
    /// The job that the client last asked about.
    pub(super) last_job: Mutex<Option<JobLocation>>,
    last_plan: Mutex<Option<(JobId, Arc<JobPlan>)>>,
    link: tokio::sync::Mutex<Option<SiteLink>>,
}

impl ConnectionState {
    pub(crate) fn new(caller: Caller) -> Self {
        Self {
            caller,
            shares_uploads: true,
            uploaded: Mutex::default(),
            temporaries: Mutex::default(),
            inputs_of_own_jobs: OnceCell::new(),
            obtained: Mutex::default(),
            last_job: Mutex::default(),
            last_plan: Mutex::default(),
            link: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn with_private_uploads(caller: Caller) -> Self {
        Self { shares_uploads: false, ..Self::new(caller) }
    }

    pub(super) fn uploaded_blobs(&self) -> BTreeSet<BlobRef> {
        self.uploaded.lock().keys().copied().collect()
    }

    pub(super) fn has_uploaded(&self, blob: BlobRef) -> bool {
        self.uploaded.lock().contains_key(&blob)
    }

    pub(super) fn keep_uploaded(&self, hold: Hold) {
        let hold = Arc::new(hold);
        self.uploaded.lock().extend(hold.blobs().iter().map(|&blob| (blob, hold.clone())));
    }

    /// Gives a job's plan. The last plan is remembered, so that a long list of values is not read for each
    /// task that is asked about.
    pub(super) async fn plan(&self, queries: &JobQueries, id: JobId) -> Result<Arc<JobPlan>> {
        let known = self.last_plan.lock().take().filter(|(job, _)| *job == id).map(|(_, plan)| plan);
        let plan =
            Arc::new(queries.complete_plan(id, Arc::unwrap_or_clone(known.unwrap_or_default())).await?);
        *self.last_plan.lock() = Some((id, plan.clone()));
        Ok(plan)
    }

    /// This client's link to another node. What is uploaded over the link lasts as long as the client.
    pub(super) async fn link(&self, swarm: &Swarm, node: NodeId) -> Result<MappedMutexGuard<'_, SiteLink>> {
        let mut slot = self.link.lock().await;
        let link = match slot.take().filter(|link| link.is_open_to(node)) {
            Some(link) => link,
            None => SiteLink::open(swarm, node, &self.caller).await?,
        };
        Ok(MutexGuard::map(slot, |slot| slot.insert(link)))
    }
}
