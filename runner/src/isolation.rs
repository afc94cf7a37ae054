//! The degrees to which a task can be isolated from the host.

use std::fs;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use troc_model::Text;

/// The user and group of the tasks of a node that runs as root.
pub(crate) const NOBODY: u32 = 65534;

/// The namespaces that a task gets, besides a mount namespace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Namespaces {
    /// A user namespace gives a node without privileges the right to make the other namespaces.
    pub(crate) user: bool,
    pub(crate) pid: bool,
}

/// How far a task is kept from the host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Confinement {
    /// The task has every namespace, a root that is not the host's, seccomp and Landlock.
    Full,
    /// The task has the host's root, seccomp and Landlock.
    Partial(Option<Namespaces>),
    /// The host is not protected. Any namespaces only serve to mount the task's paths and end its processes.
    Unconfined(Option<Namespaces>),
}

impl Confinement {
    /// Returns `None` if the task has no namespaces, not even a mount namespace.
    pub(crate) fn namespaces(self) -> Option<Namespaces> {
        match self {
            Self::Full => Some(Namespaces { user: true, pid: true }),
            Self::Partial(namespaces) | Self::Unconfined(namespaces) => namespaces,
        }
    }

    /// True if the task runs under seccomp and Landlock, and without privileges.
    pub(crate) fn is_confined(self) -> bool {
        !matches!(self, Self::Unconfined(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Isolation {
    pub(crate) confinement: Confinement,
    /// True if tasks run as [`NOBODY`], and not as the node's user.
    pub(crate) as_nobody: bool,
    /// The cgroup in which each task's cgroup is made.
    pub(crate) cgroup: Option<Text>,
}

impl Isolation {
    pub(crate) fn has_mount_namespace(&self) -> bool {
        self.confinement.namespaces().is_some()
    }

    /// Describes the isolation in one line.
    pub(crate) fn describe(&self, landlock_abi: Option<libc::c_long>) -> String {
        let namespaces = match self.confinement.namespaces() {
            _ if self.confinement == Confinement::Full => "all namespaces",
            Some(namespaces) if namespaces.pid => "mount and PID namespaces",
            Some(_) => "a mount namespace",
            None => "no namespaces",
        };
        let filters = match landlock_abi {
            _ if !self.confinement.is_confined() => "no seccomp, no Landlock".into(),
            Some(abi) => format!("seccomp, Landlock ABI {abi}"),
            None => "seccomp, no Landlock".into(),
        };
        let memory = if self.cgroup.is_some() { "cgroup v2" } else { "sampling, as no cgroup is delegated" };
        format!("{namespaces}, {filters}; memory is limited by {memory}")
    }
}

/// Lists the ids that exist in this process's user namespace. `map_file` is `uid_map` or `gid_map`.
pub(crate) fn mapped_ids(map_file: &str) -> Vec<Range<u64>> {
    const EVERY_ID: &str = "0 0 4294967295";
    // A kernel without user namespaces has no such file.
    let map = fs::read_to_string(format!("/proc/self/{map_file}")).unwrap_or(EVERY_ID.into());
    let numbers: Vec<u64> = map.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    // A line has the first id inside the namespace, the first id outside it, and the number of ids.
    numbers.chunks_exact(3).map(|line| line[0]..line[0] + line[2]).collect()
}

/// The user to whom the node must give the files that its tasks share, if that is not the node's own user.
pub fn owner_of_shared_files() -> Option<u32> {
    let can_change_user = rustix::process::geteuid().is_root()
        && ["uid_map", "gid_map"]
            .iter()
            .all(|map| mapped_ids(map).iter().any(|ids| ids.contains(&NOBODY.into())));
    can_change_user.then_some(NOBODY)
}
