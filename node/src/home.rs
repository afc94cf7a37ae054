//! The home folder: where a node keeps everything, and the lock that makes it one node's.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use troc_discovery::{Contact, Credentials, Key};

use crate::failure::{Failure, refuse, refused, unreachable};

const VERSION: u32 = 1;
/// Only the node's user can enter these. The node deletes what it does not know in the first two.
const PRIVATE_FOLDERS: [&str; 4] = ["cache", "work", "state", "run"];

#[derive(Clone, Debug)]
pub(crate) struct Home(PathBuf);

/// The right to change a home folder.
pub(crate) struct Lock {
    _file: File,
}

impl Home {
    pub(crate) fn locate(chosen: Option<PathBuf>) -> Result<Self> {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let Some(root) = chosen.or_else(|| Some(state?.join("troc"))) else {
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

    /// The cache and the tasks' folders may be mounts of their own, or not exist yet.
    pub(crate) fn free_bytes(&self) -> u64 {
        let free = |folder: PathBuf| {
            let disk = folder.ancestors().find_map(|path| rustix::fs::statvfs(path).ok());
            disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
        };
        free(self.cache()).min(free(self.work()))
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

    /// There while the last node was started by a command that needed one, and was not told to
    /// stop. Any command may then start it again.
    pub(crate) fn on_demand_marker(&self) -> PathBuf {
        self.0.join("run/on-demand")
    }

    /// Binds or connects to the socket by a short path, as such a path may have only 107 bytes.
    pub(crate) fn with_socket<T>(&self, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(self.0.join("run"))?;
        open(Path::new(&format!("/proc/self/fd/{}/api.sock", folder.as_raw_fd())))
    }

    /// Makes the folder if it is new, and takes it.
    pub(crate) fn lock(&self) -> Result<Lock> {
        let unusable =
            |error| unreachable(format!("cannot use the home folder {}: {error}", self.0.display()));
        self.check_version().and_then(|()| self.create()).map_err(unusable)?;
        let file = self.lock_file().map_err(unusable)?;
        // A node that was just killed, or a command that waits for one to stop, lets go in a moment.
        let deadline = Instant::now() + Duration::from_millis(500);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { _file: file }),
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10));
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

    /// Whether a node runs on it.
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
        // Another command may be making the folder, and it writes the version first.
        let foreign = PRIVATE_FOLDERS.into_iter().find(|name| self.0.join(name).exists());
        let problem = match read_if_there(&self.0.join("version"))?.map(|text| text.trim().parse::<u32>()) {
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
        PRIVATE_FOLDERS.into_iter().try_for_each(|name| make(&self.0.join(name)))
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
        read_if_there(&path)?.map(parse).transpose().with_context(|| {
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

    /// The members that the node knew. They are only hints, so a damaged list is an empty one.
    pub(crate) fn contacts(&self) -> Vec<Contact> {
        self.state("peers.json").unwrap_or_default()
    }

    /// A small record of the node's, which it can do without. So a damaged one is none.
    pub(crate) fn state<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join("state").join(name)).ok()?).ok()
    }

    pub(crate) fn save_state(&self, _: &Lock, name: &str, value: &impl serde::Serialize) -> Result<()> {
        save_json(&self.0.join("state").join(name), value)
    }

    pub(crate) fn save_contacts(&self, lock: &Lock, contacts: &[Contact]) -> Result<()> {
        self.save_state(lock, "peers.json", &contacts)
    }
}

fn save_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec_pretty(value)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn read_if_there(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Replaces a file durably, all at once. It keeps its mode, and a link to it stays a link.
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
