//! Collecting a job: fetching each result as its task ends, and writing the task's outputs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use troc_model::internal::{JobPlan, options_of};
use troc_model::{JobId, Output, Plan, RangeSet};

use super::api::{JobStatus, Order, ResultsQuery, TaskResult};
use super::output_writer::{ExistingFile, OutputWriter};
use super::results_folder::{self, ResultsFolder};
use super::{
    BlobSource, Client, Error, FinishedTasks, LooseLink, Result, ResultPages, edited_inputs,
    existing_outputs, printable, sheet,
};

/// The shortest time between two requests for new results. It keeps the client's use of the processor low.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Without a results folder, the folders of failed tasks go under this one.
const FAILED_FOLDERS: &str = "troc-failed";

/// What to do about outputs that exist before a job is collected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IfExists {
    /// Refuse to collect the job.
    #[default]
    Refuse,
    /// Replace the outputs.
    Overwrite,
    /// Keep the outputs, and leave out the tasks that have all of theirs.
    Skip,
}

/// Where and how a job's results are written.
#[derive(Clone, Debug, Default)]
pub struct CollectOptions {
    /// The order in which results are collected.
    pub order: Order,
    /// The folder for outputs, logs and `tasks.csv`, laid out as [`sheet`] says. With no folder, each output
    /// goes where it would be if the task had run in the current folder, and logs are not written.
    pub results_folder: Option<PathBuf>,
    pub if_exists: IfExists,
}

impl CollectOptions {
    /// The same options, except that a job with `--reuse` replaces outputs by default. It is meant to be run again.
    pub fn for_plan(&self, plan: &JobPlan) -> Self {
        let reuses = plan.batches().iter().any(|batch| options_of(batch).reuse);
        let if_exists =
            if reuses && self.if_exists == IfExists::Refuse { IfExists::Overwrite } else { self.if_exists };
        Self { if_exists, ..self.clone() }
    }

    /// Finds the tasks that need not be run or collected. There are none unless existing outputs are skipped.
    pub fn finished_tasks(&self, plan: &JobPlan) -> Result<FinishedTasks> {
        if self.if_exists != IfExists::Skip {
            return Ok(FinishedTasks::default());
        }
        if plan.is_pipeline() {
            return Err(Error::refused(
                "--skip-existing could keep a pipeline's outputs that are out of date; --reuse runs only what has changed, and --overwrite collects all again",
            ));
        }
        if let Some(folder) = &self.results_folder {
            return FinishedTasks::in_results_folder(folder, plan);
        }
        let mut tasks = RangeSet::default();
        for (batch, tasks_before) in numbered_batches(plan) {
            edited_inputs::refuse_if_any(batch)?;
            tasks.insert_all(&existing_outputs::tasks_with_all_outputs(batch, tasks_before)?);
        }
        Ok(FinishedTasks::without_rows(tasks))
    }

    /// Checks that the job's results can be written. This makes the results folder if there is to be one.
    pub fn check_destination(&self, plan: &JobPlan) -> Result<()> {
        match (&self.results_folder, self.if_exists) {
            (Some(folder), if_exists) => results_folder::prepare(folder, if_exists),
            (None, IfExists::Refuse) => numbered_batches(plan)
                .try_for_each(|(batch, before)| existing_outputs::refuse_if_any_exists(batch, before)),
            (None, IfExists::Overwrite) => {
                plan.batches().iter().try_for_each(edited_inputs::refuse_if_shared)
            }
            (None, IfExists::Skip) => Ok(()),
        }
    }

    fn existing_file(&self) -> ExistingFile {
        match self.if_exists {
            IfExists::Refuse => ExistingFile::Refuse,
            IfExists::Overwrite => ExistingFile::Replace,
            // In a results folder, the files of a task that is collected again are left from a failed run.
            IfExists::Skip if self.results_folder.is_some() => ExistingFile::Replace,
            IfExists::Skip => ExistingFile::Keep,
        }
    }
}

