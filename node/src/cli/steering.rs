//! The commands that change a job: `cancel`, `retry`, `update`, `hold`, `release` and `close`.

use anyhow::Result;
use troc_client::internal::api::{ChosenTasks, JobStatus, Retry, State, Update};
use troc_model::TaskNumber;
use troc_model::internal::Limits;

use super::jobs::JobName;
use super::limit_args::LimitArgs;
use super::print::count;
use super::{Context, Succeeded};
use crate::failure::refuse;

#[derive(clap::Args)]
pub(super) struct ChosenTaskArgs {
    #[command(flatten)]
    job: JobName,
    /// Tasks' numbers, or ranges like 5-9 [default: all]
    #[arg(value_name = "TASK", value_parser = parse_tasks, value_delimiter = ',')]
    tasks: Vec<[TaskNumber; 2]>,
}

#[derive(clap::Args)]
pub(super) struct RetryArgs {
    #[command(flatten)]
    chosen: ChosenTaskArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
pub(super) struct UpdateArgs {
    #[command(flatten)]
    job: JobName,
    #[command(flatten)]
    limits: LimitArgs,
    /// Among this site's jobs, one with a higher priority is served first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N")]
    max_running: Option<u64>,
}

/// Reads a task's number or a range of them, and gives the first and the last.
fn parse_tasks(text: &str) -> Result<[TaskNumber; 2], &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok([first, last]),
        _ => Err("expected a task's number, from 1, or a range like 5-9"),
    }
}

pub(super) fn cancel(context: &Context, ChosenTaskArgs { job, tasks }: ChosenTaskArgs) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    if tasks.is_empty() {
        let job = client.cancel(job)?;
        let effect = if job.state == State::Canceled { "is canceled" } else { "had ended already" };
        context.confirm(&job, format!("job {} {effect}: {}", job.id, job.tasks))?;
        return Ok(true);
    }
    let answer = client.cancel_tasks(client.job(job)?.id, &ChosenTasks { tasks })?;
    let effect = match answer.changed {
        0 => "those tasks had ended already".into(),
        canceled => format!("canceled {}", count(canceled, "task")),
    };
    context.confirm(&answer, format!("{effect}; job {}: {}", answer.job.id, answer.job.tasks))?;
    Ok(true)
}

pub(super) fn retry(context: &Context, RetryArgs { chosen, limits }: RetryArgs) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let JobStatus { id, tasks: before, state, .. } = client.job(&chosen.job)?;
    let retry = Retry { tasks: chosen.tasks, limits: limits.into() };
    // A node of the first release has only the plain route, which does not count the tasks.
    let (job, retried) = if retry.tasks.is_empty() && retry.limits.is_empty() && state != State::Skipped {
        let job = client.retry(id)?;
        let damaged = before.succeeded.saturating_sub(job.tasks.succeeded);
        (job, before.failed + before.canceled + damaged)
    } else {
        client.retry_tasks(id, &retry).map(|answer| (answer.job, answer.changed))?
    };
    let effect = match retried {
        0 if retry.tasks.is_empty() => format!("no task of job {id} failed or was canceled"),
        0 => format!("none of those tasks of job {id} failed or was canceled"),
        _ => {
            let overwrite = if job.has_batches { " --overwrite" } else { "" };
            format!(
                "running {} again; `troc results {id}{overwrite}` collects the job",
                count(retried, "task")
            )
        }
    };
    context.confirm(&job, effect)?;
    Ok(true)
}

pub(super) fn update(
    context: &Context,
    UpdateArgs { job, limits, priority, max_running }: UpdateArgs,
) -> Result<Succeeded> {
    let update = Update { limits: Limits::from(limits), priority, max_running };
    if update == Update::default() {
        refuse!("say what to change: --cpus, --memory, --disk, --time, --priority or --max-running");
    }
    let client = context.connect_or_restart()?;
    let job = client.update(client.job(job)?.id, &update)?;
    let keeps_limits = !update.limits.is_empty() && job.tasks.running > 0;
    let rest = if keeps_limits {
        "; tasks that run keep their limits, and run again if they hit one that you raised"
    } else {
        ""
    };
    context.confirm(&job, format!("updated job {}{rest}", job.id))?;
    Ok(true)
}

pub(super) fn set_held(context: &Context, job: &JobName, is_held: bool) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let job = client.set_held(client.job(job)?.id, is_held)?;
    let id = job.id;
    let effect = if is_held {
        format!("starts no further task until `troc release {id}`")
    } else {
        "is released".into()
    };
    context.confirm(&job, format!("job {id} {effect}: {}", job.tasks))?;
    Ok(true)
}

pub(super) fn close(context: &Context, job: &JobName) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let job = client.close(client.job(job)?.id)?;
    context.confirm(&job, format!("job {} is closed, with {}", job.id, count(job.total, "task")))?;
    Ok(true)
}
