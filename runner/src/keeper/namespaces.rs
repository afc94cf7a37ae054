//! The namespaces that a keeper lives in.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, Signal, WaitOptions};

use super::{OrCannot, sys};
use crate::Trust;
use crate::isolation::{Walls, id_ranges};
use crate::orders::Profile;

/// Returns in a new process if there are namespaces to enter. The old one waits for it, and exits.
pub(super) fn enter(profile: &Profile) -> Result<(), String> {
    let walls = profile.isolation.walls;
    if let Some(namespaces) = walls.namespaces() {
        let when = |condition, flags| if condition { flags } else { 0 };
        let flags = libc::CLONE_NEWNS
            | when(namespaces.user, libc::CLONE_NEWUSER)
            | when(namespaces.pid, libc::CLONE_NEWPID)
            | when(walls == Walls::Full, libc::CLONE_NEWUTS);
        let (mut wait, mut go) = io::pipe().or_cannot("make a pipe")?;
        if let Some(child) = sys::fork_into(flags).or_cannot("make namespaces")? {
            if namespaces.user {
                map_ids(child, profile.isolation.as_nobody).or_cannot("map user ids")?;
            }
            go.write_all(&[0]).or_cannot("start the keeper")?;
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
            std::process::exit(0);
        }
        drop(go);
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        if wait.read_exact(&mut [0]).is_err() {
            // The parent tells the node why.
            std::process::exit(1);
        }
        // The host's later mounts are not made read-only, so they arrive only for those who may use an
        // automounter anyway.
        let is_sealed = walls == Walls::Full && profile.sight.trust != Trust::OwnUser;
        let kind = if is_sealed { MountPropagationFlags::PRIVATE } else { MountPropagationFlags::DOWNSTREAM };
        mount_change("/", kind | MountPropagationFlags::REC).or_cannot("separate mounts from the host's")?;
        if namespaces.pid {
            sys::leave_signals_to_kernel();
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mount("proc", "/proc", "proc", flags, None).or_cannot("mount /proc")?;
        }
    }
    if walls == Walls::Full {
        // The one name that resolves with any `/etc/hosts`.
        rustix::system::sethostname(b"localhost").or_cannot("set the host name")?;
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).or_cannot("adopt orphans")
}

/// Every id keeps its number. Only root may map more than its own.
fn map_ids(child: Pid, all: bool) -> io::Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{}/{file}", child.as_raw_pid()), text);
    if !all {
        write("setgroups", "deny")?;
    }
    for (kind, own) in
        [("uid", rustix::process::geteuid().as_raw()), ("gid", rustix::process::getegid().as_raw())]
    {
        let lines =
            id_ranges(kind).into_iter().map(|ids| format!("{0} {0} {1}\n", ids.start, ids.end - ids.start));
        write(&format!("{kind}_map"), &if all { lines.collect() } else { format!("{own} {own} 1") })?;
    }
    Ok(())
}

/// Replaces the namespaces in which a task can leave something behind.
pub(super) struct Renewal {
    has_ipc: bool,
    has_network: bool,
    /// The network's counters when it was new. A new one is costly, and most tasks never touch it.
    unused: Vec<u8>,
}

impl Renewal {
    pub(super) fn new(profile: &Profile) -> Self {
        let is_full = profile.isolation.walls == Walls::Full;
        Self { has_ipc: is_full, has_network: is_full && !profile.network, unused: Vec::new() }
    }

    pub(super) fn renew(&mut self) -> Result<(), String> {
        if self.has_ipc {
            sys::unshare(libc::CLONE_NEWIPC).or_cannot("make an IPC namespace")?;
        }
        if self.has_network && (self.unused.is_empty() || traffic()? != self.unused) {
            self.unused.clear();
            sys::unshare(libc::CLONE_NEWNET).or_cannot("make a network namespace")?;
            sys::raise_loopback().or_cannot("start the loopback interface")?;
            self.unused = traffic()?;
        }
        Ok(())
    }
}

fn traffic() -> Result<Vec<u8>, String> {
    let mut table = Vec::with_capacity(4096);
    let read = File::open("/proc/self/net/dev").and_then(|file| file.take(u64::MAX).read_to_end(&mut table));
    read.map(|_| table).or_cannot("read the network's counters")
}
