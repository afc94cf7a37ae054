//! A run that has not ended, as its supplier's scheduler sees it.

use std::time::Duration;

use troc_model::internal::{Instant, Needs, RunUsage};
use troc_model::{Checkpointing, JobId};

use super::checkpoints::PeriodicSaving;
use super::storage_quota::StoredInputs;
use crate::message::Phase;

/// The most work that a checkpoint is believed to hold, whatever its owner says.
const LONGEST_WORK: Duration = Duration::from_secs(100 * 366 * 86_400);
/// No task is checkpointed more often, whatever its owner asks.
const SHORTEST_SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RunState {
    /// The run's inputs are on their way.
    Staging,
    /// The run has its inputs, and waits for slots.
    Ready,
    Running {
        /// When the run would have started, had it never been paused.
        since: Instant,
    },
    /// The run has given up its slots. Unless it has them again by `hand_back_at`, it goes back to its owner.
    Paused { ran: Duration, hand_back_at: Instant },
    /// The task has been asked to end, or is too large for the node. `kill_at` is the end of its grace time,
    /// or none once it has been killed.
    Leaving { ran: Duration, kill_at: Option<Instant> },
}

pub(super) struct Run {
    /// The task's job. The run's own id names the task's backlog, whose id may differ.
    pub(super) job: JobId,
    /// The task's user, if the task is of this site.
    pub(super) user: String,
    pub(super) gpus: u32,
    /// The task's inputs, for counting against its site's quota of stored bytes. It is empty if the site has no such
    /// quota.
    pub(super) stored_inputs: StoredInputs,
    /// Whether the task may leave a warm process.
    pub(super) is_warm: bool,
    /// How long the task may run before it is handed back with its checkpoint, to go on with more time.
    pub(super) hand_back_after: Option<Duration>,
    /// What the job has declared. A run that only fetches inputs needs nothing.
    pub(super) needs: Needs,
    /// What is set aside for the run once it has slots. That is more than it needs if earlier runs of its job
    /// took more.
    pub(super) reserved: Needs,
    pub(super) usage: RunUsage,
    /// How much disk the node had for all its runs when this one started.
    pub(super) lendable_disk_at_start: u64,
    /// Since when the task has stood still for lack of disk, while the node's disk was full.
    pub(super) waits_for_disk_since: Option<Instant>,
    /// If the run was killed for needing more disk than it can have here, the reason that its owner is given.
    pub(super) too_large: Option<String>,
    pub(super) state: RunState,
    /// A run may hold slots while it is still staging, so that they are there when its inputs are.
    pub(super) has_slots_since: Option<Instant>,
    /// Whether a hard rule or a drain keeps the run paused.
    pub(super) is_barred: bool,
    pub(super) can_checkpoint: bool,
    /// How long the task had run at the checkpoint that this run starts from.
    pub(super) earlier_work: Duration,
    pub(super) periodic_saving: Option<PeriodicSaving>,
}

impl Run {
    pub(super) fn new(job: JobId, needs: Needs, checkpointing: Option<&Checkpointing>) -> Self {
        let from = checkpointing.and_then(|terms| terms.from.as_ref());
        let earlier_work = from.map_or(Duration::ZERO, |checkpoint| checkpoint.work.min(LONGEST_WORK));
        let asked_interval = checkpointing.and_then(|terms| terms.every);
        let interval = asked_interval.map(|asked| asked.clamp(SHORTEST_SAVE_INTERVAL, LONGEST_WORK));
        Self {
            job,
            user: String::new(),
            gpus: 0,
            stored_inputs: StoredInputs::new(),
            is_warm: false,
            hand_back_after: None,
            needs,
            reserved: needs,
            usage: RunUsage::default(),
            lendable_disk_at_start: 0,
            waits_for_disk_since: None,
            too_large: None,
            state: RunState::Staging,
            has_slots_since: None,
            is_barred: false,
            can_checkpoint: checkpointing.is_some(),
            earlier_work,
            periodic_saving: interval.map(|interval| PeriodicSaving::new(interval, earlier_work)),
        }
    }

    pub(super) fn has_slots(&self) -> bool {
        self.has_slots_since.is_some()
    }

    pub(super) fn has_started(&self) -> bool {
        !matches!(self.state, RunState::Staging | RunState::Ready)
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(self.state, RunState::Paused { .. })
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.state, RunState::Leaving { .. })
    }

    /// Whether the run could not use a slot if it had one.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_barred || self.is_leaving()
    }

    /// What is set aside for the run now. A process that has lost its slots keeps its memory and disk.
    pub(super) fn set_aside(&self) -> Needs {
        if self.has_slots() {
            self.reserved
        } else if self.has_started() {
            Needs { cpus: 0, ..self.reserved }
        } else {
            Needs::default()
        }
    }

    /// The memory and disk that the run was last measured to use.
    pub(super) fn used(&self) -> Needs {
        Needs { cpus: 0, memory: self.usage.memory_bytes, disk: self.usage.disk_bytes }
    }

    /// What the run takes of the node now: what is set aside for it, or what it uses if that is more.
    pub(super) fn taken(&self) -> Needs {
        self.set_aside().max_each(self.used())
    }

    /// What the run uses beyond what is set aside for it.
    pub(super) fn excess(&self) -> Needs {
        self.used() - self.reserved
    }

    /// How long this run has run, apart from pauses.
    pub(super) fn elapsed(&self, now: Instant) -> Duration {
        match self.state {
            RunState::Staging | RunState::Ready => Duration::ZERO,
            RunState::Running { since } => now - since,
            RunState::Paused { ran, .. } | RunState::Leaving { ran, .. } => ran,
        }
    }

    /// The work that this run has done, in slot-milliseconds.
    pub(super) fn slot_ms(&self, now: Instant) -> u64 {
        self.elapsed(now).as_millis() as u64 * u64::from(self.needs.cpus)
    }

    /// How long the task has run, in this run and up to the checkpoint that this run started from.
    pub(super) fn progress(&self, now: Instant) -> Duration {
        self.earlier_work + self.elapsed(now)
    }

    pub(super) fn phase(&self, now: Instant) -> Phase {
        match self.state {
            RunState::Staging => Phase::Staging,
            RunState::Ready => Phase::Ready,
            RunState::Running { .. } => Phase::Running(self.progress(now)),
            RunState::Paused { .. } => Phase::Paused(self.progress(now)),
            RunState::Leaving { .. } => Phase::Leaving(self.progress(now)),
        }
    }
}
