//! Recording how often tasks have failed or were lost, so that a restart of the node does not reset the counts.

use troc_cache::Store;
use troc_model::{JobId, TaskNumber};
use troc_scheduler::internal::AttemptCounts;

use crate::journal::{Journal, attempts};
use crate::services::watchdog::Watchdog;

#[derive(Clone)]
pub(crate) struct Attempts {
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) watchdog: Watchdog,
}

impl Attempts {
    /// Starts to record a task's counts. Nothing waits for that, so a crash may grant the task one more run.
    pub(crate) fn save(&self, job: JobId, task: TaskNumber, counts: AttemptCounts) {
        let Self { journal, store, .. } = self.clone();
        self.watchdog.spawn_to_finish("counting a task's attempts", async move {
            match journal.call(move |db| attempts::save(db, job, task, counts)).await {
                Ok(released) => store.release(released),
                Err(error) => tracing::warn!(%job, task, "cannot record a task's attempts: {error:#}"),
            }
        });
    }
}
