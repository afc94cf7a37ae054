//! What a node does by itself now and then: forgetting old jobs, and leaving when it is not needed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Mode, Node};
use crate::journal::published;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

impl Node {
    pub(super) async fn keep_up(self: Arc<Self>) {
        // The first expiry waits too: the node may have been started to collect an old job.
        let (mut needed, mut expired) = (Instant::now(), Instant::now());
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !self.home.socket().exists() && !self.stop.is_cancelled() {
                tracing::warn!("the home folder or its socket was removed");
                return self.stop.cancel();
            }
            if self.mode != Mode::OnDemand || self.serves_data().await || !self.is_idle(0) {
                needed = Instant::now();
            } else if needed.elapsed() >= self.config.read().node.idle_exit.0 {
                self.expire_jobs().await;
                if self.is_idle(0) {
                    return self.stop.cancel();
                }
            }
            if expired.elapsed() >= EXPIRY_INTERVAL {
                expired = Instant::now();
                self.expire_jobs().await;
            }
        }
    }

    /// Whether a command started the node, and nothing but so many connections needs it.
    pub(crate) fn is_idle(&self, clients: usize) -> bool {
        self.mode == Mode::OnDemand
            && self.clients.len() <= clients
            && !self.pools.has_nodes()
            && self.engine.lock().scheduler.is_idle()
    }

    async fn serves_data(&self) -> bool {
        self.grid.discovery().credentials().is_in_a_grid()
            && self.journal.call(published::any).await.unwrap_or(true)
    }
}
