//! Making and removing folders whose contents cannot be trusted.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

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

/// Removes whatever is at a path, read-only folders included.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            unlock_all(path)?;
            fs::remove_dir_all(path)
        }
        removed => removed,
    }
}

fn unlock_all(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        unlock(&folder)?;
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}
