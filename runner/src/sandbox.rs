//! A sandbox: a folder and a supervisor process, which serve one task after another.
//!
//! | path in the sandbox's folder | holds |
//! | --- | --- |
//! | `stdout`, `stderr` | what the task printed, out of the task's reach |
//! | `task/` | the task's folder. Between tasks it holds only the [`STANDARD_FOLDERS`], which are empty |

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{Dir, IFlags, Mode, Timespec, Timestamps, UTIME_NOW};
use troc_model::Text;

use crate::account::Account;
use crate::isolation::NOBODY;
use crate::layout::{STANDARD_FOLDERS, STDERR_FILE, STDOUT_FILE, TASK_FOLDER};
use crate::protocol::{SandboxSpec, Setup};
use crate::supervisor_handle::SupervisorHandle;
use crate::{Trust, folder, resources};

const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Dropping a sandbox ends its supervisor and removes its folder, which blocks.
pub(crate) struct Sandbox {
    pub(crate) spec: SandboxSpec,
    /// The default `PATH` of the sandbox's tasks.
    pub(crate) search_path: Text,
    pub(crate) created: Instant,
    /// The attributes that each of the [`reused_folders`] had when it was new.
    initial_attributes: Vec<FolderAttributes>,
    /// This field comes before `folder`, so that every task is gone by the time that the folder is removed.
    pub(crate) supervisor: tokio::sync::Mutex<SupervisorHandle>,
    folder: OwnedFolder,
}

impl Sandbox {
    /// Takes over an empty folder, and starts a supervisor for it. This blocks.
    pub(crate) fn new(folder: PathBuf, spec: SandboxSpec) -> io::Result<Self> {
        let folder = OwnedFolder(folder);
        let mut initial_attributes = Vec::new();
        for path in reused_folders(&folder.0) {
            DirBuilder::new().mode(0o755).create(&path)?;
            if spec.isolation.as_nobody {
                std::os::unix::fs::chown(&path, Some(NOBODY), Some(NOBODY))?;
            }
            initial_attributes.push(FolderAttributes::read(&File::open(path)?)?);
        }
        for name in [STDOUT_FILE, STDERR_FILE] {
            File::create_new(folder.0.join(name))?;
        }
        let setup = Setup {
            account: Account::for_sandbox(&spec),
            spec,
            sandbox_folder: folder.0.as_path().into(),
            open_files_limit: resources::original_open_files_limit(),
        };
        let supervisor = SupervisorHandle::start(&setup)?.into();
        let search_path = search_path(&setup.spec);
        Ok(Self {
            spec: setup.spec,
            search_path,
            created: Instant::now(),
            initial_attributes,
            supervisor,
            folder,
        })
    }

    /// Returns the path of an entry in the sandbox's folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.0.join(name)
    }

    /// Removes every trace of the last task, and returns true if the sandbox is as good as new. This blocks.
    ///
    /// The folders are emptied and not replaced, because making and removing them would cost more than all
    /// the rest of a short task.
    pub(crate) fn reset(&mut self) -> io::Result<bool> {
        if !self.supervisor.get_mut().is_ready() {
            return Ok(false);
        }
        for name in [STDOUT_FILE, STDERR_FILE] {
            let path = self.path(name);
            match path.symlink_metadata() {
                Ok(log) if log.len() == 0 => continue,
                // The file is replaced, because ext4 flushes a truncated file when it is next closed.
                Ok(_) => fs::remove_file(&path)?,
                // The node has moved a large log into its cache.
                Err(_) => {}
            }
            File::create_new(path)?;
        }
        let folders = reused_folders(&self.folder.0).zip(&self.initial_attributes);
        for (index, (path, initial_attributes)) in folders.enumerate() {
            let folder = File::from(rustix::fs::open(&path, folder::OPEN_FOLDER, Mode::empty())?);
            if FolderAttributes::read(&folder)? != *initial_attributes {
                return Ok(false);
            }
            let is_task_folder = index == 0;
            let kept_names: &[&str] = if is_task_folder { &STANDARD_FOLDERS } else { &[] };
            empty_folder(&path, folder, kept_names)?;
        }
        Ok(true)
    }
}

/// Lists the folders that stay from task to task: first the task's folder, then the standard folders in it.
fn reused_folders(sandbox_folder: &Path) -> impl Iterator<Item = PathBuf> {
    let task_folder = sandbox_folder.join(TASK_FOLDER);
    [task_folder.clone()].into_iter().chain(STANDARD_FOLDERS.map(|name| task_folder.join(name)))
}

/// Removes all entries but `kept_names` from the open folder at `path`, and sets the folder's times to now.
fn empty_folder(path: &Path, folder: File, kept_names: &[&str]) -> io::Result<()> {
    let mut entries = Dir::new(folder)?;
    while let Some(entry) = entries.read().transpose()? {
        let name = Text::from(entry.file_name().to_bytes());
        let is_kept = [".", ".."].iter().chain(kept_names).any(|kept| kept.as_bytes() == &*name);
        if !is_kept {
            folder::remove(&path.join(name.as_path()))?;
        }
    }
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    rustix::fs::futimens(entries.fd()?, &Timestamps { last_access: now, last_modification: now })?;
    Ok(())
}

/// What a task can change about a folder, besides the folder's entries and times.
#[derive(PartialEq)]
struct FolderAttributes {
    mode: u32,
    user: u32,
    group: u32,
    blocks: u64,
    flags: Option<IFlags>,
    /// The names of the extended attributes, which include any access control lists.
    extended_names: Option<Vec<u8>>,
}

impl FolderAttributes {
    fn read(folder: &File) -> io::Result<Self> {
        let metadata = folder.metadata()?;
        let flags = rustix::fs::ioctl_getflags(folder).ok();
        let mut names = [0; 256];
        let names_length = rustix::fs::flistxattr(folder, &mut names).ok();
        Ok(Self {
            mode: metadata.mode(),
            user: metadata.uid(),
            group: metadata.gid(),
            blocks: metadata.blocks(),
            flags,
            extended_names: names_length.map(|length| names[..length].to_vec()),
        })
    }
}

/// Returns the node's `PATH`. For tasks that see only part of the host, it returns the visible folders of
/// the node's `PATH` and of the default one.
fn search_path(spec: &SandboxSpec) -> Text {
    let node_path = std::env::var_os("PATH").unwrap_or(DEFAULT_SEARCH_PATH.into());
    if !spec.isolation.confinement.is_confined() || spec.visible_paths.trust == Trust::OwnUser {
        return node_path.into();
    }
    let is_visible = spec.visible_paths.checker();
    // The default folders do not depend on the list of visible paths, which a node that has run out of
    // descriptors cannot make.
    let is_default = |folder: &Path| {
        std::env::split_paths(DEFAULT_SEARCH_PATH).any(|default| default == folder) && folder.is_dir()
    };
    let mut folders = Vec::new();
    for folder in std::env::split_paths(&node_path).chain(std::env::split_paths(DEFAULT_SEARCH_PATH)) {
        if (is_default(&folder) || is_visible(&folder)) && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    std::env::join_paths(folders).map_or(DEFAULT_SEARCH_PATH.into(), Text::from)
}

/// A folder that is removed when this value is dropped.
struct OwnedFolder(PathBuf);

impl Drop for OwnedFolder {
    fn drop(&mut self) {
        if let Err(error) = folder::remove(&self.0) {
            tracing::warn!(path = %self.0.display(), %error, "cannot remove a task's folder");
        }
    }
}
