//! What has happened in a soak so far: counts, violations, and a log of events.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;
use troc_model::units::Span;

use crate::interrupt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Problem {
    WrongResult,
    /// A task has failed for good, in a way that its direct run did not.
    FalseFailure,
    StuckJob,
    NodeExit,
    Panic,
    Leftover,
    Growth,
    /// The soak has ended early, as when a node does not start again.
    CannotGoOn,
}

impl Problem {
    pub(super) const ALL: [Self; 8] = [
        Self::WrongResult,
        Self::FalseFailure,
        Self::StuckJob,
        Self::NodeExit,
        Self::Panic,
        Self::Leftover,
        Self::Growth,
        Self::CannotGoOn,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::WrongResult => "wrong result",
            Self::FalseFailure => "false failure",
            Self::StuckJob => "stuck job",
            Self::NodeExit => "node exit",
            Self::Panic => "panic",
            Self::Leftover => "leftover",
            Self::Growth => "growth",
            Self::CannotGoOn => "cannot go on",
        }
    }
}

#[derive(Clone, Serialize)]
pub(super) struct Violation {
    pub(super) at_seconds: u64,
    pub(super) problem: Problem,
    pub(super) message: String,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Tally {
    pub(super) jobs: u64,
    /// Tasks whose result was compared with that of a direct run.
    pub(super) tasks_checked: u64,
    /// Checked tasks that ran at another site than their owner's.
    pub(super) guest_tasks: u64,
    /// Checked tasks whose result came from a later run than the first.
    pub(super) repeated_tasks: u64,
    /// Tasks with no result to check, because troc rightly reported damage at their owner.
    pub(super) tasks_reported_damaged: u64,
    pub(super) faults: BTreeMap<String, u64>,
    pub(super) violations: Vec<Violation>,
}

pub(super) struct Record {
    started: Instant,
    seed: u64,
    lab_folder: PathBuf,
    events: File,
    tally: Mutex<Tally>,
    kept_logs: Mutex<Option<PathBuf>>,
}

impl Record {
    pub(super) fn new(lab_folder: &Path, seed: u64) -> Result<Self> {
        Ok(Self {
            started: Instant::now(),
            seed,
            lab_folder: lab_folder.into(),
            events: File::options().append(true).create(true).open(lab_folder.join("soak.log"))?,
            tally: Mutex::default(),
            kept_logs: Mutex::default(),
        })
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("counting does not panic")
    }

    /// Adds a line to `soak.log`, with the time of day in UTC, as in the nodes' logs.
    pub(super) fn event(&self, text: impl Display) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (hour, minute, second) = (now.as_secs() / 3600 % 24, now.as_secs() / 60 % 60, now.as_secs() % 60);
        let line = format!("{hour:02}:{minute:02}:{second:02}.{:03} {text}\n", now.subsec_millis());
        _ = (&self.events).write_all(line.as_bytes());
    }

    /// Counts a violation, prints it at once, and saves the logs that lead up to it.
    pub(super) fn violation(&self, problem: Problem, message: String) {
        // Ctrl-C reaches the commands that the soak runs, too, and their failures mean nothing.
        if interrupt::has_come() {
            return;
        }
        let line = format!("VIOLATION, {}: {message}", problem.name());
        self.say(&line);
        self.tally().violations.push(Violation { at_seconds: self.elapsed().as_secs(), problem, message });
        if let Err(error) = self.keep_logs() {
            eprintln!("warning: {error:#}");
        }
    }

    pub(super) fn print_progress(&self) {
        let Tally { jobs, tasks_checked, faults, violations, .. } = self.tally().clone();
        let (faults, violations) = (faults.values().sum::<u64>(), violations.len());
        self.say(&format!(
            "{jobs} jobs, {tasks_checked} tasks checked, {faults} faults, {violations} violations"
        ));
    }

    fn say(&self, line: &str) {
        eprintln!("[{}] {line}", Span::secs(self.elapsed().as_secs()));
        self.event(line);
    }

    /// Copies the logs to a folder beside the lab's, which outlasts the lab, and gives that folder.
    pub(super) fn keep_logs(&self) -> Result<PathBuf> {
        let mut kept = self.kept_logs.lock().expect("copying does not panic");
        let folder = match &*kept {
            Some(folder) => folder.clone(),
            None => {
                let parent = self.lab_folder.parent().expect("a lab's folder is made in another");
                let made = tempfile::TempDir::with_prefix_in(format!("troc-soak-{}-", self.seed), parent);
                let folder = made.context("cannot make a folder for the logs")?.keep();
                eprintln!("the logs of seed {} are kept in {}", self.seed, folder.display());
                kept.insert(folder).clone()
            }
        };
        for entry in fs::read_dir(&self.lab_folder)? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "log") {
                fs::copy(entry.path(), folder.join(entry.file_name())).context("cannot keep a log")?;
            }
        }
        Ok(folder)
    }
}
