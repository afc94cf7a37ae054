//! Keeping a home safe in a temporary folder, where other users write and old files are deleted.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::Home;

/// The temporary folder whose files outlast a reboot. It is the one place on a local disk where any user may
/// write.
pub(super) const LASTING_TEMPORARY_FOLDER: &str = "/var/tmp";
const WRITABLE_BY_ALL: u32 = 0o002;
const STICKY: u32 = 0o1000;
const ROOT: u32 = 0;

/// True for a folder of this user's. A link to one does not count.
pub(super) fn is_own_folder(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    path.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
}

impl Home {
    pub(crate) fn is_in_temporary_folder(&self) -> bool {
        self.root.starts_with("/tmp") || self.root.starts_with(LASTING_TEMPORARY_FOLDER)
    }

    /// Refuses a home that another user may have put in its place. That user could answer for the node, or
    /// give it settings that run programs.
    pub(super) fn check_not_planted(&self) -> io::Result<()> {
        let Some(parent) = self.root.parent() else { return Ok(()) };
        if parent.metadata()?.mode() & WRITABLE_BY_ALL == 0 {
            return Ok(());
        }
        let user = rustix::process::geteuid().as_raw();
        // Collecting the components drops a final slash, with which a link would be followed.
        let name_owner = self.root.components().collect::<std::path::PathBuf>().symlink_metadata()?.uid();
        let folder = self.root.metadata()?;
        let problem = if [name_owner, folder.uid()].iter().any(|owner| ![user, ROOT].contains(owner)) {
            "it belongs to another user, in a folder where anyone may write; choose another --home"
        } else if folder.mode() & WRITABLE_BY_ALL != 0 {
            "any user may write in it; close it with `chmod 700`, or choose another --home"
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::PermissionDenied, problem))
    }

    /// Marks the keys, the settings and the journal as sticky, so that systemd-tmpfiles spares them even
    /// while no node holds the folder's lock.
    pub(crate) fn spare_state_from_cleaning(&self) {
        if !self.root.starts_with(LASTING_TEMPORARY_FOLDER) {
            return;
        }
        for folder in [self.root.clone(), self.root.join("state"), self.root.join("run")] {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if let Ok(found) = entry.metadata()
                    && found.is_file()
                {
                    // The mark is only a precaution, so a file system may refuse it.
                    _ = fs::set_permissions(entry.path(), Permissions::from_mode(found.mode() | STICKY));
                }
            }
        }
    }
}
