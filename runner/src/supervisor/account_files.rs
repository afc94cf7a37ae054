//! Gives the full sandbox its own `/etc/passwd` and `/etc/group`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rustix::mount::mount_bind;

use super::{mount_calls, software_mounts};
use crate::Trust;
use crate::account::Account;
use crate::layout::HOST_TEMP_MOUNT;
use crate::protocol::SandboxSpec;

pub(super) const PATHS: [&str; 2] = ["/etc/passwd", "/etc/group"];

/// The texts of the files, in the order of [`PATHS`].
pub(super) struct AccountFiles([String; 2]);

impl AccountFiles {
    /// Call this in the host's root.
    pub(super) fn new(account: &Account, spec: &SandboxSpec) -> Self {
        let read = |path: &str| match &spec.software.image {
            Some(image) => {
                software_mounts::read_file(image.as_path(), path.trim_start_matches('/').as_ref()).ok()
            }
            None => (spec.visible_paths.trust != Trust::Guest).then(|| fs::read(path).unwrap_or_default()),
        };
        let [passwd, group] =
            PATHS.map(|path| read(path).map(|text| String::from_utf8_lossy(&text).into_owned()));
        Self([account.passwd(passwd.as_deref()), account.group(group.as_deref())])
    }

    /// Call this in the sandbox's root, while that is writable.
    pub(super) fn install(&self) -> io::Result<()> {
        fs::create_dir_all("/etc")?;
        for (path, text) in PATHS.into_iter().zip(&self.0) {
            match File::create_new(path) {
                Ok(mut file) => file.write_all(text.as_bytes())?,
                // The sandbox shows the host's whole `/etc`, with or without such a file.
                Err(_) if Path::new(path).exists() => cover(path.as_ref(), text)?,
                Err(error)
                    if matches!(error.kind(), ErrorKind::ReadOnlyFilesystem | ErrorKind::AlreadyExists) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Mounts a file with the given text over one of the host's.
fn cover(path: &Path, text: &str) -> io::Result<()> {
    if fs::read(path).is_ok_and(|host_text| host_text == text.as_bytes()) {
        return Ok(());
    }
    let folder = Path::new("/").join(HOST_TEMP_MOUNT);
    fs::create_dir_all(&folder)?;
    let source = folder.join(path.file_name().unwrap_or_default());
    fs::write(&source, text)?;
    mount_bind(source, path)?;
    Ok(mount_calls::remount_read_only(path)?)
}
