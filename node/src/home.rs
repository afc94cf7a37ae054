//! The home folder, where a node keeps everything.

mod default_place;
mod file_system;
mod lock;
mod machine;
mod temporary;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use troc_discovery::{Contact, Credentials, Key};

use self::default_place::NewPlace;
use self::file_system::FileSystem;
pub(crate) use self::lock::{Lock, TIME_TO_RECORD_MACHINE};
use crate::failure::{cannot_reach, refused};

/// The format of the folder's layout. The journal has a version of its own.
const VERSION: u32 = 1;
/// The folders that only the node's user can enter. The node deletes unknown files in `cache` and `work`.
const PRIVATE_FOLDERS: [&str; 4] = ["cache", "work", "state", "run"];
const PEERS_FILE: &str = "peers.json";
const OWN_SOCKETS_FILE: &str = "own-addresses.json";
const MAX_OWN_SOCKETS: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Home {
    root: PathBuf,
    /// Present if troc has chosen this place for a machine that cannot use the usual one.
    new_place: Option<NewPlace>,
}

impl Home {
    /// Finds the home that the user has chosen, or else this machine's.
    pub(crate) fn locate(chosen: Option<PathBuf>) -> Result<Self> {
        let Some(root) = chosen else {
            let homeless = || refused("this user has no home folder; name a folder for troc with --home");
            return default_place::find().ok_or_else(homeless);
        };
        let absolute = std::path::absolute(&root);
        Ok(Self::at(absolute.map_err(|error| refused(format!("--home {root:?}: {error}")))?))
    }

    fn at(root: PathBuf) -> Self {
        Self { root, new_place: None }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn config(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.root.join("node.log")
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    pub(crate) fn memos(&self) -> PathBuf {
        self.root.join("memos")
    }

    pub(crate) fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    /// The free space for the cache or for tasks' folders, whichever is less. Each folder may be a mount of
    /// its own, or may not exist yet.
    pub(crate) fn free_bytes(&self) -> u64 {
        free_bytes_at(&self.cache()).min(free_bytes_at(&self.work()))
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.root.join("state/journal.sqlite")
    }

    /// The record of the options with which `troc node` last started a node here.
    pub(crate) fn start_options(&self) -> PathBuf {
        self.root.join("state/start-options.json")
    }

    /// Where the nodes of `local` pools have their homes.
    pub(crate) fn rented(&self) -> PathBuf {
        self.root.join("state/rented")
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.root.join("run/api.sock")
    }

    /// This file exists if the last node was started by a command that needed one, and was not told to
    /// stop. Any command may then start the node again.
    pub(crate) fn on_demand_marker(&self) -> PathBuf {
        self.root.join("run/on-demand")
    }

    /// Calls `open` with a short path to the API's socket, because a socket's path may have only 107 bytes.
    pub(crate) fn with_socket<T>(&self, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(self.root.join("run"))?;
        // Root may ask or stop the node of any user.
        if !rustix::process::geteuid().is_root() {
            self.check_not_planted()?;
        }
        open(Path::new(&format!("/proc/self/fd/{}/api.sock", folder.as_raw_fd())))
    }

    pub(crate) fn file_system(&self) -> FileSystem {
        FileSystem::of(&self.root)
    }

    /// Why this machine is about to get a home of its own in place of the usual one, if it is.
    pub(crate) fn reason_for_new_place(&self) -> Option<&str> {
        let place = self.new_place.as_ref().filter(|_| !self.root.exists())?;
        Some(&place.reason)
    }

    /// Creates the home folder if it is new, and checks that it is safe to use.
    pub(crate) fn create(&self) -> Result<()> {
        self.try_create().map_err(|error| self.unusable(error))
    }

    fn unusable(&self, error: io::Error) -> anyhow::Error {
        let remedy = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "; free some space, or choose another --home"
            }
            ErrorKind::ReadOnlyFilesystem => "; a node must write there, so choose another --home",
            _ => "",
        };
        cannot_reach(format!("cannot use the home folder {}: {error}{remedy}", self.root.display()))
    }

    fn check_version(&self) -> io::Result<()> {
        // Another command may be creating the home. That command writes `version` before the folders, so
        // looking for the folders first never takes its folders for another program's.
        let foreign = PRIVATE_FOLDERS.into_iter().find(|name| self.root.join(name).exists());
        let problem = match read_if_exists(&self.root.join("version"))?.map(|text| text.trim().parse::<u32>())
        {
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

    fn try_create(&self) -> io::Result<()> {
        create_private_folder(&self.root)?;
        self.check_not_planted()?;
        self.check_version()?;
        if !self.root.join("version").exists() {
            replace(&self.root.join("version"), format!("{VERSION}\n").as_bytes())?;
        }
        for name in PRIVATE_FOLDERS {
            create_private_folder(&self.root.join(name))?;
        }
        self.new_place.as_ref().map_or(Ok(()), |place| place.register(&self.root))
    }

    /// Makes `cache` and `work` again if they have been deleted. It fails if the home itself is gone.
    pub(crate) fn restore_folders(&self) -> io::Result<()> {
        let mut missing = [self.cache(), self.work()].into_iter().filter(|folder| !folder.exists());
        missing.try_for_each(|folder| DirBuilder::new().mode(0o700).create(folder))
    }

    fn credentials_path(&self) -> PathBuf {
        self.root.join("state/credentials.json")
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
        save_json(&self.credentials_path(), credentials)?;
        self.spare_state_from_cleaning();
        Ok(())
    }

    /// The members that the node last knew. They are only hints, so a damaged file gives an empty list.
    pub(crate) fn contacts(&self) -> Vec<Contact> {
        self.state(PEERS_FILE).unwrap_or_default()
    }

    /// Reads a JSON file in `state/` that the node can do without. A missing or damaged file gives `None`.
    pub(crate) fn state<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.root.join("state").join(name)).ok()?).ok()
    }

    pub(crate) fn save_state(&self, _: &Lock, name: &str, value: &impl serde::Serialize) -> Result<()> {
        save_json(&self.root.join("state").join(name), value)
    }

    pub(crate) fn save_contacts(&self, lock: &Lock, contacts: &[Contact]) -> Result<()> {
        self.save_state(lock, PEERS_FILE, &contacts)
    }

    /// Where nodes on this home have listened, the latest first. If the home is a copy, the original may
    /// listen there still.
    pub(crate) fn former_sockets(&self) -> Vec<SocketAddr> {
        self.state(OWN_SOCKETS_FILE).unwrap_or_default()
    }

    /// Adds the running node's sockets to the [former ones](Self::former_sockets).
    pub(crate) fn save_own_sockets(&self, lock: &Lock, current: &[SocketAddr]) -> Result<()> {
        let former = self.former_sockets();
        let mut sockets = current.to_vec();
        sockets.extend(former.iter().filter(|socket| !current.contains(socket)));
        sockets.truncate(MAX_OWN_SOCKETS);
        if sockets == former { Ok(()) } else { self.save_state(lock, OWN_SOCKETS_FILE, &sockets) }
    }
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn save_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec_pretty(value)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn read_if_exists(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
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
