//! The commands that list jobs, wait for one or forget it.

use std::fmt::{self, Display};

use anyhow::Result;
use troc_client::internal::Client;
use troc_client::internal::api::{JobStatus, PeerInfo, State};

use super::print::{self, note};
use super::progress::JobProgress;
use super::{Context, Succeeded};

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
    let client = context.connect_or_restart()?;
    let jobs = client.site_jobs()?;
    let header = ["ID", "NAME", "USER", "OWNER", "STATE", "DONE", "SUBMITTED", "COMMAND"];
    context.list(&jobs, "no live node of this site has a job", header, |listed| {
        let [id, name, state, done, submitted, command] = job_row(&listed.job);
        [id, name, listed.job.user.clone(), listed.owner.clone(), state, done, submitted, command]
    })?;
    if !context.json {
        note_machines_that_are_off(&client)?;
    }
    Ok(true)
}

fn note_machines_that_are_off(client: &Client) -> Result<()> {
    let own_site = client.node_status()?.site_id;
    let is_off = |peer: &PeerInfo| peer.gone.as_ref().is_some_and(|gone| gone.excluded.is_none());
    let off = client.all_peers()?.into_iter().filter(|peer| peer.site_id == own_site && is_off(peer));
    let names = Vec::from_iter(off.map(|peer| peer.name));
    if !names.is_empty() {
        note!("this lacks the jobs of machines that are off: {}", print::names(&names));
    }
    Ok(())
}

fn job_row(job: &JobStatus) -> [String; 6] {
    [
        job.id.to_string(),
        job.name.clone().unwrap_or_default(),
        state_of(job),
        format!("{}/{}", job.tasks.done(), job.total),
        job.submitted.clone(),
        job.command.chars().take(MAX_COMMAND_CHARS).collect(),
    ]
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
    if *state == State::Skipped {
        note!("job {id} was skipped, as a job that it comes after has not succeeded");
    } else if *state != State::Succeeded {
        note!("job {id}: {tasks}; see `troc logs {id} [TASK]`, or run the rest again with `troc retry {id}`");
    }
    *state == State::Succeeded
}

/// A job's state, with whether it is held or open.
pub(super) fn state_of(job: &JobStatus) -> String {
    format!(
        "{}{}{}",
        job.state,
        if job.held.is_some() { ", held" } else { "" },
        if job.open { ", open" } else { "" }
    )
}
