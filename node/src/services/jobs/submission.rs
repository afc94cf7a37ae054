//! Taking jobs, and further batches for open jobs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use troc_cache::{Hold, Store};
use troc_client::internal::api::{self, AddedBatch, JobStatus, Submission};
use troc_model::internal::{Amendments, Description, Graph, options_of};
use troc_model::{BlobRef, Job, JobId, MAX_TASKS, Plan, RangeSet};
use troc_scheduler::internal::{Event, JobPast, LoadedJob, PipelineState, Steering, Workload};

use super::batches::{self, CheckedBatches};
use super::job_context::JobContext;
use super::loading::controls_of;
use super::open_jobs::PreparedJob;
use super::served_checkpoints::ServedCheckpoints;
use super::{Jobs, RepeatedInputs, program, views};
use crate::blocking::blocking;
use crate::failure::{refuse, refused};
use crate::journal::batches::{EncodedBatch, NewBatch, StepLinks};
use crate::journal::jobs::{self, NewJob, Submitter};
use crate::journal::{disk_use, holds};
use crate::services::data::hold_uploaded;

const SHOWN_COMMAND_CHARS: usize = 200;

/// Batches that have passed all checks, and whose blobs are on disk.
struct Accepted {
    workloads: Vec<Workload>,
    graph: Option<Graph>,
    readers: HashMap<BlobRef, u64>,
    /// The blobs of the inputs and of the long lists.
    hold: Hold,
}

impl Accepted {
    /// Checks the batches, and holds their blobs. This blocks.
    fn new(store: &Store, batches: Vec<api::Batch>, repeated: &RepeatedInputs) -> Result<Self> {
        let lists =
            Vec::from_iter(batches.iter().flat_map(|batch| &batch.spec.options.lists).map(|list| list.blob));
        let checked =
            CheckedBatches::new(store, batches.into_iter().map(|batch| (batch.spec, batch.inputs)), true);
        let checked = checked.map_err(|error| refused(format!("{error:#}")))?;
        let readers = checked.count_readers(store, &BTreeSet::new(), repeated).map_err(refused)?;
        let hold = hold_uploaded(store, readers.keys().copied().chain(lists))?;
        Ok(Self {
            workloads: checked.jobs.into_iter().map(Workload::new).collect(),
            graph: checked.graph,
            readers,
            hold,
        })
    }

    fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.workloads.iter().map(Workload::job)
    }

    fn encode(&self) -> Result<Vec<NewBatch>> {
        let links = |index: usize| {
            let (graph, step) = self.graph.as_ref().map(|graph| (graph, &graph.steps()[index]))?;
            Some(StepLinks { name: step.name.clone(), waits_for: graph.awaited_names(step) })
        };
        let encode = |(index, job): (usize, &Job)| {
            let encoded = EncodedBatch::new(&Description::of(job.plan()), job.inputs())?;
            let key = options_of(job.plan()).key.clone().filter(|_| self.graph.is_none());
            Ok(NewBatch { encoded, tasks: job.plan().tasks(), key, step: links(index) })
        };
        self.jobs().enumerate().map(encode).collect()
    }

    /// What lists of jobs show as the command.
    fn shown_command(&self) -> String {
        let shorten = |text: String| text.chars().take(SHOWN_COMMAND_CHARS).collect::<String>();
        if let Some(graph) = &self.graph {
            return shorten(format!(
                "steps: {}",
                Vec::from_iter(graph.steps().iter().map(|step| &*step.name)).join(", ")
            ));
        }
        let Some(plan) = self.jobs().next().map(Job::plan) else { return String::new() };
        let first = shorten(plan.typed_command(1));
        match plan.spec().tasks.len() {
            0 | 1 => first,
            listed => format!("{first} (and {} more)", listed - 1),
        }
    }
}

