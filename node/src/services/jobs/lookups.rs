//! Answering the scheduler's lookups: what a task's makers have made, and whether a stored result will do for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use troc_cache::internal::has_intact;
use troc_cache::{HoldingSink, Restorer, Sink, Store};
use troc_model::internal::{MadeFile, MadeInput, made_inputs};
use troc_model::{BlobRef, Content, Input, JobId, TaskNumber};
use troc_scheduler::internal::{Event, Found, Lookup, Origin, Provision, TaskLookup};

use super::damage::{damaged_result, is_cached, is_complete};
use super::job_context::JobContext;
use super::open_jobs::OpenJobs;
use super::reuse_key;
use crate::blocking::blocking;
use crate::journal::results::ResultRecord;
use crate::journal::reuse::{self, Assurance};
use crate::journal::{Journal, holds, made};
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::watchdog::Watchdog;

/// A lookup that fails is tried this often, and then its tasks fail.
const MAX_TRIES: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// If a task's tiny inputs have more than this together, they travel as a blob and not in its message.
const MAX_INLINE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(crate) struct Lookups {
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

/// A stored success, with its job and its blobs.
type Candidate = (JobId, ResultRecord, Vec<BlobRef>);

impl Lookups {
    /// Starts a lookup. The scheduler is told the answer, unless the job is closed.
    pub(crate) fn start(&self, lookup: Lookup) {
        if let Some(job) = self.open_jobs.context(lookup.job) {
            self.watchdog.spawn("looking up tasks", self.clone().answer(Arc::new(lookup), job));
        }
    }

    async fn answer(self, lookup: Arc<Lookup>, job: Arc<JobContext>) {
        let mut tries = 1;
        let found = loop {
            match self.look_up(&lookup, &job).await {
                Ok(found) => break found,
                Err(error) if tries == MAX_TRIES => {
                    break lookup.tasks.iter().map(|_| Found::Impossible(format!("{error:#}"))).collect();
                }
                Err(error) => tracing::warn!(job = %lookup.job, "cannot look up tasks: {error:#}"),
            }
            tokio::time::sleep(RETRY_DELAY).await;
            tries += 1;
        };
        let answers = lookup.tasks.iter().map(|asked| asked.task).zip(found).collect();
        // A job that is opened again counts its tickets anew.
        let is_current = move || !job.closed.is_cancelled();
        self.scheduler
            .tell_with(move || {
                Event::LookedUp(lookup.job, lookup.ticket, if is_current() { answers } else { Vec::new() })
            })
            .await;
    }

    async fn look_up(&self, lookup: &Arc<Lookup>, job: &Arc<JobContext>) -> Result<Vec<Found>> {
        let id = lookup.job;
        let makers = BTreeSet::from_iter(lookup.tasks.iter().flat_map(|asked| &asked.makers).copied());
        let reading = self.journal.call(move |db| {
            makers
                .into_iter()
                .map(|maker| Ok((maker, made::of_task(db, id, maker)?.files)))
                .collect::<Result<BTreeMap<_, _>>>()
        });
        let made = reading.await?;
        let mut found: Vec<Found> = blocking({
            let (store, lookup, job) = (self.store.clone(), lookup.clone(), job.clone());
            move || {
                let provide = |asked| provide(&store, &job, &lookup, asked, &made);
                let answer = |asked| {
                    provide(asked)
                        .map_or_else(|error| Found::Impossible(format!("{error:#}")), Found::MustRun)
                };
                Ok(lookup.tasks.iter().map(answer).collect())
            }
        })
        .await?;
        for (index, candidates) in self.candidates(lookup, &found).await? {
            if let Some(reusable) = self.first_intact(candidates).await? {
                found[index] = reusable;
            }
        }
        Ok(found)
    }

    /// The stored successes that would do for the tasks of a lookup, by the tasks' indices in it.
    async fn candidates(&self, lookup: &Lookup, found: &[Found]) -> Result<Vec<(usize, Vec<Candidate>)>> {
        let key_of = |(index, (asked, found)): (usize, (&TaskLookup, &Found))| match found {
            Found::MustRun(provision) if asked.may_reuse => Some((index, asked.task, provision.reuse_key?)),
            _ => None,
        };
        let keys = Vec::from_iter(lookup.tasks.iter().zip(found).enumerate().filter_map(key_of));
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (id, asked) = (lookup.job, Assurance::asked_by(lookup.batch.plan().spec()));
        self.journal
            .call(move |db| {
                let with_blobs = |(job, result): (JobId, ResultRecord)| {
                    let blobs = holds::of_result(db, job, result.run.task)?;
                    Ok((job, result, blobs))
                };
                let of_task = |(index, task, key)| {
                    let candidates = reuse::candidates(db, id, task, key, &asked)?;
                    Ok((index, candidates.into_iter().map(with_blobs).collect::<Result<_>>()?))
                };
                keys.into_iter().map(of_task).collect()
            })
            .await
    }

    async fn first_intact(&self, candidates: Vec<Candidate>) -> Result<Option<Found>> {
        'candidates: for (job, ResultRecord { seq, run, reused_from, .. }, blobs) in candidates {
            for blob in blobs {
                if !is_cached(&self.store, blob) || !has_intact(&self.store, blob).await? {
                    continue 'candidates;
                }
            }
            let origin = Origin {
                job: reused_from.unwrap_or(job),
                result: seq,
                node: run.node_id,
                node_name: run.node_name,
            };
            return Ok(Some(Found::Reusable(Box::new(run.report), origin)));
        }
        Ok(None)
    }
}

