//! The node's side of a supervisor process: starts it, sends it tasks and cues, and ends it.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::ReadHalf;
use tokio::sync::{Notify, mpsc, oneshot};
use troc_model::codec;

use crate::protocol::{self, Cue, ExitReason, ExitReport, Setup, TaskSpec};
use crate::supervisor;

/// How long a supervisor may take to end a task's processes, before the supervisor itself is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a supervisor may take to start. It looks at the exposed paths, which can wait for a file server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_POLL_PERIOD: Duration = Duration::from_millis(1);
/// An ordinary report fits in this, so one read gets both its length and its body.
const REPORT_BUFFER_BYTES: usize = 256;

/// A cue on its way to a supervisor.
pub(crate) struct CueRequest {
    pub(crate) cue: Cue,
    /// Gets a message once the supervisor has carried out the cue.
    pub(crate) done: oneshot::Sender<()>,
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
}

impl SupervisorHandle {
    /// Starts a supervisor, and blocks until it has built its sandbox.
    pub(crate) fn start(setup: &Setup) -> io::Result<Self> {
        let (socket, supervisor_socket) = UnixStream::pair()?;
        let _starting = STARTING.read().unwrap_or_else(PoisonError::into_inner);
        let process = Command::new("/proc/self/exe")
            .arg0(supervisor::PROCESS_NAME)
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(OwnedFd::from(supervisor_socket))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut handle = Self { process, socket: None };
        let answer = send_setup(&socket, setup);
        match answer.unwrap_or_else(|error| Err(format!("its keeper did not answer: {error}"))) {
            Ok(()) => {
                handle.socket = Some(socket);
                Ok(handle)
            }
            Err(reason) => {
                // Dropping the handle waits for the supervisor, which exits when the socket closes.
                drop(socket);
                Err(io::Error::other(reason))
            }
        }
    }

    /// True if the supervisor is alive and can take a task.
    pub(crate) fn is_ready(&mut self) -> bool {
        self.socket.is_some() && matches!(self.process.try_wait(), Ok(None))
    }

    /// Runs a task that ends by itself, and blocks until then. The supervisor takes no task afterwards.
    pub(crate) fn run_blocking(&mut self, task: &TaskSpec) -> io::Result<ExitReport> {
        let mut socket = self.socket.take().ok_or(io::ErrorKind::NotConnected)?;
        socket.write_all(&protocol::frame(task)?)?;
        protocol::receive(&socket)
    }

    /// Runs a task, and returns once all its processes are gone. Dropping the future closes the socket,
    /// which makes the supervisor end the task.
    pub(crate) async fn run(
        &mut self,
        task: &TaskSpec,
        mut cues: mpsc::Receiver<CueRequest>,
        stop: impl Future<Output = ()>,
    ) -> io::Result<ExitReport> {
        let message = protocol::frame(task)?;
        let socket = self.socket.take().ok_or(io::ErrorKind::NotConnected)?;
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        let started = Instant::now();
        let cue_done = Notify::new();
        socket.write_all(&message).await?;
        let (from_supervisor, mut to_supervisor) = socket.split();
        // A supervisor that was sent a cue is not reused. If the cue arrived after its task had ended, the
        // supervisor would read it as the start of the next task.
        let mut is_reusable = true;
        let control_task = async {
            let forward_cues = async {
                while let Some(CueRequest { cue, done }) = cues.recv().await {
                    is_reusable = false;
                    let _ = to_supervisor.write_all(&codec::encode(&cue)).await;
                    cue_done.notified().await;
                    let _ = done.send(());
                }
                std::future::pending().await
            };
            tokio::select! {
                () = stop => {}
                () = forward_cues => {}
            }
            is_reusable = false;
            let _ = to_supervisor.shutdown().await;
            tokio::time::sleep(STOP_TIMEOUT).await;
        };
        let report = tokio::select! {
            report = receive_report(from_supervisor, &cue_done) => report.ok(),
            () = control_task => None,
        };
        let Some(report) = report else {
            // The task's processes do not outlive a supervisor that is killed.
            let _ = self.process.kill();
            return Ok(ExitReport::new(ExitReason::Signaled(libc::SIGKILL), started.elapsed()));
        };
        if is_reusable {
            self.socket = socket.into_std().ok();
        }
        Ok(report)
    }
}

/// Sends a new supervisor its setup, and returns its answer.
fn send_setup(mut socket: &UnixStream, setup: &Setup) -> io::Result<Result<(), String>> {
    socket.set_read_timeout(Some(START_TIMEOUT))?;
    socket.write_all(&protocol::frame(setup)?)?;
    protocol::receive(socket)
}

/// Waits for a task's report. Until then, it notifies `cue_done` of each answer to a cue.
async fn receive_report(socket: ReadHalf<'_>, cue_done: &Notify) -> io::Result<ExitReport> {
    let mut socket = BufReader::with_capacity(REPORT_BUFFER_BYTES, socket);
    loop {
        let length = socket.read_u32_le().await? as usize;
        if length == 0 {
            cue_done.notify_one();
            continue;
        }
        let mut body = vec![0; length];
        socket.read_exact(&mut body).await?;
        return protocol::decode(&body);
    }
}

impl Drop for SupervisorHandle {
    fn drop(&mut self) {
        self.socket = None;
        let deadline = Instant::now() + STOP_TIMEOUT;
        while matches!(self.process.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                if self.process.kill().is_ok() {
                    let _ = self.process.wait();
                }
                return;
            }
            std::thread::sleep(EXIT_POLL_PERIOD);
        }
    }
}
