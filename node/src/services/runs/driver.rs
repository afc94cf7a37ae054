//! Carries out the actions of one run's life, and gives the life an event when each action is done.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use troc_cache::Hold;
use troc_model::internal::byte_limit::Refusal;
use troc_model::internal::{Exits, Outcome, Task};
use troc_model::{Digest, Input, Text};
use troc_runner::internal::{
    Ended, has_warm_process, is_shortage, note_unfinished_writes, run_task, save_checkpoint, watch_samples,
    watch_usage,
};
use troc_runner::{Cue, SavedCopy, Terms, Workspace};
use troc_scheduler::internal::run::{Action, Event, Life, ProcessEnd, Signal, Trust};
use troc_scheduler::internal::{self as scheduler, Peer, RunId};

use super::causes::{is_by_shortage, lacked_source, process_end};
use super::folder::{self, Folder};
use super::offers::{self, BlobOffer};
use super::outputs::Collected;
use super::staging::{Claims, LostTemporaries, Staging, Trees};
use super::usage::UsageReporter;
use super::warm::ProcessKey;
use super::{RunContext, outputs};
use crate::blocking::blocking;
use crate::services::blob_names::JobOfBlobs;
use crate::services::disk_shortage::DiskShortage;
use crate::services::live_logs::LogFiles;
use crate::services::{share_ids, stop_signals};

/// How long a stop signal that has reached the node may take to reach its tasks too. The node waits this long
/// before it asks a task to end, so that the task does not get two signals.
const SIGNAL_SPREAD_TIME: Duration = Duration::from_millis(300);

/// The end of an action that went on in the background, with whatever the run must keep of it.
enum Done {
    PathsChecked(Option<Text>),
    InputsFetched(Claims, Trees),
    FolderPrepared(Folder),
    ProcessSignaled,
    ProcessEnded(Ended),
    StopSignalAwaited { has_come: bool },
    CheckpointCopied(Option<SavedCopy>),
    CheckpointOffered(Option<(Input, BlobOffer)>),
    ResultCollected(Box<Collected>),
}

/// One run, with all that it holds on this node. Dropping the driver releases the run's pins,
/// folder and offers.
pub(super) struct Driver {
    context: Arc<RunContext>,
    life: Life,
    owner: Peer,
    id: RunId,
    task: Arc<Task>,
    under_way: FuturesUnordered<BoxFuture<'static, Result<Done>>>,
    kill: CancellationToken,
    usage: UsageReporter,
    pinned_inputs: Option<Claims>,
    /// When the fetch of the inputs or the making of the folder began, whichever was later.
    staging_step_began_at: Instant,
    staging_time: Duration,
    trees: Trees,
    folder: Option<Folder>,
    /// Decides which warm process may run the task. It is `None` unless the task is warm.
    process_key: Option<Arc<ProcessKey>>,
    process_end: Option<Ended>,
    checkpoint_copy: Option<SavedCopy>,
    collected_blobs: Option<Hold>,
    collected_temporaries: Option<(Digest, Hold)>,
    offers: Vec<BlobOffer>,
    /// Dropping an offer may remove files. That is left to the next offer's thread, so the task resumes first.
    withdrawn_offers: Vec<BlobOffer>,
}

impl Driver {
    pub(super) fn new(context: Arc<RunContext>, life: Life, owner: Peer, id: RunId, task: Task) -> Self {
        Self {
            usage: UsageReporter::new(context.clone(), owner.node, id),
            context,
            life,
            owner,
            id,
            task: Arc::new(task),
            under_way: FuturesUnordered::new(),
            kill: CancellationToken::new(),
            pinned_inputs: None,
            trees: Trees::default(),
            folder: None,
            process_key: None,
            process_end: None,
            checkpoint_copy: None,
            collected_blobs: None,
            collected_temporaries: None,
            staging_step_began_at: Instant::now(),
            staging_time: Duration::ZERO,
            offers: Vec::new(),
            withdrawn_offers: Vec::new(),
        }
    }

