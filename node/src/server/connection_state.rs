//! What the API keeps for one client, until that client's connection ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{MappedMutexGuard, MutexGuard, OnceCell};
use troc_cache::{Hold, Pins, Restorer, Store};
use troc_model::{BlobRef, Input, JobId, NodeId, Plan};

use crate::blocking::blocking;
use crate::caller::Caller;
use crate::failure::refused;
use crate::journal::handed::JobLocation;
use crate::services::data::not_uploaded;
use crate::services::jobs::JobQueries;
use crate::services::site_link::SiteLink;
use crate::services::swarm::Swarm;

pub(crate) struct ConnectionState {
    pub(super) caller: Caller,
    /// The blobs that the client has uploaded, or has had fetched from an address.
    pub(super) uploaded: Mutex<Vec<Hold>>,
    /// The input blobs of the jobs that the client may see, as they were when it first asked to reuse one.
    pub(super) inputs_of_own_jobs: OnceCell<BTreeSet<BlobRef>>,
    /// The blobs of the published data that the client has had the node fetch.
    pub(super) obtained: Mutex<Vec<Pins>>,
    /// The job that the client last asked about.
    pub(super) last_job: Mutex<Option<JobLocation>>,
    last_plan: Mutex<Option<(JobId, Arc<Plan>)>>,
    link: tokio::sync::Mutex<Option<SiteLink>>,
}

impl ConnectionState {
    pub(crate) fn new(caller: Caller) -> Self {
        Self {
            caller,
            uploaded: Mutex::default(),
            inputs_of_own_jobs: OnceCell::new(),
            obtained: Mutex::default(),
            last_job: Mutex::default(),
            last_plan: Mutex::default(),
            link: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn uploaded_blobs(&self) -> BTreeSet<BlobRef> {
        self.uploaded.lock().iter().flat_map(Hold::blobs).copied().collect()
    }

    /// Refuses inputs with a blob that this client did not upload. The cache holds the data of others too,
    /// so knowing a digest must not be enough.
    pub(super) async fn check_uploaded(&self, store: &Store, inputs: Vec<Input>) -> Result<()> {
        if inputs.is_empty() {
            return Ok(());
        }
        let store = store.clone();
        let uploaded = self.uploaded_blobs();
        let check =
            move |blob: BlobRef| if uploaded.contains(&blob) { Ok(()) } else { Err(not_uploaded(blob)) };
        blocking(move || {
            for input in &inputs {
                // A folder's listing is checked before it is read.
                if let Some(blob) = input.content().blob() {
                    check(blob)?;
                }
                for blob in Restorer::new(&store).blobs(input).map_err(refused)? {
                    check(blob)?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Gives a job's plan. The last plan is remembered, so that a long list of values is not read for each
    /// task that is asked about.
    pub(super) async fn plan(&self, queries: &JobQueries, id: JobId) -> Result<Arc<Plan>> {
        if let Some((_, plan)) = self.last_plan.lock().clone().filter(|(job, _)| *job == id) {
            return Ok(plan);
        }
        let plan = Arc::new(queries.plan(id).await?);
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
