//! A user of the grid, who submits one job after another through the command line, and checks each.

use std::fs;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::check::{Expected, Files, TaskLine, Verdict};
use super::clock::RoundClock;
use super::command::{self, Ended};
use super::jobs::{Job, Kind, Mix};
use super::machine::Machine;
use super::record::{Problem, Record};
use crate::process::PATIENCE;

/// How long a user waits between jobs, and before it tries a command again. This keeps the load low.
const PAUSE: Duration = Duration::from_millis(700);
/// Folders in a job's folder.
const DIRECT: &str = "direct";
const COLLECTED: &str = "collected";

pub(super) struct User<'a> {
    pub(super) machines: &'a [Machine],
    pub(super) mix: &'a Mix,
    pub(super) record: &'a Record,
    pub(super) kinds: &'static [Kind],
    /// The numbers of this user's jobs, which no other user has.
    pub(super) numbers: std::iter::StepBy<std::ops::RangeFrom<u64>>,
    pub(super) rng: Rng,
}

impl User<'_> {
    /// Submits jobs while the storm lasts, and sees the last of them to its end.
    pub(super) fn work(&mut self, clock: &RoundClock) -> Result<()> {
        while clock.is_stormy() {
            let number = self.numbers.next().expect("the numbers have no end");
            let kind = self.kinds[self.rng.usize(..self.kinds.len())];
            // The node that is never restarted gets more than its share, so that any growth shows.
            let owner = if self.rng.u8(..3) == 0 { 0 } else { self.rng.usize(..self.machines.len()) };
            let owner = &self.machines[owner];
            let job = self.mix.make(number, kind, &mut self.rng)?;
            owner.open_jobs.fetch_add(1, Relaxed);
            Submission { job: &job, owner, machines: self.machines, record: self.record, clock }.run()?;
            owner.open_jobs.fetch_sub(1, Relaxed);
            fs::remove_dir_all(&job.folder)?;
            clock.pause(PAUSE)?;
        }
        Ok(())
    }
}

/// One job on its way through the grid.
struct Submission<'a> {
    job: &'a Job,
    owner: &'a Machine,
    machines: &'a [Machine],
    record: &'a Record,
    clock: &'a RoundClock,
}

