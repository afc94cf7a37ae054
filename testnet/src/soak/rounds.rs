//! Running a soak's rounds: a storm of jobs and faults, the end of those jobs, and a quiet point.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::clock::RoundClock;
use super::faults::{Fault, Saboteur};
use super::growth::{NodeUsage, Sample};
use super::jobs::{Kind, Mix};
use super::machine::{Machine, NO_PANIC};
use super::quiet::{self, Inspector};
use super::record::{Problem, Record};
use super::user::User;
use crate::interrupt::poll;

const STORM: Duration = Duration::from_secs(60);
const PROGRESS_EVERY: Duration = Duration::from_secs(60);
const SABOTEURS: usize = 2;
/// The kinds of job that each user chooses from. Tasks that checkpoint have a user of their own, so that some are
/// nearly always running.
const USERS: [&[Kind]; 4] = [
    &[Kind::Checkpoint],
    &[Kind::SharedInput, Kind::SharedInput, Kind::Short],
    &[Kind::OwnInputs, Kind::Folder, Kind::LargeOutput],
    &[Kind::Short, Kind::Failing, Kind::SharedInput, Kind::OwnInputs],
];

pub(super) struct Rounds<'a> {
    users: Vec<User<'a>>,
    saboteurs: Vec<Saboteur<'a>>,
    watcher: Watcher<'a>,
    inspector: Inspector<'a>,
    /// For each machine, a sample from each quiet point.
    samples: Vec<Vec<Sample>>,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(
        machines: &'a [Machine],
        mix: &'a Mix,
        record: &'a Record,
        faults: &'a [Fault],
        mut rng: Rng,
    ) -> Result<Self> {
        let user = |(first_number, kinds): (u64, &'static [Kind])| {
            let numbers = (first_number..).step_by(USERS.len());
            User { machines, mix, record, kinds, numbers, rng: rng.fork() }
        };
        let open_log = |machine: &Machine| File::open(machine.log_path()).map(BufReader::new);
        let logs = machines.iter().map(open_log).collect::<Result<_, _>>()?;
        Ok(Self {
            users: (1..).zip(USERS).map(user).collect(),
            saboteurs: (0..SABOTEURS).map(|_| Saboteur::new(machines, record, faults, rng.fork())).collect(),
            watcher: Watcher { machines, record, logs, next_progress: PROGRESS_EVERY },
            inspector: Inspector::new(machines, record)?,
            samples: vec![Vec::new(); machines.len()],
        })
    }

    /// The last storm ends when `time` has passed.
    pub(super) fn run(&mut self, time: Duration, patience: Duration) -> Result<()> {
        let Watcher { machines, record, .. } = self.watcher;
        while let Some(time_left) = time.checked_sub(record.elapsed()) {
            self.storm(&RoundClock::start(STORM.min(time_left), patience))?;
            self.inspector.wait_for_quiet(patience)?;
            self.watcher.look()?;
            for (machine, samples) in machines.iter().zip(&mut self.samples) {
                let sample = quiet::measure(machine)?;
                record.event(format!("quiet point of {}: {sample:?}", machine.name));
                samples.push(sample);
                machine.has_damaged_originals.store(false, Relaxed);
            }
        }
        Ok(())
    }

    /// Returns once every fault is undone, and every job has ended or is overdue.
    fn storm(&mut self, clock: &RoundClock) -> Result<()> {
        let abandon_on_error = |result: Result<()>| result.inspect_err(|_| clock.abandon());
        thread::scope(|scope| {
            let users: Vec<_> = self
                .users
                .iter_mut()
                .map(|user| scope.spawn(move || abandon_on_error(user.work(clock))))
                .collect();
            let saboteurs: Vec<_> = (self.saboteurs.iter_mut())
                .map(|saboteur| scope.spawn(move || abandon_on_error(saboteur.work(clock))))
                .collect();
            let watched = poll(Duration::from_millis(200), Duration::MAX, || {
                self.watcher.look()?;
                if !saboteurs.iter().all(ScopedJoinHandle::is_finished) {
                    return Ok(None);
                }
                clock.note_end_of_faults();
                Ok(users.iter().all(ScopedJoinHandle::is_finished).then_some(()))
            });
            abandon_on_error(watched.map(drop))?;
            saboteurs.into_iter().chain(users).try_for_each(|thread| thread.join().expect(NO_PANIC))
        })
    }

    pub(super) fn into_usage(self) -> Vec<NodeUsage> {
        let usage =
            |(machine, samples): (&Machine, _)| NodeUsage::new(&machine.name, !machine.may_restart, samples);
        self.watcher.machines.iter().zip(self.samples).map(usage).collect()
    }
}

/// Notices nodes that end or panic, and prints the progress.
struct Watcher<'a> {
    machines: &'a [Machine],
    record: &'a Record,
    /// Each machine's log, as far as it has been read.
    logs: Vec<BufReader<File>>,
    next_progress: Duration,
}

impl Watcher<'_> {
    fn look(&mut self) -> Result<()> {
        for (machine, log) in self.machines.iter().zip(&mut self.logs) {
            for line in log.split(b'\n') {
                let line = String::from_utf8_lossy(&line?).into_owned();
                if line.contains("panicked") {
                    self.record.violation(Problem::Panic, format!("node {}: {line}", machine.name));
                }
            }
            // To claim a machine is to check that its node runs.
            drop(machine.try_claim(self.record)?);
        }
        if self.record.elapsed() >= self.next_progress {
            self.record.print_progress();
            while self.next_progress <= self.record.elapsed() {
                self.next_progress += PROGRESS_EVERY;
            }
        }
        Ok(())
    }
}
