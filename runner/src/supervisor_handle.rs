//! The node's side of a supervisor process: starts it, sends it tasks and cues, and ends it.

use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::ReadHalf;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use troc_model::codec;
use troc_model::internal::RunUsage;

use crate::freeze_watch::{CHECK_PERIOD, ChildState, FreezeWatch};
use crate::layout::TASK_FOLDER;
use crate::protocol::{self, Cue, ExitReason, ExitReport, Sample, Setup, TaskNews, TaskSpec, WarmTask};
use crate::{orphans, supervisor};

/// How long a supervisor may take to end a task's processes, before the supervisor itself is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a supervisor may take to start. It looks at the exposed paths, which can wait for a file server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a supervisor may take to carry out a cue. It may be busy measuring a large folder.
const CUE_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a supervisor is started, if it is killed or frozen before it answers.
const START_ATTEMPTS: u32 = 3;
const EXIT_POLL_PERIOD: Duration = Duration::from_millis(1);
/// An ordinary report fits in this, so one read gets both its length and its body.
const REPORT_BUFFER_BYTES: usize = 256;

/// A cue on its way to a supervisor.
pub(crate) struct CueRequest {
    pub(crate) cue: Cue,
    /// Gets a message once the supervisor has carried out the cue.
    pub(crate) done: oneshot::Sender<()>,
}

