//! The node's side of a keeper: forking it, hearing its verdict, and stopping it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use troc_model::{Outcome, Text};

use crate::Ended;
use crate::keeper::{self, Plan, Verdict};

/// How long a keeper may take to end a task's processes, before it is killed itself.
const PATIENCE: Duration = Duration::from_secs(10);

/// A fork inherits the descriptors by which other tasks' inputs are being written, and a file that is open
/// for writing cannot be executed. A keeper closes them before `spawn` returns, so with one fork at a time
/// none is left when the task of such an input starts.
static FORKING: Mutex<()> = Mutex::new(());

/// A running task. Dropping it hangs up on the keeper, which then ends the task.
pub(crate) struct Process {
    keeper: Child,
    socket: tokio::net::UnixStream,
    plan: Arc<Plan>,
    started: Instant,
}

impl Process {
    /// Blocking, and within a tokio runtime.
    pub(crate) fn start(plan: Plan, stdout: File, stderr: File) -> io::Result<Self> {
        let plan = Arc::new(plan);
        let (mut command, socket) = command(&plan, stdout.into(), stderr.into())?;
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(socket)?;
        let _alone = FORKING.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { started: Instant::now(), keeper: command.spawn()?, socket, plan })
    }

    /// Returns once every process of the task is gone.
    pub(crate) async fn finish(mut self, program: &Text, stop: impl Future<Output = ()>) -> Ended {
        let (mut from_keeper, mut to_keeper) = self.socket.split();
        let stopping = async {
            stop.await;
            let _ = to_keeper.shutdown().await;
            tokio::time::sleep(PATIENCE).await;
        };
        let mut bytes = [0; Verdict::BYTES];
        let heard = tokio::select! {
            read = from_keeper.read_exact(&mut bytes) => read.is_ok(),
            () = stopping => false,
        };
        let elapsed = self.started.elapsed();
        // The keeper hangs up once nothing is left of the task.
        if heard && tokio::time::timeout(PATIENCE, from_keeper.read_u8()).await.is_ok() {
            tokio::spawn(async move { self.keeper.wait().await });
        } else {
            let _ = self.keeper.kill().await;
        }
        // The task does not outlive a keeper that is killed.
        let verdict = if heard { Verdict::decode(bytes) } else { Verdict::Signaled(libc::SIGKILL) };
        Ended { outcome: outcome(verdict, &self.plan, program), elapsed }
    }
}

/// Takes every step of a plan whose program does not exist, to learn whether the machine allows them.
pub(crate) fn rehearse(plan: Plan) -> Result<(), String> {
    let plan = Arc::new(plan);
    let hear = || -> io::Result<Verdict> {
        let (mut command, mut socket) = command(&plan, Stdio::null(), Stdio::null())?;
        command.as_std_mut().spawn()?.wait()?;
        drop(command);
        let mut bytes = [0; Verdict::BYTES];
        socket.read_exact(&mut bytes).map(|()| Verdict::decode(bytes))
    };
    match hear().map_err(|error| error.to_string())? {
        Verdict::NotLaunched(Errno::NOENT) => Ok(()),
        // The kernel's word for a limit on their number is about disk space.
        Verdict::NotIsolated(Errno::NOSPC) => {
            Err("the sysctl user.max_user_namespaces allows no more".into())
        }
        Verdict::NotIsolated(errno) | Verdict::StepFailed(_, errno) => Err(format!(
            "{errno}; check the sysctls kernel.unprivileged_userns_clone and \
             kernel.apparmor_restrict_unprivileged_userns, and any container's seccomp profile"
        )),
        _ => Err("a trial run ended unexpectedly".into()),
    }
}

fn command(plan: &Arc<Plan>, stdout: Stdio, stderr: Stdio) -> io::Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("task-keeper");
    command.stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(stderr);
    keeper::install(&mut command, plan.clone());
    Ok((command, ours))
}

fn outcome(verdict: Verdict, plan: &Plan, program: &Text) -> Outcome {
    let reason = match verdict {
        Verdict::Exited(code) => return Outcome::Exited(code),
        Verdict::Signaled(signal) => return Outcome::Signaled(signal),
        Verdict::NotIsolated(errno) => format!("cannot isolate it: {errno}"),
        Verdict::StepFailed(index, errno) => {
            format!("cannot {}: {errno}", plan.step(index).map_or("prepare".into(), ToString::to_string))
        }
        Verdict::NotLaunched(Errno::NOENT) if program.contains(&b'/') => {
            "it, or the interpreter that it names, does not exist; ship it with `-i`".into()
        }
        Verdict::NotLaunched(Errno::NOENT) => "no such program is in the task's PATH".into(),
        Verdict::NotLaunched(Errno::ACCESS) => "it is not an executable file".into(),
        Verdict::NotLaunched(errno) => errno.to_string(),
    };
    unable(program, reason)
}

pub(crate) fn unable(program: &Text, reason: impl std::fmt::Display) -> Outcome {
    Outcome::Unable(format!("cannot run `{program}`: {reason}"))
}
