//! What kind of file system a folder is on.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::mounts::{self, Mount};

/// The types of file system that several machines may share. Any FUSE file system counts as one too, because
/// its type does not say where its files are.
const NETWORK_TYPES: [&str; 20] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "dvs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2", "panfs",
    "pvfs2", "smb3", "smbfs", "vboxsf", "virtiofs", "vmhgfs", "wekafs",
];
/// The types whose files end with the machine's or the container's run.
const VOLATILE_TYPES: [&str; 4] = ["overlay", "ramfs", "rootfs", "tmpfs"];
/// The options with which NFS keeps a file's lock to one machine.
const LOCAL_LOCK_OPTIONS: [&str; 3] = ["nolock", "local_lock=all", "local_lock=flock"];

/// A mounted file system. The default stands for one that the kernel does not list, and counts as local.
#[derive(Default)]
pub(crate) struct FileSystem {
    /// The type, as `mount` shows it.
    pub(crate) kind: String,
    options: String,
}

impl FileSystem {
    /// The file system that holds a path, or that would hold it if it were created.
    pub(super) fn of(path: &Path) -> Self {
        let Some(found) = path.ancestors().find_map(|path| path.metadata().ok()) else {
            return Self::default();
        };
        let device = format!("{}:{}", rustix::fs::major(found.dev()), rustix::fs::minor(found.dev()));
        let table = mounts::table();
        let mount = table.lines().filter_map(Mount::parse).find(|mount| mount.device == device);
        mount.map_or_else(Self::default, |mount| Self {
            kind: mount.kind.into(),
            options: mount.options.into(),
        })
    }

    pub(crate) fn is_networked(&self) -> bool {
        NETWORK_TYPES.contains(&self.kind.as_str()) || self.kind == "fuse" || self.kind.starts_with("fuse.")
    }

    pub(super) fn is_local_disk(&self) -> bool {
        !self.is_networked() && !VOLATILE_TYPES.contains(&self.kind.as_str())
    }

    /// True if another machine may hold a file's lock without this machine seeing that.
    pub(super) fn may_hide_locks(&self) -> bool {
        match self.kind.as_str() {
            "nfs" | "nfs4" => self.options.split(',').any(|option| LOCAL_LOCK_OPTIONS.contains(&option)),
            "ceph" => false,
            _ => self.is_networked(),
        }
    }
}
