//! Runs one task: sets it up, starts its first process, and reports how it ended.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Signal;
use troc_model::Text;
use troc_model::internal::Exits;

use super::landlock_rules::SandboxRules;
use super::logs::{Logs, Stream};
use super::monitor::Monitor;
use super::or_cannot::OrCannot;
use super::program::Program;
use super::run_clock::RunClock;
use super::temp_folders::TempFolders;
use super::usage_meter::UsageMeter;
use super::warm_process::WarmProcess;
use super::warm_socket::WarmSocket;
use super::{Supervisor, landlock_rules, named_paths, priority, privileges, sys, task_mounts};
use crate::Trust;
use crate::cgroup::Cgroup;
use crate::isolation::Confinement;
use crate::layout::{HOME_FOLDER, TMPDIR_FOLDER};
use crate::protocol::{ExitReason, ExitReport, Limit, TaskSpec};

/// Runs a task, or all the tasks of a warm process, and returns once all its processes are gone. An error says why
/// no process could be started.
pub(super) fn run(
    supervisor: &Supervisor,
    task: &TaskSpec,
    temp_folders: &mut TempFolders,
    sandbox_rules: &mut Option<SandboxRules>,
) -> Result<ExitReport, String> {
    let isolation = &supervisor.spec.isolation;
    let limits = &task.limits;
    let program =
        Program::new(&task.argv, &environment(supervisor, task)).map_err(|error| error.to_string())?;
    let is_full_sandbox = isolation.confinement == Confinement::Full;
    if is_full_sandbox {
        let named_paths = named_paths::find(task);
        let last_rules = sandbox_rules.take();
        let is_new =
            temp_folders.prepare(limits.memory_bytes, &named_paths).or_cannot("mount /tmp and /dev/shm")?;
        *sandbox_rules = match last_rules.filter(|_| !is_new) {
            None => SandboxRules::new(&supervisor.spec, &supervisor.task_folder)?,
            reused => reused,
        };
    }
    let cgroup = match (&supervisor.cgroup, limits.memory_bytes) {
        (Some(location), Some(memory_bytes)) => {
            Some(Cgroup::new(&location.parent, &location.name, memory_bytes).or_cannot("make a cgroup")?)
        }
        _ => None,
    };
    let mut logs = Logs::new(&supervisor.sandbox_folder, limits.printed_bytes, isolation.as_nobody)
        .or_cannot("make pipes")?;
    let temp_folders = is_full_sandbox.then_some(&*temp_folders);
    let mut meter = UsageMeter::new(limits, &supervisor.task_folder, temp_folders, cgroup.as_ref());

    let new_socket = |_| WarmSocket::new(supervisor, limits).or_cannot("make a socket");
    let mut socket = task.warm.as_ref().map(new_socket).transpose()?;
    let clock = RunClock::start();
    // The child shares this process's memory until it executes the program, so it can set this variable.
    let mut start_failure = None;
    let spawned = supervisor.stack.spawn(&mut || {
        if let Err(cause) = set_up_process(
            supervisor,
            task,
            Streams { logs: &logs, stdin: socket.as_ref().map(WarmSocket::process_end) },
            sandbox_rules.as_ref(),
            cgroup.as_ref(),
            meter.initial_disk_bytes(),
        ) {
            start_failure = Some(ExitReason::SetupFailed(cause));
            return;
        }
        if is_full_sandbox {
            // `execve` would close the descriptors only after it has found the program, and the program's
            // path may start with `/proc/self/fd`.
            sys::close_inherited_descriptors();
        }
        sys::block_only(&[]);
        start_failure = Some(ExitReason::ExecFailed(program.execute().raw_os_error()));
    });
    let first_process = spawned.or_cannot("start a process")?;

    let mut monitor = Monitor::new(supervisor, first_process, limits.time, clock);
    let mut earlier_cpu_time = Duration::ZERO;
    let reason = start_failure.unwrap_or_else(|| {
        let (monitor, logs, meter) = (&mut monitor, &mut logs, &mut meter);
        match task.warm.as_ref().zip(socket.as_mut()) {
            None => monitor.wait_for_end(logs, meter, None),
            Some((first, socket)) => {
                let earlier_cpu_time = &mut earlier_cpu_time;
                WarmProcess { supervisor, socket, monitor, logs, meter, earlier_cpu_time }.serve(first)
            }
        }
    });
    let elapsed = monitor.elapsed();
    let mut orphan_usage = Ok(());
    let has_orphans = monitor.reaper.reap_and_check_for_children();
    if has_orphans {
        orphan_usage = meter.check_orphans(first_process);
        monitor.reaper.kill_all(first_process);
    }
    let drained = logs.drain();
    // A task that went over a limit fails for that reason, however it exited afterwards.
    let reason = match reason {
        ExitReason::Signaled(libc::SIGXFSZ) if limits.disk_bytes.is_some() => {
            ExitReason::OverLimit(Limit::Disk)
        }
        ExitReason::Exited(_) | ExitReason::Signaled(_) | ExitReason::Answered | ExitReason::Unanswered => {
            match orphan_usage.and_then(|()| meter.check_after_exit()) {
                Err(limit) => ExitReason::OverLimit(limit),
                Ok(()) => drained.err().unwrap_or(reason),
            }
        }
        _ => reason,
    };
    let exits = match reason {
        ExitReason::Exited(status) if !has_orphans => Exits::of_status(status),
        ExitReason::Signaled(signal) if !has_orphans => Exits::of_signal(signal),
        _ => Exits::Broken,
    };
    let is_out_of_memory = matches!(reason, ExitReason::OverLimit(Limit::Memory));
    Ok(ExitReport {
        peak_memory_bytes: meter.peak_memory_bytes(monitor.reaper.peak_resident_bytes, is_out_of_memory),
        cpu_time: monitor.reaper.cpu_time.saturating_sub(earlier_cpu_time),
        reason,
        elapsed,
        was_terminated: monitor.was_terminated(),
        was_keeper_signaled: monitor.was_signaled(),
        reaction: monitor.reaction(),
        exits: exits.max(monitor.exits()),
        usage: meter.last_usage(),
        short_logs: logs.into_short_texts(),
        process_stays: false,
    })
}

