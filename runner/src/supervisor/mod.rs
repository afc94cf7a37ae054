//! The supervisor: the process that starts and watches the tasks of one sandbox, and
//! outlives their processes.
//!
//! A supervisor is the node's program, executed again, with a socket to the node as its standard
//! input. It has one thread, and none of the node's secrets. It makes the costly parts of the sandbox
//! once (`namespaces`, `sandbox_root`, `software_mounts`, `seccomp`). Then it runs one `task` after another, each with
//! its own `task_mounts`, `landlock_rules` and `privileges`. It ends the task when the node closes
//! the socket, or dies.
//!
//! In a PID namespace the supervisor is the first process, so its exit kills all the others. Without a PID
//! namespace, the supervisor adopts the task's orphans and kills them itself.

mod account_files;
mod check_period;
mod disk_meter;
mod file_sizes;
mod grafting;
mod landlock_rules;
mod loader_cache;
mod logs;
mod memory_meter;
mod merged_root;
mod monitor;
mod mount_calls;
mod named_paths;
mod namespaces;
mod or_cannot;
mod parent;
mod priority;
mod privileges;
mod processes;
mod program;
mod reaper;
mod run_clock;
mod sampler;
mod sandbox_root;
mod seccomp;
mod signals;
mod sigterm_reaction;
mod software_mounts;
mod sys;
mod task;
mod task_mounts;
mod temp_folders;
mod usage_meter;
mod warm_process;
mod warm_socket;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use serde::Serialize;

pub(crate) use sys::{has_no_writer, has_writer, landlock_abi};

use self::namespaces::TaskNamespaces;
use self::or_cannot::OrCannot;
use self::priority::SessionPriority;
use self::signals::Signals;
use self::temp_folders::TempFolders;
use crate::Trust;
use crate::isolation::Confinement;
use crate::layout::{TASK_FOLDER, TASK_FOLDER_MOUNT};
use crate::protocol::{self, ExitReason, ExitReport, SandboxSpec, Setup, TaskNews};

/// The name that `ps` shows for a supervisor, and by which the program knows that it is to be one. Messages
/// to users call a supervisor a keeper too.
pub(crate) const PROCESS_NAME: &str = "task-keeper";
/// With the highest `oom_score_adj`, the kernel kills tasks first when the machine runs out of memory.
const HIGHEST_OOM_SCORE: &str = "1000";

/// If a [`Runner`](crate::Runner) started this process to supervise tasks, does that and never returns.
/// A program that makes a runner must call this first of all, before it starts any thread.
pub fn keep_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == PROCESS_NAME) {
        std::process::exit(i32::from(serve_node().is_err()));
    }
}

/// The state that lasts from task to task.
struct Supervisor {
    spec: SandboxSpec,
    node: UnixStream,
    /// The sandbox's folder is held open, because it may lie outside the supervisor's root.
    sandbox_folder: File,
    /// The path of the task's folder in the supervisor's root.
    task_folder: PathBuf,
    cgroup: Option<CgroupLocation>,
    user_name: String,
    signals: Signals,
    stack: sys::Stack,
    /// Only a sandbox for guests has this.
    session_priority: Option<SessionPriority>,
}

/// Where a supervisor makes the cgroup of each task.
struct CgroupLocation {
    parent: File,
    name: String,
}

