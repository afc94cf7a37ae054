//! Turning the descriptions of batches into what the scheduler takes. All of this blocks.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use troc_cache::Store;
use troc_model::internal::{Description, Graph, JobPlan};
use troc_model::units::Size;
use troc_model::{BlobRef, Content, Input, Job, Plan, TaskNumber, Text};
use troc_scheduler::internal::{Batch, Workload};

use super::{RepeatedInputs, damage};
use crate::journal::batches::EncodedBatch;

const MAX_LIST_SIZE: Size = Size::mib(1024);

/// Checks a description, whose long lists are in the cache.
pub(super) fn plan_of(store: &Store, mut description: Description) -> Result<Plan> {
    description.load_lists(|blob| {
        ensure!(blob.size <= MAX_LIST_SIZE.0, "a list of values may have at most {MAX_LIST_SIZE}");
        let mut bytes = Vec::new();
        store
            .read(&Content::Blob(blob), 0)
            .and_then(|mut list| {
                bytes.reserve_exact(blob.size as usize);
                list.read_to_end(&mut bytes)
            })
            .context("cannot read its list of values")?;
        ensure!(BlobRef::of(&bytes) == blob, "its list of values was damaged; submit the job again");
        Ok(bytes)
    })?;
    Ok(description.into_plan()?)
}

/// Checked batches, each with its snapshots.
pub(super) struct CheckedBatches {
    pub(super) jobs: Vec<Job>,
    /// There is none unless the batches are steps.
    pub(super) graph: Option<Graph>,
}

impl CheckedBatches {
    /// `links_steps` says whether to make the graph of a pipeline, which takes a look at each of its tasks.
    pub(super) fn new(
        store: &Store,
        batches: impl IntoIterator<Item = (Description, Vec<(Text, Input)>)>,
        links_steps: bool,
    ) -> Result<Self> {
        let (descriptions, inputs): (Vec<_>, Vec<_>) = batches.into_iter().unzip();
        let plan = descriptions
            .into_iter()
            .map(|description| plan_of(store, description))
            .collect::<Result<JobPlan>>()?;
        let graph = (links_steps && plan.is_pipeline()).then(|| Graph::new(&plan)).transpose()?;
        let with_inputs = plan.into_batches().into_iter().zip(inputs);
        let jobs = with_inputs
            .map(|(plan, inputs)| Job::new(plan, inputs.into_iter().collect()))
            .collect::<Result<_, _>>()?;
        Ok(Self { jobs, graph })
    }

    pub(super) fn decode<'a>(
        store: &Store,
        batches: impl Iterator<Item = &'a EncodedBatch>,
        links_steps: bool,
    ) -> Result<Self> {
        let decoded =
            batches.map(|batch| Ok((batch.description()?, batch.inputs()?))).collect::<Result<Vec<_>>>()?;
        Self::new(store, decoded, links_steps)
    }

    /// Counts how many tasks read each blob of the inputs. `recorded` stands in for a folder whose listing is lost.
    /// A `repeated` input is left out, unless [`RepeatedInputs::readers_to_tell`] says that its count is due.
    pub(super) fn count_readers(
        &self,
        store: &Store,
        recorded: &BTreeSet<BlobRef>,
        repeated: &RepeatedInputs,
    ) -> Result<HashMap<BlobRef, u64>> {
        let all_tasks: u64 = self.jobs.iter().map(|job| job.plan().tasks()).sum();
        let mut readers = HashMap::new();
        for job in &self.jobs {
            for (path, tasks) in job.plan().sharing()? {
                let input = &job.inputs()[&path];
                let to_tell = repeated.readers_to_tell(input, tasks);
                if to_tell == 0 {
                    continue;
                }
                let blobs = damage::blobs_to_serve(store, input, recorded);
                for blob in blobs.with_context(|| format!("cannot read input {path}"))? {
                    let count = readers.entry(blob).or_insert(0);
                    *count = all_tasks.max(to_tell).min(*count + to_tell);
                }
            }
        }
        Ok(readers)
    }
}

/// Gives each batch the number of its first task.
pub(super) fn number(
    first_tasks: impl IntoIterator<Item = TaskNumber>,
    workloads: Vec<Workload>,
) -> Vec<Batch> {
    first_tasks
        .into_iter()
        .zip(workloads)
        .map(|(first, workload)| Batch { first, workload: Arc::new(workload) })
        .collect()
}
