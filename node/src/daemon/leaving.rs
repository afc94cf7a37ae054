//! Draining the node, and handing its tasks back before it stops.

use std::sync::Arc;
use std::time::Duration;

use troc_scheduler::{Event, Service};

use super::Node;
use crate::api::Drained;

/// What checkpoints get for their way to their owners, beyond the tasks' grace time.
const TRANSFER_PATIENCE: Duration = Duration::from_secs(60);
const STEP: Duration = Duration::from_millis(20);

impl Node {
    /// Returns once there is nothing more to hand over, or that takes too long.
    pub(crate) async fn serve_as(self: &Arc<Self>, service: Service) -> Drained {
        self.handle(Event::Serving(service));
        let is_over = || {
            let scheduler = &self.engine.lock().scheduler;
            scheduler.service() == Service::Open || scheduler.has_handed_over()
        };
        let handed_over = async {
            if !is_over() {
                tracing::info!("handing over checkpoints and results");
            }
            while !is_over() {
                tokio::time::sleep(STEP).await;
            }
        };
        let patience = self.config.read().scheduler.grace.0 + TRANSFER_PATIENCE;
        let is_handing_over = tokio::time::timeout(patience, handed_over).await.is_err();
        let scheduler = &self.engine.lock().scheduler;
        Drained {
            drained: scheduler.service() != Service::Open,
            handing_over: is_handing_over,
            paused: scheduler.paused(),
        }
    }
}
