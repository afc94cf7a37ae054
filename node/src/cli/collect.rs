//! `troc results`, and the second half of `troc run`: printing results while the client collects them.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use troc_client::internal::api::{Order, TaskResult};
use troc_client::internal::{Client, CollectEvent, CollectOptions, FinishedTasks, IfExists, printable};
use troc_model::JobId;
use troc_model::internal::JobPlan;

use super::jobs::{self, JobName};
use super::print::{count, note};
use super::progress::JobProgress;
use super::task_report::{TaskPrinter, note_if_failed};
use super::{Context, Succeeded, link_warnings};

#[derive(clap::Args)]
pub(super) struct CollectArgs {
    /// Print in task order, rather than as tasks end
    #[arg(short, long)]
    keep_order: bool,
    /// Write task N's outputs to DIR/N/, its logs to DIR/N.out and N.err, and a row to DIR/tasks.csv
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    /// Replace outputs that exist already
    #[arg(long)]
    overwrite: bool,
    /// Keep outputs that exist already, and leave out the tasks that have all of theirs
    #[arg(long, conflicts_with = "overwrite")]
    skip_existing: bool,
}

impl From<CollectArgs> for CollectOptions {
    fn from(args: CollectArgs) -> Self {
        let if_exists = if args.overwrite {
            IfExists::Overwrite
        } else if args.skip_existing {
            IfExists::Skip
        } else {
            IfExists::Refuse
        };
        let order = if args.keep_order { Order::Task } else { Order::Ended };
        Self { order, results_folder: args.results, if_exists }
    }
}

pub(super) fn results(context: &Context, job: &JobName, options: &CollectOptions) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let job = client.job(job)?;
    let plan = client.plan(&job)?;
    let options = &options.for_plan(&plan);
    let finished = options.finished_tasks(&plan)?;
    options.check_destination(&plan)?;
    collect(context, &client, job.id, plan, options, &finished)
}

/// Writes and prints each result as it comes, until the job has ended.
pub(super) fn collect(
    context: &Context,
    client: &Client,
    id: JobId,
    mut plan: JobPlan,
    options: &CollectOptions,
    finished: &FinishedTasks,
) -> Result<Succeeded> {
    let printer = TaskPrinter::new(context, client, id);
    let mut progress = JobProgress::new();
    let (mut failures_printed, mut reused) = (HashSet::new(), 0);
    let collected = client.collect(id, &mut plan, options, finished, |event| -> Result<()> {
        match event {
            CollectEvent::Status(job) => progress.update(client, job)?,
            CollectEvent::EarlyFailure { plan, result } => {
                if !context.json {
                    failures_printed.insert(result.seq);
                    progress.suspend(|| printer.print(plan, result, None))?;
                }
            }
            CollectEvent::TaskEnded { plan, result, write_error, failed_folder } => {
                reused += u64::from(result.reused_from.is_some());
                warn_of_problems(&progress, result, write_error);
                // The bar is suspended only if there is something to print, because redrawing it is slow.
                let has_logs = result.report.stdout.size() > 0 || result.report.stderr.size() > 0;
                let is_new = !failures_printed.remove(&result.seq);
                if is_new && (context.json || has_logs && options.results_folder.is_none()) {
                    progress.suspend(|| printer.print(plan, result, write_error))?;
                } else if is_new && !result.report.outcome.is_success() {
                    progress.suspend(|| {
                        printer.print_new_notes(result);
                        note_if_failed(plan, result);
                    });
                }
                if let Some(folder) = failed_folder.filter(|_| write_error.is_none()) {
                    progress.suspend(|| {
                        note!("what task {} has left is in {}", result.task, printable(folder.display()))
                    });
                }
            }
            CollectEvent::SharedPath(path) => progress.suspend(|| {
                let path = printable(path.display());
                note!(
                    "warning: several tasks returned {path}, so each file has its task's number as a suffix"
                );
            }),
            CollectEvent::LooseLinks(links) => progress.suspend(|| link_warnings::warn_of_returned(links)),
            CollectEvent::LateWriteFailed(error) => progress.suspend(|| note!("{}", printable(error))),
        }
        Ok(())
    })?;
    drop(progress);
    if reused > 0 {
        note!("reused the results of {reused} of {}", count(collected.job.total, "task"));
    }
    let has_succeeded = jobs::note_unless_succeeded(&collected.job);
    if !collected.has_written_all {
        note!("some outputs were not written; the node keeps them for `troc results {id}`");
    }
    Ok(has_succeeded && collected.has_written_all)
}

fn warn_of_problems(progress: &JobProgress, result: &TaskResult, write_error: Option<&str>) {
    let task = result.task;
    if let Some(error) = write_error {
        progress.suspend(|| note!("task {task}: {error}"));
    }
    if !result.dissenters.is_empty() {
        let others = printable(result.dissenters.join(" and "));
        progress.suspend(|| note!("warning: task {task} got another result on {others}, which was outvoted"));
    }
}