    /// Runs until the run is forgotten. `first_action` has been taken from the life, and not yet carried out.
    pub(super) async fn drive(
        mut self,
        mut first_action: Option<Action>,
        mut from_scheduler: mpsc::UnboundedReceiver<Event>,
    ) {
        loop {
            while let Some(action) = first_action.take().or_else(|| self.life.poll()) {
                if self.perform(action).await.is_break() {
                    let usage = self.usage.clone();
                    drop(self);
                    return usage.report_removal().await;
                }
            }
            let event = tokio::select! {
                biased;
                Some(event) = from_scheduler.recv() => event,
                Some(done) = self.under_way.next() => self.on_action_done(done),
                // The scheduler's task is gone, and the node is exiting.
                else => return,
            };
            self.life.handle(event);
        }
    }

    async fn perform(&mut self, action: Action) -> ControlFlow<()> {
        match action {
            Action::Tell(event) => self.tell_scheduler(event).await,
            Action::CheckPaths => self.check_paths(),
            Action::FetchInputs => self.fetch_inputs(),
            Action::PrepareFolder => self.prepare_folder(),
            Action::StartProcess => self.start_process(),
            Action::SignalProcess(signal) => self.signal_process(signal),
            Action::KillProcess => self.kill.cancel(),
            Action::AwaitStopSignal(time) => self.await_stop_signal(time),
            Action::CopyCheckpoint => self.copy_checkpoint(),
            Action::WithdrawCheckpoints => self.withdrawn_offers.append(&mut self.offers),
            Action::OfferCheckpoint => self.offer_checkpoint(),
            Action::CollectResult => self.collect_result(),
            Action::OfferResult(outcome) => self.offer_result(outcome).await,
            Action::ReleaseInputs => self.pinned_inputs = None,
            Action::RemoveFolder => {
                drop_on_blocking_thread((self.folder.take(), self.checkpoint_copy.take())).await;
                self.usage.report_removal().await;
            }
            Action::Forget => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// Keeps what an action has produced, and gives the event that ends the action.
    fn on_action_done(&mut self, done: Result<Done>) -> Event {
        match done {
            Ok(Done::PathsChecked(missing)) => Event::PathsChecked(missing),
            Ok(Done::InputsFetched(pins, trees)) => {
                self.staging_time += self.staging_step_began_at.elapsed();
                self.trees = trees;
                self.pinned_inputs = Some(pins);
                Event::InputsFetched
            }
            Ok(Done::FolderPrepared(folder)) => {
                self.staging_time += self.staging_step_began_at.elapsed();
                self.folder = Some(folder);
                Event::FolderPrepared
            }
            Ok(Done::ProcessSignaled) => Event::ProcessSignaled,
            Ok(Done::ProcessEnded(ended)) => {
                let end = process_end(&ended);
                self.log_process_end(&end);
                self.process_end = Some(ended);
                Event::ProcessEnded(end)
            }
            Ok(Done::StopSignalAwaited { has_come }) => Event::StopSignalAwaited { has_come },
            Ok(Done::CheckpointCopied(copy)) => {
                self.checkpoint_copy = copy;
                Event::CheckpointCopied
            }
            Ok(Done::CheckpointOffered(offered)) => {
                let (state, offer) = offered.unzip();
                self.offers.extend(offer);
                Event::CheckpointOffered(state)
            }
            Ok(Done::ResultCollected(collected)) => {
                let Collected { ending, for_owner, temporaries } = *collected;
                if is_by_shortage(&ending.report.outcome) {
                    return self.on_shortage(&ending.report.outcome.to_string());
                }
                self.keep_warm_process(ending.report.usage.map_or(0, |usage| usage.peak_memory_bytes));
                self.context.blob_names.note_result(
                    &self.job_of_blobs(),
                    self.id.task,
                    &ending.report,
                    &self.task.outputs,
                );
                self.collected_blobs = Some(for_owner);
                self.collected_temporaries =
                    ending.report.temporaries.as_ref().map(|left| (left.key, temporaries));
                Event::ResultCollected(ending)
            }
            Err(error) if is_shortage(&format!("{error:#}")) => self.on_shortage(&format!("{error:#}")),
            Err(error) => {
                let reason = format!("{error:#}");
                match (Refusal::found_in(&reason), error.downcast_ref()) {
                    (Some(Refusal::ForNow), _) => Event::InputsMustWait(reason),
                    (Some(_), _) => Event::Failed { reason, lacked_source: false },
                    (None, Some(&LostTemporaries(key))) => Event::LackedTemporaries { key, reason },
                    (None, None) => Event::Failed { reason, lacked_source: lacked_source(&error) },
                }
            }
        }
    }

    fn on_shortage(&self, reason: &str) -> Event {
        let RunId { job, task, .. } = self.id;
        tracing::warn!(%job, task, "a task must run again, as the node lacks open files or processes: {reason}");
        Event::LackedResources
    }

    fn log_process_end(&self, end: &ProcessEnd) {
        let RunId { job, task, .. } = self.id;
        match end {
            ProcessEnd::Lost(reason) => tracing::warn!(%job, task, "a run is lost: {reason}"),
            ProcessEnd::Terminated(Exits::Broken) => tracing::warn!(
                %job,
                task,
                "a task's last state is not kept, as the task failed while saving or outlasted scheduler.grace"
            ),
            _ => {}
        }
    }

    fn begin(&mut self, work: impl Future<Output = Result<Done>> + Send + 'static) {
        self.under_way.push(work.boxed());
    }

    /// Begins work that writes to the disk. If that lacks room, the scheduler hears of it before the work fails.
    fn begin_writing(&mut self, work: impl Future<Output = Result<Done>> + Send + 'static) {
        let usage = self.usage.clone();
        self.begin(async move {
            let done = work.await;
            if done.as_ref().is_err_and(|error| DiskShortage::behind(error).is_some()) {
                usage.report_lack_of_disk().await;
            }
            done
        });
    }

    fn terms(&self) -> Terms {
        folder::terms(&self.task, self.life.trust(), self.context.settings.current().node.memory)
    }

    fn job_of_blobs(&self) -> JobOfBlobs {
        let owner = Some(self.owner.node).filter(|&owner| owner != self.context.own_id);
        JobOfBlobs { job: self.task.job.unwrap_or(self.id.job), owner, user: None }
    }

    fn workspace(&self) -> Workspace {
        self.folder.as_ref().expect("a run has its folder before any action that needs it").workspace.clone()
    }

    async fn tell_scheduler(&mut self, event: scheduler::Event) {
        if let scheduler::Event::RunTerminated(_, run, state) = &event {
            tracing::info!(job = %run.job, task = run.task, saved = state.is_some(), "handing a task back");
        }
        self.context.scheduler.tell(event).await;
    }

    fn check_paths(&mut self) {
        let runner = self.context.runner.clone();
        let Terms { uses, trust, .. } = self.terms();
        self.begin(blocking(move || {
            Ok(Done::PathsChecked(uses.into_iter().find(|path| !runner.offers(path.as_path(), trust))))
        }));
    }

    fn fetch_inputs(&mut self) {
        // A sandbox is built while the inputs are on their way, unless the task has software or GPUs. Those
        // need a sandbox that is made for them, and a warm task most likely has one already.
        if self.task.software.is_empty() && self.task.gpu_units.is_empty() && !self.task.is_warm {
            let runner = self.context.runner.clone();
            let Terms { trust, network, .. } = self.terms();
            tokio::task::spawn_blocking(move || runner.warm(trust, network));
        }
        self.context.blob_names.note_inputs(&self.job_of_blobs(), &self.task);
        let staging = Staging {
            context: self.context.clone(),
            task: self.task.clone(),
            owner: self.owner,
            id: self.id,
        };
        let usage = self.usage.clone();
        self.begin(async move {
            let staged = staging.run().await;
            // A disk that filled during the download may have room later, so the scheduler is told of it. If
            // there was no room from the start, the inputs are too large for this node, and the run just fails.
            if staged
                .as_ref()
                .is_err_and(|error| DiskShortage::behind(error) == Some(DiskShortage::WhileWriting))
            {
                usage.report_lack_of_disk().await;
            }
            staged.map(|(pins, trees)| Done::InputsFetched(pins, trees))
        });
    }

    fn prepare_folder(&mut self) {
        self.staging_step_began_at = Instant::now();
        let context = self.context.clone();
        let task = self.task.clone();
        let (terms, trees, id) = (self.terms(), self.trees.clone(), self.id);
        self.process_key = task.is_warm.then(|| {
            Arc::new(ProcessKey {
                owner: self.owner.node,
                job: task.job.unwrap_or(id.job),
                task: task.without_passed_inputs(),
                tree_roots: trees.all_roots(),
            })
        });
        let process_key = self.process_key.clone();
        self.begin_writing(blocking(move || {
            Folder::prepare(&context, &task, id, process_key.as_deref(), terms, trees)
                .map(Done::FolderPrepared)
        }));
    }

    /// Keeps a warm process that has answered, for its job's next task. Call this before the scheduler hears of the
    /// result, because it then starts the next task.
    fn keep_warm_process(&mut self, memory_bytes: u64) {
        if let Some(process_key) = self.process_key.take().and_then(Arc::into_inner)
            && let Some(folder) = self.folder.take_if(|folder| has_warm_process(&folder.workspace))
        {
            self.context.warm_processes.keep(process_key, folder.into_waiting(), memory_bytes);
        }
    }

    fn start_process(&mut self) {
        let workspace = self.workspace();
        let launch = folder::launch(&self.context, &self.task, self.id);
        let log_files = LogFiles { stdout: workspace.stdout_path(), stderr: workspace.stderr_path() };
        let exposed_logs = self.context.live_logs.expose(self.owner.node, self.id, log_files);
        let guest = (self.life.trust() == Trust::Guest)
            .then(|| self.context.guests.begin(self.owner, self.id, &self.task, watch_samples(&workspace)));
        let kill = self.kill.clone();
        let (task, terms, usage) = (self.task.clone(), self.terms(), self.usage.clone());
        self.begin(async move {
            let mut ended = tokio::select! {
                never = usage.keep_reporting(watch_usage(&workspace)) => match never {},
                ended = run_task(&workspace, launch, kill.cancelled()) => ended,
            };
            drop(exposed_logs);
            ended.outcome = folder::outcome_under(&terms, &task, ended.outcome);
            if let Some(guest) = guest {
                guest.end(&ended, kill.is_cancelled());
            }
            usage.report(ended.usage).await;
            Ok(Done::ProcessEnded(ended))
        });
    }

    fn signal_process(&mut self, signal: Signal) {
        let workspace = self.workspace();
        let cue = match signal {
            Signal::Pause => Cue::Pause,
            Signal::Resume => Cue::Resume,
            Signal::Terminate => Cue::Terminate,
        };
        let checkpoint = self.task.checkpoint.is_some().then(|| folder::checkpoint_index(&self.task));
        self.begin(async move {
            if let (Cue::Terminate, Some(index)) = (cue, checkpoint) {
                let workspace = workspace.clone();
                _ = tokio::task::spawn_blocking(move || note_unfinished_writes(&workspace, index)).await;
            }
            if cue == Cue::Terminate && stop_signals::has_come() {
                tokio::time::sleep(SIGNAL_SPREAD_TIME).await;
            }
            workspace.cue(cue).await;
            Ok(Done::ProcessSignaled)
        });
    }

    fn await_stop_signal(&mut self, time: Duration) {
        self.begin(async move {
            let has_come = tokio::time::timeout(time, stop_signals::until_one_comes()).await.is_ok();
            Ok(Done::StopSignalAwaited { has_come })
        });
    }

    fn copy_checkpoint(&mut self) {
        let workspace = self.workspace();
        let index = folder::checkpoint_index(&self.task);
        let id = self.id;
        // A copy that was never offered must not be mistaken for this one.
        let unused_copy = self.checkpoint_copy.take();
        let loans = self.folder.as_ref().map(|folder| folder.loans.clone()).unwrap_or_default();
        let mut make_room = self.context.capacity.room_for_copies();
        let copy = blocking(move || {
            drop(unused_copy);
            loans.check()?;
            Ok(save_checkpoint(&workspace, index, &mut make_room)?)
        });
        self.begin(async move { Ok(Done::CheckpointCopied(checkpoint_or_warning(id, copy.await))) });
    }

    fn offer_checkpoint(&mut self) {
        let context = self.context.clone();
        let copy = self.checkpoint_copy.take();
        let owner = self.owner.node;
        let id = self.id;
        let withdrawn = std::mem::take(&mut self.withdrawn_offers);
        let offered = blocking(move || {
            drop(withdrawn);
            let offer = |copy: SavedCopy| {
                offers::offer_checkpoint(&context.store, &context.transfers, &copy, owner, id)
            };
            copy.map(offer).transpose()
        });
        self.begin(async move { Ok(Done::CheckpointOffered(checkpoint_or_warning(id, offered.await))) });
    }

    fn collect_result(&mut self) {
        let workspace = self.workspace();
        let mut ended =
            self.process_end.take().expect("a result is collected only after its process has ended");
        let (store, staging_time) = (self.context.store.clone(), self.staging_time);
        if self.folder.as_ref().is_some_and(Folder::is_plain)
            && let Some(collected) =
                outputs::collect_from_memory(&store, &mut ended, staging_time, &self.task)
        {
            return self.begin(std::future::ready(Ok(Done::ResultCollected(Box::new(collected)))));
        }
        let loans = self.folder.as_mut().map(Folder::take_loans).unwrap_or_default();
        let notes = self.folder.as_ref().map(|folder| folder.notes.clone()).unwrap_or_default();
        let task = self.task.clone();
        self.begin_writing(blocking(move || {
            let collected = outputs::collect(&store, &workspace, &ended, staging_time, &task, notes);
            loans.check()?;
            drop(loans);
            Ok(Done::ResultCollected(Box::new(collected.context("cannot store what it left")?)))
        }));
    }

    async fn offer_result(&mut self, outcome: Outcome) {
        let RunId { job, task, .. } = self.id;
        tracing::debug!(%job, task, %outcome, "a run ended");
        self.context.run_counts.count(outcome.is_success());
        if outcome.blames_node() {
            tracing::warn!(%job, task, %outcome, "cannot run a task");
        }
        if !outcome.is_success() {
            // A full disk may be to blame, and the scheduler must know that before it hears of the failure.
            self.context.capacity.report().await;
        }
        let blobs = self.collected_blobs.take().unwrap_or_else(|| self.context.store.hold([]));
        self.usage.report_result(blobs.blobs().iter().map(|blob| blob.size).sum()).await;
        if let Some((key, hold)) = self.collected_temporaries.take() {
            self.context.temporaries.keep(self.owner, key, hold);
        }
        let share = share_ids::of_result(self.owner.node, self.id);
        self.offers.push(BlobOffer::new(&self.context.transfers, share, blobs, self.owner.node));
    }
}

/// Turns a failure to save a checkpoint into a warning. The task goes on, or is handed back, either way.
fn checkpoint_or_warning<T>(run: RunId, saved: Result<Option<T>>) -> Option<T> {
    saved.unwrap_or_else(|error| {
        tracing::warn!(job = %run.job, task = run.task, "cannot save a checkpoint: {error:#}");
        None
    })
}

/// Drops a value that may remove files, and so may block, as it is dropped.
async fn drop_on_blocking_thread(value: impl Send + 'static) {
    _ = tokio::task::spawn_blocking(|| drop(value)).await;
}