/// Splits a submission into its batches, of which an open job may have none.
fn batches_of(Submission { spec, inputs, later_steps }: Submission) -> Result<Vec<api::Batch>> {
    if !later_steps.is_empty() && spec.options.step.is_none() {
        refuse!("a job with `later_steps` must be a step itself");
    }
    if spec.is_empty_open_job() {
        spec.check_without_tasks().map_err(refused)?;
        return Ok(Vec::new());
    }
    let mut batches = vec![api::Batch { spec, inputs }];
    for mut step in later_steps {
        let (first, later) = (&batches[0].spec.spec, &mut step.spec.spec);
        later.name.clone_from(&first.name);
        later.grid = first.grid;
        later.site_only |= first.site_only;
        step.spec.options.more_grids.clone_from(&batches[0].spec.options.more_grids);
        batches.push(step);
    }
    Ok(batches)
}

/// Checks a submission, and encodes it for the journal. This blocks.
fn accept(store: &Store, submission: Submission, submitter: Submitter) -> Result<(NewJob, Accepted)> {
    let (header, key) = (submission.spec.header(), submission.spec.options.key.clone());
    let accepted = Accepted::new(store, batches_of(submission)?, &RepeatedInputs::default())?;
    let has_batches = header.options.open || accepted.graph.is_some();
    let tasks = accepted.jobs().map(|job| job.plan().tasks()).sum();
    let skipped = accepted.jobs().map(Job::plan).map(Plan::skipped).find(|skipped| !skipped.is_empty());
    if has_batches && skipped.is_some() {
        refuse!("an open job or a pipeline cannot skip tasks; use --reuse");
    }
    if tasks > MAX_TASKS {
        refuse!("a job may have at most {MAX_TASKS} tasks");
    }
    let mut batches = accepted.encode()?;
    let description = if has_batches { EncodedBatch::new(&header, [])? } else { batches.remove(0).encoded };
    let job = NewJob {
        id: JobId(std::array::from_fn(|_| fastrand::u8(..))),
        name: header.spec.name.clone(),
        submitter,
        command: accepted.shown_command(),
        tasks,
        skipped: skipped.cloned().unwrap_or_default(),
        is_open: header.options.open,
        awaits_jobs: !header.options.after_jobs.is_empty(),
        key,
        description,
        batches: has_batches.then_some(batches),
    };
    Ok((job, accepted))
}

impl Jobs {
    /// Records a job, and has its tasks run. If its user has a job with the same key, that job is given instead.
    pub(crate) async fn submit(&self, submission: Submission, submitter: Submitter) -> Result<JobStatus> {
        self.journal.check_file_exists()?;
        let (store, header) = (self.store.clone(), submission.spec.header());
        let (new, accepted, is_program_here) = blocking(move || {
            let (new, accepted) = accept(&store, submission, submitter)?;
            let is_program_here =
                accepted.jobs().next().filter(|_| new.batches.is_none()).and_then(program::is_here);
            Ok((new, accepted, is_program_here))
        })
        .await?;
        let Accepted { workloads, graph, readers, mut hold } = accepted;
        let (blobs, earlier_jobs) = (hold.blobs().clone(), header.options.after_jobs.clone());
        let tasks = new.skipped.gaps(1..new.tasks + 1);
        let _adding = self.changing.read().await;
        let quota = self.settings.current().quotas.of_user(&new.submitter.user).stored;
        let recording = self.journal.call(move |db| {
            if let Some(repeated) = jobs::find_repeated(db, &new)? {
                return Ok((repeated, None));
            }
            let is_foreign = |job: jobs::JobRecord| !new.submitter.is_from_here && job.submitter.user != new.submitter.user;
            for earlier in earlier_jobs {
                if jobs::find_if_kept(db, earlier)?.is_none_or(is_foreign) {
                    refuse!(
                        "--after needs a job of yours with the same owner, and job {earlier} is none; see --owner"
                    );
                }
            }
            let held = jobs::insert(db, &new, &blobs)?;
            disk_use::check_quota(db, &new.submitter.user, quota)?;
            Ok((jobs::find(db, new.id)?, Some(held)))
        });
        let (record, held) = recording.await?;
        let Some(held) = held else { return Ok(views::job_status(record)) };
        hold.persist(&held);
        tracing::info!(job = %record.id, tasks = record.tasks, "took a job");
        let first_tasks: Vec<_> = workloads
            .iter()
            .scan(1, |next, workload| Some(std::mem::replace(next, *next + workload.job().plan().tasks())))
            .collect();
        let loaded = LoadedJob {
            id: record.id,
            user: record.submitter.user.clone(),
            batches: batches::number(first_tasks, workloads),
            tasks,
            failed: 0,
            controls: controls_of(&record, &header),
            amendments: Amendments::default(),
            pipeline: graph.map(|graph| PipelineState {
                graph: Arc::new(graph),
                stopped: RangeSet::default(),
                temporaries: Vec::new(),
                has_retractions: false,
            }),
            resumed: false,
            is_from_here: record.submitter.is_from_here,
            age: std::time::Duration::ZERO,
            deadline: header.spec.deadline.map(|allowed| allowed.0),
            checkpoints: Default::default(),
            past: JobPast { is_program_here, ..JobPast::default() },
        };
        let ends_with_client = header.options.ends_with_client;
        let context = JobContext::new(&record, header, &self.store);
        let job = PreparedJob { loaded, context, readers, checkpoints: ServedCheckpoints::default() };
        let open_jobs = self.open_jobs.clone();
        self.scheduler.tell_with(move || Event::JobLoaded(Box::new(open_jobs.add(job)))).await;
        if record.awaits_jobs {
            self.await_earlier_jobs(record.id).await;
        }
        if ends_with_client {
            self.end_with_client(record.id).await;
        }
        Ok(views::job_status(record))
    }

