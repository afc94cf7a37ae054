//! A folder that stays in a sandbox from task to task, and must keep no trace of the last one.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Dir, IFlags, Mode, Timespec, Timestamps, UTIME_NOW};
use troc_model::Text;

use crate::folder;
use crate::isolation::NOBODY;

/// Two changes that are closer together than this may give a folder the same time of change.
const FILE_TIME_RESOLUTION: Duration = Duration::from_millis(50);

/// When anything about a folder or a link last changed. No task can set that time.
#[derive(Clone, Copy, PartialEq)]
struct LastChange {
    inode: u64,
    seconds: i64,
    nanoseconds: i64,
}

impl LastChange {
    fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        Ok(Self { inode: found.ino(), seconds: found.ctime(), nanoseconds: found.ctime_nsec() })
    }
}

pub(crate) struct ReusedFolder {
    path: PathBuf,
    /// The entries that stay in it.
    kept_names: Vec<Text>,
    /// The links among those entries, each with its last change.
    links: Vec<(PathBuf, LastChange)>,
    initial_attributes: FolderAttributes,
    /// The folder's last change, and since when that has been known.
    last_change: Option<(LastChange, Instant)>,
    /// Whether the folder was found clean when that change was old enough for any other to have another time.
    is_settled: bool,
}

impl ReusedFolder {
    pub(crate) fn create(path: PathBuf, kept_names: &[&str], as_nobody: bool) -> io::Result<Self> {
        DirBuilder::new().mode(0o755).create(&path)?;
        if as_nobody {
            std::os::unix::fs::chown(&path, Some(NOBODY), Some(NOBODY))?;
        }
        let initial_attributes = FolderAttributes::read(&File::open(&path)?)?;
        let kept_names = kept_names.iter().map(|&name| name.into()).collect();
        Ok(Self {
            path,
            kept_names,
            links: Vec::new(),
            initial_attributes,
            last_change: None,
            is_settled: false,
        })
    }

    /// Makes a link that stays in the folder. Once a task has changed the link, the folder is not reused.
    pub(crate) fn add_link(&mut self, name: &Text, target: &Text) -> io::Result<()> {
        let link = self.path.join(name.as_path());
        std::os::unix::fs::symlink(target.as_path(), &link)?;
        std::os::unix::fs::lchown(
            &link,
            Some(self.initial_attributes.user),
            Some(self.initial_attributes.group),
        )?;
        let last_change = LastChange::of(&link)?;
        self.links.push((link, last_change));
        self.kept_names.push(name.clone());
        Ok(())
    }

    /// Removes every trace of the last task, and returns true if the folder is as good as new. Most tasks touch
    /// few of their folders, and a folder whose time of change shows that is not even opened.
    pub(crate) fn reset(&mut self) -> io::Result<bool> {
        for (link, last_change) in &self.links {
            if LastChange::of(link)? != *last_change {
                return Ok(false);
            }
        }
        let found = LastChange::of(&self.path)?;
        let unchanged_since = self.last_change.filter(|(known, _)| *known == found).map(|(_, since)| since);
        if self.is_settled && unchanged_since.is_some() {
            return Ok(true);
        }
        let folder = File::from(rustix::fs::open(&self.path, folder::OPEN_FOLDER, Mode::empty())?);
        if FolderAttributes::read(&folder)? != self.initial_attributes {
            return Ok(false);
        }
        let metadata = folder.metadata()?;
        let has_new_times = (metadata.mtime(), metadata.mtime_nsec()) != (found.seconds, found.nanoseconds);
        let had_entries = remove_entries(&self.path, &folder, &self.kept_names)?;
        match unchanged_since.filter(|_| !had_entries && !has_new_times) {
            // A file system that counts only whole seconds, as Lustre does, never lets a folder settle.
            Some(since) => self.is_settled = since.elapsed() > FILE_TIME_RESOLUTION && found.nanoseconds != 0,
            None => {
                let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
                rustix::fs::futimens(&folder, &Timestamps { last_access: now, last_modification: now })?;
                self.last_change = Some((LastChange::of(&self.path)?, Instant::now()));
                self.is_settled = false;
            }
        }
        Ok(true)
    }
}

/// Removes all entries but `kept_names` from the open folder at `path`, and returns true if there were any.
fn remove_entries(path: &Path, folder: &File, kept_names: &[Text]) -> io::Result<bool> {
    let mut had_entries = false;
    for entry in Dir::read_from(folder)? {
        let name = Text::from(entry?.file_name().to_bytes());
        let is_kept = matches!(&name[..], b"." | b"..") || kept_names.contains(&name);
        if !is_kept {
            folder::remove(&path.join(name.as_path()))?;
            had_entries = true;
        }
    }
    Ok(had_entries)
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

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_link_stays_until_a_task_replaces_it() {
        let root = tempfile::tempdir().unwrap();
        let link = root.path().join("work/env");
        let mut folder = ReusedFolder::create(root.path().join("work"), &[], false).unwrap();
        folder.add_link(&"env".into(), &"/env".into()).unwrap();
        assert!(folder.reset().unwrap());
        assert_eq!(link.read_link().unwrap(), Path::new("/env"));
        std::os::unix::fs::symlink("/other", root.path().join("new")).unwrap();
        fs::rename(root.path().join("new"), &link).unwrap();
        assert!(!folder.reset().unwrap());
    }

    #[test]
    fn what_a_task_does_to_a_folder_is_undone_or_noticed_whether_or_not_the_folder_has_settled() {
        for pause in [Duration::ZERO, FILE_TIME_RESOLUTION * 2] {
            let root = tempfile::tempdir().unwrap();
            let path = root.path().join("home");
            let mut folder = ReusedFolder::create(path.clone(), &[], false).unwrap();
            let mut after = |change: &dyn Fn()| {
                assert!(folder.reset().unwrap());
                std::thread::sleep(pause);
                assert!(folder.reset().unwrap());
                change();
                folder.reset().unwrap()
            };
            assert!(after(&|| fs::write(path.join("secret"), "").unwrap()));
            assert_eq!(path.read_dir().unwrap().count(), 0);
            assert!(after(&|| File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap()));
            assert_ne!(path.metadata().unwrap().mtime(), 0);
            assert!(!after(&|| fs::set_permissions(&path, Permissions::from_mode(0o500)).unwrap()));
        }
    }
}
