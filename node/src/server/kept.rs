//! What is kept for a client until it goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use troc_cache::{Hold, Pins, Restorer};
use troc_model::{BlobRef, Input, JobId, Plan};

use super::{forward, link};
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::daemon::Node;
use crate::failure::{refuse, refused};

pub(crate) struct ConnectionState {
    pub(super) caller: Caller,
    pub(super) uploaded: Mutex<Vec<Hold>>,
    pub(super) obtained: Mutex<Vec<Pins>>,
    pub(super) link: tokio::sync::Mutex<Option<link::Link>>,
    /// The job that it last asked about.
    pub(super) job: Mutex<Option<forward::Place>>,
    plan: Mutex<Option<(JobId, Arc<Plan>)>>,
}

impl ConnectionState {
    pub(crate) fn new(caller: Caller) -> Self {
        let (uploaded, obtained, link, job, plan) = Default::default();
        Self { caller, uploaded, obtained, link, job, plan }
    }

    pub(super) fn uploaded_blobs(&self) -> BTreeSet<BlobRef> {
        self.uploaded.lock().iter().flat_map(Hold::blobs).copied().collect()
    }

    /// The cache holds others' data too, so a digest alone makes no blob an input.
    pub(super) async fn check_uploaded(&self, node: &Node, inputs: Vec<Input>) -> Result<()> {
        if inputs.is_empty() {
            return Ok(());
        }
        let (store, uploaded) = (node.store.clone(), self.uploaded_blobs());
        let check = move |blob: BlobRef| match uploaded.contains(&blob) {
            true => Ok(()),
            false => refuse!("blob {} was not uploaded over this connection", blob.digest),
        };
        blocking(move || {
            inputs.iter().try_for_each(|input| {
                input.content().blob().map(&check).transpose()?;
                Restorer::new(&store).blobs(input).map_err(refused)?.into_iter().try_for_each(&check)
            })
        })
        .await
    }

    /// A long list of values is read once, not for each task that is asked about.
    pub(super) async fn plan(&self, node: &Node, id: JobId) -> Result<Arc<Plan>> {
        if let Some((_, plan)) = self.plan.lock().clone().filter(|(of, _)| *of == id) {
            return Ok(plan);
        }
        let plan = Arc::new(node.plan(id).await?);
        *self.plan.lock() = Some((id, plan.clone()));
        Ok(plan)
    }
}