/// Returns the task's variables, with defaults for `HOME`, `TMPDIR` and the user's name.
fn environment(supervisor: &Supervisor, task: &TaskSpec) -> BTreeMap<Text, Text> {
    let mut env = BTreeMap::new();
    for (name, place) in [("HOME", HOME_FOLDER), ("TMPDIR", TMPDIR_FOLDER)] {
        let path = task_mounts::path_for_task(&supervisor.task_folder, task, place.as_ref());
        env.insert(name.into(), path.as_path().into());
    }
    if task.names_user {
        env.extend(["USER", "LOGNAME"].map(|name| (name.into(), supervisor.user_name.as_str().into())));
    }
    env.extend(task.env.iter().cloned());
    env
}

/// What a task without a console reads and writes.
struct Streams<'a> {
    logs: &'a Logs<'a>,
    /// Only a warm process has one.
    stdin: Option<BorrowedFd<'a>>,
}

/// Gives the task's first process its mounts, descriptors and limits. This runs in that process.
fn set_up_process(
    supervisor: &Supervisor,
    task: &TaskSpec,
    streams: Streams,
    sandbox_rules: Option<&SandboxRules>,
    cgroup: Option<&Cgroup>,
    initial_disk_bytes: u64,
) -> Result<(), String> {
    let Supervisor { spec, task_folder, .. } = supervisor;
    task_mounts::mount_all(task_folder, task)?;
    let working_folder = task_mounts::path_for_task(task_folder, task, task.working_folder.as_path());
    rustix::process::chdir(working_folder).or_cannot("enter the working folder")?;
    if let Some(umask) = task.umask {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask));
    }
    if task.has_console {
        connect_console().or_cannot("connect it to the console")?;
    } else {
        let null = File::open("/dev/null").or_cannot("open /dev/null")?;
        connect_standard_streams(streams.stdin.unwrap_or(null.as_fd()), streams.logs)
            .or_cannot("connect its output")?;
        rustix::process::setpgid(None, None).or_cannot("make a process group")?;
    }
    if let Some(cgroup) = cgroup {
        cgroup.enter().or_cannot("enter its cgroup")?;
    }
    if spec.visible_paths.trust == Trust::Guest {
        priority::lower_for_process();
    }
    privileges::set_resource_limits(spec, &task.limits, initial_disk_bytes).or_cannot("set its limits")?;
    if spec.isolation.confinement.is_confined() {
        match sandbox_rules.filter(|_| task.own_root.is_none()) {
            Some(rules) => rules.enforce()?,
            None => landlock_rules::enforce(spec, task_folder, task.own_root.is_some())?,
        }
        privileges::drop_all(spec).or_cannot("drop its privileges")?;
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).or_cannot("tie it to its keeper")
}

fn connect_standard_streams(stdin: BorrowedFd, logs: &Logs) -> rustix::io::Result<()> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(logs.writer(Stream::Stdout))?;
    rustix::stdio::dup2_stderr(logs.writer(Stream::Stderr))
}

/// The supervisor has the [`Console`](crate::internal::Console)'s input as its stdout, and the output as its stderr.
fn connect_console() -> rustix::io::Result<()> {
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    rustix::stdio::dup2_stdout(rustix::stdio::stderr())?;
    rustix::process::setsid()?;
    // This fails unless the console is a terminal.
    let _ = rustix::process::ioctl_tiocsctty(rustix::stdio::stdin());
    Ok(())
}