/// Builds the sandbox, and then runs the node's tasks until the node closes the socket or a stop signal comes.
fn serve_node() -> io::Result<()> {
    sys::close_inherited_descriptors();
    let node = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let supervisor = match Supervisor::new(protocol::receive(&node)?, node.try_clone()?) {
        Ok(supervisor) => supervisor,
        Err(reason) => return send(&node, &Err::<(), String>(reason)),
    };
    let mut task_namespaces = TaskNamespaces::new(&supervisor.spec);
    let mut temp_folders = TempFolders::default();
    let mut sandbox_rules = None;
    send(&node, &Ok::<(), String>(()))?;
    loop {
        // The namespaces are renewed first, so that a task that arrives later need not wait for them.
        let renewed = task_namespaces.renew();
        if !supervisor.wait_for_task() {
            return Ok(());
        }
        let task = protocol::receive(&node)?;
        let report = match renewed
            .and_then(|()| task::run(&supervisor, &task, &mut temp_folders, &mut sandbox_rules))
        {
            Ok(report) => report,
            Err(cause) => ExitReport::new(ExitReason::SetupFailed(cause), Duration::ZERO),
        };
        send(&node, &TaskNews::Exit(report))?;
        if task.warm.is_some() {
            return Ok(());
        }
        match supervisor.spec.visible_paths.trust {
            // A guest's folders are always replaced. Where file times are coarse, a quick task could hide
            // a change.
            Trust::Guest => temp_folders = TempFolders::default(),
            Trust::OwnUser | Trust::Site => temp_folders.discard_changed(),
        }
    }
}

fn send(mut node: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    node.write_all(&protocol::frame(message)?)
}

impl Supervisor {
    /// Builds the sandbox around the calling process. With namespaces, this returns in a child process.
    fn new(setup: Setup, node: UnixStream) -> Result<Self, String> {
        let Setup { spec, sandbox_folder, account, open_files_limit } = setup;
        let confinement = spec.isolation.confinement;
        sys::block_all_signals();
        rustix::process::setsid().or_cannot("leave the node's session")?;
        let session_priority = (spec.visible_paths.trust == Trust::Guest).then(SessionPriority::open);
        let _ = fs::write("/proc/self/comm", PROCESS_NAME);
        if confinement.is_confined() {
            let _ = fs::write("/proc/self/oom_score_adj", HIGHEST_OOM_SCORE);
            rustix::process::umask(Mode::WGRP | Mode::WOTH);
        }
        if open_files_limit.is_some() {
            let original =
                Rlimit { current: open_files_limit, ..rustix::process::getrlimit(Resource::Nofile) };
            rustix::process::setrlimit(Resource::Nofile, original)
                .or_cannot("restore the limit on open files")?;
        }
        let mut cgroup = None;
        if let Some(parent) = &spec.isolation.cgroup {
            let parent = File::open(parent.as_path()).or_cannot("open the node's cgroup")?;
            cgroup = Some(CgroupLocation { parent, name: format!("task-{}", std::process::id()) });
        }
        let mut task_folder = sandbox_folder.as_path().join(TASK_FOLDER);
        let sandbox_folder = File::open(sandbox_folder.as_path()).or_cannot("open the task's folder")?;

        namespaces::enter(&spec)?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).or_cannot("forbid tracing")?;
        // Either way, the node's home becomes the working folder. The sources of mounted inputs are named
        // relative to it, because a new mount namespace carries the working folder over.
        if confinement == Confinement::Full {
            sandbox_root::build_and_enter(&spec, &account, &task_folder)?;
            task_folder = Path::new("/").join(TASK_FOLDER_MOUNT);
        } else {
            std::env::set_current_dir(spec.node_home.as_path()).or_cannot("enter the node's home")?;
        }
        if confinement.is_confined() {
            seccomp::install_filters(confinement == Confinement::Full || spec.network)?;
        }
        let signals = Signals::new().or_cannot("watch for signals")?;
        let stack = sys::Stack::new().or_cannot("make a stack")?;
        Ok(Self {
            spec,
            node,
            sandbox_folder,
            task_folder,
            cgroup,
            user_name: account.user_name,
            signals,
            stack,
            session_priority,
        })
    }

    /// Waits until the node's socket is readable. Returns false if a stop signal comes first.
    fn wait_for_task(&self) -> bool {
        loop {
            let mut sources =
                [PollFd::new(&self.signals, PollFlags::IN), PollFd::new(&self.node, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut sources, None)).is_err() {
                return false;
            }
            if sources[0].revents().is_empty() {
                return true;
            }
            if self.signals.take_and_check_for_stop() {
                return false;
            }
        }
    }
}
