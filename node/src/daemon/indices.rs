//! What goes into this node's indices, and asking other nodes for theirs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use troc_model::NodeId;
use troc_model::rules::Value;
use troc_scheduler::{Event, Gauges, Portrait};

use super::{Node, blocking};
use crate::sensors::speed;

const FILE: &str = "attendance.json";
const GAUGING_PERIOD: Duration = Duration::from_secs(60);
/// The attendance is saved after the first period, and then after so many each time.
const PERIODS_PER_SAVE: u64 = 10;
const PORTRAIT_PATIENCE: Duration = Duration::from_secs(1);

/// Who waits to hear of each node.
pub(super) type Enquirers = HashMap<NodeId, Vec<oneshot::Sender<Portrait>>>;

impl Node {
    pub(super) fn remember_attendance(self: &Arc<Self>) {
        self.home.state(FILE).into_iter().for_each(|attendance| self.handle(Event::Remembered(attendance)));
    }

    /// This blocks. A node that runs no tasks has no use for it.
    pub(super) fn save_attendance(&self) {
        if self.config.read().node.slots > 0 {
            let attendance = self.engine.lock().scheduler.attendance();
            _ = self
                .home
                .save_state(&self.lock, FILE, &attendance)
                .inspect_err(|error| tracing::debug!("{error:#}"));
        }
    }

    pub(super) async fn keep_gauging(self: Arc<Self>) {
        for round in (0..).take_while(|_| self.config.read().node.slots > 0) {
            self.read_sensors(["free_memory", "battery", "mains"].map(String::from)).await;
            let node = self.clone();
            _ = blocking(move || {
                node.handle(Event::Gauged(node.gauges()));
                (round % PERIODS_PER_SAVE == 1).then(|| node.save_attendance());
                Ok(())
            })
            .await;
            tokio::time::sleep(GAUGING_PERIOD).await;
        }
    }

    fn gauges(&self) -> Gauges {
        let context: HashMap<_, _> = self.engine.lock().scheduler.context().into_iter().collect();
        let value = |name: &str| Some(&context.get(name)?.as_ref()?.0);
        let percent =
            value("battery").and_then(Value::amount).filter(|_| value("mains") != Some(&Value::Flag(true)));
        Gauges {
            speed: speed::measure(),
            free_memory: value("free_memory").and_then(Value::amount).unwrap_or(0.0) as u64,
            free_disk: self.capacity().disk,
            battery: percent.map_or(1.0, |percent| (percent / 100.0).clamp(0.0, 1.0)),
        }
    }

    /// How a member is, if it says so soon.
    pub(crate) async fn portrait(self: &Arc<Self>, node: NodeId) -> Option<Portrait> {
        let (reply, answer) = oneshot::channel();
        self.engine.lock().enquirers.entry(node).or_default().push(reply);
        self.handle(Event::Enquired(node));
        let portrait = tokio::time::timeout(PORTRAIT_PATIENCE, answer).await;
        if portrait.is_err() {
            self.engine.lock().enquirers.remove(&node);
        }
        portrait.ok()?.ok()
    }
}
