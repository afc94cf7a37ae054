//! The faults. Each strikes one machine where it can do harm, lasts a few seconds, and is then undone.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::clock::RoundClock;
use super::damage::damage;
use super::jobs::CHECKPOINT_MARK;
use super::machine::{Blob, KEEPER, Machine};
use super::record::Record;
use crate::family::{self, Member};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub(super) enum Fault {
    /// SIGKILL to a node that runs a task
    KillNode,
    /// SIGKILL to a node that owns a job
    KillOwner,
    /// SIGKILL to the keeper of a running task
    KillKeeper,
    /// SIGTERM to a node, and SIGKILL while its tasks save their checkpoints
    KillDuringCheckpoint,
    /// SIGTERM to a node and all its processes, as from Slurm or systemd
    TerminateAll,
    /// SIGSTOP to a node
    FreezeNode,
    /// SIGSTOP to the keeper of a running task
    FreezeKeeper,
    /// Another file takes all of a node's disk at once
    FullDisk,
    /// Another file takes more and more of a node's disk
    ShrinkingDisk,
    /// Cached copies are truncated, changed or deleted
    DamageCopies,
    /// The same, with the node stopped
    DamageCopiesWhileStopped,
    /// Inputs, checkpoints and results that a node owns are truncated, changed or deleted
    DamageOriginals,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no fault is hidden").get_name())
    }
}

impl Fault {
    /// Whether the fault can do harm on this machine now.
    fn suits(self, machine: &Machine) -> Result<bool> {
        let runs_a_task = || anyhow::Ok(!busy_keepers(&machine.processes()?).is_empty());
        let checkpoints = |process: &Member| process.command_line().contains(CHECKPOINT_MARK);
        let has_copies = || anyhow::Ok(machine.blobs()?.iter().any(|blob| !blob.owned));
        let owns_a_job = machine.open_jobs.load(Relaxed) > 0;
        Ok(match self {
            Self::KillNode => machine.may_restart && runs_a_task()?,
            Self::KillOwner => machine.may_restart && owns_a_job,
            Self::KillKeeper | Self::FreezeKeeper => runs_a_task()?,
            Self::KillDuringCheckpoint | Self::TerminateAll => {
                machine.may_restart && machine.processes()?.iter().any(checkpoints)
            }
            Self::FreezeNode | Self::FullDisk | Self::ShrinkingDisk => true,
            Self::DamageCopies => has_copies()?,
            Self::DamageCopiesWhileStopped => machine.may_restart && has_copies()?,
            Self::DamageOriginals => owns_a_job && machine.blobs()?.iter().any(|blob| blob.owned),
        })
    }
}

/// The keepers that have a task below them.
fn busy_keepers(family: &[Member]) -> Vec<u32> {
    let mut above_a_task = Vec::new();
    // Each process comes after its parent, and the node is the first.
    for process in family.iter().skip(1).rev() {
        if process.name != KEEPER || above_a_task.contains(&process.id) {
            above_a_task.push(process.parent);
        }
    }
    let is_busy_keeper = |process: &&Member| process.name == KEEPER && above_a_task.contains(&process.id);
    family.iter().filter(is_busy_keeper).map(|keeper| keeper.id).collect()
}

/// Causes one fault after another. Several saboteurs work at once, so that faults overlap.
pub(super) struct Saboteur<'a> {
    machines: &'a [Machine],
    record: &'a Record,
    faults: &'a [Fault],
    /// The faults that are still to come before any comes again.
    deck: Vec<Fault>,
    rng: Rng,
}

impl<'a> Saboteur<'a> {
    /// If `faults` is empty, the saboteur causes every kind of fault.
    pub(super) fn new(machines: &'a [Machine], record: &'a Record, faults: &'a [Fault], rng: Rng) -> Self {
        let faults = if faults.is_empty() { Fault::value_variants() } else { faults };
        Self { machines, record, faults, deck: Vec::new(), rng }
    }

    /// Returns once the storm is over and its last fault is undone.
    pub(super) fn work(&mut self, clock: &RoundClock) -> Result<()> {
        while clock.is_stormy() {
            if self.deck.is_empty() {
                self.deck = self.faults.to_vec();
                self.rng.shuffle(&mut self.deck);
            }
            let fault = self.deck.pop().expect("there is at least one fault");
            // What the fault draws depends on timing, and must not change the faults that follow.
            let mut rng = self.rng.fork();
            clock.pause(Duration::from_millis(rng.u64(1000..4000)))?;
            self.strike_somewhere(fault, clock, rng)?;
        }
        Ok(())
    }

    /// Looks for a machine that suits the fault for some seconds, and otherwise leaves the fault out.
    fn strike_somewhere(&self, fault: Fault, clock: &RoundClock, mut rng: Rng) -> Result<()> {
        const SEARCHES: usize = 10;
        let mut machines: Vec<&Machine> = self.machines.iter().collect();
        rng.shuffle(&mut machines);
        for _ in 0..SEARCHES {
            for &machine in &machines {
                let Some(_claim) = machine.try_claim(self.record)? else { continue };
                if clock.is_stormy() && fault.suits(machine)? {
                    self.record.event(format!("{fault} on {}", machine.name));
                    if (Strike { machine, record: self.record, clock, rng }).cause(fault)? {
                        *self.record.tally().faults.entry(fault.to_string()).or_default() += 1;
                    }
                    self.record.event(format!("{fault} on {} is over", machine.name));
                    return Ok(());
                }
            }
            clock.pause(Duration::from_millis(400))?;
        }
        Ok(())
    }
}