    /// Adds batches to an open job, all or none. `is_from_here` says whether this node's own user asks, on this node.
    pub(crate) async fn add(
        &self,
        id: JobId,
        mut batches: Vec<api::Batch>,
        is_from_here: bool,
    ) -> Result<Vec<AddedBatch>> {
        self.journal.check_file_exists()?;
        let (header, is_job_from_here) = match self.open_jobs.context(id) {
            Some(job) => (job.header.clone(), job.is_from_here),
            None => (Arc::new(self.read_header(id).await?), self.record(id).await?.submitter.is_from_here),
        };
        if !header.options.open {
            refuse!("job {id} was not submitted with --open, and takes no more tasks");
        }
        if is_job_from_here && !is_from_here {
            refuse!(
                "the tasks of job {id} may run with the rights of its node's own user, so only that user can add to it, on that node"
            );
        }
        let (store, repeated) = (self.store.clone(), self.repeated_inputs(id));
        let (new_batches, accepted) = blocking(move || {
            for batch in &mut batches {
                batch.spec.inherit_from(&header).map_err(refused)?;
            }
            let accepted = Accepted::new(&store, batches, &repeated)?;
            Ok((accepted.encode()?, accepted))
        })
        .await?;
        let command = accepted.shown_command();
        let Accepted { workloads, readers, mut hold, .. } = accepted;
        let (blobs, config) = (hold.blobs().clone(), self.settings.current());
        let _adding = self.changing.read().await;
        let recording = self.journal.call(move |db| {
            let added = new_batches
                .iter()
                .map(|batch| jobs::add_batch(db, id, batch, &command).map(views::added_batch))
                .collect::<Result<Vec<_>>>()?;
            let is_any_new = added.iter().any(|batch| batch.is_new);
            let held = if is_any_new { holds::insert_new_inputs(db, id, &blobs)? } else { Vec::new() };
            if !held.is_empty() && config.quotas.limits_storage_of_users() {
                let user = jobs::find(db, id)?.submitter.user;
                disk_use::check_quota(db, &user, config.quotas.of_user(&user).stored)?;
            }
            Ok((added, held))
        });
        let (added, held) = recording.await?;
        hold.persist(&held);
        if let Some(job) = self.open_jobs.context(id) {
            job.inputs.add(readers);
            if added.iter().any(|batch| batch.is_new) {
                job.repeated_inputs
                    .on_held(workloads.iter().flat_map(|workload| workload.job().inputs().values()));
            }
        }
        let numbered = batches::number(added.iter().map(|batch| batch.first_task), workloads);
        for (batch, _) in numbered.into_iter().zip(&added).filter(|(_, added)| added.is_new) {
            self.scheduler.tell(Event::JobSteered(id, Steering::Add(batch))).await;
        }
        Ok(added)
    }
}
