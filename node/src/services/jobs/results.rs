//! Fetching a task's result from its supplier, and recording it with the favour that it earns.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;
use troc_cache::{Hold, Restorer, Store};
use troc_model::{BlobRef, JobId, NodeId, SiteId};
use troc_scheduler::internal::{Account, Event, Verdict};
use troc_transfer::DataManager;

use super::open_jobs::OpenJobs;
use crate::blocking::blocking;
use crate::journal::results::AcceptedRun;
use crate::journal::{Journal, accounts, checkpoints, jobs, results};
use crate::services::capacity::{Capacity, Measurement};
use crate::services::disk_shortage::DiskShortage;
use crate::services::ledger::Ledger;
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::share_ids;
use crate::services::swarm::Swarm;
use crate::services::watchdog::Watchdog;

/// The pause after a result could not be stored. Then the result is fetched again if it lacked disk, and
/// otherwise its task may run again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A quota or a lack of inodes does not show in the free space. So the pause doubles with each fetch that has
/// lacked disk, up to this.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct Results {
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) swarm: Swarm,
    pub(crate) ledger: Ledger,
    pub(crate) capacity: Capacity,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

/// What recording a result has changed in the journal.
struct Recorded {
    held: Vec<BlobRef>,
    accounts: Vec<Account>,
    /// The blobs of the task's checkpoint, which the result makes needless.
    released: Vec<BlobRef>,
}

impl Results {
    /// Starts to fetch and record a result, whose favour goes into the ledger of `own_site`. The scheduler
    /// is told how that ends, unless the job is closed.
    pub(crate) fn store(self: &Arc<Self>, verdict: Verdict, own_site: SiteId) {
        if let Some(job) = self.open_jobs.context(verdict.run.job) {
            self.watchdog
                .spawn("storing a result", self.clone().fetch_and_record(verdict, own_site, job.closed));
        }
    }

    /// Starts to record as canceled a job of which too many tasks have failed.
    pub(crate) fn halt_job(self: &Arc<Self>, id: JobId) {
        tracing::info!(job = %id, "halted a job, as too many of its tasks have failed");
        let service = self.clone();
        self.watchdog.spawn_to_finish("halting a job", async move {
            if let Err(error) = service.journal.call(move |db| jobs::cancel(db, id)).await {
                tracing::warn!(job = %id, "{error:#}");
            }
            service.open_jobs.announce_job_end();
        });
    }

    async fn fetch_and_record(
        self: Arc<Self>,
        verdict: Verdict,
        own_site: SiteId,
        closed: CancellationToken,
    ) {
        let run = verdict.run;
        // The logs and the outputs' listing are kept while the result waits for room. The output files are not.
        let _arrived = self.store.hold(verdict.report.blobs());
        let mut delay = RETRY_DELAY;
        let event = loop {
            let recorded = match closed.run_until_cancelled(self.fetch(&verdict)).await {
                None => return,
                Some(Ok(hold)) => self.record(&verdict, own_site, hold).await,
                Some(Err(error)) => Err(error),
            };
            let Err(error) = recorded else { break Event::ResultStored(run) };
            let Some(needed_bytes) = self.needed_disk_bytes(&error).await else {
                tracing::warn!(job = %run.job, task = run.task, "cannot store a result: {error:#}");
                closed.run_until_cancelled(tokio::time::sleep(RETRY_DELAY)).await;
                break Event::ResultNotStored(run, format!("its result could not be stored: {error:#}"));
            };
            tracing::debug!(job = %run.job, task = run.task, "a result waits for disk: {error:#}");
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

    /// Gets all blobs of a result into the cache and onto the disk.
    async fn fetch(&self, verdict: &Verdict) -> Result<Hold> {
        let Verdict { run, supplier, report, .. } = verdict;
        let own_id = self.swarm.own_id();
        let mut hold = self.store.hold(report.blobs());
        let has_files = report.outputs.is_some() || !hold.blobs().is_empty();
        if has_files && *supplier != own_id {
            let share_id = share_ids::of_result(own_id, *run);
            hold = self
                .transfers
                .collect(report.blobs().collect(), report.outputs.clone(), *supplier, share_id)
                .await?;
        }
        let agreed_fingerprint = verdict.fingerprint;
        if !has_files && agreed_fingerprint.is_none() {
            return Ok(hold);
        }
        let store = self.store.clone();
        let report = report.clone();
        blocking(move || {
            let tree = report.outputs.as_ref().map(|tree| Restorer::new(&store).tree(tree)).transpose()?;
            for blob in tree.iter().flat_map(|tree| tree.blobs()) {
                hold.add(blob);
            }
            let is_agreed =
                agreed_fingerprint.is_none_or(|agreed| agreed == report.fingerprint(tree.as_ref()));
            ensure!(is_agreed, "it is not the result that the sites agreed on");
            store.flush(hold.blobs())?;
            Ok(hold)
        })
        .await
    }

    async fn record(&self, verdict: &Verdict, own_site: SiteId, mut hold: Hold) -> Result<()> {
        let &Verdict { run, supplier, .. } = verdict;
        let favours = verdict.favours.clone();
        let dissenters: Vec<String> = verdict.dissenters.iter().map(|&node| self.describe(node)).collect();
        if !dissenters.is_empty() {
            tracing::warn!(job = %run.job, task = run.task, ?dissenters, "a result was outvoted");
        }
        let accepted = AcceptedRun {
            task: run.task,
            attempt: run.attempt,
            node_name: self.swarm.name_of(supplier),
            node_id: supplier,
            dissenters,
            report: verdict.report.clone(),
        };
        let own_id = self.swarm.own_id();
        let held = Vec::from_iter(hold.blobs().iter().copied());
        let site_names = self.ledger.take_unrecorded_names(favours.iter().map(|(site, _)| *site));
        let takes_checkpoints = self.open_jobs.takes_checkpoints(run.job);
        let recording = self.journal.call(move |db| {
            accounts::name_sites(db, &site_names)?;
            if !results::insert(db, run.job, accepted, &held)? {
                return Ok(None);
            }
            let released =
                if takes_checkpoints { checkpoints::remove(db, run.job, run.task)? } else { Vec::new() };
            let accounts = accounts::add_received(db, own_site, own_id, &favours)?;
            Ok(Some(Recorded { held, accounts, released }))
        });
        let Some(recorded) = recording.await? else { return Ok(()) };
        hold.persist(&recorded.held);
        if takes_checkpoints {
            self.store.release(recorded.released);
            self.open_jobs.stop_serving_checkpoints(run.job, run.task);
        }
        if !recorded.accounts.is_empty() {
            self.scheduler.tell(Event::AccountsSaved(recorded.accounts)).await;
        }
        Ok(())
    }

    fn describe(&self, node: NodeId) -> String {
        let names = self.swarm.names_of(node);
        format!("{} of the site {}", names.node, names.site)
    }
}
