//! Stopping a node that a command started, once nothing needs the node.

use std::time::{Duration, Instant};

use tokio_util::task::TaskTracker;

use super::data::Data;
use super::jobs::Jobs;
use super::pools::Pools;
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::shutdown::Shutdown;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Idleness {
    /// Whether a command started the node. Any other node stays, however idle it is.
    pub(crate) is_on_demand: bool,
    /// Has a token for each connection to the API.
    pub(crate) clients: TaskTracker,
    pub(crate) pools: Pools,
    pub(crate) scheduler: SchedulerHandle,
}

impl Idleness {
    /// Whether the node may leave. Up to `ignored_clients` connections do not keep it.
    pub(crate) async fn may_leave(&self, ignored_clients: usize) -> bool {
        let has_clients = || self.clients.len() > ignored_clients;
        // A client may submit a job and leave, or may come, while the scheduler is being asked.
        self.is_on_demand
            && !has_clients()
            && !self.pools.has_nodes()
            && self.scheduler.ask(|scheduler| scheduler.is_idle()).await
            && !has_clients()
    }

    /// Stops the node once it has been idle for `node.idle_exit`.
    pub(crate) async fn stop_when_idle(self, data: Data, jobs: Jobs, settings: Settings, shutdown: Shutdown) {
        let mut last_needed = Instant::now();
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if data.is_offering_any().await || !self.may_leave(0).await {
                last_needed = Instant::now();
            } else if last_needed.elapsed() >= settings.current().node.idle_exit.0 {
                jobs.forget_old().await;
                if self.may_leave(0).await {
                    return shutdown.request();
                }
            }
        }
    }
}