/// Picks a task's inputs from what its makers have `made`, and serves those that are with the owner. This blocks.
fn provide(
    store: &Store,
    job: &JobContext,
    lookup: &Lookup,
    asked: &TaskLookup,
    made: &BTreeMap<TaskNumber, Vec<MadeFile>>,
) -> Result<Provision> {
    let by_maker = asked.makers.iter().map(|maker| (*maker, made[maker].clone())).collect();
    let mut inputs = made_inputs(lookup.batch.plan(), lookup.batch.place_of(asked.task), by_maker)
        .map_err(anyhow::Error::msg)?;
    let reuse_key = reuse_key::of_task(store, job, &lookup.batch, asked, &inputs)?;
    pack_tiny_inputs(store, job, &mut inputs)?;
    let mut blobs = HashMap::new();
    for MadeInput { file, maker, .. } in inputs.iter().filter(|input| !input.file.is_temporary) {
        ensure!(is_complete(store, &file.input)?, damaged_result(lookup.job, *maker));
        blobs.extend(Restorer::new(store).blobs(&file.input)?.into_iter().map(|blob| (blob, 1)));
    }
    job.inputs.add(blobs);
    Ok(Provision { inputs, reuse_key })
}

fn pack_tiny_inputs(store: &Store, job: &JobContext, inputs: &mut [MadeInput]) -> Result<()> {
    let is_tiny = |input: &&mut Input| matches!(input, Input::File { content: Content::Inline(_), .. });
    let tiny: Vec<&mut Input> = inputs.iter_mut().map(|made| &mut made.file.input).filter(is_tiny).collect();
    if tiny.iter().map(|input| input.bytes()).sum::<u64>() <= MAX_INLINE_BYTES {
        return Ok(());
    }
    let (mut restorer, mut bytes) = (Restorer::new(store), Vec::new());
    for input in &tiny {
        restorer.write(input.content(), &mut bytes)?;
    }
    let mut hold = store.hold([]);
    let pack = HoldingSink(&mut hold).put(Cursor::new(bytes))?;
    job.hold_while_open([pack]);
    let mut offset = 0;
    for input in tiny {
        let size = input.bytes();
        *input.content_mut() = Content::Packed { pack, offset, size };
        offset += size;
    }
    Ok(())
}
