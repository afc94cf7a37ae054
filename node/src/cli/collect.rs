//! `troc results`, and the second half of `troc run`: printing results while the client collects them.

use std::path::PathBuf;

use anyhow::Result;
use troc_client::internal::api::{Order, TaskResult};
use troc_client::internal::{Client, CollectEvent, CollectOptions, FinishedTasks, IfExists, printable};
use troc_model::{JobId, Plan};

use super::jobs::{self, JobName};
use super::print::note;
use super::progress::JobProgress;
use super::task_report::TaskPrinter;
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
    let id = client.job(job)?.id;
    let plan = client.plan(id)?;
    let finished = options.finished_tasks(&plan)?;
    options.check_destination(&plan)?;
    collect(context, &client, id, &plan, options, &finished)
}

/// Writes and prints each result as it comes, until the job has ended.
pub(super) fn collect(
    context: &Context,
    client: &Client,
    id: JobId,
    plan: &Plan,
    options: &CollectOptions,
    finished: &FinishedTasks,
) -> Result<Succeeded> {
    let printer = TaskPrinter::new(context, client, id, plan);
    let mut progress = JobProgress::new();
    let collected = client.collect(id, plan, options, finished, |event| -> Result<()> {
        match event {
            CollectEvent::Status(job) => progress.update(client, job)?,
            CollectEvent::TaskEnded { result, write_error } => {
                warn_of_problems(&progress, result, write_error);
                // The bar is suspended only if there is something to print, because redrawing it is slow.
                let has_logs = result.report.stdout.size() > 0 || result.report.stderr.size() > 0;
                if context.json || (has_logs && options.results_folder.is_none()) {
                    progress.suspend(|| printer.print(result))?;
                } else if !result.report.outcome.is_success() {
                    progress.suspend(|| {
                        printer.print_new_notes(result);
                        printer.note_if_failed(result);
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
