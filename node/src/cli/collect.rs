//! Bringing a job's results to the user: `troc results`, and the second half of `troc run`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use troc_model::{JobId, Plan};

use super::client::{self, Client};
use super::jobs::{self, JobName};
use super::landing::{Existing, Landing};
use super::print::{note, plain};
use super::progress::JobProgress;
use super::results_folder::{self, Earlier, ResultsFolder};
use super::{Context, Succeeded, precheck, task_report};
use crate::api::{JobStatus, ResultsPage, TaskResult};
use crate::sheet;

/// Asking no more often than this keeps the client's share of the processor small.
const PACE: Duration = Duration::from_millis(20);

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

impl CollectArgs {
    /// The tasks that need not be run or collected.
    pub(super) fn earlier(&self, plan: &Plan) -> Result<Earlier> {
        match &self.results {
            _ if !self.skip_existing => Ok(Earlier::default()),
            Some(folder) => Earlier::in_folder(folder, plan),
            None => precheck::tasks_with_outputs(plan).map(Into::into),
        }
    }

    pub(super) fn check(&self, plan: &Plan) -> Result<()> {
        match (&self.results, self.overwrite || self.skip_existing) {
            (Some(folder), may_exist) => results_folder::check(folder, may_exist),
            (None, true) => Ok(()),
            (None, false) => precheck::outputs_are_free(plan),
        }
    }

    fn existing(&self) -> Existing {
        match (self.overwrite, self.skip_existing) {
            (false, false) => Existing::Refuse,
            (false, true) if self.results.is_none() => Existing::Keep,
            // In a results folder, they are what a task left that did not succeed.
            _ => Existing::Replace,
        }
    }
}

pub(super) fn results(context: &Context, job: &JobName, options: &CollectArgs) -> Result<Succeeded> {
    let client = context.node()?;
    let (job, plan) = job.with_plan(&client)?;
    let earlier = options.earlier(&plan)?;
    options.check(&plan)?;
    collect(context, &client, job.id, &plan, options, earlier)
}

/// Prints and lands each result as it comes, until the job has ended.
pub(super) fn collect(
    context: &Context,
    client: &Client,
    id: JobId,
    plan: &Plan,
    options: &CollectArgs,
    earlier: Earlier,
) -> Result<Succeeded> {
    client.read_blobs_of(id);
    let mut collector = Collector {
        context,
        client,
        plan,
        landing: Landing::new(client, options.existing()),
        folder: options
            .results
            .as_ref()
            .map(|path| ResultsFolder::begin(path, plan, &earlier))
            .transpose()?,
        progress: JobProgress::new(),
        all_landed: true,
    };
    let job = collector.follow(id, options.keep_order, &earlier);
    let Collector { landing, folder, progress, mut all_landed, .. } = collector;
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
    let job = job?;
    folder.map(ResultsFolder::finish).transpose().with_context(|| format!("cannot write {}", sheet::NAME))?;
    let succeeded = jobs::conclude(&job);
    if !all_landed {
        note!("some outputs were not written; the node keeps them for `troc results {id}`");
    }
    Ok(succeeded && all_landed)
}

struct Collector<'a> {
    context: &'a Context,
    client: &'a Client,
    plan: &'a Plan,
    landing: Landing<'a, Client>,
    folder: Option<ResultsFolder<'a>>,
    progress: JobProgress,
    all_landed: bool,
}

impl Collector<'_> {
    fn follow(&mut self, id: JobId, keep_order: bool, earlier: &Earlier) -> Result<JobStatus> {
        let (order, mut after) = (if keep_order { "task" } else { "ended" }, 0);
        loop {
            let asked = Instant::now();
            let page: ResultsPage =
                self.client.get(&format!("/jobs/{id}/results?order={order}&after={after}&wait=true"))?;
            self.progress.update(self.client, &page.job)?;
            for result in &page.results {
                after = if keep_order { result.task } else { result.seq };
                if !earlier.done.contains(result.task) {
                    self.take(result)?;
                }
            }
            match (page.more, page.job.state.has_ended()) {
                (true, _) => {}
                (false, true) => return Ok(page.job),
                (false, false) => std::thread::sleep(PACE.saturating_sub(asked.elapsed())),
            }
        }
    }

    fn take(&mut self, result: &TaskResult) -> Result<()> {
        let TaskResult { task, report, dissenters, .. } = result;
        let mishap = match self.land(result) {
            Err(error) if client::was_interrupted() => return Err(error),
            landed => landed.err().map(|error| plain(format!("{error:#}"))),
        };
        let bar = &self.progress.bar;
        if let Some(mishap) = &mishap {
            self.all_landed = false;
            bar.suspend(|| note!("task {task}: {mishap}"));
        }
        if !dissenters.is_empty() {
            let others = plain(dissenters.join(" and "));
            bar.suspend(|| note!("warning: task {task} got another result on {others}, which was outvoted"));
        }
        let has_printed = report.stdout.size() > 0 || report.stderr.size() > 0;
        if self.context.json || has_printed && self.folder.is_none() {
            bar.suspend(|| task_report::show(self.context, self.client, self.plan, result))?;
        } else if !report.outcome.is_success() {
            bar.suspend(|| task_report::note_failure(self.plan, result));
        }
        self.folder.as_mut().map_or(Ok(()), |folder| folder.add_row(result, mishap))
    }

    fn land(&mut self, result: &TaskResult) -> Result<()> {
        let Self { plan, landing, folder, .. } = self;
        folder.as_ref().map(|folder| folder.write_logs(landing, result)).transpose()?;
        let Some(tree) = &result.report.outputs else { return Ok(()) };
        let outputs = match folder {
            Some(folder) => sheet::outputs(plan, result.task, folder.path),
            None => plan.outputs(result.task),
        };
        landing.land(result.task, &outputs, tree)
    }
}
