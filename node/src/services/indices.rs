//! What the scheduler needs for this node's performance and mobility: measurements of the machine, and the
//! node's attendance, which is how long the node has run and how often it has left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use troc_model::rules::Value;
use troc_scheduler::internal::{Event, Gauges};

use super::capacity::Capacity;
use super::scheduler_handle::SchedulerHandle;
use super::sensors::Sensors;
use crate::blocking::blocking;
use crate::home::{Home, Lock};
use crate::sensors::speed;

const ATTENDANCE_FILE: &str = "attendance.json";
const MEASURING_PERIOD: Duration = Duration::from_secs(60);
const PERIODS_PER_SAVE: u64 = 10;

#[derive(Clone)]
pub(crate) struct Indices {
    pub(crate) home: Home,
    pub(crate) home_lock: Arc<Lock>,
    pub(crate) sensors: Sensors,
    pub(crate) capacity: Capacity,
    pub(crate) scheduler: SchedulerHandle,
}

impl Indices {
    pub(crate) async fn load_attendance(&self) {
        if let Some(attendance) = self.home.state(ATTENDANCE_FILE) {
            self.scheduler.tell(Event::AttendanceLoaded(attendance)).await;
        }
    }

    pub(crate) async fn save_attendance(&self) {
        let attendance = self.scheduler.ask(|scheduler| scheduler.attendance()).await;
        let home = self.home.clone();
        let home_lock = self.home_lock.clone();
        if let Err(error) = blocking(move || home.save_state(&home_lock, ATTENDANCE_FILE, &attendance)).await
        {
            tracing::debug!("{error:#}");
        }
    }

    pub(crate) async fn keep_measuring(self) {
        for periods_passed in 0.. {
            if let Ok(gauges) = self.measure().await {
                self.scheduler.tell(Event::MachineMeasured(gauges)).await;
            }
            // The first save comes after one period, so that a node that crashes early is known to have run.
            if periods_passed % PERIODS_PER_SAVE == 1 {
                self.save_attendance().await;
            }
            tokio::time::sleep(MEASURING_PERIOD).await;
        }
    }

    async fn measure(&self) -> Result<Gauges> {
        self.sensors.refresh(["free_memory", "battery", "mains"].map(String::from)).await;
        let context: HashMap<_, _> =
            self.scheduler.ask(|scheduler| scheduler.context()).await.into_iter().collect();
        let value_of = |name: &str| context.get(name)?.as_ref().map(|(value, _quality)| value);
        let is_on_mains = value_of("mains") == Some(&Value::Flag(true));
        let battery = match value_of("battery").and_then(Value::amount) {
            Some(percent) if !is_on_mains => (percent / 100.0).clamp(0.0, 1.0),
            _ => 1.0,
        };
        let free_memory = value_of("free_memory").and_then(Value::amount).unwrap_or(0.0) as u64;
        let speed = blocking(|| Ok(speed::measure())).await?;
        Ok(Gauges { speed, free_memory, free_disk: self.capacity.measure().await?.for_tasks.disk, battery })
    }
}
