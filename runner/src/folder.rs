//! Making and removing folders whose contents cannot be trusted.

use std::ffi::{CStr, CString};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

/// To open a folder, and never a link to one.
pub(crate) const OPEN_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const OWNER_ALL: u32 = 0o700;

/// Gives a folder's owner every right to it. Returns the permissions that it had, if they change.
pub(crate) fn unlock(folder: &Path) -> io::Result<Option<Permissions>> {
    let found = folder.symlink_metadata()?;
    let mode = found.permissions().mode();
    if !found.is_dir() || mode & OWNER_ALL == OWNER_ALL {
        return Ok(None);
    }
    fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_ALL))?;
    Ok(Some(found.permissions()))
}

/// Goes down from `top` to the folder `relative`, through real folders only. `missing` is called for each
/// one that is not there.
pub(crate) fn descend(
    top: &Path,
    relative: &Path,
    missing: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let mut path = top.to_owned();
    for name in relative {
        path.push(name);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(found) => {
                let kind = if found.is_symlink() { "a symbolic link" } else { "a file" };
                let message = format!("`{}` is {kind}, not a folder", name.display());
                return Err(io::Error::new(ErrorKind::NotADirectory, message));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => missing(&path)?,
            Err(error) => return Err(error),
        }
    }
    Ok(path)
}

/// Makes the folder `relative` and those above it, also inside read-only ones.
pub(crate) fn make(top: &Path, relative: &Path) -> io::Result<PathBuf> {
    descend(top, relative, |path| match (fs::create_dir(path), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::PermissionDenied => {
            unlock(parent).and_then(|_| fs::create_dir(path))
        }
        (made, _) => made,
    })
}

/// Gives a folder and all that is in it to a user, and to the group of the same number.
pub(crate) fn give(top: &Path, owner: u32) -> io::Result<()> {
    WalkDir::new(top).into_iter().try_for_each(|entry| lchown(entry?.path(), Some(owner), Some(owner)))
}

/// Removes whatever is at a path, read-only folders included.
///
/// `fs::remove_dir_all` takes a descriptor and a stack frame for each level, and a task can nest folders
/// deep enough to exhaust both.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) if error.kind() == ErrorKind::IsADirectory => {}
        removed => return removed,
    }
    let identity = |folder: &OwnedFd| rustix::fs::fstat(folder).map(|found| (found.st_dev, found.st_ino));
    let mut folder = open(CWD, &CString::new(path.as_os_str().as_encoded_bytes())?)?;
    let mut left = remove_files(&folder)?;
    // For each level above: which folder it is, the name that was entered, and the names still to enter.
    let mut above = Vec::new();
    loop {
        if let Some(name) = left.pop() {
            let inner = open(folder.as_fd(), &name)?;
            above.push((identity(&folder)?, name, std::mem::replace(&mut left, remove_files(&inner)?)));
            folder = inner;
        } else if let Some((expected, name, rest)) = above.pop() {
            (folder, left) = (rustix::fs::openat(&folder, c"..", OPEN_FOLDER, Mode::empty())?, rest);
            if identity(&folder)? != expected {
                return Err(io::Error::other("a folder was moved while it was being removed"));
            }
            rustix::fs::unlinkat(&folder, name, AtFlags::REMOVEDIR)?;
        } else {
            return fs::remove_dir(path);
        }
    }
}

/// Opens a folder, and gives its owner every right to it.
fn open(parent: BorrowedFd, name: &CStr) -> io::Result<OwnedFd> {
    let open = || rustix::fs::openat(parent, name, OPEN_FOLDER, Mode::empty());
    let folder = match open() {
        Err(Errno::ACCESS) => {
            rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and_then(|()| open())
        }
        opened => opened,
    }?;
    if rustix::fs::fstat(&folder)?.st_mode & OWNER_ALL != OWNER_ALL {
        rustix::fs::fchmod(&folder, Mode::RWXU)?;
    }
    Ok(folder)
}

/// Returns the names of the folders, which are left.
fn remove_files(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if ![c".", c".."].contains(&name.as_c_str()) {
            match rustix::fs::unlinkat(folder, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => folders.push(name),
                removed => removed?,
            }
        }
    }
    Ok(folders)
}
