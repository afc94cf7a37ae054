//! Printing the result of a task that has ended.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use troc_cache::Restorer;
use troc_client::internal::api::{State, TaskResult, TaskUsage};
use troc_client::internal::{BlobSource, Client, printable};
use troc_model::internal::JobPlan;
use troc_model::{Content, JobId, NodeId, Outcome, TaskNumber, Text};

use super::Context;
use super::print::{self, note};
use crate::services::runs::{NODE_LACKS, NOTE_START};

/// `--json` prints at most this much of a task's stdout, and of its stderr.
const MAX_JSON_LOG_BYTES: usize = 1 << 20;

/// Prints the results of one job's tasks.
pub(super) struct TaskPrinter<'a> {
    json: bool,
    job: JobId,
    blobs: BlobSource<'a>,
    /// The notes of tasks' nodes that the user has seen, such as of a locale that a node lacks.
    printed_notes: RefCell<HashSet<Text>>,
}

impl<'a> TaskPrinter<'a> {
    pub(super) fn new(context: &Context, client: &'a Client, job: JobId) -> Self {
        Self { json: context.json, job, blobs: client.job_blobs(job), printed_notes: RefCell::default() }
    }

    /// Prints a task's whole stdout, then its whole stderr, and then why it failed if it did.
    pub(super) fn print(&self, plan: &JobPlan, result: &TaskResult, write_error: Option<&str>) -> Result<()> {
        if self.json {
            return print::json(&TaskLine { write_error, ..self.json_line(plan, result)? });
        }
        let report = &result.report;
        let mut restorer = Restorer::new(&self.blobs);
        let mut stdout = io::stdout().lock();
        restorer.write(&report.stdout, &mut stdout)?;
        stdout.flush()?;
        if !self.is_repeated_note(&report.stderr) {
            restorer.write(&report.stderr, &mut io::stderr().lock())?;
        }
        let ends_mid_line =
            matches!(&report.stderr, Content::Inline(text) if text.last().is_some_and(|&last| last != b'\n'));
        if ends_mid_line && !report.outcome.is_success() {
            writeln!(io::stderr())?;
        }
        note_if_failed(plan, result);
        Ok(())
    }

    /// Whether a task's stderr has nothing but notes of what its node lacks, which have been printed for an earlier
    /// task. A node adds the same note to each task that it runs.
    fn is_repeated_note(&self, stderr: &Content) -> bool {
        let Content::Inline(text) = stderr else { return false };
        let is_note =
            |line: &str| line.strip_prefix(NOTE_START).is_some_and(|note| note.starts_with(NODE_LACKS));
        text.to_string().lines().all(is_note) && !self.printed_notes.borrow_mut().insert(text.clone())
    }

    /// Prints what a task's node has added to a short stderr, for a user who is not shown that stderr.
    pub(super) fn print_new_notes(&self, result: &TaskResult) {
        let Content::Inline(stderr) = &result.report.stderr else { return };
        for line in stderr.to_string().lines().filter_map(|line| line.strip_prefix(NOTE_START)) {
            if self.printed_notes.borrow_mut().insert(line.into()) {
                note!("{}", printable(line));
            }
        }
    }

    fn json_line<'r>(&self, plan: &'r JobPlan, result: &'r TaskResult) -> Result<TaskLine<'r>> {
        let report = &result.report;
        Ok(TaskLine {
            job: self.job,
            task: result.task,
            step: plan.step_of(result.task),
            values: plan.values(result.task),
            state: State::of(report),
            exit_code: if let Outcome::Exited(code) = report.outcome { Some(code) } else { None },
            error: (!report.outcome.is_success()).then(|| report.outcome.to_string()),
            node: &result.node,
            node_id: result.node_id,
            dissenters: &result.dissenters,
            attempt: result.attempt,
            elapsed_ms: report.elapsed_ms,
            usage: result.usage,
            reused_from: result.reused_from,
            stdout: self.start_of_log(&report.stdout)?,
            stdout_bytes: report.stdout.size(),
            stderr: self.start_of_log(&report.stderr)?,
            stderr_bytes: report.stderr.size(),
            write_error: None,
        })
    }

    fn start_of_log(&self, log: &Content) -> Result<Text> {
        let mut start = TruncatingBuffer(Vec::new());
        Restorer::new(&self.blobs).write(log, &mut start)?;
        Ok(Text(start.0))
    }
}

pub(super) fn note_if_failed(plan: &JobPlan, TaskResult { task, report, node, .. }: &TaskResult) {
    if !report.outcome.is_success() {
        note!("{} failed on {node}: {}", printable(plan.name_of(*task)), printable(&report.outcome));
    }
}

/// What `--json` prints for one task.
#[derive(Serialize)]
struct TaskLine<'a> {
    job: JobId,
    task: TaskNumber,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<&'a str>,
    values: Vec<Text>,
    state: State,
    exit_code: Option<i32>,
    error: Option<String>,
    node: &'a str,
    node_id: NodeId,
    dissenters: &'a [String],
    attempt: u32,
    elapsed_ms: u64,
    #[serde(flatten)]
    usage: TaskUsage,
    #[serde(skip_serializing_if = "Option::is_none")]
    reused_from: Option<JobId>,
    stdout: Text,
    stdout_bytes: u64,
    stderr: Text,
    stderr_bytes: u64,
    /// Why the task's files could not be written here.
    #[serde(skip_serializing_if = "Option::is_none")]
    write_error: Option<&'a str>,
}

/// Keeps the first [`MAX_JSON_LOG_BYTES`] that are written to it, and discards the rest.
struct TruncatingBuffer(Vec<u8>);

impl Write for TruncatingBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(MAX_JSON_LOG_BYTES - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
