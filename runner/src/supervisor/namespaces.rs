//! Makes the namespaces that a supervisor and its tasks live in.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, Signal};

use super::or_cannot::OrCannot;
use super::signals::{self, Signals};
use super::{parent, sys};
use crate::Trust;
use crate::isolation::{Confinement, Namespaces, mapped_ids};
use crate::protocol::SandboxSpec;

/// The network's counters fit in this, so one read gets them all.
const COUNTERS_BUFFER_BYTES: usize = 4096;

/// Enters the namespaces that last from task to task. If there are any, this returns in a child process,
/// while the calling process watches that child and exits with it.
pub(super) fn enter(spec: &SandboxSpec) -> Result<(), String> {
    let is_full_sandbox = spec.isolation.confinement == Confinement::Full;
    if let Some(namespaces) = spec.isolation.confinement.namespaces() {
        continue_in_child(spec, namespaces)?;
        // What the host mounts later is not read-only in the sandbox. So in the full sandbox such mounts
        // arrive only for the node's own user, who may use an automounter anyway.
        let gets_later_mounts = !is_full_sandbox || spec.visible_paths.trust == Trust::OwnUser;
        let propagation = if gets_later_mounts {
            MountPropagationFlags::DOWNSTREAM
        } else {
            MountPropagationFlags::PRIVATE
        };
        mount_change("/", propagation | MountPropagationFlags::REC)
            .or_cannot("separate mounts from the host's")?;
        if namespaces.pid {
            signals::block_only_watched();
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mount("proc", "/proc", "proc", flags, None).or_cannot("mount /proc")?;
        }
    }
    if is_full_sandbox {
        // This is the one name that resolves with any `/etc/hosts`.
        rustix::system::sethostname(b"localhost").or_cannot("set the host name")?;
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).or_cannot("adopt orphans")
}

/// Forks into new namespaces, and returns `Ok` only in the child. The parent returns only if it fails.
fn continue_in_child(spec: &SandboxSpec, namespaces: Namespaces) -> Result<(), String> {
    let mut flags = libc::CLONE_NEWNS;
    if namespaces.user {
        flags |= libc::CLONE_NEWUSER;
    }
    if namespaces.pid {
        flags |= libc::CLONE_NEWPID;
    }
    if spec.isolation.confinement == Confinement::Full {
        flags |= libc::CLONE_NEWUTS;
    }
    // The child waits for one byte on this pipe, which says that its ids are mapped.
    let (mut ready_reader, mut ready_writer) = io::pipe().or_cannot("make a pipe")?;
    if let Some(child) = sys::fork_into_namespaces(flags).or_cannot("make namespaces")? {
        if namespaces.user {
            map_ids(child, spec.isolation.as_nobody).or_cannot("map user ids")?;
        }
        let signals = Signals::new().or_cannot("watch for signals")?;
        ready_writer.write_all(&[0]).or_cannot("start the keeper")?;
        parent::watch(child, &signals);
    }
    drop(ready_writer);
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    if ready_reader.read_exact(&mut [0]).is_err() {
        // The parent has failed, and tells the node why.
        std::process::exit(1);
    }
    Ok(())
}

/// Maps ids to the same numbers in a child's user namespace. It maps only the caller's own user and group,
/// unless `map_all` is set, which only root may do.
fn map_ids(child: Pid, map_all: bool) -> io::Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{}/{file}", child.as_raw_pid()), text);
    if !map_all {
        write("setgroups", "deny")?;
    }
    let own_user = rustix::process::geteuid().as_raw();
    let own_group = rustix::process::getegid().as_raw();
    for (map_file, own_id) in [("uid_map", own_user), ("gid_map", own_group)] {
        let all_ids = mapped_ids(map_file);
        let map: String = if map_all {
            all_ids.iter().map(|ids| format!("{0} {0} {1}\n", ids.start, ids.end - ids.start)).collect()
        } else {
            format!("{own_id} {own_id} 1")
        };
        write(map_file, &map)?;
    }
    Ok(())
}

/// The namespaces in which a task can leave something behind, and which are therefore replaced between tasks.
pub(super) struct TaskNamespaces {
    has_ipc: bool,
    has_network: bool,
    /// The counters of the network namespace when it was new. A new namespace is costly, and most tasks never
    /// touch the network, so the namespace is replaced only once its counters have changed.
    initial_network_counters: Option<Vec<u8>>,
}

impl TaskNamespaces {
    pub(super) fn new(spec: &SandboxSpec) -> Self {
        let is_full_sandbox = spec.isolation.confinement == Confinement::Full;
        Self {
            has_ipc: is_full_sandbox,
            has_network: is_full_sandbox && !spec.network,
            initial_network_counters: None,
        }
    }

    /// Moves the supervisor into clean namespaces, which the next task inherits.
    pub(super) fn renew(&mut self) -> Result<(), String> {
        if self.has_ipc {
            sys::unshare(libc::CLONE_NEWIPC).or_cannot("make an IPC namespace")?;
        }
        if self.has_network && !self.is_network_unused()? {
            self.initial_network_counters = None;
            sys::unshare(libc::CLONE_NEWNET).or_cannot("make a network namespace")?;
            sys::bring_up_loopback().or_cannot("start the loopback interface")?;
            self.initial_network_counters = Some(read_network_counters()?);
        }
        Ok(())
    }

    /// True if the supervisor has a network namespace, and no packet has passed through it.
    fn is_network_unused(&self) -> Result<bool, String> {
        match &self.initial_network_counters {
            Some(initial) => Ok(read_network_counters()? == *initial),
            None => Ok(false),
        }
    }
}

fn read_network_counters() -> Result<Vec<u8>, String> {
    let mut counters = Vec::with_capacity(COUNTERS_BUFFER_BYTES);
    // Reading through `take` saves the system calls with which a `File` would first ask for its size.
    File::open("/proc/self/net/dev")
        .and_then(|file| file.take(u64::MAX).read_to_end(&mut counters))
        .or_cannot("read the network's counters")?;
    Ok(counters)
}
