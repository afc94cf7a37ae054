//! Telling the scheduler what a run takes of the node's memory and disk.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use troc_model::NodeId;
use troc_model::internal::{DiskState, RunUsage};
use troc_scheduler::internal::{Event, RunId};

use super::RunContext;

/// A smaller result is not worth a measurement of the disk.
const LEAST_REPORTED_RESULT_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct UsageReporter {
    context: Arc<RunContext>,
    owner: NodeId,
    id: RunId,
    reported: Arc<Mutex<RunUsage>>,
}

impl UsageReporter {
    pub(super) fn new(context: Arc<RunContext>, owner: NodeId, id: RunId) -> Self {
        Self { context, owner, id, reported: Arc::default() }
    }

    /// Reports each measurement that a task's keeper makes.
    pub(super) async fn keep_reporting(&self, mut measured: watch::Receiver<RunUsage>) -> Infallible {
        while measured.changed().await.is_ok() {
            let usage = *measured.borrow_and_update();
            self.report(usage).await;
        }
        std::future::pending().await
    }

    pub(super) async fn report(&self, usage: RunUsage) {
        let before = self.last_reported();
        if usage == before {
            return;
        }
        // The scheduler adds what runs have written to the spare disk, so the two must be of one moment.
        if (usage.disk_bytes, usage.disk) != (before.disk_bytes, before.disk) {
            self.context.capacity.report().await;
        }
        self.context.scheduler.tell(Event::RunMeasured(self.owner, self.id, usage)).await;
        *self.reported.lock() = usage;
    }

    /// Reports the disk that the run's result takes. This node keeps the result until its owner has fetched it.
    pub(super) async fn report_result(&self, result_bytes: u64) {
        let before = self.last_reported();
        if result_bytes >= LEAST_REPORTED_RESULT_BYTES {
            self.report(RunUsage { disk_bytes: before.disk_bytes.max(result_bytes), ..before }).await;
        }
    }

    /// Reports that a step of the run has failed for lack of disk. What that step wrote must have been removed.
    pub(super) async fn report_lack_of_disk(&self) {
        let spare_bytes = self.context.capacity.measure().await.map_or(0, |found| found.for_tasks.disk);
        let before = self.last_reported();
        let disk_bytes = before.disk_bytes.saturating_add(spare_bytes);
        self.report(RunUsage { disk_bytes, disk: DiskState::RanOut, ..before }).await;
    }

    /// Measures the disk again after the run's files were removed, unless the run never reported any use of it.
    pub(super) async fn report_removal(&self) {
        if self.last_reported().disk_bytes > 0 {
            self.context.capacity.report().await;
        }
    }

    fn last_reported(&self) -> RunUsage {
        *self.reported.lock()
    }
}
