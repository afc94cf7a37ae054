//! Draining the node, and handing its tasks back before it stops.

use std::time::Duration;

use troc_client::internal::api::Drained;
use troc_scheduler::internal::{Event, Scheduler, Service};

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;

/// How long checkpoints may take to reach their owners, after the tasks' grace time.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Sets whether the node takes tasks, is drained or is leaving. Returns once nothing is left to hand over,
/// or once that has taken too long.
pub(crate) async fn set_availability(
    scheduler: &SchedulerHandle,
    settings: &Settings,
    service: Service,
) -> Drained {
    scheduler.tell(Event::ServiceChanged(service)).await;
    let timeout = settings.current().scheduler.grace.0 + TRANSFER_TIMEOUT;
    let handing_over = tokio::time::timeout(timeout, until_handed_over(scheduler)).await.is_err();
    let describe = move |scheduler: &Scheduler| Drained {
        drained: scheduler.service() != Service::Open,
        handing_over,
        paused: scheduler.paused(),
    };
    scheduler.ask(describe).await
}

async fn until_handed_over(scheduler: &SchedulerHandle) {
    let is_done = |scheduler: &Scheduler| scheduler.service() == Service::Open || scheduler.has_handed_over();
    if scheduler.ask(is_done).await {
        return;
    }
    tracing::info!("handing over checkpoints and results");
    while !scheduler.ask(is_done).await {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
