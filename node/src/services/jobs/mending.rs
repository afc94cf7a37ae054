//! Mending the inputs of open jobs from other nodes' copies, and giving up damaged checkpoints.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::Instant;
use troc_cache::Store;
use troc_cache::internal::{has_intact, watch_suspects};
use troc_model::{BlobRef, JobId, NodeId, Text};
use troc_scheduler::internal::Event;
use troc_transfer::DataManager;
use troc_transfer::internal::recover;

use super::damage::{is_cached, is_complete};
use super::open_jobs::{Mending, OpenJobs};
use crate::blocking::blocking;
use crate::journal::{Journal, checkpoints, holds, results};
use crate::services::disk_shortage::DiskShortage;
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::share_ids;
use crate::services::swarm::Swarm;
use crate::services::watchdog::Watchdog;

const MAX_CHECKS_AT_ONCE: usize = 2;
/// The search for copies is repeated, because a node that has just started is not connected yet.
const SEARCH_ROUNDS: u32 = 3;
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// A search for copies is given up once it has gone this long without finding one.
const LONGEST_VAIN_SEARCH: Duration = Duration::from_secs(30);
const DISK_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// Copies are sought at the nodes that gave a job's latest results, up to this many results.
const RESULTS_ASKED: usize = 256;

/// Which of a job's missing blobs to search for.
pub(super) enum Wanted {
    NewlyLost,
    /// Also those that an earlier search did not find, as their holder may have come back.
    AllMissing,
}

#[derive(Clone)]
pub(crate) struct Mender {
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) swarm: Swarm,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

impl Mender {
    /// Checks each blob that was served without a check, and mends the open jobs when a blob is dropped as
    /// damaged. The future misses nothing that happens after this call.
    pub(super) fn keep_watching(self) -> impl Future<Output = ()> {
        let mut suspects = watch_suspects(&self.store);
        let being_checked = Arc::new(Mutex::new(HashSet::new()));
        let permits = Arc::new(Semaphore::new(MAX_CHECKS_AT_ONCE));
        async move {
            loop {
                match suspects.recv().await {
                    Ok(blob) if is_cached(&self.store, blob) => {
                        if being_checked.lock().insert(blob) {
                            let check =
                                check(self.store.clone(), blob, permits.clone(), being_checked.clone());
                            self.watchdog.spawn("checking a blob", check);
                        }
                    }
                    Ok(_) | Err(RecvError::Lagged(_)) => {
                        for id in self.open_jobs.ids() {
                            self.start_mending(id, Wanted::NewlyLost);
                        }
                    }
                    Err(RecvError::Closed) => return,
                }
            }
        }
    }

    /// Starts to look for whatever an open job lacks of its inputs and checkpoints.
    pub(super) fn start_mending(&self, id: JobId, wanted: Wanted) {
        let Some(job) = self.open_jobs.context(id) else { return };
        let mender = self.clone();
        self.watchdog.spawn("mending a job's inputs", async move {
            let mut given_up = job.given_up_inputs.lock().await;
            let mending = mender.mend(id, wanted, &mut given_up);
            if let Some(Err(error)) = job.closed.run_until_cancelled(mending).await {
                tracing::warn!(job = %id, "cannot mend a job's inputs: {error:#}");
                mender.end_mending(id, BTreeSet::new()).await;
            }
        });
    }

    /// Fetches the input blobs that a job lacks, and tells the scheduler which inputs stay lost. `given_up` has
    /// the blobs of which an earlier search found no copy.
    async fn mend(&self, id: JobId, wanted: Wanted, given_up: &mut BTreeSet<BlobRef>) -> Result<()> {
        self.forget_damaged_checkpoints(id).await?;
        let mut missing = self.journal.call(move |db| holds::of_inputs(db, id)).await?;
        missing.retain(|&blob| !is_cached(&self.store, blob));
        if missing.is_empty() && given_up.is_empty() {
            return Ok(());
        }
        let wanted = match wanted {
            Wanted::NewlyLost => missing.difference(given_up).copied().collect(),
            Wanted::AllMissing => missing.clone(),
        };
        if !wanted.is_empty() {
            self.open_jobs.set_mending(id, Some(Mending::Searching));
            self.scheduler.tell(Event::MendingBegan(id)).await;
            self.fetch_copies(id, wanted).await?;
        }
        let batches = self.scheduler.ask(move |scheduler| scheduler.batches(id)).await;
        let store = self.store.clone();
        let (not_found, lost) = blocking(move || {
            let (found, not_found) = missing.into_iter().partition(|&blob| is_cached(&store, blob));
            store.flush(&found)?;
            let mut lost = BTreeSet::new();
            for (path, input) in batches.iter().flat_map(|batch| batch.job().inputs()) {
                if !is_complete(&store, input)? {
                    lost.insert(path.clone());
                }
            }
            Ok((not_found, lost))
        })
        .await?;
        *given_up = not_found;
        match lost.first() {
            Some(path) => tracing::warn!(job = %id, %path, "no node has a copy of a damaged input"),
            None => tracing::info!(job = %id, "mended a job's inputs"),
        }
        self.end_mending(id, lost).await;
        Ok(())
    }

