//! Gathering all that a task is given, so that `troc debug` can make its sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use troc_cache::{Hold, Restorer, Store};
use troc_client::internal::api::TaskSetup;
use troc_model::internal::{GPUS, Holding, JobPlan, Makers, Task, made_inputs};
use troc_model::{Input, JobId, TaskNumber};
use troc_transfer::DataManager;
use troc_transfer::internal::{Supply, stage_and_pin};

use super::batches::CheckedBatches;
use super::damage::is_complete;
use super::task_queries::check_task_number;
use crate::blocking::blocking;
use crate::failure::{refuse, refused};
use crate::journal::{Journal, batches, jobs, made, steering};
use crate::services::runs::KeptTemporaries;
use crate::services::share_ids;
use crate::services::swarm::Swarm;

pub(crate) struct TaskSetups {
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) temporaries: KeptTemporaries,
    pub(crate) swarm: Swarm,
}

impl TaskSetups {
    /// Gives a task's setup, with a hold on the temporaries that have been fetched for it.
    pub(crate) async fn gather(
        &self,
        id: JobId,
        plan: Arc<JobPlan>,
        number: TaskNumber,
    ) -> Result<(TaskSetup, Hold)> {
        let task = self.expand(id, plan, number).await?;
        let mut hold = self.store.hold([]);
        for held in &task.held_inputs {
            let (path, input) = &task.inputs[held.index];
            let fetched = self.fetch_temporary(held.holding, input, &mut hold).await;
            fetched.map_err(|error| refused(format!("its input {path} is a temporary that is gone, as it is once all its readers have succeeded: {error:#}")))?;
        }
        let setup = TaskSetup {
            command: task.argv,
            env: task.env,
            inherited: task.inherited,
            inputs: task.inputs,
            writable_inputs: task.writable_inputs,
            software: task.software,
            outputs: [task.outputs, task.temporaries].concat(),
            cpus: task.needs.cpus,
            memory_bytes: task.needs.memory,
            disk_bytes: task.needs.disk,
            gpus: task.resources.get(GPUS).copied().unwrap_or(0),
            network: task.network,
            uses: task.uses,
            is_sealed: task.is_sealed,
            checkpoint: task.checkpoint.map(|terms| terms.path),
        };
        Ok((setup, hold))
    }

    async fn expand(&self, id: JobId, plan: Arc<JobPlan>, number: TaskNumber) -> Result<Task> {
        let reading = self.journal.call(move |db| {
            let job = jobs::find(db, id)?;
            check_task_number(&job, number)?;
            Ok((batches::of_task(db, &job, number)?, steering::amendments(db, id)?.of(number)))
        });
        let ((first, encoded), change) = reading.await?;
        let (store, place) = (self.store.clone(), number - first + 1);
        let (batch, makers) = blocking(move || {
            let batch = CheckedBatches::decode(&store, [&encoded].into_iter(), false)?.jobs.remove(0);
            Ok((batch, makers_of(&plan, number)?))
        })
        .await?;
        if batch.plan().skipped().contains(place) {
            refuse!("task {number} was skipped, so the job does not have its inputs");
        }
        let reading = self.journal.call(move |db| {
            makers
                .into_iter()
                .map(|maker| Ok((maker, made::of_task(db, id, maker)?)))
                .collect::<Result<BTreeMap<_, _>>>()
        });
        let made = reading.await?;
        if let Some((maker, _)) = made.iter().find(|(_, made)| made.files.is_empty()) {
            refuse!("task {number} reads the outputs of task {maker}, which has not made them");
        }
        let mut task = Task::with_limits(&batch, place, change);
        if !made.is_empty() {
            let by_maker = made.iter().map(|(maker, made)| (*maker, made.files.clone())).collect();
            let inputs = made_inputs(batch.plan(), place, by_maker).map_err(refused)?;
            if let Some(input) =
                inputs.iter().find(|input| input.file.is_temporary && made[&input.maker].holding.is_none())
            {
                refuse!(
                    "its input {} is a temporary that this job has not made, as it reused a result",
                    input.file.path
                );
            }
            task.add_made_inputs(&inputs, |maker| made[&maker].holding);
        }
        Ok(task)
    }

    async fn fetch_temporary(
        &self,
        Holding { node, key }: Holding,
        input: &Input,
        hold: &mut Hold,
    ) -> Result<()> {
        let (_kept_here, _fetched);
        if node == self.swarm.own_id() {
            _kept_here = self.temporaries.hold(key).context("this node has freed it")?;
        } else {
            let supply = Supply { inputs: vec![input.clone()], node, share: share_ids::of_temporaries(key) };
            let fetching =
                stage_and_pin(&self.transfers, vec![supply], BTreeSet::new(), self.swarm.own_site());
            _fetched = fetching.await.map_err(|error| error.cause)?;
        }
        let (store, input) = (self.store.clone(), input.clone());
        let blobs = blocking(move || {
            anyhow::ensure!(is_complete(&store, &input)?, "it has been evicted");
            Ok(Restorer::new(&store).blobs(&input)?)
        });
        blobs.await?.into_iter().for_each(|blob| hold.add(blob));
        Ok(())
    }
}

/// The tasks whose outputs a task reads. This blocks.
fn makers_of(plan: &JobPlan, task: TaskNumber) -> Result<BTreeSet<TaskNumber>> {
    let mut found = BTreeSet::new();
    if plan.is_pipeline() {
        let makers = Makers::new(plan)?;
        for (_, input) in makers.inputs_of(task) {
            found.extend(makers.of(task, &input)?.iter().map(|maker| maker.task()));
        }
    }
    Ok(found)
}
