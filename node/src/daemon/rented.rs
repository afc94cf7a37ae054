//! What a rented node does of itself: it reports to its manager, drains, and leaves.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::signal::unix::Signal;
use troc_discovery::Rental;
use troc_model::NodeId;
use troc_scheduler::pool::{Conduct, Tenant};
use troc_scheduler::{Event, Service};

use super::{Node, engine};
use crate::server::ManagerLink;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIME: Duration = Duration::from_secs(4);

impl Node {
    pub(crate) fn rental(&self) -> Option<Rental> {
        self.grid.discovery().credentials().rental()
    }

    /// `warning` says that the provider will soon take the machine back.
    pub(super) async fn serve_rented(self: Arc<Self>, manager: NodeId, mut warning: Signal) {
        let (mut tenant, mut link) = (Tenant::new(engine::now()), ManagerLink::new(manager));
        loop {
            let ended = self.runs_ended.iter().map(|count| count.load(Ordering::Relaxed)).sum();
            let report = tenant.report(engine::now(), &self.engine.lock().scheduler, ended);
            if let Ok(Ok(orders)) = tokio::time::timeout(ANSWER_TIME, link.report(&self, report)).await {
                tenant.on_orders(engine::now(), orders);
            }
            let (conduct, service) = {
                let scheduler = &self.engine.lock().scheduler;
                (tenant.conduct(engine::now(), scheduler), scheduler.service())
            };
            match (conduct, service) {
                (Conduct::Leave(reason), _) => {
                    tracing::info!("this rented node leaves, as {reason}");
                    return self.stop_for_good();
                }
                (Conduct::Drain, Service::Open) => {
                    tracing::info!("finishing the running tasks, and taking no more");
                    self.handle(Event::Serving(Service::Finishing));
                    continue;
                }
                (Conduct::Serve, Service::Finishing) => self.handle(Event::Serving(Service::Open)),
                _ => {}
            }
            if tokio::time::timeout(REPORT_INTERVAL, warning.recv()).await.is_ok() {
                tenant.retire();
            }
        }
    }
}
