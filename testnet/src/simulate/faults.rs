//! What goes wrong, and when.

use std::time::Duration;

use anyhow::Result;
use troc_scheduler::{Event, Service};

use super::node::identity;
use super::scenario::Episodes;
use super::values::Share;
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
        ] {
            if let Some(table) = table {
                self.plan_fault(Fault { kind, episodes: *table.get_ref() });
            }
        }
    }

    fn plan_fault(&mut self, fault: Fault) {
        let delay = self.around(fault.episodes.every.0);
        if self.now + delay < self.scenario.faults.until.0 {
            self.plan(delay, Step::Strike(fault));
        }
    }

    fn around(&mut self, mean: Duration) -> Duration {
        mean.mul_f64(2.0 * self.rng.f64())
    }

    /// Whether a fault of this chance happens now.
    pub(super) fn befalls(&mut self, Share(chance): Share) -> bool {
        self.now < self.scenario.faults.until.0 && self.rng.f64() < chance
    }

    pub(super) fn strike(&mut self, fault: Fault) -> Result<()> {
        self.plan_fault(fault);
        let (index, length) = (self.rng.usize(..self.nodes.len()), self.around(fault.episodes.lasts.0));
        if !self.nodes[index].is_awake(self.now) {
            return Ok(());
        }
        self.summary.faults += 1;
        self.note(index, format_args!("! {:?} for {length:?}", fault.kind))?;
        match fault.kind {
            Kind::Crash => self.kill(index)?,
            Kind::Suspension => self.nodes[index].asleep_until = self.now + length,
            Kind::Partition => {
                let share = self.rng.f64();
                let is_muted = (0..self.nodes.len()).map(|other| other == index || self.rng.f64() < share);
                let (is_muted, partition): (Vec<bool>, _) = (is_muted.collect(), self.serial());
                self.note(index, format_args!("! muted: {is_muted:?}"))?;
                self.partitions.insert(partition, is_muted);
                self.plan(length, Step::Mend(partition));
            }
            Kind::Drain => {
                self.tell(index, Event::Serving(Service::Drained))?;
                self.after(length, index, Local::Tell(Event::Serving(Service::Open)));
            }
            Kind::Visit => {
                self.nodes[index].visited_until = self.now + length;
                self.observe(index)?;
            }
            Kind::Departure => {
                self.tell(index, Event::Stopping)?;
                self.flush_journal(index)?;
                self.kill(index)?;
                self.empty_cache(index)?;
            }
        }
        if self.nodes[index].scheduler.is_none() {
            self.plan(length, Step::Start(index));
        }
        Ok(())
    }

    /// Says whether the node has crashed.
    pub(super) fn may_crash_at_write(&mut self, index: usize) -> Result<bool> {
        let crashes = self.befalls(self.scenario.faults.crash_at_write);
        if crashes {
            let length = self.around(RESTART_TIME);
            self.summary.faults += 1;
            self.note(index, format_args!("! Crash at a write for {length:?}"))?;
            self.kill(index)?;
            self.plan(length, Step::Start(index));
        }
        Ok(crashes)
    }

    /// The node comes back as a stranger, and submits its jobs anew.
    pub(super) fn change_identity(&mut self, index: usize) -> Result<()> {
        self.tell(index, Event::Stopping)?;
        self.kill(index)?;
        let node = &mut self.nodes[index];
        node.peer = identity(index, node.site, self.rng.u64(..));
        node.accounts.clear();
        let every = node.kind.new_identity_every;
        for job in std::mem::take(&mut node.unfinished) {
            self.plan(Duration::ZERO, Step::Submit(self.jobs[&job].order));
        }
        every.inspect(|every| self.plan(every.0, Step::NewIdentity(index)));
        self.start(index)
    }
}
