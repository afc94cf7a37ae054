//! A pipeline in its owner's journal, and the check that no result mixes two versions of a temporary.
//!
//! Task N of each step reads the temporaries of tasks N and N + 1 of the step before. The last task wraps round.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use troc_model::internal::{Description, Graph, Holding, JobPlan, MadeFile, Step, made_inputs};
use troc_model::{Content, Digest, Group, Job, JobId, RangeSet, TaskNumber, Text, codec};
use troc_scheduler::internal::{Event, Found, Lookup, PipelineState, Provision, Retraction, Verdict};

use super::journal::Write;
use super::world::World;

pub(super) struct Pipeline {
    graph: Arc<Graph>,
    /// What each task has last made. That outlasts a result that is taken back to be made again.
    made: BTreeMap<TaskNumber, (Vec<MadeFile>, Holding)>,
    /// All that the accepted runs of each task have ever made.
    accepted: BTreeSet<(TaskNumber, Digest)>,
    /// What each task that has a success has read.
    read: BTreeMap<TaskNumber, Vec<Digest>>,
    has_retractions: bool,
}

fn digest_of(files: &[MadeFile]) -> Option<Digest> {
    Some(files.first()?.input.content().blob()?.digest)
}

fn files_of(verdict: &Verdict) -> Option<(Vec<MadeFile>, Holding)> {
    let kept = verdict.report.temporaries.as_ref()?;
    let files = kept.declared_files(verdict.batch.plan(), verdict.batch.place_of(verdict.run.task));
    Some((files, Holding { node: verdict.supplier, key: kept.key }))
}

impl Pipeline {
    /// Makes a pipeline whose steps are each like the `plain` job. Only the first step has that job's inputs.
    pub(super) fn of(plain: &Job, steps: u32) -> Result<(Vec<Job>, Self)> {
        let tasks = plain.plan().tasks();
        let numbers = |shift: u64| {
            Vec::from_iter((0..tasks).map(|index| Text::from(((index + shift) % tasks).to_string())))
        };
        let mut plan = JobPlan::default();
        for index in 0..steps {
            let mut description = Description::of(plain.plan());
            let mut step = Step { name: format!("s{index}"), ..Step::default() };
            description.spec.sweep.extend([Group::Paired(numbers(0)), Group::Paired(numbers(1))]);
            description
                .spec
                .inputs
                .iter_mut()
                .filter(|input| input[..] == *b"{}")
                .for_each(|input| *input = "{1}".into());
            if let Some(earlier) = index.checked_sub(1) {
                step.made_inputs =
                    vec![format!("s{earlier}.{{2}}").into(), format!("s{earlier}.{{3}}").into()];
                description.spec.inputs.clone_from(&step.made_inputs);
            }
            step.temporaries.extend((index + 1 < steps).then(|| format!("s{index}.{{2}}").into()));
            description.options.step = Some(step);
            plan.push(description.into_plan()?);
        }
        let graph = Arc::new(Graph::new(&plan)?);
        let mut inputs = plain.inputs().clone();
        let jobs = plan
            .into_batches()
            .into_iter()
            .map(|step| Job::new(step, std::mem::take(&mut inputs)))
            .collect::<Result<_, _>>()?;
        let pipeline = Self {
            graph,
            made: BTreeMap::new(),
            accepted: BTreeSet::new(),
            read: BTreeMap::new(),
            has_retractions: false,
        };
        Ok((jobs, pipeline))
    }

    pub(super) fn state(&self, stopped: RangeSet) -> PipelineState {
        let temporaries = self.made.iter().map(|(&task, (_, holding))| (task, *holding)).collect();
        PipelineState {
            graph: self.graph.clone(),
            stopped,
            temporaries,
            has_retractions: self.has_retractions,
        }
    }

    fn makers_of(&self, task: TaskNumber) -> impl ExactSizeIterator<Item = TaskNumber> {
        self.graph.makers_of(task).iter().map(|maker| maker.task())
    }

    pub(super) fn has_accepted(&self, task: TaskNumber, inputs: &[Digest]) -> bool {
        let has_input_from = |maker| inputs.iter().any(|&input| self.accepted.contains(&(maker, input)));
        self.makers_of(task).len() == inputs.len() && self.makers_of(task).all(has_input_from)
    }

