//! The commands that list jobs, show one, wait for it, cancel it, retry it or forget it.

use std::fmt::{self, Display};

use anyhow::Result;
use troc_client::internal::api::{JobStatus, Order, ResultsPage, ResultsQuery, State};

use super::print::{self, count, note};
use super::progress::JobProgress;
use super::{Context, Succeeded};

/// `troc status` shows at most this many failed tasks, and this many nodes that are left out.
const MAX_PROBLEMS_SHOWN: usize = 5;
/// A list of jobs shows this many characters of each command.
const MAX_COMMAND_CHARS: usize = 60;

#[derive(clap::Args)]
pub(super) struct JobName {
    /// A job's id, its name, or `last`
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: String,
}

impl Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.fmt(f)
    }
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Forget a job that has ended, and free its inputs and results
    Rm(JobName),
}

pub(super) fn remove(context: &Context, job: &JobName) -> Result<Succeeded> {
    let job = context.connect_or_restart()?.remove_job(job)?;
    context.confirm(&job, format!("forgot job {}", job.id))?;
    Ok(true)
}

pub(super) fn list(context: &Context) -> Result<Succeeded> {
    let jobs = context.connect_or_restart()?.all_jobs()?;
    let header = ["ID", "NAME", "STATE", "DONE", "SUBMITTED", "COMMAND"];
    context.list(&jobs, "there are no jobs", header, job_row)?;
    Ok(true)
}

pub(super) fn list_site(context: &Context) -> Result<Succeeded> {
    let jobs = context.connect_or_restart()?.site_jobs()?;
    let header = ["ID", "NAME", "OWNER", "STATE", "DONE", "SUBMITTED", "COMMAND"];
    context.list(&jobs, "no live node of this site has a job", header, |listed| {
        let [id, name, state, done, submitted, command] = job_row(&listed.job);
        [id, name, listed.owner.clone(), state, done, submitted, command]
    })?;
    Ok(true)
}

fn job_row(job: &JobStatus) -> [String; 6] {
    [
        job.id.to_string(),
        job.name.clone().unwrap_or_default(),
        job.state.to_string(),
        format!("{}/{}", job.tasks.done(), job.total),
        job.submitted.clone(),
        job.command.chars().take(MAX_COMMAND_CHARS).collect(),
    ]
}

pub(super) fn status(context: &Context, job: &JobName) -> Result<Succeeded> {
    let only_failed = ResultsQuery { order: Order::Task, failed: true, ..ResultsQuery::default() };
    let ResultsPage { job, results: failures, .. } =
        context.connect_or_restart()?.results(job, only_failed)?;
    let mut fields = vec![("job", job.id.to_string())];
    if let Some(name) = &job.name {
        fields.push(("name", name.clone()));
    }
    let hint = if job.lacks_nodes { "; no node can take it, and `troc explain` says why" } else { "" };
    fields.extend([
        ("user", job.user.clone()),
        ("command", job.command.clone()),
        ("state", format!("{}{hint}", job.state)),
        ("tasks", job.tasks.to_string()),
        ("submitted", job.submitted.clone()),
    ]);
    if let Some(date) = &job.ended {
        fields.push(("ended", date.clone()));
    }
    if let Some(why) = &job.held {
        fields.push(("held", why.clone()));
    }
    for left_out in job.left_out.iter().take(MAX_PROBLEMS_SHOWN) {
        fields.push(("left out", format!("{}: {}", left_out.node, left_out.reason)));
    }
    for result in failures.iter().take(MAX_PROBLEMS_SHOWN) {
        fields
            .push(("failed", format!("task {} on {}: {}", result.task, result.node, result.report.outcome)));
    }
    context.report(&job, || print::fields(fields))?;
    Ok(true)
}

pub(super) fn wait(context: &Context, job: &JobName) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let mut progress = JobProgress::new();
    let job = client.wait_for_end(job, |status| progress.update(&client, status))?;
    drop(progress);
    if context.json {
        print::json(&job)?;
    }
    Ok(note_unless_succeeded(&job))
}

/// Gives whether a job that has ended succeeded. If it did not, this tells the user what to do next.
pub(super) fn note_unless_succeeded(job: &JobStatus) -> Succeeded {
    let JobStatus { id, state, tasks, .. } = job;
    if *state != State::Succeeded {
        note!("job {id}: {tasks}; see `troc logs {id} [TASK]`, or run the rest again with `troc retry {id}`");
    }
    *state == State::Succeeded
}

pub(super) fn cancel(context: &Context, job: &JobName) -> Result<Succeeded> {
    let job = context.connect_or_restart()?.cancel(job)?;
    let effect = if job.state == State::Canceled { "is canceled" } else { "had ended already" };
    context.confirm(&job, format!("job {} {effect}: {}", job.id, job.tasks))?;
    Ok(true)
}

pub(super) fn retry(context: &Context, job: &JobName) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let JobStatus { id, tasks: before, .. } = client.job(job)?;
    let job = client.retry(id)?;
    let damaged = before.succeeded.saturating_sub(job.tasks.succeeded);
    let effect = match before.failed + before.canceled + damaged {
        0 => format!("no task of job {id} failed or was canceled"),
        retried => format!("running {} again; `troc results {id}` collects the job", count(retried, "task")),
    };
    context.confirm(&job, effect)?;
    Ok(true)
}
