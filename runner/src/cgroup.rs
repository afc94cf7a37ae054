//! Limits a task's memory with cgroup v2, where the node has been given a cgroup to manage.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// Written to `cgroup.procs`, this moves the process that writes it.
const CALLING_PROCESS: &str = "0";

/// Returns the cgroup in which tasks' cgroups are made, if the node has one. The first call moves the node
/// into a child of that cgroup.
pub(crate) fn delegated() -> Option<&'static Path> {
    static DELEGATED: OnceLock<Option<PathBuf>> = OnceLock::new();
    DELEGATED.get_or_init(take_over_own_cgroup).as_deref()
}

fn take_over_own_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let relative = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let cgroup = Path::new("/sys/fs/cgroup").join(relative);
    if !is_delegated(&cgroup) {
        return None;
    }
    if let Err(error) = enable_memory_for_children(&cgroup) {
        tracing::warn!(%error, "cannot manage the node's cgroup");
        return None;
    }
    Some(cgroup)
}

/// True if the node may manage a cgroup, is alone in it, and can limit memory there. Root can write to any
/// cgroup, so a node that runs as root needs systemd's mark of delegation.
fn is_delegated(cgroup: &Path) -> bool {
    let read = |name| fs::read_to_string(cgroup.join(name)).unwrap_or_default();
    let user = rustix::process::geteuid();
    let is_owned = !user.is_root() && cgroup.metadata().is_ok_and(|metadata| metadata.uid() == user.as_raw());
    let is_marked = |name| rustix::fs::getxattr(cgroup, name, &mut [0; 8]).is_ok();
    read("cgroup.controllers").split_whitespace().any(|name| name == "memory")
        && read("cgroup.procs").trim() == std::process::id().to_string()
        && (is_owned || is_marked("trusted.delegate") || is_marked("user.delegate"))
}

fn enable_memory_for_children(cgroup: &Path) -> io::Result<()> {
    // A cgroup that gives controllers to its children may hold no process itself, so the node moves out.
    fs::create_dir_all(cgroup.join("node"))?;
    fs::write(cgroup.join("node/cgroup.procs"), CALLING_PROCESS)?;
    fs::write(cgroup.join("cgroup.subtree_control"), "+memory")
}

/// The cgroup of one task. Dropping this value removes the cgroup.
pub(crate) struct Cgroup<'a> {
    parent: BorrowedFd<'a>,
    name: &'a str,
}

impl<'a> Cgroup<'a> {
    pub(crate) fn new(parent: &'a impl AsFd, name: &'a str, memory_bytes: u64) -> io::Result<Self> {
        let cgroup = Self { parent: parent.as_fd(), name };
        match rustix::fs::mkdirat(parent, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        cgroup.set("memory.max", &memory_bytes.to_string())?;
        cgroup.set("memory.oom.group", "1")?;
        match cgroup.set("memory.swap.max", "0") {
            Ok(()) => Ok(cgroup),
            // The file is missing if the kernel keeps no account of swap.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(cgroup),
            Err(error) => Err(error),
        }
    }

    /// Moves the calling process into the cgroup.
    pub(crate) fn enter(&self) -> io::Result<()> {
        self.set("cgroup.procs", CALLING_PROCESS)
    }

    /// True if the kernel has killed the task for reaching this cgroup's own limit.
    pub(crate) fn was_oom_killed(&self) -> bool {
        let events = self.open("memory.events", OFlags::RDONLY).and_then(io::read_to_string);
        let events = events.unwrap_or_default();
        let has_happened =
            |event| events.lines().any(|line| line.strip_prefix(event).is_some_and(|count| count != "0"));
        has_happened("oom ") && has_happened("oom_kill ")
    }

    fn set(&self, file: &str, value: &str) -> io::Result<()> {
        self.open(file, OFlags::WRONLY)?.write_all(value.as_bytes())
    }

    fn open(&self, file: &str, access: OFlags) -> io::Result<File> {
        let path = Path::new(self.name).join(file);
        Ok(rustix::fs::openat(self.parent, path, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

impl Drop for Cgroup<'_> {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(self.parent, self.name, AtFlags::REMOVEDIR);
    }
}

/// These tests use ordinary folders in place of the kernel's cgroups.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_taken_only_if_it_is_delegated_has_memory_and_holds_the_node_alone() {
        let own = format!("{}\n", std::process::id());
        let shared = format!("1\n{own}");
        let is_root = rustix::process::geteuid().is_root();
        for (controllers, processes, expected) in
            [("cpu memory\n", &own, !is_root), ("cpu\n", &own, false), ("memory\n", &shared, false)]
        {
            let base = tempfile::tempdir().unwrap();
            fs::write(base.path().join("cgroup.controllers"), controllers).unwrap();
            fs::write(base.path().join("cgroup.procs"), processes).unwrap();
            assert_eq!(is_delegated(base.path()), expected);
        }
    }

    #[test]
    fn a_task_is_blamed_only_for_a_kill_at_its_own_limit() {
        let base = tempfile::tempdir().unwrap();
        let file = |name| base.path().join("task").join(name);
        fs::create_dir(file("")).unwrap();
        for name in ["memory.max", "memory.oom.group"] {
            fs::write(file(name), "").unwrap();
        }
        let folder = File::open(base.path()).unwrap();
        let cgroup = Cgroup::new(&folder, "task", 64 << 20).unwrap();
        assert_eq!(fs::read_to_string(file("memory.max")).unwrap(), "67108864");
        for (reached, kills, expected) in [(0, 0, false), (0, 1, false), (1, 0, false), (1, 10, true)] {
            fs::write(file("memory.events"), format!("max 7\noom {reached}\noom_kill {kills}\n")).unwrap();
            assert_eq!(cgroup.was_oom_killed(), expected);
        }
    }
}