    pub(super) fn on_success(&mut self, verdict: &Verdict) -> Result<()> {
        let task = verdict.run.task;
        let Content::Inline(read) = &verdict.report.stderr else {
            bail!("a result does not say what it has read")
        };
        self.read.insert(task, codec::decode(read)?);
        if let Some((files, holding)) = files_of(verdict) {
            self.accepted.extend(digest_of(&files).map(|digest| (task, digest)));
            self.made.insert(task, (files, holding));
        }
        self.check_all_results(verdict.job)
    }

    /// Each success must have read what its makers have last made.
    pub(super) fn check_all_results(&self, job: JobId) -> Result<()> {
        for (&task, read) in &self.read {
            let is_read = |maker| {
                self.made
                    .get(&maker)
                    .and_then(|(files, _)| digest_of(files))
                    .is_some_and(|made| read.contains(&made))
            };
            ensure!(
                self.makers_of(task).all(is_read),
                "the result of task {task} of job {job} is from outdated inputs"
            );
        }
        Ok(())
    }
}

impl World<'_> {
    pub(super) fn look_up(&self, lookup: &Lookup) -> Result<Event> {
        let Some(pipeline) = &self.jobs[&lookup.job].pipeline else {
            bail!("job {} is no pipeline", lookup.job)
        };
        let files = |maker| pipeline.made.get(maker).map(|(files, _)| files.clone()).unwrap_or_default();
        let answers = lookup.tasks.iter().map(|asked| {
            let by_maker = asked.makers.iter().map(|maker| (*maker, files(maker))).collect();
            let inputs = made_inputs(lookup.batch.plan(), lookup.batch.place_of(asked.task), by_maker);
            (
                asked.task,
                inputs.map_or_else(Found::Impossible, |inputs| {
                    Found::MustRun(Provision { inputs, reuse_key: None })
                }),
            )
        });
        Ok(Event::LookedUp(lookup.job, lookup.ticket, answers.collect()))
    }

    pub(super) fn changes_outputs(&self, verdict: &Verdict) -> bool {
        let before = self.jobs[&verdict.job]
            .pipeline
            .as_ref()
            .and_then(|pipeline| pipeline.made.get(&verdict.run.task));
        before.zip(files_of(verdict)).is_some_and(|((old, _), (new, _))| *old != new)
    }

    pub(super) fn report_changed_outputs(&mut self, index: usize, verdict: Box<Verdict>) -> Result<()> {
        self.handle_event(index, Event::OutputsChanged(verdict.run))?;
        self.write(index, Write::ChangedResult(verdict));
        Ok(())
    }

    /// Drops whatever is on its way to the journal for the retracted tasks.
    pub(super) fn retract(&mut self, index: usize, id: JobId, retraction: Retraction) {
        let memory = &mut self.nodes[index].memory;
        memory.storing.retain(|&(job, task), _| job != id || !retraction.tasks.contains(task));
        memory.saving.retain(|&(job, run)| job != id || !retraction.tasks.contains(run.task));
        self.summary.retractions += 1;
        self.write(index, Write::Retraction(id, retraction));
    }

    pub(super) fn remove_retracted(
        &mut self,
        id: JobId,
        Retraction { tasks, outdated }: &Retraction,
    ) -> Result<()> {
        let job = self.jobs.get_mut(&id).expect("a retraction is of a submitted job");
        ensure!(job.done.len() < job.tasks(), "results of job {id} are taken back after its end");
        job.done.remove_all(tasks);
        job.failed.remove_all(tasks);
        job.checkpoints.retain(|&task, _| !outdated.contains(task));
        if let Some(pipeline) = &mut job.pipeline {
            pipeline.has_retractions = true;
            pipeline.read.retain(|&task, _| !tasks.contains(task));
            pipeline.made.retain(|&task, _| !outdated.contains(task));
        }
        Ok(())
    }

    /// Only the tasks that depend on a failure may be skipped.
    pub(super) fn skip_rest(&mut self, id: JobId) -> Result<()> {
        let job = &self.jobs[&id];
        for task in job.done.gaps(1..job.tasks() + 1).iter() {
            let mut makers = job.pipeline.iter().flat_map(|pipeline| pipeline.makers_of(task));
            let is_blocked = makers.any(|maker| job.failed.contains(maker) || !job.done.contains(maker));
            ensure!(is_blocked, "task {task} of job {id} is skipped, though all its makers have succeeded");
        }
        self.end_job(id);
        Ok(())
    }
}
