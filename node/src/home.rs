//! The home folder: where a node keeps everything, and the lock that keeps a second node out.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use troc_discovery::{Contact, Credentials, Key};

use crate::failure::{Failure, cannot_reach, refuse, refused};

/// The format of the folder's layout. The journal has a version of its own.
const VERSION: u32 = 1;
/// The folders that only the node's user can enter. The node deletes unknown files in `cache` and `work`.
const PRIVATE_FOLDERS: [&str; 4] = ["cache", "work", "state", "run"];
/// A node that was just killed, or a command that waits for a node to stop,
/// releases the lock within this time.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
const PEERS_FILE: &str = "peers.json";

#[derive(Clone, Debug)]
pub(crate) struct Home(PathBuf);

/// The right to change a home folder.
pub(crate) struct Lock {
    _file: File,
}

impl Home {
    pub(crate) fn locate(chosen: Option<PathBuf>) -> Result<Self> {
        let Some(root) = chosen.or_else(default_root) else {
            refuse!("this user has no home folder; name a folder for troc with --home");
        };
        Ok(Self(std::path::absolute(&root).map_err(|error| refused(format!("--home {root:?}: {error}")))?))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    pub(crate) fn config(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.0.join("node.log")
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub(crate) fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    /// The free space for the cache or for tasks' folders, whichever is less. Each folder may be a mount of
    /// its own, or may not exist yet.
    pub(crate) fn free_bytes(&self) -> u64 {
        free_bytes_at(&self.cache()).min(free_bytes_at(&self.work()))
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.0.join("state/journal.sqlite")
    }

    /// Where the nodes of `local` pools have their homes.
    pub(crate) fn rented(&self) -> PathBuf {
        self.0.join("state/rented")
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.0.join("run/api.sock")
    }

    /// This file exists if the last node was started by a command that needed one, and was not told to
    /// stop. Any command may then start the node again.
    pub(crate) fn on_demand_marker(&self) -> PathBuf {
        self.0.join("run/on-demand")
    }

    /// Calls `open` with a short path to the API's socket, because a socket's path may have only 107 bytes.
    pub(crate) fn with_socket<T>(&self, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(self.0.join("run"))?;
        open(Path::new(&format!("/proc/self/fd/{}/api.sock", folder.as_raw_fd())))
    }

    /// Creates the home folder if it is new, and locks it.
    pub(crate) fn lock(&self) -> Result<Lock> {
        let unusable =
            |error| cannot_reach(format!("cannot use the home folder {}: {error}", self.0.display()));
        self.check_version().map_err(unusable)?;
        self.create().map_err(unusable)?;
        let file = self.lock_file().map_err(unusable)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { _file: file }),
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(LOCK_RETRY_INTERVAL);
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Failure::Occupied(format!(
                        "a node is already running on {}; stop it with `troc node stop`, or choose another --home",
                        self.0.display()
                    ))
                    .into());
                }
            }
        }
    }

    /// True while a node runs on this home folder.
    pub(crate) fn is_taken(&self) -> bool {
        self.lock_file().is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn wait_until_free(&self) -> io::Result<()> {
        self.lock_file()?.lock_shared()
    }

    fn lock_file(&self) -> io::Result<File> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(self.0.join("run/lock"))
    }

    fn check_version(&self) -> io::Result<()> {
        // Another command may be creating the home. That command writes `version` before the folders, so
        // looking for the folders first never takes its folders for another program's.
        let foreign = PRIVATE_FOLDERS.into_iter().find(|name| self.0.join(name).exists());
        let problem = match read_if_exists(&self.0.join("version"))?.map(|text| text.trim().parse::<u32>()) {
            Some(Ok(version)) if version <= VERSION => return Ok(()),
            Some(Ok(version)) => {
                format!("a newer troc wrote it (format {version}; this one reads {VERSION}), so upgrade troc")
            }
            Some(Err(_)) => "its file `version` is not troc's; choose an empty folder".into(),
            None => match foreign {
                Some(name) => format!("it holds a `{name}` that is not troc's; choose an empty folder"),
                None => return Ok(()),
            },
        };
        Err(io::Error::other(problem))
    }

    fn create(&self) -> io::Result<()> {
        let make = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        make(&self.0)?;
        if !self.0.join("version").exists() {
            replace(&self.0.join("version"), format!("{VERSION}\n").as_bytes())?;
        }
        for name in PRIVATE_FOLDERS {
            make(&self.0.join(name))?;
        }
        Ok(())
    }

    fn credentials_path(&self) -> PathBuf {
        self.0.join("state/credentials.json")
    }

    pub(crate) fn saved_credentials(&self) -> Result<Option<Credentials>> {
        let path = self.credentials_path();
        let parse = |text: String| -> Result<Credentials> {
            let credentials: Credentials = serde_json::from_str(&text)?;
            credentials.check().map_err(anyhow::Error::msg)?;
            Ok(credentials)
        };
        read_if_exists(&path)?.map(parse).transpose().with_context(|| {
            format!("{} is damaged; restore it, or delete it and join the grid again", path.display())
        })
    }

    /// The node's keys, which are made on first use.
    pub(crate) fn credentials(&self, lock: &Lock) -> Result<Credentials> {
        if let Some(saved) = self.saved_credentials()? {
            return Ok(saved);
        }
        let credentials = Credentials::alone(Key::generate());
        self.save_credentials(lock, &credentials)?;
        Ok(credentials)
    }

    pub(crate) fn save_credentials(&self, _: &Lock, credentials: &Credentials) -> Result<()> {
        save_json(&self.credentials_path(), credentials)
    }

    /// The members that the node last knew. They are only hints, so a damaged file gives an empty list.
    pub(crate) fn contacts(&self) -> Vec<Contact> {
        self.state(PEERS_FILE).unwrap_or_default()
    }

    /// Reads a JSON file in `state/` that the node can do without. A missing or damaged file gives `None`.
    pub(crate) fn state<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join("state").join(name)).ok()?).ok()
    }

    pub(crate) fn save_state(&self, _: &Lock, name: &str, value: &impl serde::Serialize) -> Result<()> {
        save_json(&self.0.join("state").join(name), value)
    }

    pub(crate) fn save_contacts(&self, lock: &Lock, contacts: &[Contact]) -> Result<()> {
        self.save_state(lock, PEERS_FILE, &contacts)
    }
}

fn default_root() -> Option<PathBuf> {
    let state = match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()?.join(".local/state"),
    };
    Some(state.join("troc"))
}

fn save_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec_pretty(value)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn read_if_exists(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Replaces a file's content atomically and durably. The file keeps its mode, and a link to it stays a link.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()
}

/// The free space on the disk that holds a folder, or that would hold it.
pub(crate) fn free_bytes_at(folder: &Path) -> u64 {
    let disk = folder.ancestors().find_map(|path| rustix::fs::statvfs(path).ok());
    disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
