//! Fetching a task's result from its supplier, and recording it with the favour that it earns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use troc_cache::{Hold, Restorer, Store};
use troc_model::internal::Holding;
use troc_model::internal::byte_limit::Refusal;
use troc_model::{NodeId, SiteId, Tree};
use troc_scheduler::internal::{Event, Verdict};
use troc_transfer::{DataManager, FetchError};

use super::job_context::JobContext;
use super::made_files;
use super::open_jobs::OpenJobs;
use super::result_entry::{ResultEntry, Written};
use crate::blocking::blocking;
use crate::journal::Journal;
use crate::journal::made::Made;
use crate::journal::results::AcceptedRun;
use crate::services::blob_names::BlobNames;
use crate::services::capacity::{Capacity, Measurement};
use crate::services::disk_shortage::DiskShortage;
use crate::services::ledger::Ledger;
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::share_ids;
use crate::services::storage_quotas::StorageQuotas;
use crate::services::swarm::Swarm;
use crate::services::watchdog::Watchdog;

/// The pause after a result could not be stored. Then the result is fetched again if it lacked disk, and
/// otherwise its task may run again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A quota or a lack of inodes does not show in the free space. So the pause doubles with each fetch that has
/// lacked disk, up to this.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A stranger's allowance of bytes refills in an hour. A result that has waited for twice that is given up.
const LONGEST_WAIT_FOR_ALLOWANCE: Duration = Duration::from_secs(2 * 3600);

pub(crate) struct Results {
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) blob_names: BlobNames,
    pub(crate) swarm: Swarm,
    pub(crate) ledger: Ledger,
    pub(crate) capacity: Capacity,
    pub(crate) storage_quotas: StorageQuotas,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

/// A result on its way to the journal.
struct Arrival {
    verdict: Arc<Verdict>,
    job: Arc<JobContext>,
    withdrawals_before: usize,
    own_site: SiteId,
}

impl Results {
    /// Starts to fetch and record a result, whose favour goes into the ledger of `own_site`. The scheduler
    /// is told how that ends, unless the job is closed.
    pub(crate) fn store(self: &Arc<Self>, verdict: Verdict, own_site: SiteId) {
        if let Some(job) = self.open_jobs.context(verdict.job) {
            let arrival = Arrival {
                verdict: Arc::new(verdict),
                withdrawals_before: job.withdrawals.count(),
                job,
                own_site,
            };
            self.watchdog.spawn("storing a result", self.clone().fetch_and_record(arrival));
        }
    }

    async fn fetch_and_record(self: Arc<Self>, arrival: Arrival) {
        let (verdict, closed) = (&arrival.verdict, &arrival.job.closed);
        let run = verdict.run;
        let outputs = verdict.batch.plan().outputs(verdict.batch.place_of(run.task));
        self.blob_names.note_result(
            &arrival.job.as_job_of_blobs(verdict.job),
            run.task,
            &verdict.report,
            &outputs,
        );
        // The logs and the outputs' listing are kept while the result waits for room. The output files are not.
        let _arrived = self.store.hold(verdict.report.blobs());
        let mut delay = RETRY_DELAY;
        let event = loop {
            let recorded = match closed.run_until_cancelled(self.fetch_when_allowed(&arrival)).await {
                None => return,
                Some(Ok((hold, made))) => self.record(&arrival, hold, made).await,
                Some(Err(error)) => Err(error),
            };
            let error = match recorded {
                Ok(true) => break Event::ResultStored(run),
                Ok(false) => return,
                Err(error) => error,
            };
            let Some(needed_bytes) = self.needed_disk_bytes(&error).await else {
                tracing::warn!(job = %verdict.job, task = run.task, "cannot store a result: {error:#}");
                closed.run_until_cancelled(tokio::time::sleep(RETRY_DELAY)).await;
                break Event::ResultNotStored(run, format!("its result could not be stored: {error:#}"));
            };
            tracing::debug!(job = %verdict.job, task = run.task, "a result waits for disk: {error:#}");
            self.scheduler.tell(Event::ResultAwaitsDisk(run, needed_bytes)).await;
            self.open_jobs.announce_results();
            if closed.run_until_cancelled(self.until_there_is_room(needed_bytes, delay)).await.is_none() {
                return;
            }
            delay = LONGEST_RETRY_DELAY.min(delay * 2);
        };
        self.scheduler.tell(event).await;
        self.open_jobs.announce_results();
    }

