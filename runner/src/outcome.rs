//! Turns the ways in which a task can end into outcomes, each with its kind and its message.
//!
//! A message is part of a run's fingerprint. If one is reworded, nodes of different versions no longer
//! agree on a task that fails in that way.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use troc_model::Text;
use troc_model::internal::{Exits, Failure, FailureKind, Outcome, RunUsage, SigtermReaction};
use troc_model::units::{Size, Span};

use crate::OutputError;
use crate::protocol::{ExitReason, ExitReport, Limit, Limits};

/// How a run ended.
#[derive(Clone, Debug)]
pub struct Ended {
    /// A task that was stopped ends by `SIGKILL`.
    pub outcome: Outcome,
    /// How long the task's first process ran, not counting pauses.
    pub elapsed: Duration,
    /// True if the task got [`Cue::Terminate`](crate::Cue::Terminate). Its outcome then says nothing about
    /// its work.
    pub was_terminated: bool,
    /// True if the task's keeper got a stop signal from outside, which the task may have got too.
    pub was_keeper_signaled: bool,
    /// True if the node could not see the task through. The outcome says why, and is not the task's own.
    pub is_lost: bool,
    /// What `SIGTERM` would have done to the task.
    pub reaction: SigtermReaction,
    /// How the task's processes ended.
    pub exits: Exits,
    /// What the task was last measured to use.
    pub usage: RunUsage,
    /// The most memory that the task's processes took at once.
    pub peak_memory_bytes: u64,
    /// The processor time of all the task's processes.
    pub cpu_time: Duration,
    /// What the task printed to stdout and stderr, if both are short enough to travel inside a message.
    pub short_logs: Option<[Text; 2]>,
}

impl Ended {
    pub(crate) fn from_report(report: ExitReport, program: &Text, limits: &Limits) -> Self {
        let ExitReport {
            reason,
            elapsed,
            was_terminated,
            was_keeper_signaled,
            reaction,
            exits,
            usage,
            peak_memory_bytes,
            cpu_time,
            short_logs,
            process_stays: _,
        } = report;
        let is_lost = matches!(reason, ExitReason::Lost(_));
        let outcome = from_exit(reason, program, limits);
        Self {
            outcome,
            elapsed,
            was_terminated,
            was_keeper_signaled,
            is_lost,
            reaction,
            exits,
            usage,
            peak_memory_bytes,
            cpu_time,
            short_logs,
        }
    }

    /// The end of a task that did not reach its supervisor.
    pub(crate) fn unstarted(outcome: Outcome) -> Self {
        Self {
            outcome,
            elapsed: Duration::ZERO,
            was_terminated: false,
            was_keeper_signaled: false,
            is_lost: false,
            reaction: SigtermReaction::Dies,
            exits: Exits::Broken,
            usage: RunUsage::default(),
            peak_memory_bytes: 0,
            cpu_time: Duration::ZERO,
            short_logs: None,
        }
    }
}

/// The failure of a task for which [`Workspace::output`](crate::Workspace::output) gave an error.
pub fn output_failure(error: &OutputError) -> Failure {
    let kind = match error {
        OutputError::Missing(_) | OutputError::NoMatch(_) => FailureKind::MissingOutput,
        OutputError::Unusable(..) => FailureKind::UnusableOutput,
    };
    Failure { kind, message: error.to_string() }
}

/// The failure of a task that left a file at `path`, among its outputs, that the caller cannot store.
pub fn unstorable_output_failure(path: &Path, cause: &io::Error) -> Failure {
    let name = path.file_name().unwrap_or_default().display();
    Failure { kind: FailureKind::UnusableOutput, message: format!("cannot bring back {name}: {cause}") }
}

/// Turns what a supervisor reports into an outcome.
fn from_exit(reason: ExitReason, program: &Text, limits: &Limits) -> Outcome {
    match reason {
        ExitReason::Exited(code) => Outcome::Exited(code),
        ExitReason::Signaled(signal) => Outcome::Signaled(signal),
        ExitReason::Answered => Outcome::Exited(0),
        ExitReason::Unanswered => {
            Outcome::failed(FailureKind::MissingOutput, "its process exited without an answer")
        }
        ExitReason::OverLimit(limit) => over_limit(limit, limits),
        ExitReason::Lost(cause) => Outcome::Unable(cause),
        ExitReason::ExecFailed(errno) => cannot_run(program, explain_exec_error(errno, program)),
        ExitReason::SetupFailed(cause) => cannot_run(program, cause),
    }
}

/// The outcome of a task that this node could not start.
pub(crate) fn cannot_run(program: &Text, cause: impl Display) -> Outcome {
    Outcome::Unable(format!("cannot run `{program}`: {cause}"))
}

/// The outcome of a task whose folder could not be set up. `problem` says which step failed.
pub(crate) fn cannot_set_up_folder(problem: impl Display, error: &io::Error) -> Outcome {
    let message = format!("{problem}: {error}");
    if error.kind() == ErrorKind::NotADirectory {
        // The task's paths contradict each other, and would do so on every node.
        Outcome::failed(FailureKind::Other, message)
    } else {
        Outcome::Unable(message)
    }
}

fn explain_exec_error(errno: i32, program: &Text) -> String {
    const REMEDY: &str =
        "ship it with `--software`, or with `-i`, or list its folder in this node's sandbox.expose";
    match errno {
        libc::ENOENT if program.contains(&b'/') => {
            format!("it, or the interpreter that it names, does not exist for the task; {REMEDY}")
        }
        libc::ENOENT => format!("no such program is in the task's PATH; {REMEDY}"),
        libc::EACCES => "it is not an executable file".into(),
        _ => io::Error::from_raw_os_error(errno).to_string(),
    }
}

fn over_limit(limit: Limit, limits: &Limits) -> Outcome {
    match limit {
        Limit::Memory => {
            let memory = Size(limits.memory_bytes.unwrap_or_default());
            let message = format!("it used more than its {memory} of memory; raise --memory");
            Outcome::failed(FailureKind::OutOfMemory, message)
        }
        Limit::Disk => {
            let disk = Size(limits.disk_bytes.unwrap_or_default());
            Outcome::failed(
                FailureKind::OutOfDisk,
                format!("it used more than its {disk} of disk; raise --disk"),
            )
        }
        Limit::FreeDisk => Outcome::Unable("the disk became full while it wrote".into()),
        Limit::Time => {
            let time = Span(limits.time.unwrap_or_default());
            Outcome::failed(
                FailureKind::OutOfTime,
                format!("it ran for longer than its {time}; raise --time"),
            )
        }
        Limit::Processes => {
            let message = format!(
                "it had more than {} processes and threads; raise the node's sandbox.max_processes",
                limits.processes
            );
            Outcome::failed(FailureKind::TooManyProcesses, message)
        }
        Limit::PrintedBytes => {
            let message = format!(
                "it printed more than {}, and its output is cut there; write to a file and name it with `-o`, \
                 or raise the node's sandbox.max_output",
                Size(limits.printed_bytes)
            );
            Outcome::failed(FailureKind::TooMuchOutput, message)
        }
    }
}
