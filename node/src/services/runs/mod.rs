//! The runs on this node, as their supplier: staging their inputs, running them, and offering what they leave.

mod execute;
mod staging;
mod steering;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use troc_cache::Store;
use troc_model::internal::Task;
use troc_model::{BlobRef, JobId, NodeId, SiteId};
use troc_runner::{Runner, Trust};
use troc_scheduler::internal::{Event, Peer, RunControl, RunId};
use troc_transfer::DataManager;

use self::execute::Signals;
use super::capacity::Capacity;
use super::live_logs::LiveLogs;
use super::run_counts::RunCounts;
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::watchdog::Watchdog;

/// What a run uses of its node.
pub(crate) struct RunContext {
    pub(crate) own_id: NodeId,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) runner: Arc<Runner>,
    pub(crate) settings: Settings,
    pub(crate) capacity: Capacity,
    pub(crate) live_logs: LiveLogs,
    pub(crate) run_counts: RunCounts,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

/// The scheduler's task calls these methods, so none of them may block.
pub(crate) struct Runs {
    context: Arc<RunContext>,
    /// By each run's owner and id.
    controls: Mutex<HashMap<(NodeId, RunId), Controls>>,
}

struct Controls {
    start: Option<oneshot::Sender<()>>,
    /// The scheduler sends a run only a few controls before it needs an answer, so this needs no bound.
    cues: mpsc::UnboundedSender<RunControl>,
    /// Stops the run, and frees what it left.
    _discard: DropGuard,
}

impl Runs {
    pub(crate) fn new(context: RunContext) -> Self {
        Self { context: Arc::new(context), controls: Mutex::default() }
    }

    /// Begins a run. If there is nothing to stage, this gives the event that says so. The scheduler must
    /// have that event at once, so that such tasks start in their order.
    pub(super) fn stage(
        &self,
        owner: Peer,
        run: RunId,
        task: Task,
        own_site: SiteId,
        is_from_here: bool,
    ) -> Option<Event> {
        let discarded = CancellationToken::new();
        let (start, started) = oneshot::channel();
        let (cue_sender, cues) = mpsc::unbounded_channel();
        let controls =
            Controls { start: Some(start), cues: cue_sender, _discard: discarded.clone().drop_guard() };
        self.controls.lock().insert((owner.node, run), controls);
        let trust = if owner.site != own_site {
            Trust::Guest
        } else if owner.node == self.context.own_id && is_from_here {
            Trust::OwnUser
        } else {
            Trust::Site
        };
        let terms = staging::terms(&task, trust);
        let is_staged = self.context.is_staged_at_once(owner, &task, &terms);
        let life =
            self.context.clone().execute(owner, run, task, terms, Signals { started, cues, discarded });
        self.context.watchdog.spawn_to_finish("a run", life);
        is_staged.then_some(Event::RunStaged(owner.node, run))
    }

    pub(super) fn start(&self, owner: NodeId, run: RunId) {
        if let Some(controls) = self.controls.lock().get_mut(&(owner, run))
            && let Some(start) = controls.start.take()
        {
            _ = start.send(());
        }
    }

    pub(super) fn control(&self, owner: NodeId, run: RunId, control: RunControl) {
        if let Some(controls) = self.controls.lock().get(&(owner, run)) {
            _ = controls.cues.send(control);
        }
    }

    pub(super) fn discard(&self, owner: NodeId, run: RunId) {
        self.controls.lock().remove(&(owner, run));
    }

    /// Starts to find which of a job's blobs the cache has for the owner's site.
    pub(super) fn check_cached_inputs(&self, owner: Peer, job: JobId, blobs: Vec<BlobRef>) {
        let context = self.context.clone();
        self.context.watchdog.spawn("checking the cache for a job's inputs", async move {
            let is_cached = |blob| context.transfers.is_staged_for(blob, owner.node, owner.site);
            let indices =
                (0..).zip(blobs).filter(|&(_, blob)| is_cached(blob)).map(|(index, _)| index).collect();
            context.scheduler.tell(Event::CachedInputsChecked(owner.node, job, indices)).await;
        });
    }
}
