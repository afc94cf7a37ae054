//! Makes and removes folders whose contents cannot be trusted.

use std::ffi::{CStr, CString};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

/// These flags open a folder, and never a link to one.
pub(crate) const OPEN_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const OWNER_RWX: u32 = 0o700;

/// Lets a folder's owner read, write and enter it. Returns the old permissions if they had to change.
/// A path that is not a folder is left alone.
pub(crate) fn make_writable(folder: &Path) -> io::Result<Option<Permissions>> {
    let metadata = folder.symlink_metadata()?;
    let mode = metadata.permissions().mode();
    if !metadata.is_dir() || mode & OWNER_RWX == OWNER_RWX {
        return Ok(None);
    }
    fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_RWX))?;
    Ok(Some(metadata.permissions()))
}

/// Goes down from `base` to the folder `relative`, and fails at a link or a file on the way. It calls
/// `on_missing` for each folder that does not exist. Returns the two paths joined.
pub(crate) fn descend(
    base: &Path,
    relative: &Path,
    on_missing: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let mut path = base.to_owned();
    for name in relative {
        path.push(name);
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => {}
            Ok(metadata) => {
                let kind = if metadata.is_symlink() { "a symbolic link" } else { "a file" };
                let message = format!("`{}` is {kind}, not a folder", name.display());
                return Err(io::Error::new(ErrorKind::NotADirectory, message));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => on_missing(&path)?,
            Err(error) => return Err(error),
        }
    }
    Ok(path)
}

/// Creates the folder `relative` in `base`, with its parents, even inside read-only
/// folders. Returns its path.
pub(crate) fn create_all(base: &Path, relative: &Path) -> io::Result<PathBuf> {
    descend(base, relative, |path| {
        let created = fs::create_dir(path);
        let is_denied = created.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        if is_denied && let Some(parent) = path.parent() {
            make_writable(parent)?;
            return fs::create_dir(path);
        }
        created
    })
}

/// Gives a folder and everything in it to a user, and to the group with the same number.
pub(crate) fn change_owner(folder: &Path, owner: u32) -> io::Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        // Even a change to the same owner would make a reused folder seem touched.
        if entry.metadata().map(|found| (found.uid(), found.gid()))? != (owner, owner) {
            lchown(entry.path(), Some(owner), Some(owner))?;
        }
    }
    Ok(())
}

/// A folder that [`remove`] has left for one of its subfolders, and will come back to.
struct Ancestor {
    id: FileId,
    entered_subfolder: CString,
    remaining_subfolders: Vec<CString>,
}

#[derive(PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(file: &OwnedFd) -> io::Result<Self> {
        let status = rustix::fs::fstat(file)?;
        Ok(Self { device: status.st_dev, inode: status.st_ino })
    }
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
    let mut folder = open_writable(CWD, &CString::new(path.as_os_str().as_encoded_bytes())?)?;
    let mut subfolders = remove_files(&folder)?;
    let mut ancestors = Vec::new();
    loop {
        if let Some(name) = subfolders.pop() {
            let subfolder = open_writable(folder.as_fd(), &name)?;
            let id = FileId::of(&folder)?;
            ancestors.push(Ancestor { id, entered_subfolder: name, remaining_subfolders: subfolders });
            subfolders = remove_files(&subfolder)?;
            folder = subfolder;
        } else if let Some(parent) = ancestors.pop() {
            folder = rustix::fs::openat(&folder, c"..", OPEN_FOLDER, Mode::empty())?;
            subfolders = parent.remaining_subfolders;
            if FileId::of(&folder)? != parent.id {
                return Err(io::Error::other("a folder was moved while it was being removed"));
            }
            rustix::fs::unlinkat(&folder, parent.entered_subfolder, AtFlags::REMOVEDIR)?;
        } else {
            return fs::remove_dir(path);
        }
    }
}

/// Opens a folder, and lets its owner read, write and enter it.
fn open_writable(parent: BorrowedFd, name: &CStr) -> io::Result<OwnedFd> {
    let open = || rustix::fs::openat(parent, name, OPEN_FOLDER, Mode::empty());
    let folder = match open() {
        Err(Errno::ACCESS) => {
            rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
            open()?
        }
        opened => opened?,
    };
    if rustix::fs::fstat(&folder)?.st_mode & OWNER_RWX != OWNER_RWX {
        rustix::fs::fchmod(&folder, Mode::RWXU)?;
    }
    Ok(folder)
}

/// Removes every entry of a folder but its subfolders, and returns the names of the subfolders.
fn remove_files(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut subfolders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if ![c".", c".."].contains(&name.as_c_str()) {
            match rustix::fs::unlinkat(folder, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => subfolders.push(name),
                removed => removed?,
            }
        }
    }
    Ok(subfolders)
}
