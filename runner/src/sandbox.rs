//! A sandbox: a folder and a supervisor process, which serve one task after another.
//!
//! | path in the sandbox's folder | holds |
//! | --- | --- |
//! | `stdout`, `stderr` | what the task printed, out of the task's reach |
//! | `answer` | what a warm process has answered, also out of its reach |
//! | `task/` | the task's folder. Between tasks it holds only the [`STANDARD_FOLDERS`], which are empty but for the links to its software |

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use troc_model::Text;

use crate::account::Account;
use crate::layout::{RELATIVE_FOLDER, STANDARD_FOLDERS, STDERR_FILE, STDOUT_FILE, TASK_FOLDER};
use crate::protocol::{SandboxSpec, Setup};
use crate::reused_folder::ReusedFolder;
use crate::supervisor_handle::SupervisorHandle;
use crate::{Trust, folder, resources};

const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Dropping a sandbox ends its supervisor and removes its folder, which blocks.
pub(crate) struct Sandbox {
    pub(crate) spec: SandboxSpec,
    /// The default `PATH` of the sandbox's tasks.
    pub(crate) search_path: Text,
    pub(crate) created: Instant,
    reused_folders: Vec<ReusedFolder>,
    /// This field comes before `folder`, so that every task is gone by the time that the folder is removed.
    pub(crate) supervisor: tokio::sync::Mutex<SupervisorHandle>,
    folder: OwnedFolder,
}

impl Sandbox {
    /// Takes over an empty folder, and starts a supervisor for it. This blocks.
    pub(crate) fn new(folder: PathBuf, spec: SandboxSpec) -> io::Result<Self> {
        let folder = OwnedFolder(folder);
        let task_folder = folder.0.join(TASK_FOLDER);
        let as_nobody = spec.isolation.as_nobody;
        let mut reused_folders =
            vec![ReusedFolder::create(task_folder.clone(), &STANDARD_FOLDERS, as_nobody)?];
        for name in STANDARD_FOLDERS {
            let mut reused = ReusedFolder::create(task_folder.join(name), &[], as_nobody)?;
            if name == RELATIVE_FOLDER {
                spec.links.iter().try_for_each(|(name, target)| reused.add_link(name, target))?;
            }
            reused_folders.push(reused);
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
            reused_folders,
            supervisor,
            folder,
        })
    }

    /// Returns the path of an entry in the sandbox's folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.0.join(name)
    }

    /// Makes sure that each of these files exists in the sandbox's folder, and is empty. This blocks.
    pub(crate) fn empty_files(&self, names: &[&str]) -> io::Result<()> {
        for name in names {
            let path = self.path(name);
            match path.symlink_metadata() {
                Ok(file) if file.len() == 0 => continue,
                // The file is replaced, because ext4 flushes a truncated file when it is next closed.
                Ok(_) => fs::remove_file(&path)?,
                // The node has moved a large file into its cache.
                Err(_) => {}
            }
            File::create_new(path)?;
        }
        Ok(())
    }

    /// Removes every trace of the last task, and returns true if the sandbox is as good as new. This blocks.
    ///
    /// The folders are emptied and not replaced, because making and removing them would cost more than all
    /// the rest of a short task.
    pub(crate) fn reset(&mut self) -> io::Result<bool> {
        if !self.supervisor.get_mut().is_ready() {
            return Ok(false);
        }
        self.empty_files(&[STDOUT_FILE, STDERR_FILE])?;
        for folder in &mut self.reused_folders {
            if !folder.reset()? {
                return Ok(false);
            }
        }
        Ok(true)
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
