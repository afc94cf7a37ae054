//! A folder and its keeper, which serve one task after another.
//!
//! | path | holds |
//! | --- | --- |
//! | `stdout`, `stderr` | what the task printed, out of its reach |
//! | `task/` | the task's folder, which between tasks holds only the empty [`STANDING`] folders |

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{Dir, IFlags, Mode, Timespec, Timestamps, UTIME_NOW};
use troc_model::Text;

use crate::isolation::NOBODY;
use crate::layout::{HOME, RELATIVE, TMP};
use crate::orders::{Profile, Setup};
use crate::process::Keeper;
use crate::{Trust, folder};

pub(crate) const TASK: &str = "task";
pub(crate) const LOGS: [&str; 2] = ["stdout", "stderr"];
pub(crate) const STANDING: [&str; 3] = [RELATIVE, HOME, TMP];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Dropping it blocks.
pub(crate) struct Cell {
    pub(crate) profile: Profile,
    /// Its tasks' `PATH`.
    pub(crate) search_path: Text,
    pub(crate) made: Instant,
    /// Of the task's folder and the standing ones, when they were new.
    marks: Vec<Marks>,
    /// Comes before `folder`, so that no task is left when that is removed.
    pub(crate) keeper: tokio::sync::Mutex<Keeper>,
    folder: Folder,
}

struct Folder(PathBuf);

impl Cell {
    /// Blocking. Takes over an empty folder.
    pub(crate) fn new(folder: PathBuf, profile: Profile) -> io::Result<Self> {
        let folder = Folder(folder);
        let mut marks = Vec::new();
        for path in folders(&folder.0) {
            DirBuilder::new().mode(0o755).create(&path)?;
            if profile.isolation.as_nobody {
                std::os::unix::fs::chown(&path, Some(NOBODY), Some(NOBODY))?;
            }
            marks.push(Marks::of(&File::open(path)?)?);
        }
        for name in LOGS {
            File::create_new(folder.0.join(name))?;
        }
        let setup = Setup { profile, cell: folder.0.as_path().into() };
        let keeper = Keeper::start(&setup)?.into();
        let search_path = search_path(&setup.profile);
        Ok(Self { profile: setup.profile, search_path, made: Instant::now(), marks, keeper, folder })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.0.join(name)
    }

    /// Blocking. Removes every trace of the last task, and says whether the cell is as good as new.
    /// Making and removing folders would cost more than all the rest of a short task.
    pub(crate) fn scrub(&mut self) -> io::Result<bool> {
        if !self.keeper.get_mut().is_ready() {
            return Ok(false);
        }
        for path in LOGS.map(|name| self.path(name)) {
            if path.symlink_metadata()?.len() > 0 {
                // On ext4, a file that was truncated is flushed when it is next closed.
                fs::remove_file(&path)?;
                File::create_new(path)?;
            }
        }
        for (index, (path, marks)) in folders(&self.folder.0).zip(&self.marks).enumerate() {
            let folder = File::from(rustix::fs::open(&path, folder::OPEN_FOLDER, Mode::empty())?);
            if Marks::of(&folder)? != *marks {
                return Ok(false);
            }
            let mut entries = Dir::new(folder)?;
            while let Some(entry) = entries.read().transpose()? {
                let name = Text::from(entry.file_name().to_bytes());
                let is = |known: &&str| known.as_bytes() == &*name;
                if !([".", ".."].iter().any(is) || (index == 0 && STANDING.iter().any(is))) {
                    folder::remove(&path.join(name.as_path()))?;
                }
            }
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            rustix::fs::futimens(entries.fd()?, &Timestamps { last_access: now, last_modification: now })?;
        }
        Ok(true)
    }
}

fn folders(cell: &Path) -> impl Iterator<Item = PathBuf> {
    let top = cell.join(TASK);
    [top.clone()].into_iter().chain(STANDING.map(|name| top.join(name)))
}

/// What a task can change about a folder, besides its entries and times.
#[derive(PartialEq)]
struct Marks {
    mode_and_owner: [u32; 3],
    blocks: u64,
    flags: Option<IFlags>,
    /// The names of its extended attributes, among which are access lists.
    attributes: Option<Vec<u8>>,
}

impl Marks {
    fn of(folder: &File) -> io::Result<Self> {
        let (found, mut names) = (folder.metadata()?, [0; 256]);
        Ok(Self {
            mode_and_owner: [found.mode(), found.uid(), found.gid()],
            blocks: found.blocks(),
            flags: rustix::fs::ioctl_getflags(folder).ok(),
            attributes: rustix::fs::flistxattr(folder, &mut names)
                .ok()
                .map(|length| names[..length].to_vec()),
        })
    }
}

/// The node's, less the folders that a task does not see.
fn search_path(profile: &Profile) -> Text {
    let own = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    if !profile.isolation.walls.confine() || profile.sight.trust == Trust::OwnUser {
        return own.into();
    }
    let (sees, mut folders) = (profile.sight.test(), Vec::new());
    for folder in std::env::split_paths(&own).chain(std::env::split_paths(DEFAULT_PATH)) {
        if sees(&folder) && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    std::env::join_paths(folders).map_or(DEFAULT_PATH.into(), Text::from)
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = folder::remove(&self.0) {
            tracing::warn!(path = %self.0.display(), %error, "cannot remove a task's folder");
        }
    }
}
