//! Bringing a job's results to the user: `troc results`, `troc logs`, and the second half of `troc run`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use troc_cache::Restorer;
use troc_model::{Content, JobId, NodeId, Outcome, Plan, TaskNumber, Text};

use super::client::{self, Client};
use super::jobs::{self, JobName};
use super::landing::Landing;
use super::print::{self, note, plain};
use super::progress::JobProgress;
use super::{Context, Succeeded, precheck};
use crate::api::{JobStatus, ResultsPage, State, TaskResult};
use crate::failure::refuse;

/// Asking no more often than this keeps the client's share of the processor small.
const PACE: Duration = Duration::from_millis(20);
/// How much of a task's stdout or stderr `--json` holds.
const MAX_JSON_LOG_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(super) struct CollectArgs {
    /// Print in task order, rather than as tasks end
    #[arg(short, long)]
    keep_order: bool,
    /// Replace outputs that exist already
    #[arg(long)]
    overwrite: bool,
}

impl CollectArgs {
    pub(super) fn check(&self, plan: &Plan) -> Result<()> {
        if self.overwrite { Ok(()) } else { precheck::outputs_are_free(plan) }
    }
}

fn job_and_plan(client: &Client, job: &JobName) -> Result<(JobStatus, Plan)> {
    let job: JobStatus = client.get(&job.path())?;
    let plan = Plan::new(client.get(&format!("/jobs/{}/spec", job.id))?)?;
    Ok((job, plan))
}

pub(super) fn results(context: &Context, job: &JobName, options: &CollectArgs) -> Result<Succeeded> {
    let client = context.node()?;
    let (job, plan) = job_and_plan(&client, job)?;
    options.check(&plan)?;
    collect(context, &client, job.id, &plan, options)
}

/// Prints and lands each result as it comes, until the job has ended.
pub(super) fn collect(
    context: &Context,
    client: &Client,
    id: JobId,
    plan: &Plan,
    options: &CollectArgs,
) -> Result<Succeeded> {
    client.read_blobs_of(id);
    let (mut landing, mut progress) = (Landing::new(client, options.overwrite), JobProgress::new());
    let (order, mut after, mut all_landed) = (if options.keep_order { "task" } else { "ended" }, 0, true);
    let mut follow = || loop {
        let asked = Instant::now();
        let page: ResultsPage =
            client.get(&format!("/jobs/{id}/results?order={order}&after={after}&wait=true"))?;
        progress.update(client, &page.job)?;
        for result in &page.results {
            let TaskResult { seq, task, ref report, .. } = *result;
            after = if options.keep_order { task } else { seq };
            if let Some(tree) = &report.outputs
                && let Err(error) = landing.land(task, &plan.outputs(task), tree)
            {
                if client::was_interrupted() {
                    return Err(error);
                }
                all_landed = false;
                progress.bar.suspend(|| note!("task {task}: {}", plain(format!("{error:#}"))));
            }
            if !result.dissenters.is_empty() {
                let others = plain(result.dissenters.join(" and "));
                progress.bar.suspend(|| {
                    note!("warning: task {task} got another result on {others}, which was outvoted")
                });
            }
            if context.json
                || !report.outcome.is_success()
                || report.stdout.size() > 0
                || report.stderr.size() > 0
            {
                progress.bar.suspend(|| show(context, client, plan, result))?;
            }
        }
        match (page.more, page.job.state.has_ended()) {
            (true, _) => {}
            (false, true) => return Ok(page.job),
            (false, false) => std::thread::sleep(PACE.saturating_sub(asked.elapsed())),
        }
    };
    let job = follow();
    drop(progress);
    if let Some(path) = &landing.shared {
        note!(
            "warning: several tasks returned {}, so each file has its task's number as a suffix",
            plain(path.display())
        );
    }
    for error in landing.finish() {
        all_landed = false;
        note!("{}", plain(format!("{error:#}")));
    }
    let succeeded = jobs::conclude(&job?);
    if !all_landed {
        note!("some outputs were not written; the node keeps them for `troc results {id}`");
    }
    Ok(succeeded && all_landed)
}

pub(super) fn logs(context: &Context, job: &JobName, only: Option<TaskNumber>) -> Result<Succeeded> {
    let client = context.node()?;
    let (job, plan) = job_and_plan(&client, job)?;
    client.read_blobs_of(job.id);
    let page =
        |after| client.get::<ResultsPage>(&format!("/jobs/{}/results?order=task&after={after}", job.id));
    if let Some(task) = only {
        if task > job.total {
            refuse!("job {} has only {}", job.id, print::count(job.total, "task"));
        }
        let Some(result) = page(task - 1)?.results.into_iter().find(|result| result.task == task) else {
            note!(
                "task {task} has no logs, as it {}",
                if job.state.has_ended() { "was canceled" } else { "has not ended" }
            );
            return Ok(false);
        };
        return show(context, &client, &plan, &result).map(|()| true);
    }
    let mut results = page(0)?.results;
    while let Some(last) = results.last() {
        results.iter().try_for_each(|result| show(context, &client, &plan, result))?;
        results = page(last.task)?.results;
    }
    Ok(true)
}

/// Prints a task's stdout and stderr, each whole, and why it failed if it did.
fn show(context: &Context, client: &Client, plan: &Plan, result: &TaskResult) -> Result<()> {
    let TaskResult { task, report, node, .. } = result;
    if context.json {
        return print::json(&TaskLine::new(client, plan, result)?);
    }
    let (mut restorer, mut stdout) = (Restorer::new(client), io::stdout().lock());
    restorer.write(&report.stdout, &mut stdout)?;
    stdout.flush()?;
    restorer.write(&report.stderr, &mut io::stderr().lock())?;
    if !report.outcome.is_success() {
        if matches!(&report.stderr, Content::Inline(text) if text.last().is_some_and(|&last| last != b'\n')) {
            writeln!(io::stderr())?;
        }
        let values: Vec<String> = plan.values(*task).iter().map(|value| plain(value.shell_word())).collect();
        let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(" ")) };
        note!("task {task}{values} failed on {node}: {}", plain(&report.outcome));
    }
    Ok(())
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
