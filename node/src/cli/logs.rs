//! `troc logs`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use troc_cache::Restorer;
use troc_model::{JobId, Plan, TaskNumber};

use super::client::{self, Client};
use super::jobs::JobName;
use super::print::{self, note};
use super::{Context, Succeeded, task_report};
use crate::api::{JobStatus, Log, ResultsPage, State, TaskResult, TaskStatus, Timeline};
use crate::failure::{Failure, refuse};

const PACE: Duration = Duration::from_millis(250);
/// How many tasks are followed at once. What another prints is shown when its turn comes, or when it ends.
const MAX_FOLLOWED: usize = 64;
/// A longer line is broken, when it has to wait for its end.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    job: JobName,
    /// A task's number, from 1 [default: all]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    task: Option<TaskNumber>,
    /// Go on printing until the task or the job has ended. Lines of several tasks start with [N]
    #[arg(short, long)]
    follow: bool,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Succeeded> {
    let client = context.node()?;
    let (job, plan) = args.job.with_plan(&client)?;
    client.read_blobs_of(job.id);
    if args.task > Some(job.total) {
        refuse!("job {} has only {}", job.id, print::count(job.total, "task"));
    }
    let is_tagged = args.follow && args.task.is_none() && job.total > 1;
    let mut reader =
        Reader { context, client: &client, id: job.id, plan: &plan, is_tagged, tails: BTreeMap::new() };
    match args.task {
        Some(task) => reader.one(task, args.follow),
        None => reader.all(&job, args.follow).map(|()| true),
    }
}

struct Reader<'a> {
    context: &'a Context,
    client: &'a Client,
    id: JobId,
    plan: &'a Plan,
    is_tagged: bool,
    /// The attempt that is followed, with its stdout and stderr.
    tails: BTreeMap<TaskNumber, (u32, [Tail; 2])>,
}

impl Reader<'_> {
    fn one(&mut self, task: TaskNumber, follows: bool) -> Result<Succeeded> {
        loop {
            let status: TaskStatus = self.client.get(&format!("/jobs/{}/tasks/{task}", self.id))?;
            match (status.result, status.state) {
                (Some(result), _) => return self.ended(&result).map(|()| true),
                (None, State::Running) => self.running(Some(task))?,
                (None, State::Queued) if follows => {}
                (None, state) => {
                    note!(
                        "task {task} has no result, as it {} {state}",
                        if state.has_ended() { "was" } else { "is" }
                    );
                    return Ok(false);
                }
            }
            if !follows {
                note!("task {task} is still running; --follow prints the rest");
                return Ok(true);
            }
            std::thread::sleep(PACE);
        }
    }

    fn all(&mut self, job: &JobStatus, follows: bool) -> Result<()> {
        let (follows, mut after) = (follows && !job.state.has_ended(), 0);
        loop {
            let order = if follows { "ended" } else { "task" };
            let page: ResultsPage =
                self.client.get(&format!("/jobs/{}/results?order={order}&after={after}", self.id))?;
            for result in &page.results {
                after = if follows { result.seq } else { result.task };
                self.ended(result)?;
            }
            if page.more {
                continue;
            }
            if page.job.state.has_ended() || !follows {
                if !page.job.state.has_ended() {
                    note!("the job has not ended; --follow prints the rest as it comes");
                }
                return self
                    .tails
                    .values_mut()
                    .flat_map(|(_, tails)| tails)
                    .try_for_each(|tail| Ok(tail.end()?));
            }
            self.running(None)?;
            std::thread::sleep(PACE);
        }
    }

    /// The tails of an attempt. Those of an earlier one end.
    fn tails(&mut self, task: TaskNumber, attempt: u32) -> Result<&mut [Tail; 2]> {
        let tag = if self.is_tagged { format!("[{task}] ") } else { String::new() };
        let new = || {
            (
                attempt,
                [Log::Stdout, Log::Stderr].map(|log| Tail {
                    log,
                    tag: tag.clone(),
                    seen: 0,
                    line: Vec::new(),
                }),
            )
        };
        let entry = self.tails.entry(task).or_insert_with(new);
        if entry.0 != attempt {
            entry.1.iter_mut().try_for_each(Tail::end)?;
            note!("task {task} starts again, as attempt {attempt}");
            *entry = new();
        }
        Ok(&mut entry.1)
    }

    fn running(&mut self, only: Option<TaskNumber>) -> Result<()> {
        if self.context.json {
            return Ok(());
        }
        let timeline: Timeline = self.client.get(&format!("/jobs/{}/timeline?limit=0", self.id))?;
        let mut attempts = BTreeMap::new();
        // Of two runs of a task, the one that is followed already stays so.
        for run in timeline.running.iter().filter(|run| only.is_none_or(|task| task == run.task)) {
            let is_followed = self.tails.get(&run.task).is_some_and(|(attempt, _)| *attempt == run.attempt);
            let attempt = attempts.entry(run.task).or_insert(run.attempt);
            *attempt = if is_followed { run.attempt } else { *attempt };
        }
        for (task, attempt) in attempts.into_iter().take(MAX_FOLLOWED) {
            match self.catch_up(task, attempt) {
                // Its node is lost, and the task will run again.
                Err(error)
                    if !client::was_interrupted()
                        && matches!(error.downcast_ref(), Some(Failure::Unreachable(_))) => {}
                read => read?,
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, task: TaskNumber, attempt: u32) -> Result<()> {
        let (client, id) = (self.client, self.id);
        for tail in self.tails(task, attempt)? {
            // A running task's log comes in parts. One that prints without end must not keep the others waiting.
            for _ in 0..64 {
                let seen = tail.seen;
                client.download(
                    &format!("/jobs/{id}/tasks/{task}/{}?attempt={attempt}&offset={seen}", tail.log),
                    tail,
                )?;
                if tail.seen - seen < MAX_LINE_BYTES as u64 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn ended(&mut self, result: &TaskResult) -> Result<()> {
        let TaskResult { task, attempt, report, .. } = result;
        if self.tails.contains_key(task) {
            self.catch_up(*task, *attempt)?;
        } else if self.is_tagged && !self.context.json {
            let mut restorer = Restorer::new(self.client);
            for (tail, log) in self.tails(*task, *attempt)?.iter_mut().zip([&report.stdout, &report.stderr]) {
                restorer.write(log, tail)?;
            }
        } else {
            return task_report::show(self.context, self.client, self.plan, result);
        }
        self.tails
            .remove(task)
            .into_iter()
            .flat_map(|(_, tails)| tails)
            .try_for_each(|mut tail| tail.end())?;
        task_report::note_failure(self.plan, result);
        Ok(())
    }
}

/// Passes on one log as it grows. With a tag, it passes on whole lines that start with that.
struct Tail {
    log: Log,
    tag: String,
    seen: u64,
    line: Vec<u8>,
}

impl Tail {
    fn print(&self, bytes: &[u8]) -> io::Result<()> {
        match self.log {
            Log::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Log::Stderr => io::stderr().write_all(bytes),
        }
    }

    /// Prints the line that has begun.
    fn end(&mut self) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            return Ok(());
        }
        self.print(&[self.tag.as_bytes(), line.strip_suffix(b"\n").unwrap_or(&line), b"\n"].concat())
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.seen += bytes.len() as u64;
        if self.tag.is_empty() {
            return self.print(bytes).map(|()| bytes.len());
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") || self.line.len() > MAX_LINE_BYTES {
                self.end()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