/// What a supervisor is to run.
pub(crate) enum NextTask<'a> {
    New(&'a TaskSpec),
    ForWarmProcess(&'a WarmTask),
}

/// Locked for reading while a supervisor starts.
///
/// A new supervisor briefly holds the node's descriptors, including those through which inputs are being
/// written. That matters because a file that is open for writing cannot be executed.
static STARTING: RwLock<()> = RwLock::new(());

/// Blocks until no supervisor holds a descriptor that the node has closed.
pub(crate) fn wait_for_starting_supervisors() {
    drop(STARTING.write());
}

/// Dropping the handle blocks until the supervisor and any task of it are gone.
pub(crate) struct SupervisorHandle {
    process: Child,
    /// `None` while a task runs, and once the supervisor can take no more tasks.
    socket: Option<UnixStream>,
    /// The task's folder, if the task's processes could outlive a supervisor that is killed.
    folder_of_orphans: Option<PathBuf>,
    /// True from the start of a task until the supervisor has reported that its processes are gone.
    has_task: bool,
}

impl SupervisorHandle {
    /// Starts a supervisor, and blocks until it has built its sandbox.
    pub(crate) fn start(setup: &Setup) -> io::Result<Self> {
        for _ in 1..START_ATTEMPTS {
            match Self::start_once(setup) {
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                started => return started,
            }
        }
        Self::start_once(setup)
    }

    /// An error of the kind `ConnectionAborted` means that the supervisor was killed or frozen.
    fn start_once(setup: &Setup) -> io::Result<Self> {
        let (socket, supervisor_socket) = UnixStream::pair()?;
        let _starting = STARTING.read().unwrap_or_else(PoisonError::into_inner);
        let (stdout, stderr) = crate::console::streams_for_supervisor()?;
        let process = Command::new("/proc/self/exe")
            .arg0(supervisor::PROCESS_NAME)
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(OwnedFd::from(supervisor_socket))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()?;
        let has_pid_namespace = setup.spec.isolation.confinement.namespaces().is_some_and(|kinds| kinds.pid);
        let folder_of_orphans =
            (!has_pid_namespace).then(|| setup.sandbox_folder.as_path().join(TASK_FOLDER));
        let mut handle = Self { process, socket: None, folder_of_orphans, has_task: false };
        let error = match send_setup(&socket, setup, handle.id()) {
            Ok(Ok(())) => {
                handle.socket = Some(socket);
                return Ok(handle);
            }
            Ok(Err(reason)) => io::Error::other(reason),
            Err(error) => {
                let is_slow = error.kind() == ErrorKind::TimedOut;
                let kind = if is_slow { ErrorKind::TimedOut } else { ErrorKind::ConnectionAborted };
                io::Error::new(kind, format!("its keeper did not answer: {error}"))
            }
        };
        // Dropping the handle waits for the supervisor, which exits when the socket closes.
        drop(socket);
        Err(error)
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// True if the supervisor is alive and can take a task.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_waiting() && !self.has_task
    }

    /// True if the supervisor has a warm process that can take a task.
    pub(crate) fn has_warm_process(&self) -> bool {
        self.is_waiting() && self.has_task
    }

    fn is_waiting(&self) -> bool {
        self.socket.is_some() && ChildState::of(self.id()) == ChildState::Running
    }

    /// Runs a task that ends by itself, and blocks until then. The supervisor takes no task afterwards.
    pub(crate) fn run_blocking(&mut self, task: &TaskSpec) -> io::Result<ExitReport> {
        let mut socket = self.socket.take().ok_or(ErrorKind::NotConnected)?;
        socket.write_all(&protocol::frame(task)?)?;
        loop {
            if let TaskNews::Exit(report) = protocol::receive(&socket)? {
                return Ok(report);
            }
        }
    }

    /// Runs a task, and returns once all its processes are gone. Dropping the future closes the socket,
    /// which makes the supervisor end the task.
    ///
    /// If the supervisor dies or freezes, the task is lost. Its processes are then gone once this handle is
    /// dropped.
    pub(crate) async fn run(
        &mut self,
        task: NextTask<'_>,
        mut cues: mpsc::Receiver<CueRequest>,
        measured: &Measurements,
        stop: impl Future<Output = ()>,
    ) -> io::Result<ExitReport> {
        let (message, is_warm) = match task {
            NextTask::New(task) => (protocol::frame(task)?, task.warm.is_some()),
            NextTask::ForWarmProcess(task) => (protocol::frame(task)?, true),
        };
        let socket = self.socket.take().ok_or(ErrorKind::NotConnected)?;
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        let started = Instant::now();
        let cue_done = Notify::new();
        self.has_task = true;
        let (from_supervisor, mut to_supervisor) = socket.split();
        // A supervisor that was sent a cue is not reused. If the cue arrived after its task had ended, the
        // supervisor would read it as the start of the next task.
        let mut is_reusable = true;
        // This ends only if the supervisor fails to answer. A write fails only if it is gone, which the
        // reading side reports.
        let control_task = async {
            let send_task_and_cues = async {
                let _ = to_supervisor.write_all(&message).await;
                while let Some(CueRequest { cue, done }) = cues.recv().await {
                    is_reusable = false;
                    let _ = to_supervisor.write_all(&codec::encode(&cue)).await;
                    tokio::select! {
                        () = cue_done.notified() => {}
                        () = sleep_while_awake(CUE_TIMEOUT) => return,
                    }
                    let _ = done.send(());
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = send_task_and_cues => return,
                () = stop => {}
            }
            is_reusable = false;
            let _ = to_supervisor.shutdown().await;
            sleep_while_awake(STOP_TIMEOUT).await;
        };
        let report = tokio::select! {
            biased;
            report = receive_report(from_supervisor, &cue_done, measured) => report.map_err(|_| "its keeper died"),
            () = control_task => Err("its keeper did not answer"),
            () = until_frozen(self.id()) => Err("its keeper was frozen"),
        };
        match report {
            Ok(report) => {
                self.has_task = report.process_stays;
                if is_reusable && !report.was_keeper_signaled && is_warm == report.process_stays {
                    self.socket = socket.into_std().ok();
                }
                Ok(report)
            }
            Err(cause) => {
                let _ = self.process.kill();
                Ok(ExitReport::new(ExitReason::Lost(cause.into()), started.elapsed()))
            }
        }
    }
}

/// The latest that a supervisor has said of what its task uses.
#[derive(Default)]
pub(crate) struct Measurements {
    pub(crate) usage: watch::Sender<RunUsage>,
    pub(crate) sample: watch::Sender<Sample>,
}

impl Measurements {
    pub(crate) fn reset(&self) {
        self.usage.send_replace(RunUsage::default());
        self.sample.send_replace(Sample::default());
    }
}

/// Sleeps in short steps, so that a time in which the node itself is stopped counts as only one step.
async fn sleep_while_awake(time: Duration) {
    for _ in 0..checks_in(time) {
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

fn checks_in(time: Duration) -> u128 {
    time.as_millis() / CHECK_PERIOD.as_millis()
}

async fn until_frozen(supervisor: Pid) {
    let mut watch = FreezeWatch::default();
    loop {
        tokio::time::sleep(CHECK_PERIOD).await;
        if watch.is_frozen(ChildState::of(supervisor)) {
            return;
        }
    }
}

/// Sends a new supervisor its setup, and returns its answer.
fn send_setup(mut socket: &UnixStream, setup: &Setup, supervisor: Pid) -> io::Result<Result<(), String>> {
    socket.set_read_timeout(Some(START_TIMEOUT))?;
    socket.write_all(&protocol::frame(setup)?)?;
    let period = Timespec::try_from(CHECK_PERIOD).unwrap_or_default();
    let mut watch = FreezeWatch::default();
    for _ in 0..checks_in(START_TIMEOUT) {
        if poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&period)).is_ok_and(|ready| ready > 0) {
            return protocol::receive(socket);
        }
        if watch.is_frozen(ChildState::of(supervisor)) {
            return Err(io::Error::other("it is frozen"));
        }
    }
    Err(ErrorKind::TimedOut.into())
}

/// Waits for a task's report. Until then, it notifies `cue_done` of each answer to a cue, and passes on what
/// the task uses.
async fn receive_report(
    socket: ReadHalf<'_>,
    cue_done: &Notify,
    measured: &Measurements,
) -> io::Result<ExitReport> {
    let mut socket = BufReader::with_capacity(REPORT_BUFFER_BYTES, socket);
    loop {
        let length = socket.read_u32_le().await? as usize;
        if length == 0 {
            cue_done.notify_one();
            continue;
        }
        let mut body = vec![0; length];
        socket.read_exact(&mut body).await?;
        match protocol::decode(&body)? {
            TaskNews::Usage(usage) => _ = measured.usage.send_replace(usage),
            TaskNews::Sample(sample) => _ = measured.sample.send_replace(sample),
            TaskNews::Exit(report) => return Ok(report),
        }
    }
}

impl Drop for SupervisorHandle {
    fn drop(&mut self) {
        self.socket = None;
        let deadline = Instant::now() + STOP_TIMEOUT;
        while ChildState::of(self.id()) == ChildState::Running && Instant::now() < deadline {
            std::thread::sleep(EXIT_POLL_PERIOD);
        }
        let _ = self.process.kill();
        if self.has_task
            && let Some(task_folder) = &self.folder_of_orphans
        {
            orphans::kill_all(self.id(), task_folder);
        }
        let _ = self.process.wait();
    }
}
