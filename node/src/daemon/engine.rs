//! Gives the scheduler its events, and carries out its actions. No action is waited for here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use troc_cache::Source;
use troc_discovery::Member;
use troc_model::{BlobRef, Content, INLINE_BYTES, Job, JobId, NodeId, RangeSet, Task, Text, codec};
use troc_scheduler::{Action, Event, Peer, RunId, Scheduler, TICK};
use troc_transfer::{Share, ShareId};

use super::Node;

/// How many bytes of tiny inputs one task's message may carry.
const MAX_INLINED_BYTES: u64 = 64 << 10;

pub(super) struct Engine {
    pub(super) scheduler: Scheduler,
    open_jobs: HashMap<JobId, OpenJob>,
    /// Dropping a guard stops the run, and frees what it left.
    runs: HashMap<(NodeId, RunId), DropGuard>,
}

struct OpenJob {
    inputs: Share,
    /// Ends the fetching of its results when the job is closed.
    closed: DropGuard,
}

impl Engine {
    pub(super) fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, open_jobs: HashMap::new(), runs: HashMap::new() }
    }
}

/// Counts suspension, and ignores changes of the date.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Node {
    pub(super) async fn drive(self: Arc<Self>, mut messages: mpsc::Receiver<(Member, Vec<u8>)>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.handle(Event::Tick),
                Some((member, bytes)) = messages.recv() => match codec::decode(&bytes) {
                    Ok(message) => self.handle(Event::Received(Peer { node: member.id, site: member.site }, message)),
                    Err(error) => tracing::debug!(from = member.name, %error, "ignored a message"),
                },
            }
        }
    }

    pub(super) fn handle(self: &Arc<Self>, event: Event) {
        self.step(&mut self.engine.lock(), event);
    }

    /// Has tasks of a job run. `uses` says how many tasks read each blob of its inputs.
    pub(super) fn open_job(
        self: &Arc<Self>,
        id: JobId,
        job: Arc<Job>,
        uses: HashMap<BlobRef, u64>,
        tasks: RangeSet,
    ) {
        let mut engine = self.engine.lock();
        engine.open_jobs.entry(id).or_insert_with(|| OpenJob {
            inputs: self.data.share(ShareId::of(&id), uses),
            closed: CancellationToken::new().drop_guard(),
        });
        self.step(&mut engine, Event::Opened(id, job, tasks));
    }

    fn step(self: &Arc<Self>, engine: &mut Engine, event: Event) {
        engine.scheduler.handle(now(), event);
        while let Some(action) = engine.scheduler.poll() {
            self.perform(engine, action);
        }
    }

    fn perform(self: &Arc<Self>, engine: &mut Engine, action: Action) {
        let set_reader = |job, node, may_read| {
            engine.open_jobs.get(&job).inspect(|job| job.inputs.set_reader(node, may_read));
        };
        match action {
            Action::Send(node, mut message) => {
                if let Some(task) = message.task_mut() {
                    self.inline_tiny_inputs(task);
                }
                self.grid.discovery().send(node, codec::encode(&message));
            }
            Action::Survey => _ = tokio::spawn(self.clone().survey()),
            Action::Admit(job, node) => set_reader(job, node, true),
            Action::Dismiss(job, node) => set_reader(job, node, false),
            Action::Store { run, supplier, attempt, report } => {
                if let Some(job) = engine.open_jobs.get(&run.job) {
                    let closed = job.closed.token().clone();
                    tokio::spawn(self.clone().store_result(run, supplier, attempt, report, closed));
                }
            }
            Action::Close(job) => {
                engine.open_jobs.remove(&job);
                self.job_closed.notify_waiters();
                self.result_stored.notify_waiters();
            }
            Action::Start { owner, run, attempt, task } => {
                let discarded = CancellationToken::new();
                engine.runs.insert((owner.node, run), discarded.clone().drop_guard());
                self.runs.spawn(self.clone().execute(owner, run, attempt, task, discarded));
            }
            Action::Discard(owner, run) => _ = engine.runs.remove(&(owner, run)),
        }
    }

    async fn survey(self: Arc<Self>) {
        let found = |member: Member| {
            self.handle(Event::Found(Peer { node: member.id, site: member.site }, member.slots))
        };
        self.grid.discovery().census(found).await;
        self.handle(Event::Surveyed);
    }

    fn inline_tiny_inputs(&self, task: &mut Task) {
        let mut room = MAX_INLINED_BYTES;
        for (_, input) in &mut task.inputs {
            let mut bytes = Vec::new();
            if let Content::Blob(blob) = *input.content()
                && blob.size <= INLINE_BYTES.min(room)
                && self.store.copy_to(blob, &mut bytes).is_ok()
                && BlobRef::of(&bytes) == blob
            {
                room -= blob.size;
                *input.content_mut() = Content::Inline(Text(bytes));
            }
        }
    }
}
