//! Telling the scheduler which users store more on this node than their quotas allow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;
use troc_scheduler::internal::Event;

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::journal::{Journal, disk_use};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between two counts of the stored bytes is this many times as long as the last count took. Counting thus
/// costs little, however many blobs there are.
const PAUSE_FACTOR: u32 = 20;

#[derive(Clone)]
pub(crate) struct StorageQuotas {
    stored: Arc<Mutex<Stored>>,
    journal: Journal,
    settings: Settings,
    scheduler: SchedulerHandle,
}

#[derive(Default)]
struct Stored {
    /// What each user stored at the last count, plus the results since then.
    bytes_by_user: BTreeMap<String, u64>,
    /// The users that the scheduler takes to be over their quotas.
    users_over_quota: BTreeSet<String>,
}

impl StorageQuotas {
    pub(crate) fn new(journal: Journal, settings: Settings, scheduler: SchedulerHandle) -> Self {
        Self { stored: Arc::default(), journal, settings, scheduler }
    }

    pub(crate) async fn keep_counting(self) {
        loop {
            let began = Instant::now();
            if let Err(error) = self.count().await {
                tracing::debug!("cannot count what users store: {error:#}");
            }
            tokio::time::sleep(LEAST_PAUSE.max(began.elapsed() * PAUSE_FACTOR)).await;
        }
    }

    async fn count(&self) -> Result<()> {
        let mut stored = self.stored.lock().await;
        stored.bytes_by_user = if self.settings.current().quotas.limits_storage_of_users() {
            self.journal.call(|db| disk_use::by_user(db, None)).await?
        } else {
            BTreeMap::new()
        };
        self.tell_scheduler(&mut stored).await;
        Ok(())
    }

    /// Adds a result to what its user stores. Quick tasks could store many times a quota before the next count.
    pub(crate) async fn on_result_recorded(&self, user: &str, bytes: u64) {
        if bytes > 0 && self.settings.current().quotas.of_user(user).stored.is_some() {
            let mut stored = self.stored.lock().await;
            *stored.bytes_by_user.entry(user.into()).or_default() += bytes;
            self.tell_scheduler(&mut stored).await;
        }
    }

    async fn tell_scheduler(&self, stored: &mut Stored) {
        let config = self.settings.current();
        let is_over = |(user, bytes): &(&String, &u64)| {
            config.quotas.of_user(user).stored.is_some_and(|most| **bytes > most.0)
        };
        let users =
            BTreeSet::from_iter(stored.bytes_by_user.iter().filter(is_over).map(|(user, _)| user.clone()));
        if users != stored.users_over_quota {
            stored.users_over_quota.clone_from(&users);
            self.scheduler.tell(Event::UsersOverStorageQuota(users)).await;
        }
    }
}