/// One fault on a machine that is claimed for it.
struct Strike<'a> {
    machine: &'a Machine,
    record: &'a Record,
    clock: &'a RoundClock,
    rng: Rng,
}

impl Strike<'_> {
    /// Gives false if the keeper or the files that the fault was meant for have gone meanwhile.
    fn cause(mut self, fault: Fault) -> Result<bool> {
        let machine = self.machine;
        match fault {
            Fault::KillNode | Fault::KillOwner => machine.restart_after(|| {
                machine.kill();
                self.pause_up_to(7)
            })?,
            Fault::KillDuringCheckpoint => machine.restart_after(|| {
                family::signal(machine.process_id(), Signal::TERM);
                std::thread::sleep(Duration::from_millis(self.rng.u64(50..600)));
                machine.kill();
                Ok(())
            })?,
            Fault::TerminateAll => machine.restart_after(|| self.terminate_all())?,
            Fault::KillKeeper | Fault::FreezeKeeper => {
                let Some(keeper) = self.rng.choice(busy_keepers(&machine.processes()?)) else {
                    return Ok(false);
                };
                if fault == Fault::KillKeeper {
                    family::signal(keeper, Signal::KILL);
                } else {
                    self.freeze(keeper)?;
                }
            }
            Fault::FreezeNode => self.freeze(machine.process_id())?,
            Fault::FullDisk => self.fill_disk(1)?,
            Fault::ShrinkingDisk => self.fill_disk(12)?,
            Fault::DamageCopies => return self.damage_blobs(false, false),
            Fault::DamageCopiesWhileStopped => return self.damage_blobs(false, true),
            Fault::DamageOriginals => {
                let stops_node = machine.may_restart && self.rng.bool();
                return self.damage_blobs(true, stops_node);
            }
        }
        Ok(true)
    }

    fn pause_up_to(&mut self, seconds: u64) -> Result<()> {
        self.clock.pause(Duration::from_millis(self.rng.u64(..seconds * 1000)))
    }

    fn freeze(&mut self, process: u32) -> Result<()> {
        family::signal(process, Signal::STOP);
        self.pause_up_to(10)?;
        family::signal(process, Signal::CONT);
        Ok(())
    }

    /// The node gets its signal either before its keepers and tasks, or after them.
    fn terminate_all(&mut self) -> Result<()> {
        let mut processes = self.machine.processes()?;
        if self.rng.bool() && !processes.is_empty() {
            processes.rotate_left(1);
        }
        for process in processes {
            family::signal(process.id, Signal::TERM);
        }
        self.machine.wait_for_stop(self.record)
    }

    /// Takes the free room in equal steps, and then for a while whatever the node frees.
    fn fill_disk(&mut self, steps: u64) -> Result<()> {
        let disk = &self.machine.disk;
        let step_bytes = disk.free_bytes()? / steps;
        for step in 1..=steps + self.rng.u64(2..12) {
            disk.fill_until(steps.saturating_sub(step) * step_bytes)?;
            self.clock.pause(Duration::from_millis(500))?;
        }
        disk.unfill()
    }

    /// Damages a third of the blobs that the node owns, or of those that it does not.
    fn damage_blobs(&mut self, owned: bool, stops_node: bool) -> Result<bool> {
        let machine = self.machine;
        let mut blobs: Vec<Blob> = machine.blobs()?.into_iter().filter(|blob| blob.owned == owned).collect();
        self.rng.shuffle(&mut blobs);
        blobs.truncate(blobs.len().div_ceil(3));
        if owned {
            machine.has_damaged_originals.store(true, Relaxed);
        }
        let mut has_damaged = false;
        let mut damage_all = || {
            for blob in &blobs {
                if let Some(deed) = damage(&machine.blob_path(blob), &mut self.rng)? {
                    self.record
                        .event(format!("{deed} {} blob {} on {}", blob.level, blob.digest, machine.name));
                    has_damaged = true;
                }
            }
            Ok(())
        };
        if stops_node {
            machine.restart_after(|| {
                family::signal(machine.process_id(), Signal::TERM);
                machine.wait_for_stop(self.record)?;
                damage_all()
            })?;
        } else {
            damage_all()?;
        }
        // A copy becomes an original if a user submits the same bytes just before the damage.
        let is_damaged = |listed: &Blob| blobs.iter().any(|blob| blob.digest == listed.digest);
        if machine.blobs()?.iter().any(|listed| listed.owned && is_damaged(listed)) {
            machine.has_damaged_originals.store(true, Relaxed);
        }
        Ok(has_damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keepers_above_a_task_are_busy() {
        let family =
            [(1, 0, "troc"), (2, 1, KEEPER), (3, 2, KEEPER), (4, 3, "sh"), (5, 1, KEEPER), (6, 5, KEEPER)];
        let family = family.map(|(id, parent, name)| Member {
            id,
            parent,
            name: name.into(),
            is_zombie: false,
            processor: Duration::ZERO,
        });
        assert_eq!(busy_keepers(&family), [2, 3]);
    }
}