/// Each batch, with the number of tasks before it.
fn numbered_batches(plan: &JobPlan) -> impl Iterator<Item = (&Plan, u64)> {
    plan.batches().iter().enumerate().map(|(index, batch)| (batch, plan.tasks_of_batch(index).start - 1))
}

/// Something that happened while a job was being collected.
#[derive(Debug)]
pub enum CollectEvent<'a> {
    /// The node has reported where the job stands.
    Status(&'a JobStatus),
    /// A task has ended, and its files have been written, unless `write_error` says why not.
    TaskEnded {
        plan: &'a JobPlan,
        result: &'a TaskResult,
        write_error: Option<&'a str>,
        failed_folder: Option<&'a Path>,
    },
    /// A task of a pipeline with temporaries has failed. Its `TaskEnded` follows when the job has ended.
    EarlyFailure { plan: &'a JobPlan, result: &'a TaskResult },
    /// Several tasks returned this path, so each of their files has its task's number as a suffix. Only the
    /// first such path is reported.
    SharedPath(&'a Path),
    /// A link could not be made, or a folder could not be given its mode and time. Both are done at the end.
    LateWriteFailed(&'a Error),
    /// These links came back, but what they lead to did not.
    LooseLinks(&'a [LooseLink]),
}

/// What came of collecting a job that has ended.
#[derive(Debug)]
pub struct Collected {
    pub job: JobStatus,
    /// Whether every output that a task returned was written.
    pub has_written_all: bool,
}

impl Client {
    /// Writes each task's files as the task ends, until the job has ended. The `finished` tasks are left out.
    /// The plan grows with an open job. A pipeline with temporaries may take results back, so its files are written
    /// only at its end.
    ///
    /// A file that cannot be written is reported to `on_event`, and does not stop the others. If `on_event`
    /// gives an error, collecting stops and the job goes on.
    pub fn collect<E: From<Error>>(
        &self,
        job: JobId,
        plan: &mut JobPlan,
        options: &CollectOptions,
        finished: &FinishedTasks,
        mut on_event: impl FnMut(CollectEvent) -> Result<(), E>,
    ) -> Result<Collected, E> {
        if plan.has_temporaries() {
            self.follow_failures(job, plan, &mut on_event)?;
        }
        let blobs = self.job_blobs(job);
        let folder = match &options.results_folder {
            Some(path) => Some(ResultsFolder::open(path, plan, finished)?),
            None => None,
        };
        let writer = OutputWriter::new(&blobs, options.existing_file());
        let failed_writer = OutputWriter::new(&blobs, ExistingFile::Replace);
        let mut collector = Collector {
            client: self,
            job,
            plan,
            finished,
            writer,
            failed_writer,
            folder,
            has_written_all: true,
        };
        let query = ResultsQuery { order: options.order, wait: true, ..ResultsQuery::default() };
        let ended = collector.follow(self.result_pages(job, query), &mut on_event);

        // The outputs written so far are completed, even if following the job has failed.
        let Collector { plan, mut writer, mut failed_writer, folder, has_written_all, .. } = collector;
        let shared_path = writer.first_shared_path().map(PathBuf::from);
        let mut late_errors = writer.finish();
        late_errors.append(&mut failed_writer.finish());
        let loose_links = writer.returned_links().find_loose(plan);
        if !loose_links.is_empty() {
            on_event(CollectEvent::LooseLinks(&loose_links))?;
        }
        if let Some(path) = &shared_path {
            on_event(CollectEvent::SharedPath(path))?;
        }
        for error in &late_errors {
            on_event(CollectEvent::LateWriteFailed(error))?;
        }
        let job = ended?;
        if let Some(folder) = folder {
            folder.finish(plan, &self.canceled_tasks(&job, plan)?)?;
        }
        Ok(Collected { job, has_written_all: has_written_all && late_errors.is_empty() })
    }

    /// Reports each failure, until the job has ended.
    fn follow_failures<E: From<Error>>(
        &self,
        job: JobId,
        plan: &JobPlan,
        on_event: &mut impl FnMut(CollectEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut pages = self.result_pages(job, ResultsQuery { failed: true, ..ResultsQuery::default() });
        loop {
            let page = pages.next_page()?;
            if page.job.state.has_ended() {
                return Ok(());
            }
            on_event(CollectEvent::Status(&page.job))?;
            for result in &page.results {
                on_event(CollectEvent::EarlyFailure { plan, result })?;
            }
            if !page.more {
                self.job_after_waiting(job)?;
            }
        }
    }
}

struct Collector<'a> {
    client: &'a Client,
    job: JobId,
    plan: &'a mut JobPlan,
    finished: &'a FinishedTasks,
    writer: OutputWriter<'a, BlobSource<'a>>,
    /// Writes the folders of failed tasks, in place of those of earlier attempts.
    failed_writer: OutputWriter<'a, BlobSource<'a>>,
    folder: Option<ResultsFolder<'a>>,
    has_written_all: bool,
}

impl Collector<'_> {
    fn follow<E: From<Error>>(
        &mut self,
        mut pages: ResultPages,
        on_event: &mut impl FnMut(CollectEvent) -> Result<(), E>,
    ) -> Result<JobStatus, E> {
        loop {
            let asked_at = Instant::now();
            let page = pages.next_page()?;
            on_event(CollectEvent::Status(&page.job))?;
            self.client.complete_plan(&page.job, self.plan)?;
            for result in &page.results {
                if !self.finished.tasks().contains(result.task) {
                    self.collect_task(result, on_event)?;
                }
            }
            if page.more {
                continue;
            }
            if page.job.state.has_ended() {
                return Ok(page.job);
            }
            std::thread::sleep(POLL_INTERVAL.saturating_sub(asked_at.elapsed()));
        }
    }

    fn collect_task<E: From<Error>>(
        &mut self,
        result: &TaskResult,
        on_event: &mut impl FnMut(CollectEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        let failed_folder = result.failed_folder.as_ref().map(|_| match &self.folder {
            Some(folder) => sheet::failed_folder(folder.path(), result.task),
            None => PathBuf::from(format!("{FAILED_FOLDERS}/{}/{}", self.job, result.task)),
        });
        let mut written = self.write_files(result, failed_folder.as_deref());
        if self.folder.is_some() {
            // Each task has a folder of its own, which can therefore be whole by the time that the task is reported.
            let mut errors = self.writer.finish().into_iter().chain(self.failed_writer.finish());
            written = written.and_then(|()| errors.next().map_or(Ok(()), Err));
        }
        let write_error = match written {
            Ok(()) => None,
            Err(Error::Interrupted) => return Err(Error::Interrupted.into()),
            Err(error) => Some(printable(error)),
        };
        self.has_written_all &= write_error.is_none();
        on_event(CollectEvent::TaskEnded {
            plan: self.plan,
            result,
            write_error: write_error.as_deref(),
            failed_folder: failed_folder.as_deref(),
        })?;
        if let Some(folder) = &mut self.folder {
            folder.add_row(self.plan, result, write_error)?;
        }
        Ok(())
    }

    fn write_files(&mut self, result: &TaskResult, failed_folder: Option<&Path>) -> Result<()> {
        if let Some(folder) = &self.folder {
            folder.write_logs(&mut self.writer, result)?;
        }
        if let Some((tree, path)) = result.failed_folder.as_ref().zip(failed_folder) {
            return self.failed_writer.write_outputs(result.task, &[Output::Path(path.into())], tree);
        }
        let Some(tree) = &result.report.outputs else { return Ok(()) };
        let outputs = match &self.folder {
            Some(folder) => sheet::output_places(self.plan, result.task, folder.path()),
            None => self.plan.outputs(result.task),
        };
        self.writer.write_outputs(result.task, &outputs, tree)
    }
}
