//! Puts files at any path of the full sandbox's root, once the supervisor is in that root.
//!
//! Most of the root is mounted read-only from elsewhere, so nothing can be created there. To add to such a
//! folder, it is *covered* with a new folder in memory, and each of its entries is mounted again in the new
//! one.
//!
//! The paths and the links come from a task's submitter. So links are followed here, and never by the kernel, and
//! no path may enter the folders that the supervisor relies on.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use libc::MOUNT_ATTR_RDONLY;
use rustix::mount::{MountFlags, UnmountFlags, mount_bind_recursive, mount_move, unmount};

use super::mount_calls::{create_mount_point, mount_empty_folder};
use super::sys;
use crate::layout::{HOST_TEMP_MOUNT, SOFTWARE_MOUNT, is_reserved};
use crate::visible_paths::{TEMP_FOLDERS, path_in_sandbox};

/// The most links that Linux follows for one path.
const MAX_LINKS_FOLLOWED: usize = 40;
/// Each entry of a covered folder costs a mount, and a namespace may have 100,000.
const MAX_MOUNTS: usize = 30_000;
const MAX_CHEAPLY_COVERED: usize = 1000;
const SYSTEM_FOLDERS: [&str; 2] = ["/etc", "/usr"];

/// The root, while it is being added to.
pub(super) struct WritableRoot {
    /// The file systems in which entries can be created: the root's own, and the covers.
    writable_devices: HashSet<u64>,
    covers: Vec<fs::File>,
    mounts: usize,
}

