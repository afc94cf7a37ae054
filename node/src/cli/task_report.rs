//! Printing what came of one task.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use troc_cache::Restorer;
use troc_model::{Content, NodeId, Outcome, Plan, TaskNumber, Text};

use super::Context;
use super::client::Client;
use super::print::{self, note, plain};
use crate::api::{State, TaskResult};

/// How much of a task's stdout or stderr `--json` holds.
const MAX_JSON_LOG_BYTES: usize = 1 << 20;

/// Prints a task's stdout and stderr, each whole, and why it failed if it did.
pub(super) fn show(context: &Context, client: &Client, plan: &Plan, result: &TaskResult) -> Result<()> {
    let report = &result.report;
    if context.json {
        return print::json(&TaskLine::new(client, plan, result)?);
    }
    let (mut restorer, mut stdout) = (Restorer::new(client), io::stdout().lock());
    restorer.write(&report.stdout, &mut stdout)?;
    stdout.flush()?;
    restorer.write(&report.stderr, &mut io::stderr().lock())?;
    let is_open =
        matches!(&report.stderr, Content::Inline(text) if text.last().is_some_and(|&last| last != b'\n'));
    if is_open && !report.outcome.is_success() {
        writeln!(io::stderr())?;
    }
    note_failure(plan, result);
    Ok(())
}

pub(super) fn note_failure(plan: &Plan, TaskResult { task, report, node, .. }: &TaskResult) {
    if !report.outcome.is_success() {
        let values: Vec<String> = plan.values(*task).iter().map(|value| plain(value.shell_word())).collect();
        let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(" ")) };
        note!("task {task}{values} failed on {node}: {}", plain(&report.outcome));
    }
}

/// What `--json` prints for one task.
#[derive(Serialize)]
struct TaskLine<'a> {
    task: TaskNumber,
    values: Vec<Text>,
    state: State,
    exit_code: Option<i32>,
    error: Option<String>,
    node: &'a str,
    node_id: NodeId,
    dissenters: &'a [String],
    attempt: u32,
    elapsed_ms: u64,
    stdout: Text,
    stdout_bytes: u64,
    stderr: Text,
    stderr_bytes: u64,
}

impl<'a> TaskLine<'a> {
    fn new(client: &Client, plan: &Plan, result: &'a TaskResult) -> Result<Self> {
        let TaskResult { task, report, .. } = result;
        let start = |log: &Content| -> Result<Text> {
            let mut start = Start(Vec::new());
            Restorer::new(client).write(log, &mut start)?;
            Ok(Text(start.0))
        };
        Ok(Self {
            task: *task,
            values: plan.values(*task),
            state: State::of(report),
            exit_code: if let Outcome::Exited(code) = report.outcome { Some(code) } else { None },
            error: (!report.outcome.is_success()).then(|| report.outcome.to_string()),
            node: &result.node,
            node_id: result.node_id,
            dissenters: &result.dissenters,
            attempt: result.attempt,
            elapsed_ms: report.elapsed_ms,
            stdout: start(&report.stdout)?,
            stdout_bytes: report.stdout.size(),
            stderr: start(&report.stderr)?,
            stderr_bytes: report.stderr.size(),
        })
    }
}

/// Keeps the start of what is written to it.
struct Start(Vec<u8>);

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(MAX_JSON_LOG_BYTES - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
