//! Holds a task to its memory with cgroup v2, where the node has been given a cgroup to manage.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// The cgroup in which tasks' are made. The first call moves the node into a child of it.
pub(crate) fn delegated() -> Option<&'static Path> {
    static BASE: OnceLock<Option<PathBuf>> = OnceLock::new();
    let find = || {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let base = Path::new("/sys/fs/cgroup").join(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let claimed = is_ours(&base).then(|| claim(&base))?;
        claimed.inspect_err(|error| tracing::warn!(%error, "cannot manage the node's cgroup")).ok()?;
        Some(base)
    };
    BASE.get_or_init(find).as_deref()
}

/// Root can write to any cgroup, so there it takes systemd's mark to know that it may.
fn is_ours(base: &Path) -> bool {
    let read = |name| fs::read_to_string(base.join(name)).unwrap_or_default();
    let user = rustix::process::geteuid();
    let is_owned = !user.is_root() && base.metadata().is_ok_and(|found| found.uid() == user.as_raw());
    let is_marked = |name| rustix::fs::getxattr(base, name, &mut [0; 8]).is_ok();
    read("cgroup.controllers").split_whitespace().any(|name| name == "memory")
        && read("cgroup.procs").trim() == std::process::id().to_string()
        && (is_owned || is_marked("trusted.delegate") || is_marked("user.delegate"))
}

/// A cgroup that gives controllers to its children may hold no process itself.
fn claim(base: &Path) -> io::Result<()> {
    fs::create_dir_all(base.join("node"))?;
    fs::write(base.join("node/cgroup.procs"), "0")?;
    fs::write(base.join("cgroup.subtree_control"), "+memory")
}

/// The cgroup of one task. Dropping it removes it.
pub(crate) struct Cgroup<'a> {
    base: BorrowedFd<'a>,
    name: &'a str,
}

impl<'a> Cgroup<'a> {
    pub(crate) fn new(base: &'a impl AsFd, name: &'a str, memory: u64) -> io::Result<Self> {
        let cgroup = Self { base: base.as_fd(), name };
        match rustix::fs::mkdirat(base, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        cgroup.set("memory.max", &memory.to_string())?;
        cgroup.set("memory.oom.group", "1")?;
        match cgroup.set("memory.swap.max", "0") {
            // The kernel keeps no account of swap.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(cgroup),
            set => set.map(|()| cgroup),
        }
    }

    /// Moves the calling process in.
    pub(crate) fn enter(&self) -> io::Result<()> {
        self.set("cgroup.procs", "0")
    }

    /// Whether the kernel has killed the task for reaching this cgroup's own limit.
    pub(crate) fn ran_out(&self) -> bool {
        let events = self.open("memory.events", OFlags::RDONLY).and_then(io::read_to_string);
        let events = events.unwrap_or_default();
        let happened = |event| events.lines().any(|line| line.strip_prefix(event).is_some_and(|n| n != "0"));
        happened("oom ") && happened("oom_kill ")
    }

    fn set(&self, file: &str, value: &str) -> io::Result<()> {
        self.open(file, OFlags::WRONLY)?.write_all(value.as_bytes())
    }

    fn open(&self, file: &str, access: OFlags) -> io::Result<File> {
        let path = Path::new(self.name).join(file);
        Ok(rustix::fs::openat(self.base, path, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

impl Drop for Cgroup<'_> {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(self.base, self.name, AtFlags::REMOVEDIR);
    }
}

/// Plain folders stand in for the kernel's.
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
            assert_eq!(is_ours(base.path()), expected);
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
            assert_eq!(cgroup.ran_out(), expected);
        }
    }
}
