//! The warm processes that wait on this node for the next task of their jobs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use troc_model::internal::{GPUS, Task};
use troc_model::{JobId, NodeId, Text};
use troc_runner::internal::has_warm_process;

use super::folder::Folder;
use crate::services::settings::Settings;

/// How long a process may wait for a task. Most processes end sooner, with their job.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A job whose process has waited for less than this is taken to have its next task on the way.
const SHORT_WAIT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How many processes may wait for each slot. It is more than one so that jobs which take turns keep their processes.
const PROCESSES_PER_SLOT: usize = 2;
/// The scheduler does not count the memory of waiting processes, so they may take only `node.memory` divided by this.
const MEMORY_PART: u64 = 4;

/// What a task must have in common with the one that started a warm process, to be given to that process.
#[derive(PartialEq)]
pub(super) struct ProcessKey {
    pub(super) owner: NodeId,
    pub(super) job: JobId,
    /// The task, without the inputs that are passed.
    pub(super) task: Task,
    /// Where the task's software and large folders are unpacked.
    pub(super) tree_roots: Vec<Text>,
}

struct Waiting {
    key: ProcessKey,
    folder: Folder,
    memory_bytes: u64,
    since: Instant,
}

/// The waiting processes, with the one that has waited longest first. Ending a process blocks.
#[derive(Clone)]
pub(crate) struct WarmProcesses {
    waiting: Arc<Mutex<Vec<Waiting>>>,
    settings: Settings,
}

impl WarmProcesses {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { waiting: Arc::default(), settings }
    }

    /// Lets a folder's process wait for another task.
    pub(super) fn keep(&self, key: ProcessKey, folder: Folder, memory_bytes: u64) {
        self.waiting.lock().push(Waiting { key, folder, memory_bytes, since: Instant::now() });
    }

    /// Takes the folder of a process that can have a task with this key. This blocks.
    pub(super) fn take(&self, key: &ProcessKey) -> Option<Folder> {
        loop {
            let mut waiting = self.waiting.lock();
            let index = waiting.iter().rposition(|process| process.key == *key)?;
            let folder = waiting.remove(index).folder;
            drop(waiting);
            if has_warm_process(&folder.workspace) && folder.loans.check().is_ok() {
                return Some(folder);
            }
        }
    }

    /// Ends the processes that are in the way of a task which starts a new process. This blocks.
    pub(super) fn make_room_for(&self, task: &Task) {
        self.end_where(|process| may_share_units(&process.key.task, task));
        self.end_surplus(Duration::ZERO);
    }

    /// Ends the waiting processes of one job. This blocks.
    pub(super) fn end_those_of(&self, owner: NodeId, job: JobId) {
        self.end_where(|process| (process.key.owner, process.key.job) == (owner, job));
    }

    pub(crate) async fn keep_ending_unused(self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if !self.waiting.lock().is_empty() {
                let processes = self.clone();
                _ = tokio::task::spawn_blocking(move || processes.end_surplus(SHORT_WAIT)).await;
            }
        }
    }

    /// Ends the processes that have waited for [`LONGEST_WAIT`]. Also ends those for which there is no room, once they
    /// have waited for `grace`. The room goes to the processes that were used last.
    fn end_surplus(&self, grace: Duration) {
        let node = &self.settings.current().node;
        let (mut places, mut memory_bytes) =
            (node.slots as usize * PROCESSES_PER_SLOT, node.memory.0 / MEMORY_PART);
        self.end_where(|process| {
            let has_room = places > 0 && process.memory_bytes <= memory_bytes;
            if has_room {
                places -= 1;
                memory_bytes -= process.memory_bytes;
            }
            process.since.elapsed() >= if has_room { LONGEST_WAIT } else { grace }
        });
    }

    /// Ends the processes for which `must_end` is true. It is called for the most recently used process first.
    fn end_where(&self, mut must_end: impl FnMut(&Waiting) -> bool) {
        let mut waiting = self.waiting.lock();
        waiting.reverse();
        let ended = Vec::from_iter(waiting.extract_if(.., |process| must_end(process)));
        waiting.reverse();
        drop(waiting);
        drop(ended);
    }
}

/// Whether two tasks may have the same unit of a counted resource. Only GPUs have numbered units, so for any
/// other resource it is enough that both tasks use it.
fn may_share_units(one: &Task, other: &Task) -> bool {
    one.gpu_units.iter().any(|unit| other.gpu_units.contains(unit))
        || one.resources.keys().any(|name| name != GPUS && other.resources.contains_key(name))
}