impl Submission<'_> {
    fn run(&self) -> Result<()> {
        let Some(id) = self.submit()? else { return Ok(()) };
        self.record.event(format!("{} is {id}", self.name()));
        let statuses = self.job.run_directly(&self.job.folder.join(DIRECT))?;
        if let Some(collected) = self.collect(&id, statuses.len())? {
            self.check(&id, &statuses, &collected)?;
        }
        // If a fault makes this fail, the job is removed at the next quiet point.
        self.troc(&["jobs", "rm", &id]).map(drop)
    }

    fn name(&self) -> String {
        format!("job {} ({:?}, at {})", self.job.number, self.job.kind, self.owner.name)
    }

    /// Runs a command at the owner, until the round is overdue.
    fn troc(&self, arguments: &[&str]) -> Result<Ended> {
        let mut command = self.owner.command(&arguments[..1]);
        command.args(&arguments[1..]).current_dir(&self.job.folder);
        let ended = command::run(&mut command, || self.clock.is_overdue())?;
        if ended.stderr.contains("panicked") {
            self.record.violation(Problem::Panic, format!("`troc {}`: {}", arguments[0], ended.stderr));
        }
        if ended.code != Some(0) {
            self.record.event(format!("{}: `troc {}` says: {}", self.name(), arguments[0], ended.stderr));
        }
        Ok(ended)
    }

    /// Gives the job's id, unless the owner never accepts the job.
    fn submit(&self) -> Result<Option<String>> {
        let arguments = self.job.submit_arguments();
        let arguments: Vec<&str> =
            ["submit"].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        let mut refusal = String::new();
        while !self.clock.is_overdue() {
            match self.owner.while_up(|| self.troc(&arguments))? {
                Some(ended) if ended.code == Some(0) => return Ok(Some(ended.stdout)),
                Some(ended) => refusal = ended.stderr,
                None => {}
            }
            std::thread::sleep(PAUSE);
        }
        self.report_stuck(format!("{} is not accepted: {refusal}", self.name()));
        Ok(None)
    }

    /// Calls `troc results` until it gives every task, or rightly reports damage.
    fn collect(&self, id: &str, tasks: usize) -> Result<Option<Ended>> {
        let (folder, mut complaint) = (self.job.folder.join(COLLECTED), String::new());
        while !self.clock.is_overdue() {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            let ended = self.troc(&["results", id, "--json", "--results", COLLECTED])?;
            let is_whole = ended.stdout.lines().count() >= tasks;
            match ended.code {
                Some(0) => return Ok(Some(ended)),
                Some(1) if is_whole || self.is_true_report_of_damage(&ended.stderr) => {
                    return Ok(Some(ended));
                }
                _ => complaint = ended.stderr,
            }
            std::thread::sleep(PAUSE);
        }
        let asked = Instant::now();
        let explained =
            command::run(&mut self.owner.command(&["explain", id]), || asked.elapsed() > PATIENCE)?;
        let words = [complaint, explained.stdout, explained.stderr].join("\n");
        self.report_stuck(format!("{} {id} has not ended:\n{}", self.name(), words.trim()));
        Ok(None)
    }

    fn report_stuck(&self, message: String) {
        if !self.clock.is_abandoned() {
            self.record.violation(Problem::StuckJob, message);
        }
    }

    /// Damage to the only copy of an input or a result cannot be mended, so troc may report it instead.
    fn is_true_report_of_damage(&self, message: &str) -> bool {
        message.contains("damaged") && self.owner.has_damaged_originals.load(Relaxed)
    }

    fn check(&self, id: &str, statuses: &[ExitStatus], collected: &Ended) -> Result<()> {
        let lines: Vec<TaskLine> =
            collected.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let reports_damage = collected.code != Some(0) && self.is_true_report_of_damage(&collected.stderr);
        for (task, &status) in (1..).zip(statuses) {
            let expected = Expected::new(status, Files::read(&self.job.folder.join(DIRECT), task)?);
            let line = lines.iter().find(|line| line.task == task);
            let violation = match expected.judge(line, &Files::read(&self.job.folder.join(COLLECTED), task)?)
            {
                Verdict::Right => None,
                Verdict::Incomplete(_) if reports_damage => {
                    self.record.tally().tasks_reported_damaged += 1;
                    continue;
                }
                Verdict::Failed(reason) if self.is_true_report_of_damage(&reason) => {
                    self.record.tally().tasks_reported_damaged += 1;
                    continue;
                }
                Verdict::Incomplete(part) => Some((Problem::WrongResult, format!("its {part} is missing"))),
                Verdict::Failed(reason) => Some((Problem::FalseFailure, reason)),
                Verdict::Wrong(difference) => Some((Problem::WrongResult, difference)),
            };
            self.count_checked(line);
            if let Some((problem, detail)) = violation {
                let run =
                    line.map_or(String::new(), |line| format!(", run {} on {}", line.attempt, line.node));
                self.record.violation(problem, format!("{} {id}, task {task}{run}: {detail}", self.name()));
            }
        }
        let has_failures = lines.iter().any(|line| line.state != "succeeded");
        if lines.len() > statuses.len() || (has_failures && collected.code == Some(0)) {
            let message = format!("{} {id}: `troc results` repeats a task or hides a failure", self.name());
            self.record.violation(Problem::WrongResult, message);
        }
        self.record.tally().jobs += 1;
        Ok(())
    }

    fn count_checked(&self, line: Option<&TaskLine>) {
        let mut tally = self.record.tally();
        tally.tasks_checked += 1;
        if let Some(line) = line {
            let supplier = self.machines.iter().find(|machine| machine.name == line.node);
            tally.guest_tasks += u64::from(supplier.is_some_and(|supplier| supplier.site != self.owner.site));
            tally.repeated_tasks += u64::from(line.attempt > 1);
        }
    }
}
