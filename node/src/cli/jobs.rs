//! The commands that look at or steer a job.

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use troc_model::Plan;

use super::client::Client;
use super::print::{self, count, note};
use super::progress::JobProgress;
use super::{Context, Succeeded};
use crate::api::{Explained, JobStatus, ResultsPage, SiteJob, State};

const FAILURES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub(super) struct JobName {
    /// A job's id, its name, or `last`
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: String,
}

impl JobName {
    pub(super) fn path(&self) -> String {
        format!("/jobs/{}", utf8_percent_encode(&self.job, NON_ALPHANUMERIC))
    }

    pub(super) fn with_plan(&self, client: &Client) -> Result<(JobStatus, Plan)> {
        let job: JobStatus = client.get(&self.path())?;
        let plan = Plan::new(client.get(&format!("/jobs/{}/spec", job.id))?)?;
        Ok((job, plan))
    }
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Forget a job that has ended, and free its inputs and results
    Rm(JobName),
}

pub(super) fn jobs(context: &Context, site: bool, command: Option<Command>) -> Result<Succeeded> {
    let client = context.node()?;
    if let Some(Command::Rm(job)) = command {
        let job: JobStatus = client.delete(&job.path())?;
        return context.confirm(&job, format!("forgot job {}", job.id)).map(|()| true);
    }
    let row = |job: &JobStatus| {
        let done = format!("{}/{}", job.tasks.done(), job.total);
        let (name, command) = (job.name.clone().unwrap_or_default(), job.command.chars().take(60).collect());
        [job.id.to_string(), name, job.state.to_string(), done, job.submitted.clone(), command]
    };
    if site {
        let jobs: Vec<SiteJob> = client.get("/site/jobs")?;
        let header = ["ID", "NAME", "OWNER", "STATE", "DONE", "SUBMITTED", "COMMAND"];
        context.list(&jobs, "no live node of this site has a job", header, |listed| {
            let [id, name, state, done, submitted, command] = row(&listed.job);
            [id, name, listed.owner.clone(), state, done, submitted, command]
        })?;
    } else {
        let jobs = client.get_all("/jobs", |job: &JobStatus| job.seq.to_string())?;
        let header = ["ID", "NAME", "STATE", "DONE", "SUBMITTED", "COMMAND"];
        context.list(&jobs, "there are no jobs", header, row)?;
    }
    Ok(true)
}

pub(super) fn status(context: &Context, job: &JobName) -> Result<Succeeded> {
    let ResultsPage { job, results, .. } =
        context.node()?.get(&format!("{}/results?order=task&failed=true", job.path()))?;
    let mut fields = vec![("job", job.id.to_string())];
    fields.extend(job.name.clone().map(|name| ("name", name)));
    let waits = if job.lacks_nodes { "; no node can take it, and `troc explain` says why" } else { "" };
    fields.extend([
        ("user", job.user.clone()),
        ("command", job.command.clone()),
        ("state", format!("{}{waits}", job.state)),
        ("tasks", job.tasks.to_string()),
        ("submitted", job.submitted.clone()),
    ]);
    fields.extend(job.ended.clone().map(|date| ("ended", date)));
    let left_out = job.left_out.iter().take(FAILURES_SHOWN);
    fields.extend(left_out.map(|entry| ("left out", format!("{}: {}", entry.node, entry.reason))));
    let failures = results.iter().take(FAILURES_SHOWN);
    fields
        .extend(failures.map(|r| ("failed", format!("task {} on {}: {}", r.task, r.node, r.report.outcome))));
    context.report(&job, || print::fields(fields))?;
    Ok(true)
}

pub(super) fn wait(context: &Context, job: &JobName) -> Result<Succeeded> {
    let (client, mut progress) = (context.node()?, JobProgress::new());
    let mut job: JobStatus = client.get(&job.path())?;
    while !job.state.has_ended() {
        progress.update(&client, &job)?;
        job = client.get(&format!("/jobs/{}?wait=true", job.id))?;
    }
    drop(progress);
    context.report(&job, || Ok(()))?;
    Ok(conclude(&job))
}

/// Says whether a job that has ended succeeded, and tells the user if not.
pub(super) fn conclude(job: &JobStatus) -> Succeeded {
    let JobStatus { id, state, tasks, .. } = job;
    if *state != State::Succeeded {
        note!("job {id}: {tasks}; see `troc logs {id} [TASK]`, or run the rest again with `troc retry {id}`");
    }
    *state == State::Succeeded
}

pub(super) fn cancel(context: &Context, job: &JobName) -> Result<Succeeded> {
    let job: JobStatus = context.node()?.post(&format!("{}/cancel", job.path()), &())?;
    let verdict = if job.state == State::Canceled { "is canceled" } else { "had ended already" };
    context.confirm(&job, format!("job {} {verdict}: {}", job.id, job.tasks))?;
    Ok(true)
}

pub(super) fn retry(context: &Context, job: &JobName) -> Result<Succeeded> {
    let client = context.node()?;
    let before: JobStatus = client.get(&job.path())?;
    let (id, again) = (before.id, before.tasks.failed + before.tasks.canceled);
    let job: JobStatus = client.post(&format!("/jobs/{id}/retry"), &())?;
    let verdict = match again {
        0 => format!("no task of job {id} failed or was canceled"),
        _ => format!("running {} again; `troc results {id}` collects the job", count(again, "task")),
    };
    context.confirm(&job, verdict)?;
    Ok(true)
}

pub(super) fn explain(context: &Context, job: &JobName, task: Option<u64>) -> Result<Succeeded> {
    let query = task.map(|task| format!("?task={task}")).unwrap_or_default();
    let explained: Explained = context.node()?.get(&format!("{}/explain{query}", job.path()))?;
    context.report(&explained, || {
        let task = task.map(|task| format!("task {task} of ")).unwrap_or_default();
        print::out!("{task}job {}: {}", explained.job, explained.state)?;
        for reason in &explained.reasons {
            print::out!("- {}", print::plain(&reason.text))?;
            reason.remedy.iter().try_for_each(|remedy| print::out!("  {remedy}"))?;
        }
        super::rules::print_assessments(&explained.assessments)
    })?;
    Ok(true)
}
