//! Draining the node, and handing its tasks back before it stops.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use troc_client::internal::api::Drained;
use troc_scheduler::internal::{Event, Scheduler, Service};

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::failure::refuse;

/// How long checkpoints may take to reach their owners, after the tasks' grace time.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Who has asked a node to drain or to resume.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    /// An administrator, on this machine.
    Local,
    /// An administrator, on another node of the site.
    OtherNode,
    /// The pool that has rented this node.
    Pool,
}

/// What each asker last asked for. The strictest of these applies, which is the greatest [`Service`].
struct Wishes {
    local: Service,
    afar: Service,
    pool: Service,
}

impl Wishes {
    /// Records what an asker wants, and gives the service that now applies. A local request cancels a drain that
    /// another node asked for, but another node cannot end a local drain.
    fn take(&mut self, asker: Asker, service: Service) -> Result<Service> {
        match asker {
            Asker::Local => (self.local, self.afar) = (service, Service::Open),
            Asker::OtherNode if service == Service::Open && self.local != Service::Open => {
                refuse!("it was drained on its own machine, and only `troc node resume` there ends that")
            }
            Asker::OtherNode => self.afar = service,
            Asker::Pool => self.pool = service,
        }
        Ok(self.local.max(self.afar).max(self.pool))
    }
}

/// Drains and resumes this node.
#[derive(Clone)]
pub(crate) struct Drains {
    wishes: Arc<Mutex<Wishes>>,
    scheduler: SchedulerHandle,
    settings: Settings,
}

impl Drains {
    pub(crate) fn new(scheduler: SchedulerHandle, settings: Settings) -> Self {
        let wishes = Wishes { local: Service::Open, afar: Service::Open, pool: Service::Open };
        Self { wishes: Arc::new(Mutex::new(wishes)), scheduler, settings }
    }

    /// Sets whether the node takes tasks, lets them end, is drained or is leaving.
    pub(crate) async fn ask_for(&self, asker: Asker, service: Service) -> Result<()> {
        let mut wishes = self.wishes.lock().await;
        self.scheduler.tell(Event::ServiceChanged(wishes.take(asker, service)?)).await;
        Ok(())
    }

    /// Like [`Self::ask_for`], but returns once nothing is left to hand over, or once that has taken too long. It does
    /// not wait for tasks that are left to end.
    pub(crate) async fn set(&self, asker: Asker, service: Service) -> Result<Drained> {
        self.ask_for(asker, service).await?;
        if service == Service::Finishing {
            return Ok(self.state().await);
        }
        let timeout = self.settings.current().scheduler.grace.0 + TRANSFER_TIMEOUT;
        let handing_over = tokio::time::timeout(timeout, self.until_handed_over()).await.is_err();
        Ok(Drained { handing_over, ..self.state().await })
    }

    pub(crate) async fn state(&self) -> Drained {
        let describe = |scheduler: &Scheduler| Drained {
            drained: scheduler.service() != Service::Open,
            handing_over: scheduler.service() != Service::Open && !scheduler.has_handed_over(),
            paused: scheduler.paused(),
            running: scheduler.slots_in_use(),
        };
        self.scheduler.ask(describe).await
    }

    async fn until_handed_over(&self) {
        if self.state().await.handing_over {
            tracing::info!("handing over checkpoints and results");
        }
        while self.state().await.handing_over {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
