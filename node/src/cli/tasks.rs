//! `troc tasks`.

use std::time::SystemTime;

use anyhow::Result;
use troc_client::internal::api::{TaskStatus, TasksQuery};
use troc_model::Text;
use troc_model::internal::shell_line;
use troc_model::units::Size;

use super::jobs::JobName;
use super::print::{self, duration, note};
use super::{Context, Succeeded};

const HEADER: [&str; 8] = ["TASK", "STATE", "NODE", "TIME", "CPU", "MEMORY", "VALUES", "ERROR"];
/// A longer list is printed as several tables, so that it need not be held in memory.
const ROWS_PER_TABLE: usize = 10_000;
/// A task without values is shown by this many characters of its command.
const MAX_COMMAND_CHARS: usize = 60;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    job: JobName,
    /// List the tasks that run
    #[arg(long)]
    running: bool,
    /// List the tasks that have failed
    #[arg(long)]
    failed: bool,
}

pub(super) fn list(context: &Context, args: &Args) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let job = client.job(&args.job)?;
    let mut query = TasksQuery { after: 0, running: args.running, failed: args.failed };
    let mut rows = Vec::new();
    loop {
        let page = client.tasks(job.id, query)?;
        if context.json {
            page.iter().try_for_each(print::json)?;
        } else {
            rows.extend(page.iter().map(|task| row(task, job.has_batches)));
        }
        if rows.len() >= ROWS_PER_TABLE || page.is_empty() && !rows.is_empty() {
            print::table_with_header(HEADER, rows.drain(..))?;
        }
        let Some(last) = page.last() else { break };
        query.after = last.task;
    }
    if query.after == 0 && !context.json {
        note!("job {} has no such tasks", job.id);
    }
    Ok(true)
}

fn row(task: &TaskStatus, has_batches: bool) -> [String; 8] {
    let [mut node, mut time, mut cpu, mut memory, mut error] = Default::default();
    let mut state = task.state.to_string();
    if let Some(result) = &task.result {
        (node, time) = (result.node.clone(), duration(result.report.elapsed_ms));
        cpu = result.usage.cpu_ms.map(duration).unwrap_or_default();
        memory = result.usage.peak_memory_bytes.map(|bytes| Size(bytes).to_string()).unwrap_or_default();
        if !result.report.outcome.is_success() {
            error = result.report.outcome.to_string();
        } else if result.reused_from.is_some() {
            state = "reused".into();
        }
    } else if let Some(run) = &task.running {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        (node, time) = (run.node.clone(), duration(now_ms.saturating_sub(run.started_ms)));
    }
    [task.task.to_string(), state, node, time, cpu, memory, describe(task, has_batches), error]
}

/// A task's step and its values. Its command stands in for those if it has neither, or is of an open job.
fn describe(task: &TaskStatus, has_batches: bool) -> String {
    let quoted = |words: &[Text]| shell_line(words).to_string();
    match (&task.step, task.values.is_empty()) {
        (Some(step), true) => step.clone(),
        (Some(step), false) => format!("{step}: {}", quoted(&task.values)),
        (None, false) if !has_batches => quoted(&task.values),
        (None, _) => quoted(&task.command).chars().take(MAX_COMMAND_CHARS).collect(),
    }
}