    /// How much room a result needs, or `None` if it need not wait for disk. Any error counts as a lack of disk
    /// while the disk is full. The amount is zero if it is not known, as after a failed write.
    async fn needed_disk_bytes(&self, error: &anyhow::Error) -> Option<u64> {
        if let Some(lack) = DiskShortage::behind(error) {
            return Some(lack.needed_bytes());
        }
        let is_full = |found: Measurement| found.is_disk_full() && found.room_for_results_bytes == 0;
        self.capacity.measure().await.is_ok_and(is_full).then_some(0)
    }

    async fn until_there_is_room(&self, needed_bytes: u64, least_wait: Duration) {
        tokio::time::sleep(least_wait).await;
        let lacks_room = |found: Measurement| found.room_for_results_bytes < needed_bytes.max(1);
        while self.capacity.measure().await.is_ok_and(lacks_room) {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Fetches a result. It waits while the supplier's allowance of bytes for this node is used up, and while this
    /// node's own limit forbids the result, as its user can raise that.
    async fn fetch_when_allowed(
        &self,
        Arrival { verdict, job, .. }: &Arrival,
    ) -> Result<(Hold, Option<Made>)> {
        let began = Instant::now();
        loop {
            let fetched = self.fetch(verdict).await;
            let refusal = fetched.as_ref().err().filter(|error| {
                matches!(error.downcast_ref(), Some(FetchError::OverLimit(_)))
                    || Refusal::found_in(&error.to_string()) == Some(Refusal::ForNow)
            });
            let Some(refusal) = refusal.filter(|_| began.elapsed() < LONGEST_WAIT_FOR_ALLOWANCE) else {
                job.results_awaiting_bytes.lock().remove(&verdict.run);
                return fetched;
            };
            let cause = format!("a result waits at {}: {refusal:#}", self.swarm.name_of(verdict.supplier));
            job.results_awaiting_bytes.lock().insert(verdict.run, cause);
            tokio::time::sleep(began.elapsed().clamp(RETRY_DELAY, LONGEST_RETRY_DELAY)).await;
        }
    }

    /// Gets all blobs of a result into the cache and onto the disk, and finds what it has made for other tasks.
    async fn fetch(&self, verdict: &Arc<Verdict>) -> Result<(Hold, Option<Made>)> {
        let Verdict { run, supplier, report, .. } = &**verdict;
        let own_id = self.swarm.own_id();
        let mut hold = self.store.hold(report.blobs());
        let has_files = report.returned_files().is_some() || !hold.blobs().is_empty();
        if has_files && *supplier != own_id && verdict.origin.is_none() {
            let (files, share_id) = (report.returned_files().cloned(), share_ids::of_result(own_id, *run));
            hold = self.transfers.collect(report.blobs().collect(), files, *supplier, share_id).await?;
        }
        if !has_files && verdict.fingerprint.is_none() {
            let made = made_by(&self.store, verdict, None, &mut hold)?;
            return Ok((hold, made));
        }
        let (store, verdict) = (self.store.clone(), verdict.clone());
        blocking(move || {
            let report = &verdict.report;
            let files = report.returned_files().map(|tree| Restorer::new(&store).tree(tree)).transpose()?;
            for blob in files.iter().flat_map(|tree| tree.blobs()) {
                hold.add(blob);
            }
            let outputs = files.as_ref().filter(|_| report.outputs.is_some());
            let is_agreed = verdict.fingerprint.is_none_or(|agreed| agreed == report.fingerprint(outputs));
            ensure!(is_agreed, "it is not the result that the sites agreed on");
            let made = made_by(&store, &verdict, outputs, &mut hold)?;
            store.flush(hold.blobs())?;
            Ok((hold, made))
        })
        .await
    }

    /// Says whether the scheduler still waits for this result. It does not if the task has been withdrawn.
    async fn record(&self, arrival: &Arrival, mut hold: Hold, made: Option<Made>) -> Result<bool> {
        let Arrival { verdict, job, withdrawals_before, own_site } = arrival;
        let Verdict { job: id, run, .. } = **verdict;
        let mut entry = ResultEntry {
            verdict: verdict.clone(),
            job: job.clone(),
            withdrawals_before: *withdrawals_before,
            run: self.accepted_run(verdict),
            blobs: hold.blobs().iter().copied().collect(),
            made,
            may_change_outputs: false,
            own_site: *own_site,
            own_id: self.swarm.own_id(),
            site_names: self.ledger.take_unrecorded_names(verdict.favours.iter().map(|(site, _)| *site)),
        };
        loop {
            let (retractions, written) = self.journal.call(move |db| entry.write(db)).await?;
            job.on_retractions_written(retractions);
            match written {
                Written::Withdrawn => return Ok(false),
                Written::Needless => return Ok(true),
                Written::OutputsDiffer(unwritten) => {
                    self.scheduler.tell(Event::OutputsChanged(run)).await;
                    self.scheduler.catch_up().await;
                    entry = ResultEntry { may_change_outputs: true, ..*unwritten };
                }
                Written::Recorded { held, accounts, released } => {
                    hold.persist(&held);
                    self.storage_quotas
                        .on_result_recorded(&job.user, held.iter().map(|blob| blob.size).sum())
                        .await;
                    if verdict.batch.plan().spec().checkpoint.is_some() {
                        self.store.release(released);
                        self.open_jobs.stop_serving_checkpoints(id, run.task);
                    }
                    if !accounts.is_empty() {
                        self.scheduler.tell(Event::AccountsSaved(accounts)).await;
                    }
                    return Ok(true);
                }
            }
        }
    }

    fn accepted_run(&self, verdict: &Verdict) -> AcceptedRun {
        let Verdict { job, run, supplier, origin, .. } = verdict;
        let dissenters: Vec<String> = verdict.dissenters.iter().map(|&node| self.describe(node)).collect();
        if !dissenters.is_empty() {
            tracing::warn!(%job, task = run.task, ?dissenters, "a result was outvoted");
        }
        let (node_id, node_name) = match origin {
            Some(origin) => (origin.node, origin.node_name.clone()),
            None => (*supplier, self.swarm.name_of(*supplier)),
        };
        AcceptedRun {
            task: run.task,
            attempt: run.attempt,
            node_name,
            node_id,
            dissenters,
            report: verdict.report.clone(),
        }
    }

    fn describe(&self, node: NodeId) -> String {
        let names = self.swarm.names_of(node);
        format!("{} of the site {}", names.node, names.site)
    }
}

/// What a result has made for other tasks, if it is a success that any task reads. This blocks if there are `outputs`.
fn made_by(
    store: &Store,
    verdict: &Verdict,
    outputs: Option<&Tree>,
    hold: &mut Hold,
) -> Result<Option<Made>> {
    let Verdict { batch, run, report, .. } = verdict;
    if !verdict.has_readers || !report.outcome.is_success() {
        return Ok(None);
    }
    let place = batch.place_of(run.task);
    let mut files = match outputs {
        Some(tree) => made_files::of_outputs(store, &batch.plan().outputs(place), tree, hold)?,
        None => Vec::new(),
    };
    files.extend(report.temporaries.iter().flat_map(|kept| kept.declared_files(batch.plan(), place)));
    let kept = report.temporaries.as_ref().filter(|_| verdict.origin.is_none());
    Ok(Some(Made { files, holding: kept.map(|kept| Holding { node: verdict.supplier, key: kept.key }) }))
}
