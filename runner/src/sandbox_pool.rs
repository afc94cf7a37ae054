//! Keeps idle sandboxes for later tasks, and removes them when they get old.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::layout::TASK_FOLDER;
use crate::protocol::SandboxSpec;
use crate::sandbox::Sandbox;

/// A sandbox is reused only briefly, because it takes memory, and because it shows the host's mounts and
/// single files as they were when it was made.
const MAX_AGE: Duration = Duration::from_secs(10);
const CLEANUP_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct SandboxPool {
    /// The folder that holds the sandboxes' folders, which are numbered.
    root: PathBuf,
    next_number: AtomicU64,
    idle: Mutex<Vec<Sandbox>>,
    /// Held while a sandbox is being made ahead of its task.
    warming: Mutex<()>,
}

impl SandboxPool {
    /// Starts a thread that removes old sandboxes, until the pool is dropped.
    pub(crate) fn new(root: PathBuf) -> io::Result<Arc<Self>> {
        let pool =
            Arc::new(Self { root, next_number: 0.into(), idle: Mutex::default(), warming: Mutex::default() });
        let weak = Arc::downgrade(&pool);
        std::thread::Builder::new().name("sandbox-pool".into()).spawn(move || {
            loop {
                std::thread::sleep(CLEANUP_PERIOD);
                let Some(pool) = weak.upgrade() else { return };
                pool.remove_old_sandboxes();
            }
        })?;
        Ok(pool)
    }

    /// Takes an idle sandbox with the given spec, or else makes one. This blocks.
    pub(crate) fn take(&self, spec: SandboxSpec) -> io::Result<Sandbox> {
        loop {
            let mut idle = self.idle();
            let Some(position) = idle.iter().rposition(|sandbox| sandbox.spec == spec) else { break };
            let mut sandbox = idle.remove(position);
            drop(idle);
            // A cleaner may have deleted the folder of a sandbox while it was idle.
            if sandbox.supervisor.get_mut().is_ready() && sandbox.path(TASK_FOLDER).exists() {
                return Ok(sandbox);
            }
        }
        self.make(spec)
    }

    /// Makes a sandbox ahead of its task, unless a matching one is idle or another is being made ahead.
    /// This blocks.
    pub(crate) fn warm(&self, spec: SandboxSpec) {
        if let Ok(_warming) = self.warming.try_lock()
            && !self.idle().iter().any(|sandbox| sandbox.spec == spec)
            && let Ok(sandbox) = self.make(spec)
        {
            self.idle().push(sandbox);
        }
    }

    /// Makes a new sandbox. This blocks.
    pub(crate) fn make(&self, spec: SandboxSpec) -> io::Result<Sandbox> {
        loop {
            let folder = self.new_path();
            match fs::create_dir(&folder) {
                Ok(()) => return Sandbox::new(folder, spec),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns a path in the pool's folder that no earlier call has returned.
    pub(crate) fn new_path(&self) -> PathBuf {
        self.root.join(self.next_number.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Keeps a used sandbox if it is young and can be reset, and otherwise removes it. This blocks.
    pub(crate) fn give_back(&self, mut sandbox: Sandbox) {
        if sandbox.created.elapsed() < MAX_AGE && sandbox.reset().unwrap_or(false) {
            self.idle().push(sandbox);
        }
    }

    fn remove_old_sandboxes(&self) {
        let is_old = |sandbox: &mut Sandbox| sandbox.created.elapsed() > MAX_AGE;
        let old: Vec<Sandbox> = self.idle().extract_if(.., is_old).collect();
        // Dropping a sandbox blocks, so it must happen after the lock is released.
        drop(old);
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Sandbox>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
