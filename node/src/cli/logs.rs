//! `troc logs`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use anyhow::Result;
use troc_cache::Restorer;
use troc_client::internal::api::{
    JobStatus, Limit, Log, LogQuery, Order, ResultsQuery, State, TaskResult, TimelineQuery,
};
use troc_client::internal::{Client, Error as ClientError, printable};
use troc_model::internal::JobPlan;
use troc_model::{JobId, TaskNumber};

use super::jobs::JobName;
use super::log_printer::LogPrinter;
use super::print::{self, note};
use super::task_report::{TaskPrinter, note_if_failed};
use super::{Context, Succeeded};
use crate::failure::refuse;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How many running tasks are followed at once. Another task's logs are printed when its turn comes, or when
/// it ends.
const MAX_TASKS_FOLLOWED: usize = 64;
/// A running task's log comes in parts. After this many, the other tasks get their turn.
const MAX_PARTS_PER_TURN: usize = 64;
/// A part that is shorter than this is taken to be all that the task has printed so far.
const FULL_PART_BYTES: u64 = 64 << 10;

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
    let client = context.connect_or_restart()?;
    let job = client.job(&args.job)?;
    let plan = client.plan(&job)?;
    if args.task.is_some_and(|task| task > job.total) {
        refuse!("job {} has only {}", job.id, print::count(job.total, "task"));
    }
    let mut logs = JobLogs {
        client: &client,
        job: job.id,
        json: context.json,
        task_printer: TaskPrinter::new(context, &client, job.id),
        plan,
        prefixes_lines: args.follow && args.task.is_none() && (job.total > 1 || job.open),
        followed: BTreeMap::new(),
    };
    match args.task {
        Some(task) => logs.print_one_task(task, args.follow),
        None => {
            logs.print_all_tasks(&job, args.follow)?;
            Ok(true)
        }
    }
}

/// One attempt at a task, whose logs have been printed in part.
struct FollowedRun {
    attempt: u32,
    stdout: LogPrinter,
    stderr: LogPrinter,
}

impl FollowedRun {
    fn new(attempt: u32, prefix: &str) -> Self {
        let stdout = LogPrinter::new(Log::Stdout, prefix.into());
        let stderr = LogPrinter::new(Log::Stderr, prefix.into());
        Self { attempt, stdout, stderr }
    }

    fn finish_lines(&mut self) -> io::Result<()> {
        self.stdout.finish_line()?;
        self.stderr.finish_line()
    }
}

/// Prints the logs of one job.
struct JobLogs<'a> {
    client: &'a Client,
    job: JobId,
    json: bool,
    task_printer: TaskPrinter<'a>,
    plan: JobPlan,
    /// Whether each line starts with the number of its task.
    prefixes_lines: bool,
    followed: BTreeMap<TaskNumber, FollowedRun>,
}

