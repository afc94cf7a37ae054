//! The runs on this node, as their supplier: staging their inputs, running them, and offering their results
//! and checkpoints.
//!
//! What happens to a run is decided by its [`Life`]. This service only carries that out.

mod causes;
mod driver;
mod failed_folder;
pub(crate) mod folder;
mod notes;
mod offers;
mod outputs;
mod passed_files;
mod staging;
mod temporaries;
mod usage;
mod warm;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use troc_cache::Store;
use troc_cache::internal::unpacked_listings;
use troc_model::internal::{Build, Glibc, Task};
use troc_model::{BlobRef, Digest, JobId, NodeId, Scope, SiteId};
use troc_runner::{Mode, Runner};
use troc_scheduler::internal::run::{self, Host, Life};
use troc_scheduler::internal::{Event, Peer, RunControl, RunId};
use troc_transfer::DataManager;

use self::driver::Driver;
pub(crate) use self::notes::{NODE_LACKS, NOTE_START};
pub(crate) use self::temporaries::KeptTemporaries;
pub(crate) use self::warm::WarmProcesses;
use super::blob_names::BlobNames;
use super::capacity::Capacity;
use super::guests::Guests;
use super::live_logs::LiveLogs;
use super::run_counts::RunCounts;
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::watchdog::Watchdog;
use crate::gpus::Gpus;

/// What a run uses of its node.
pub(crate) struct RunContext {
    pub(crate) own_id: NodeId,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) blob_names: BlobNames,
    pub(crate) temporaries: KeptTemporaries,
    pub(crate) warm_processes: WarmProcesses,
    pub(crate) runner: Arc<Runner>,
    pub(crate) cache_folder: PathBuf,
    pub(crate) gpus: Arc<Gpus>,
    pub(crate) glibc: Option<Glibc>,
    pub(crate) settings: Settings,
    pub(crate) capacity: Capacity,
    pub(crate) live_logs: LiveLogs,
    pub(crate) guests: Guests,
    pub(crate) run_counts: RunCounts,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

/// The runs that this node supplies. The scheduler's task calls these methods, so none of them may block.
pub(crate) struct Runs {
    context: Arc<RunContext>,
    /// The queue of events for each run, by the run's owner and id. The scheduler sends a run only a few
    /// events before it needs an answer, so these queues need no bound.
    mailboxes: Mutex<HashMap<(NodeId, RunId), mpsc::UnboundedSender<run::Event>>>,
}

impl Runs {
    pub(crate) fn new(context: RunContext) -> Self {
        Self { context: Arc::new(context), mailboxes: Mutex::default() }
    }

    /// Begins a run. If the run is staged or declined at once, this gives the event that says so. The
    /// scheduler must have that event before any other, so that tasks which need no fetch start in the
    /// order in which they were assigned.
    pub(super) fn stage(
        &self,
        owner: Peer,
        id: RunId,
        mut task: Task,
        own_site: SiteId,
        is_job_from_here: bool,
    ) -> Option<Event> {
        let sandbox = &self.context.settings.current().sandbox;
        let host = Host {
            own: Peer {
                node: self.context.own_id,
                site: own_site,
                is_stranger: false,
                build: Build::CURRENT,
            },
            has_full_sandbox: self.context.runner.weakness().is_none(),
            arch: std::env::consts::ARCH,
            glibc: self.context.glibc,
            // Only the full sandbox can keep a task from the network.
            allows_network: sandbox.network || sandbox.mode != Mode::Full,
            is_job_from_here,
        };
        task.put_passed_inputs_last();
        let mut life = Life::new(&host, owner, id, &task);
        let (event, first_action) = match life.poll() {
            Some(run::Action::Tell(event)) => (Some(event), None),
            action => (None, action),
        };
        let (mailbox, from_scheduler) = mpsc::unbounded_channel();
        self.mailboxes.lock().insert((owner.node, id), mailbox);
        let driver = Driver::new(self.context.clone(), life, owner, id, task);
        self.context.watchdog.spawn_to_finish("a run", driver.drive(first_action, from_scheduler));
        event
    }

    pub(super) fn start(&self, owner: NodeId, run: RunId) {
        self.send(owner, run, run::Event::Start);
    }

    pub(super) fn control(&self, owner: NodeId, run: RunId, control: RunControl) {
        tracing::debug!(job = %run.job, task = run.task, ?control, "controlling a run");
        self.send(owner, run, run::Event::Control(control));
    }

    pub(super) fn discard(&self, owner: NodeId, run: RunId) {
        if let Some(mailbox) = self.mailboxes.lock().remove(&(owner, run)) {
            _ = mailbox.send(run::Event::Discard);
        }
    }

    pub(super) fn free_temporaries(&self, owner: NodeId, key: Digest) {
        self.context.temporaries.free(owner, key);
    }

    pub(super) fn loosen_temporaries(&self, key: Digest) {
        let temporaries = self.context.temporaries.clone();
        self.context
            .watchdog
            .spawn_blocking("letting temporaries be evicted", move || temporaries.loosen(key));
    }

    pub(super) fn end_warm_processes(&self, owner: NodeId, job: JobId) {
        let processes = self.context.warm_processes.clone();
        self.context
            .watchdog
            .spawn_blocking("ending warm processes", move || processes.end_those_of(owner, job));
    }

    fn send(&self, owner: NodeId, run: RunId, event: run::Event) {
        if let Some(mailbox) = self.mailboxes.lock().get(&(owner, run)) {
            _ = mailbox.send(event);
        }
    }

    /// Starts to find which of a job's blobs the cache has for the owner's site.
    pub(super) fn check_cached_inputs(&self, owner: Peer, job: JobId, blobs: Vec<BlobRef>) {
        let context = self.context.clone();
        self.context.watchdog.spawn("checking the cache for a job's inputs", async move {
            let unpacked = unpacked_listings(&context.store, Scope::Jobs(owner.site));
            let is_cached = |blob: BlobRef| {
                unpacked.contains(&blob.digest)
                    || context.transfers.is_staged_for(blob, owner.node, owner.site)
            };
            let indices =
                (0..).zip(blobs).filter(|&(_, blob)| is_cached(blob)).map(|(index, _)| index).collect();
            context.scheduler.tell(Event::CachedInputsChecked(owner.node, job, indices)).await;
        });
    }
}