impl WritableRoot {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { writable_devices: [fs::metadata("/")?.dev()].into(), covers: Vec::new(), mounts: 0 })
    }

    /// Makes the covers read-only.
    pub(super) fn close(self) -> io::Result<()> {
        for cover in self.covers {
            rustix::process::fchdir(cover)?;
            sys::restrict_mount(".".as_ref(), MOUNT_ATTR_RDONLY, false)?;
        }
        Ok(())
    }

    /// Makes a file, folder or link appear at an absolute path, in place of whatever is there. No link may lie on
    /// the way to `source`.
    pub(super) fn graft(&mut self, source: &Path, path: &Path) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(belongs_to_system());
        };
        let parent = self.make_folders(parent)?;
        let place = enter(&parent, name)?;
        if TEMP_FOLDERS.iter().any(|temp| Path::new(temp).starts_with(parent.join(name))) {
            return Err(belongs_to_system());
        }
        let wanted = source.symlink_metadata()?;
        let present = place.symlink_metadata().ok();
        let folder = place.parent().unwrap_or(&parent);
        if let Some(present) = &present {
            if wanted.is_symlink() && present.is_symlink() && source.read_link()? == place.read_link()? {
                return Ok(());
            }
            if !wanted.is_symlink() && !present.is_symlink() && wanted.is_dir() == present.is_dir() {
                // A mount on one of the host's entries vanishes when the host replaces that entry, as an editor or a
                // compiler does. So the mount point is one in memory, where that is cheap.
                if self.is_writable(folder)? {
                    while unmount(&place, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
                    return self.mount(source, &place);
                }
                if !is_worth_covering(folder) {
                    return self.mount(source, &place);
                }
            }
        }
        if present.is_some() && folder.parent().is_none() {
            return Err(belongs_to_system());
        }
        if present.is_some() || !self.is_writable(folder)? {
            self.cover(folder, name)?;
        }
        self.add(source, &place)
    }

    /// Adds the entries of `source` that `folder` lacks. `folder` must be writable, and keeps the entries
    /// that it has.
    pub(super) fn fill(&mut self, folder: &Path, source: &Path) -> io::Result<()> {
        for entry in source.read_dir()? {
            let entry = entry?;
            let place = folder.join(entry.file_name());
            if folder.parent().is_none() && (is_reserved(&entry.file_name()) || entry.file_name() == "dev") {
                continue;
            }
            match place.symlink_metadata() {
                Err(_) => self.add(&entry.path(), &place)?,
                Ok(present)
                    if present.is_dir() && entry.file_type()?.is_dir() && self.is_writable(&place)? =>
                {
                    if !TEMP_FOLDERS.map(Path::new).contains(&place.as_path()) {
                        self.fill(&place, &entry.path())?;
                    }
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }

    /// Follows an absolute path, and creates the folders that are missing. Gives the path without any link.
    fn make_folders(&mut self, path: &Path) -> io::Result<PathBuf> {
        let mut folder = PathBuf::from("/");
        let mut rest = path.to_owned();
        let mut links_followed = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Ok(folder) };
            let mut after = components.as_path().to_owned();
            match component {
                Component::RootDir => folder = "/".into(),
                Component::ParentDir => {
                    folder.pop();
                }
                Component::Normal(name) => {
                    let place = enter(&folder, name)?;
                    if let Ok(target) = place.read_link() {
                        links_followed += 1;
                        after = path_outside_sandbox(&target).join(after);
                    } else {
                        self.make_folder(&place)?;
                        folder.push(name);
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
            if links_followed > MAX_LINKS_FOLLOWED {
                return Err(rustix::io::Errno::LOOP.into());
            }
            rest = after;
        }
    }

    fn make_folder(&mut self, place: &Path) -> io::Result<()> {
        let (Some(parent), Some(name)) = (place.parent(), place.file_name()) else { return Ok(()) };
        match place.symlink_metadata() {
            Ok(present) if present.is_dir() => return Ok(()),
            Ok(_) => {
                return Err(io::Error::new(
                    ErrorKind::NotADirectory,
                    "this node has a file on the way there",
                ));
            }
            // The folders that stand for `/tmp` and `/dev/shm` exist only once something is in them.
            Err(_) if !parent.exists() => fs::create_dir_all(parent)?,
            Err(_) if !self.is_writable(parent)? => self.cover(parent, name)?,
            Err(_) => {}
        }
        fs::create_dir(place)
    }

    fn is_writable(&self, folder: &Path) -> io::Result<bool> {
        Ok(self.writable_devices.contains(&folder.metadata()?.dev()))
    }

    /// Covers a folder with a writable one, which has all its entries but `left_out`.
    fn cover(&mut self, folder: &Path, left_out: &OsStr) -> io::Result<()> {
        let cover = Path::new("/").join(SOFTWARE_MOUNT).join("cover");
        fs::create_dir_all(&cover)?;
        mount_empty_folder(&cover, MountFlags::empty())?;
        for entry in folder.read_dir()? {
            let name = entry?.file_name();
            if name != left_out {
                match self.add(&folder.join(&name), &cover.join(&name)) {
                    // An entry that has gone, or that the node may not reach, is left out.
                    Err(error)
                        if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
                    added => added?,
                }
            }
        }
        mount_move(&cover, folder)?;
        let opened = fs::File::open(folder)?;
        self.writable_devices.insert(opened.metadata()?.dev());
        self.covers.push(opened);
        Ok(())
    }

    /// Creates an entry in a writable folder: a copy of a link, or a mount of anything else.
    fn add(&mut self, source: &Path, place: &Path) -> io::Result<()> {
        let found = source.symlink_metadata()?;
        if found.is_symlink() {
            return symlink(source.read_link()?, place);
        }
        create_mount_point(place, found.is_dir())?;
        self.mount(source, place)
    }

    /// The new mount is read-only if that of `source` is.
    fn mount(&mut self, source: &Path, place: &Path) -> io::Result<()> {
        self.mounts += 1;
        if self.mounts > MAX_MOUNTS {
            return Err(io::Error::other(format!("that would take over {MAX_MOUNTS} mounts")));
        }
        Ok(mount_bind_recursive(source, place)?)
    }
}

/// Whether a folder is one in which users replace files, and has few entries.
fn is_worth_covering(folder: &Path) -> bool {
    !SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system))
        && folder.read_dir().is_ok_and(|mut entries| entries.nth(MAX_CHEAPLY_COVERED).is_none())
}

fn belongs_to_system() -> io::Error {
    io::Error::other("that place belongs to the system")
}

/// Gives the path in the sandbox of a folder's entry, unless the entry belongs to the system.
fn enter(folder: &Path, name: &OsStr) -> io::Result<PathBuf> {
    let path = folder.join(name);
    let is_device = folder == Path::new("/dev") && !TEMP_FOLDERS.map(Path::new).contains(&path.as_path());
    if folder.parent().is_none() && is_reserved(name) || is_device {
        return Err(belongs_to_system());
    }
    Ok(path_in_sandbox(&path))
}

/// Undoes [`path_in_sandbox`].
fn path_outside_sandbox(path: &Path) -> PathBuf {
    let inside = path.strip_prefix(Path::new("/").join(HOST_TEMP_MOUNT));
    inside.map_or_else(|_| path.into(), |inside| Path::new("/").join(inside))
}
