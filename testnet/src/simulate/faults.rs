//! What goes wrong, and when.

use std::time::Duration;

use anyhow::Result;
use troc_scheduler::internal::{Event, Service};

use super::scenario::{Episodes, Share};
use super::world::{Local, Step, World};

/// How long a node stays down, on average, after a crash at a write.
const RESTART_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Crash,
    Suspension,
    Partition,
    Departure,
    Drain,
    Visit,
    FullDisk,
}

#[derive(Clone, Copy)]
pub(super) struct Fault {
    kind: Kind,
    episodes: Episodes,
}

impl World<'_> {
    pub(super) fn plan_faults(&mut self) {
        let faults = &self.scenario.faults;
        for (kind, table) in [
            (Kind::Crash, &faults.crashes),
            (Kind::Suspension, &faults.suspensions),
            (Kind::Partition, &faults.partitions),
            (Kind::Departure, &faults.churn),
            (Kind::Drain, &faults.drains),
            (Kind::Visit, &faults.visits),
            (Kind::FullDisk, &faults.full_disks),
        ] {
            if let Some(table) = table {
                self.plan_fault(Fault { kind, episodes: *table.get_ref() });
            }
        }
    }

    fn plan_fault(&mut self, fault: Fault) {
        let delay = self.around(fault.episodes.every.0);
        if self.now + delay < self.scenario.end_of_faults() {
            self.plan(delay, Step::InjectFault(fault));
        }
    }

    /// A random length of time with this mean.
    pub(super) fn around(&mut self, mean: Duration) -> Duration {
        mean.mul_f64(2.0 * self.rng.f64())
    }

    /// Whether a fault of this chance happens now.
    pub(super) fn fault_occurs(&mut self, Share(chance): Share) -> bool {
        self.now < self.scenario.end_of_faults() && self.rng.f64() < chance
    }

    pub(super) fn inject_fault(&mut self, fault: Fault) -> Result<()> {
        self.plan_fault(fault);
        let index = self.rng.usize(..self.nodes.len());
        let length = self.around(fault.episodes.lasts.0);
        if !self.nodes[index].is_awake(self.now) {
            return Ok(());
        }
        self.summary.faults += 1;
        self.note(index, format_args!("! {:?} for {length:?}", fault.kind))?;
        match fault.kind {
            Kind::Crash => self.kill_node(index)?,
            Kind::Suspension => self.nodes[index].asleep_until = self.now + length,
            Kind::Partition => {
                let share = self.rng.f64();
                let is_muted = (0..self.nodes.len()).map(|other| other == index || self.rng.f64() < share);
                let is_muted: Vec<bool> = is_muted.collect();
                let partition = self.next_serial();
                self.note(index, format_args!("! muted: {is_muted:?}"))?;
                self.partitions.insert(partition, is_muted);
                self.plan(length, Step::HealPartition(partition));
            }
            Kind::Drain => {
                self.handle_event(index, Event::ServiceChanged(Service::Drained))?;
                self.after(length, index, Local::HandleEvent(Event::ServiceChanged(Service::Open)));
            }
            Kind::Visit => {
                self.nodes[index].visited_until = self.now + length;
                self.read_presence_sensor(index)?;
            }
            Kind::FullDisk => self.fill_disk(index, length),
            Kind::Departure => {
                self.handle_event(index, Event::Stopping)?;
                self.flush_journal(index)?;
                self.kill_node(index)?;
                self.empty_cache(index)?;
            }
        }
        if self.nodes[index].scheduler.is_none() {
            self.plan(length, Step::StartNode(index));
        }
        Ok(())
    }

    /// Crashes a node with the scenario's chance for a write, and returns true if the node has crashed.
    pub(super) fn may_crash_at_write(&mut self, index: usize) -> Result<bool> {
        let crashes = self.fault_occurs(self.scenario.faults.crash_at_write);
        if crashes {
            let length = self.around(RESTART_TIME);
            self.summary.faults += 1;
            self.note(index, format_args!("! Crash at a write for {length:?}"))?;
            self.kill_node(index)?;
            self.plan(length, Step::StartNode(index));
        }
        Ok(crashes)
    }
}
