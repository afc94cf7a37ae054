//! Recording what runs and transfers have used. [`reports`] sums these records over the site.
//!
//! Sums are gathered in memory and written once a second, so that short tasks cost no write each. A crash loses the
//! runs that ended in the last second.

pub(crate) mod reports;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use troc_scheduler::internal::{Consumer, RunUse};
use troc_transfer::DataManager;
use troc_transfer::internal::take_totals;

use super::conversions;
use super::jobs::OpenJobs;
use super::ledger::Ledger;
use super::settings::Settings;
use super::swarm::Swarm;
use super::watchdog::Watchdog;
use crate::journal::dated_usage::{self, RunGroup, RunTotal, TransferTotal};
use crate::journal::{Journal, accounts, now_ms};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct Usage {
    pub(crate) unsaved_runs: Arc<Mutex<BTreeMap<RunGroup, RunTotal>>>,
    pub(crate) journal: Journal,
    pub(crate) open_jobs: OpenJobs,
    pub(crate) transfers: DataManager,
    pub(crate) ledger: Ledger,
    pub(crate) swarm: Swarm,
    pub(crate) settings: Settings,
    pub(crate) watchdog: Watchdog,
}

impl Usage {
    pub(super) fn add(&self, used: RunUse) {
        let RunUse { consumer, supplier, slots, gpus, time, cpu_ms } = used;
        let (job, guest_site) = match consumer {
            Consumer::Job(job) => (Some(job), None),
            Consumer::Guest(site) => (None, Some(site)),
        };
        let (user, job_name) = job.and_then(|job| self.open_jobs.user_and_name(job)).unzip();
        let group = RunGroup {
            job,
            user,
            job_name: job_name.flatten(),
            guest_site,
            node: supplier.node,
            node_name: self.swarm.name_of(supplier.node),
            ran_at: Some(supplier.site),
        };
        let ms = time.as_secs_f64() * 1000.0;
        let more = RunTotal {
            runs: 1,
            slot_ms: ms * f64::from(slots),
            cpu_ms: cpu_ms as f64,
            gpu_ms: ms * f64::from(gpus),
        };
        *self.unsaved_runs.lock().entry(group).or_default() += more;
    }

    /// Writes what has been gathered. If that fails, as on a full disk, the runs are kept for the next time.
    async fn save(&self) -> Result<()> {
        let runs = std::mem::take(&mut *self.unsaved_runs.lock());
        let transfers = Vec::from_iter(take_totals(&self.transfers).into_iter().map(|(class, total)| {
            TransferTotal {
                is_result: class.is_result,
                least_bytes: class.least_bytes,
                protocol: class
                    .protocol
                    .map(|protocol| conversions::protocol(protocol).to_string())
                    .unwrap_or_default(),
                blobs: total.blobs,
                bytes: total.bytes,
                seconds: total.time.as_secs_f64(),
            }
        }));
        if runs.is_empty() && transfers.is_empty() {
            return Ok(());
        }
        let site_names = self
            .ledger
            .take_unrecorded_names(runs.keys().flat_map(|group| [group.guest_site, group.ran_at]).flatten());
        let to_write = runs.clone();
        let writing = self.journal.call(move |db| {
            accounts::name_sites(db, &site_names)?;
            to_write.iter().try_for_each(|(group, total)| dated_usage::add_runs(db, group, *total))?;
            transfers.iter().try_for_each(|total| dated_usage::add_transfers(db, total))
        });
        writing.await.inspect_err(|_| {
            let mut unsaved = self.unsaved_runs.lock();
            runs.into_iter().for_each(|(group, total)| *unsaved.entry(group).or_default() += total);
        })
    }

    async fn save_or_log(&self) {
        if let Err(error) = self.save().await {
            tracing::debug!("cannot record usage yet: {error:#}");
        }
    }

    pub(crate) fn save_at_stop(&self) {
        let usage = self.clone();
        self.watchdog.spawn_to_finish("recording usage", async move { usage.save_or_log().await });
    }

    pub(crate) async fn keep_saving(self) {
        let mut next_expiry = Instant::now();
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            self.save_or_log().await;
            if Instant::now() >= next_expiry {
                next_expiry = Instant::now() + EXPIRY_INTERVAL;
                let kept_ms = self.settings.current().node.keep_usage.0.as_millis() as u64;
                let oldest_ms = now_ms().saturating_sub_unsigned(kept_ms);
                if let Err(error) =
                    self.journal.call(move |db| dated_usage::forget_before(db, oldest_ms)).await
                {
                    tracing::warn!("cannot forget old usage: {error:#}");
                }
            }
        }
    }
}
