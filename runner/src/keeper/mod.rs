//! The process that stands between the node and a task, and outlives every process of that task.
//!
//! A keeper is a fork of the node that never executes a program: it stays in the `pre_exec` hook. Its
//! standard input is a socket to the node. It sends one [`Verdict`] there, and ends the task when the node
//! hangs up, as a dead node does too. In a PID namespace the keeper's work is done by the first process,
//! whose exit kills all others. Without one, the keeper adopts the task's orphans and kills them itself.
//!
//! The node has threads, so nothing that runs in a keeper may allocate or take a lock.

mod program;
mod steps;
mod sys;
mod verdict;
mod watch;

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Signal};

pub(crate) use program::Program;
pub(crate) use steps::Step;
pub(crate) use sys::install;
pub(crate) use verdict::Verdict;

/// The namespaces that a task gets, besides one for mounts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Namespaces {
    /// Gives a node without privileges the right to make the others.
    pub(crate) user: bool,
    pub(crate) pid: bool,
}

/// All that a keeper needs, made before the fork.
pub(crate) struct Plan {
    namespaces: Option<Namespaces>,
    /// The files that keep the node's user and group ids in a user namespace.
    id_maps: Vec<(&'static std::ffi::CStr, String)>,
    steps: Vec<Step>,
    program: Program,
}

impl Plan {
    pub(crate) fn new(namespaces: Option<Namespaces>, steps: Vec<Step>, program: Program) -> Self {
        let (mut id_maps, mut first) = (Vec::new(), Vec::new());
        if let Some(Namespaces { user, pid }) = namespaces {
            if user {
                let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
                id_maps.push((c"/proc/self/setgroups", "deny".into()));
                id_maps.push((c"/proc/self/uid_map", format!("{uid} {uid} 1")));
                id_maps.push((c"/proc/self/gid_map", format!("{gid} {gid} 1")));
            }
            first.push(Step::Detach);
            first.extend(pid.then_some(Step::MountProc));
        }
        first.extend(steps);
        Self { namespaces, id_maps, steps: first, program }
    }

    pub(crate) fn step(&self, index: usize) -> Option<&Step> {
        self.steps.get(index)
    }

    /// The keeper's whole life.
    fn keep(&self) {
        if let Err(errno) = self.leave_node().and_then(|()| self.start()) {
            Verdict::NotIsolated(errno).send();
        }
        // The task is gone. The node need not wait while the kernel frees this copy of its memory.
        let _ = rustix::net::shutdown(rustix::stdio::stdin(), rustix::net::Shutdown::Both);
    }

    fn leave_node(&self) -> Result<(), Errno> {
        sys::hold_signals();
        sys::close_inherited();
        rustix::process::setsid()?;
        rustix::thread::set_name(c"task-keeper")?;
        if let Some(namespaces) = self.namespaces {
            sys::unshare(namespaces)?;
        }
        for (path, text) in &self.id_maps {
            let file = rustix::fs::open(*path, rustix::fs::OFlags::WRONLY, rustix::fs::Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        // The keeper's memory is a copy of the node's, keys and all.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
    }

    fn start(&self) -> Result<(), Errno> {
        if self.namespaces.is_some_and(|namespaces| namespaces.pid) {
            return sys::run_child(&mut || {
                let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
                self.run_task().0.send();
            });
        }
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (verdict, task) = self.run_task();
        verdict.send();
        watch::kill_descendants(task);
        Ok(())
    }

    fn run_task(&self) -> (Verdict, Option<rustix::process::Pid>) {
        for (index, step) in self.steps.iter().enumerate() {
            if let Err(errno) = step.take() {
                return (Verdict::StepFailed(index, errno), None);
            }
        }
        match self.program.start() {
            Ok(task) => (watch::wait_for(task).unwrap_or_else(Verdict::NotIsolated), Some(task)),
            Err(errno) => (Verdict::NotLaunched(errno), None),
        }
    }
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| io::Error::other("an argument, a variable or a path holds a NUL byte"))
}
