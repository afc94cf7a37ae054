//! The lock that keeps a second node out of a home, also one on another machine that shares the folder.
//!
//! The kernel releases the lock when its process ends, so a crash leaves nothing to clear away. On NFS an
//! exclusive lock needs a file that is open for writing, and a shared lock one that is open for reading.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Home;
use super::machine::Machine;
use crate::failure::{Failure, cannot_reach};

/// A node that was just killed, or a command that looks whether a node runs, releases the lock within this
/// time.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// A node that has just locked its home says within this time which machine it is on.
pub(crate) const TIME_TO_RECORD_MACHINE: Duration = Duration::from_millis(500);
/// The file in `state/` that describes the machine which last locked the home.
const MACHINE_FILE: &str = "machine.json";

/// The right to change a home folder.
pub(crate) struct Lock {
    _file: File,
    folder: File,
}

impl Lock {
    /// Locks the folder itself, which makes systemd-tmpfiles spare all that is in it. This fails while
    /// systemd-tmpfiles is cleaning the folder, so a node calls it again and again.
    pub(crate) fn keep_cleaners_out(&self) {
        _ = self.folder.try_lock_shared();
    }
}

impl Home {
    /// Creates the home folder if it is new, and locks it.
    pub(crate) fn lock(&self) -> Result<Lock> {
        self.create()?;
        let Some(lock) = self.try_lock().map_err(|error| self.unusable(error))? else {
            self.refuse_if_used_elsewhere()?;
            return Err(Failure::Occupied(format!(
                "a node is already running on {}; stop it with `troc node stop`, or choose another --home",
                self.root.display()
            ))
            .into());
        };
        self.refuse_if_lock_may_be_hidden()?;
        // A node that crashed has left its socket, which could be taken for that of another machine's node.
        _ = fs::remove_file(self.socket());
        let this = Machine::this();
        if self.last_machine().as_ref() != Some(&this) {
            // A node must start on a full disk too, so that its user can free some of it.
            _ = self.save_state(&lock, MACHINE_FILE, &this);
        }
        lock.keep_cleaners_out();
        Ok(lock)
    }

    /// Gives `None` if another process keeps the lock.
    fn try_lock(&self) -> io::Result<Option<Lock>> {
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(self.lock_path())?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Lock { _file: file, folder: File::open(&self.root)? })),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_INTERVAL),
                Err(TryLockError::Error(error)) => {
                    return Err(io::Error::other(format!(
                        "its file system cannot lock files ({error}); choose a --home on a local disk"
                    )));
                }
            }
        }
    }

    pub(crate) fn lock_path(&self) -> PathBuf {
        self.root.join("run/lock")
    }

    /// True while a node runs on this home folder.
    pub(crate) fn is_taken(&self) -> bool {
        File::open(self.lock_path())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(super) fn last_machine(&self) -> Option<Machine> {
        self.state(MACHINE_FILE)
    }

    /// If a node on another machine has the home, names that machine for a message.
    pub(crate) fn other_machine_in_use(&self) -> Option<String> {
        let this = Machine::this();
        let last = self.last_machine();
        if last.as_ref() == Some(&this) || !self.is_taken() {
            return None;
        }
        // A socket's file is seen on every machine, but only the machine that made it can connect.
        let is_socket_foreign = || {
            let connected = self.with_socket(|path| UnixStream::connect(path));
            connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        match last {
            Some(last) if last.runs_apart_from(&this) || is_socket_foreign() => {
                Some(format!("the machine {}", last.name.escape_debug()))
            }
            None if is_socket_foreign() => Some("another machine".into()),
            _ => None,
        }
    }

    pub(crate) fn refuse_if_used_elsewhere(&self) -> Result<()> {
        let Some(machine) = self.other_machine_in_use() else { return self.refuse_if_lock_may_be_hidden() };
        Err(cannot_reach(format!(
            "a node on {machine} is already running on {}, and only commands there can reach or stop it; \
             give each machine a home of its own, as troc does without --home and TROC_HOME",
            self.root.display()
        )))
    }

    /// On some network file systems each machine has its own locks. Then only the socket's file shows that
    /// the node on the home's last machine has not stopped.
    fn refuse_if_lock_may_be_hidden(&self) -> Result<()> {
        if !self.socket().exists() || !self.file_system().may_hide_locks() {
            return Ok(());
        }
        let Some(last) = self.last_machine().filter(|last| last.runs_apart_from(&Machine::this())) else {
            return Ok(());
        };
        Err(cannot_reach(format!(
            "a node on the machine {} may be running on {}, whose file system does not show its lock; \
             choose another --home, or delete {} if that node has crashed",
            last.name.escape_debug(),
            self.root.display(),
            self.socket().display()
        )))
    }
}