impl JobLogs<'_> {
    fn print_one_task(&mut self, task: TaskNumber, follow: bool) -> Result<Succeeded> {
        loop {
            let status = self.client.task(self.job, task)?;
            if let Some(result) = &status.result {
                self.print_ended_task(result)?;
                return Ok(true);
            }
            match status.state {
                State::Running => self.print_running_tasks(Some(task))?,
                State::Queued if follow => {}
                State::Canceled if self.print_canceled_logs(task)? => return Ok(true),
                state => {
                    let verb = if state.has_ended() { "was" } else { "is" };
                    note!("task {task} has no result, as it {verb} {state}");
                    return Ok(false);
                }
            }
            if !follow {
                note!("task {task} is still running; --follow prints the rest");
                return Ok(true);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn print_all_tasks(&mut self, job: &JobStatus, follow: bool) -> Result<()> {
        let follow = follow && !job.state.has_ended();
        let order = if follow { Order::Ended } else { Order::Task };
        let mut pages = self.client.result_pages(self.job, ResultsQuery { order, ..ResultsQuery::default() });
        loop {
            let page = pages.next_page()?;
            self.client.complete_plan(&page.job, &mut self.plan)?;
            for result in &page.results {
                self.print_ended_task(result)?;
            }
            if page.more {
                continue;
            }
            if page.job.state.has_ended() {
                if page.job.tasks.canceled > 0 && !self.json {
                    self.print_all_canceled_logs()?;
                }
                break;
            }
            if !follow {
                note!("the job has not ended; --follow prints the rest as it comes");
                break;
            }
            self.print_running_tasks(None)?;
            std::thread::sleep(POLL_INTERVAL);
        }
        for run in self.followed.values_mut() {
            run.finish_lines()?;
        }
        Ok(())
    }

    /// Prints what a canceled task had printed, and says whether it had started.
    fn print_canceled_logs(&mut self, task: TaskNumber) -> Result<bool> {
        let attempts = self.client.attempts(self.job, Some(task))?;
        let Some(canceled) = attempts.iter().rfind(|attempt| attempt.has_logs && !self.json) else {
            return Ok(false);
        };
        self.print_new_output(task, canceled.attempt)?;
        self.followed.remove(&task).iter_mut().try_for_each(FollowedRun::finish_lines)?;
        note!("task {task} was canceled on {}", printable(&canceled.node));
        Ok(true)
    }

    fn print_all_canceled_logs(&mut self) -> Result<()> {
        let attempts = self.client.attempts(self.job, None)?;
        for task in BTreeSet::from_iter(
            attempts.iter().filter(|attempt| attempt.has_logs).map(|attempt| attempt.task),
        ) {
            if self.client.task(self.job, task)?.state == State::Canceled {
                self.print_canceled_logs(task)?;
            }
        }
        Ok(())
    }

    /// Follows this attempt at a task from now on, in place of any other.
    fn follow(&mut self, task: TaskNumber, attempt: u32) -> io::Result<&mut FollowedRun> {
        let prefix = if self.prefixes_lines { format!("[{task}] ") } else { String::new() };
        let run = self.followed.entry(task).or_insert_with(|| FollowedRun::new(attempt, &prefix));
        if run.attempt != attempt {
            run.finish_lines()?;
            note!("task {task} starts again, as attempt {attempt}");
            *run = FollowedRun::new(attempt, &prefix);
        }
        Ok(run)
    }

    /// Prints what the running tasks, or only one of them, have added to their logs.
    fn print_running_tasks(&mut self, only: Option<TaskNumber>) -> Result<()> {
        if self.json {
            return Ok(());
        }
        let no_ended_tasks = TimelineQuery { after: None, limit: Some(Limit::ZERO) };
        let timeline = self.client.timeline(self.job, no_ended_tasks)?;
        let mut attempts = BTreeMap::new();
        for run in timeline.running.iter().filter(|run| only.is_none_or(|task| task == run.task)) {
            // If a task has two runs at once, the run that is followed already is preferred.
            let is_followed =
                self.followed.get(&run.task).is_some_and(|followed| followed.attempt == run.attempt);
            if is_followed || !attempts.contains_key(&run.task) {
                attempts.insert(run.task, run.attempt);
            }
        }
        for (task, attempt) in attempts.into_iter().take(MAX_TASKS_FOLLOWED) {
            match self.print_new_output(task, attempt) {
                // The task's node is lost, and the task will run again.
                Ok(()) | Err(ClientError::Unreachable(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn print_new_output(&mut self, task: TaskNumber, attempt: u32) -> Result<(), ClientError> {
        let client = self.client;
        let job = self.job;
        let run = self.follow(task, attempt)?;
        for printer in [&mut run.stdout, &mut run.stderr] {
            for _ in 0..MAX_PARTS_PER_TURN {
                let offset = printer.bytes_received();
                let query = LogQuery { offset, limit: None, attempt: Some(attempt) };
                client.download_log(job, task, printer.log(), query, printer)?;
                if printer.bytes_received() - offset < FULL_PART_BYTES {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Prints the part of an ended task's logs that has not been printed yet.
    fn print_ended_task(&mut self, result: &TaskResult) -> Result<()> {
        let TaskResult { task, attempt, report, .. } = result;
        if self.followed.contains_key(task) {
            self.print_new_output(*task, *attempt)?;
        } else if self.prefixes_lines && !self.json {
            let blobs = self.client.job_blobs(self.job);
            let mut restorer = Restorer::new(&blobs);
            let run = self.follow(*task, *attempt)?;
            restorer.write(&report.stdout, &mut run.stdout)?;
            restorer.write(&report.stderr, &mut run.stderr)?;
        } else {
            return self.task_printer.print(&self.plan, result, None);
        }
        if let Some(mut run) = self.followed.remove(task) {
            run.finish_lines()?;
        }
        note_if_failed(&self.plan, result);
        Ok(())
    }
}
