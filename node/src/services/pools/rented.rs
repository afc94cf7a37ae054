//! What a node does if a pool has rented it: it reports to its manager, drains, and leaves.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use hyper::Method;
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::time::timeout;
use troc_model::NodeId;
use troc_scheduler::internal::{Service, Tenant};
use troc_scheduler::pool::{Conduct, Orders, Report};

use crate::caller::Caller;
use crate::services::clock::now;
use crate::services::draining::{Asker, Drains};
use crate::services::run_counts::RunCounts;
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::shutdown::Shutdown;
use crate::services::site_link::SiteLink;
use crate::services::swarm::Swarm;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct RentedNode {
    /// The node whose pool has rented this node.
    pub(crate) manager: NodeId,
    /// By this signal the provider says that it will soon take the machine back.
    pub(crate) end_warning: Signal,
    pub(crate) run_counts: RunCounts,
    pub(crate) swarm: Swarm,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) drains: Drains,
    pub(crate) shutdown: Shutdown,
}

impl RentedNode {
    /// Reports to the manager and obeys it. Returns after asking the node to stop for good.
    pub(crate) async fn serve(mut self) {
        // The `Tenant` decides what this rented node does. It reads the scheduler, so it is shared with the
        // scheduler's task. That task and this loop never lock it at the same time.
        let tenant = Arc::new(Mutex::new(Tenant::new(now())));
        let mut link = None;
        let mut is_draining = false;
        loop {
            let report = self.make_report(tenant.clone()).await;
            if let Ok(Ok(orders)) = timeout(REPORT_TIMEOUT, self.send_report(&mut link, report)).await {
                tenant.lock().on_orders(now(), orders);
            }
            match self.conduct(tenant.clone()).await {
                Conduct::Leave(reason) => {
                    tracing::info!("this rented node leaves, as {reason}");
                    return self.shutdown.request_for_good();
                }
                Conduct::Drain if !is_draining => {
                    tracing::info!("finishing the running tasks, and taking no more");
                    is_draining = true;
                    _ = self.drains.ask_for(Asker::Pool, Service::Finishing).await;
                    // The manager is told at once.
                    continue;
                }
                Conduct::Serve if is_draining => {
                    is_draining = false;
                    _ = self.drains.ask_for(Asker::Pool, Service::Open).await;
                }
                Conduct::Drain | Conduct::Serve => {}
            }
            if timeout(REPORT_INTERVAL, self.end_warning.recv()).await.is_ok() {
                tenant.lock().retire();
            }
        }
    }

    async fn make_report(&self, tenant: Arc<Mutex<Tenant>>) -> Report {
        let runs_ended = self.run_counts.succeeded() + self.run_counts.failed();
        self.scheduler.ask(move |scheduler| tenant.lock().report(now(), scheduler, runs_ended)).await
    }

    async fn conduct(&self, tenant: Arc<Mutex<Tenant>>) -> Conduct {
        self.scheduler.ask(move |scheduler| tenant.lock().conduct(now(), scheduler)).await
    }

    /// Sends a report, and gives the manager's orders. The link is kept only if the report is answered, so
    /// it is opened anew after any failure.
    async fn send_report(&self, kept_link: &mut Option<SiteLink>, report: Report) -> Result<Orders> {
        let mut link = match kept_link.take() {
            Some(link) => link,
            None => SiteLink::open(&self.swarm, self.manager, &Caller::own()).await?,
        };
        let orders = link.call(Method::POST, "/rental", Body::from(serde_json::to_vec(&report)?)).await?;
        *kept_link = Some(link);
        Ok(orders)
    }
}
