//! Telling the scheduler which users store more on this node than their quotas allow.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use troc_scheduler::internal::Event;

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::journal::{Journal, disk_use};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between two counts of the stored bytes is this many times as long as the last count took. Counting thus
/// costs little, however many blobs there are.
const PAUSE_FACTOR: u32 = 20;

pub(crate) async fn keep_enforcing(journal: Journal, settings: Settings, scheduler: SchedulerHandle) {
    let mut told = BTreeSet::new();
    loop {
        let began = Instant::now();
        match users_over_quota(&journal, &settings).await {
            Ok(users) if users != told => {
                told.clone_from(&users);
                scheduler.tell(Event::UsersOverStorageQuota(users)).await;
            }
            Ok(_) => {}
            Err(error) => tracing::debug!("cannot count what users store: {error:#}"),
        }
        tokio::time::sleep(LEAST_PAUSE.max(began.elapsed() * PAUSE_FACTOR)).await;
    }
}

async fn users_over_quota(journal: &Journal, settings: &Settings) -> Result<BTreeSet<String>> {
    let config = settings.current();
    if !config.quotas.limits_storage_of_users() {
        return Ok(BTreeSet::new());
    }
    let mut stored = journal.call(|db| disk_use::by_user(db, None)).await?;
    stored.retain(|user, bytes| config.quotas.of_user(user).stored.is_some_and(|most| *bytes > most.0));
    Ok(stored.into_keys().collect())
}
