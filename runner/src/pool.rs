//! The cells that wait for a task.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::cell::Cell;
use crate::orders::Profile;

/// A cell shows the host's mounts and single files as they were when it was made, and takes memory.
const LIFETIME: Duration = Duration::from_secs(10);
const SWEEP_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct Pool {
    root: PathBuf,
    next: AtomicU64,
    idle: Mutex<Vec<Cell>>,
    warming: Mutex<()>,
}

impl Pool {
    pub(crate) fn new(root: PathBuf) -> io::Result<Arc<Self>> {
        let pool = Arc::new(Self { root, next: 0.into(), idle: Mutex::default(), warming: Mutex::default() });
        let weak = Arc::downgrade(&pool);
        std::thread::Builder::new().name("cells".into()).spawn(move || {
            loop {
                std::thread::sleep(SWEEP_PERIOD);
                let Some(pool) = weak.upgrade() else { return };
                pool.retire(|cell| cell.made.elapsed() > LIFETIME);
            }
        })?;
        Ok(pool)
    }

    /// Blocking.
    pub(crate) fn take(&self, profile: Profile) -> io::Result<Cell> {
        loop {
            let mut idle = self.idle();
            let Some(position) = idle.iter().rposition(|cell| cell.profile == profile) else { break };
            let mut cell = idle.remove(position);
            drop(idle);
            if cell.keeper.get_mut().is_ready() {
                return Ok(cell);
            }
        }
        self.make(profile)
    }

    /// Blocking. Makes a cell for the next task, unless one is idle or being made ahead.
    pub(crate) fn warm(&self, profile: Profile) {
        if let Ok(_warming) = self.warming.try_lock()
            && !self.idle().iter().any(|cell| cell.profile == profile)
            && let Ok(cell) = self.make(profile)
        {
            self.idle().push(cell);
        }
    }

    /// Blocking.
    pub(crate) fn make(&self, profile: Profile) -> io::Result<Cell> {
        loop {
            let folder = self.new_path();
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.and_then(|()| Cell::new(folder, profile)),
            }
        }
    }

    pub(crate) fn new_path(&self) -> PathBuf {
        self.root.join(self.next.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Blocking.
    pub(crate) fn give_back(&self, mut cell: Cell) {
        if cell.made.elapsed() < LIFETIME && cell.scrub().unwrap_or(false) {
            self.idle().push(cell);
        }
    }

    /// Blocking.
    fn retire(&self, is_due: impl Fn(&Cell) -> bool) {
        // They are dropped once the lock is free.
        let _due: Vec<Cell> = self.idle().extract_if(.., |cell| is_due(cell)).collect();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Cell>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