    async fn end_mending(&self, id: JobId, lost: BTreeSet<Text>) {
        self.open_jobs.set_mending(id, None);
        self.scheduler.tell(Event::MendingEnded(id, lost)).await;
    }

    async fn forget_damaged_checkpoints(&self, id: JobId) -> Result<()> {
        let store = self.store.clone();
        let forgetting = self
            .journal
            .call(move |db| checkpoints::remove_incomplete(db, id, |blob| is_cached(&store, blob)));
        for (task, released) in forgetting.await? {
            tracing::warn!(job = %id, task, "a checkpoint was damaged, so its task's next run starts afresh");
            self.store.release(released);
            self.scheduler.tell(Event::CheckpointLost(id, task)).await;
        }
        Ok(())
    }

    async fn fetch_copies(&self, id: JobId, mut wanted: BTreeSet<BlobRef>) -> Result<()> {
        if !self.swarm.credentials().is_in_a_grid() {
            return Ok(());
        }
        let mut last_find = Instant::now();
        for round in 0..SEARCH_ROUNDS {
            if round > 0 && !wanted.is_empty() {
                tokio::time::sleep(ROUND_INTERVAL).await;
            }
            let nodes = if wanted.is_empty() { break } else { self.likely_holders(id).await? };
            for blob in wanted.clone() {
                if last_find.elapsed() > LONGEST_VAIN_SEARCH {
                    return Ok(());
                }
                if self.fetch_copy(id, blob, &nodes).await? {
                    wanted.remove(&blob);
                    last_find = Instant::now();
                }
            }
        }
        Ok(())
    }

    /// Says whether a copy of the blob has arrived. If there is one and the disk lacks room for it, this waits.
    async fn fetch_copy(&self, id: JobId, blob: BlobRef, nodes: &[NodeId]) -> Result<bool> {
        loop {
            let fetched = recover(&self.transfers, blob, share_ids::of_inputs(id), nodes.to_vec()).await;
            match fetched.map_err(anyhow::Error::from) {
                Err(error) if DiskShortage::behind(&error).is_some() => {
                    self.open_jobs.set_mending(id, Some(Mending::WaitingForDisk));
                    tokio::time::sleep(DISK_RETRY_INTERVAL).await;
                }
                fetched => {
                    self.open_jobs.set_mending(id, Some(Mending::Searching));
                    return fetched;
                }
            }
        }
    }

    /// The other nodes that have run the job's tasks, and those of this site.
    async fn likely_holders(&self, id: JobId) -> Result<Vec<NodeId>> {
        let ended = self.journal.call(move |db| results::timings(db, id, None, RESULTS_ASKED)).await?;
        let running = self.scheduler.ask(move |scheduler| scheduler.running(id)).await;
        let mut suppliers: BTreeSet<NodeId> = ended.iter().map(|timing| timing.node_id).collect();
        suppliers.extend(running.iter().map(|&(_, node, _)| node));
        suppliers.remove(&self.swarm.own_id());
        let site = self.swarm.site_members().await.into_iter().map(|member| member.id);
        Ok(suppliers.iter().copied().chain(site.filter(|node| !suppliers.contains(node))).collect())
    }
}

/// Hashes a blob that was served without a check. If it is damaged, the cache drops it and reports it again,
/// which makes [`Mender::keep_watching`] mend the open jobs.
async fn check(
    store: Store,
    blob: BlobRef,
    permits: Arc<Semaphore>,
    being_checked: Arc<Mutex<HashSet<BlobRef>>>,
) {
    let _permit = permits.acquire().await;
    if let Err(error) = has_intact(&store, blob).await {
        tracing::warn!(digest = %blob.digest, %error, "cannot check a blob");
    }
    being_checked.lock().remove(&blob);
}
