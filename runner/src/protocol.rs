//! The messages between the node and a sandbox's supervisor.
//!
//! The node sends a [`Setup`], and the supervisor answers with a `Result<(), String>`. After that, the
//! supervisor answers each [`TaskSpec`] with [`TaskNews`], the last of which is the task's exit. A message is
//! its length, and then its encoding. While a task runs, the node may send a [`Cue`], which is one byte with no
//! length. The supervisor answers a cue with [`CUE_DONE`].
//!
//! A task with a [`WarmTask`] starts a warm process. As long as each report says that the process stays, the node's
//! next message is another [`WarmTask`]. The supervisor exits when that process is gone.
//!
//! Both ends are the same program, so these messages have no version.

use std::io::{self, Read};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troc_model::internal::{Exits, RunUsage, SigtermReaction};
use troc_model::{Output, TaskNumber, Text, codec};

use crate::account::Account;
use crate::isolation::Isolation;
use crate::software::SoftwareTrees;
use crate::visible_paths::VisiblePaths;

/// Everything that decides how a sandbox is built. Tasks can reuse a sandbox if their specs are equal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SandboxSpec {
    pub(crate) isolation: Isolation,
    pub(crate) visible_paths: VisiblePaths,
    /// True if tasks may use the host's network.
    pub(crate) network: bool,
    /// The node's home folder, which holds the source of every mounted input.
    pub(crate) node_home: Text,
    /// Only the full sandbox has software.
    pub(crate) software: SoftwareTrees,
    /// The files of the GPUs' driver, each with its name. Only the full sandbox has any.
    pub(crate) driver_files: Vec<(Text, Text)>,
    /// The names and targets of the links to the software that stay in the tasks' working folder.
    pub(crate) links: Vec<(Text, Text)>,
}

/// The node's first message to a supervisor.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) spec: SandboxSpec,
    pub(crate) sandbox_folder: Text,
    pub(crate) account: Account,
    /// The soft limit on open files that the node started with, if the node has raised its own.
    pub(crate) open_files_limit: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) disk_bytes: Option<u64>,
    /// A task that writes must stand still while the disk has less than this free.
    pub(crate) free_disk_floor_bytes: u64,
    pub(crate) time: Option<Duration>,
    /// The most processes and threads that the task may have at once.
    pub(crate) processes: u32,
    /// The most that the task may print, to stdout and stderr together.
    pub(crate) printed_bytes: u64,
}

/// The task that a supervisor is to run next. A *place* is a path relative to the task's folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskSpec {
    pub(crate) argv: Vec<Text>,
    pub(crate) env: Vec<(Text, Text)>,
    /// With no umask of its own, the task has the supervisor's.
    pub(crate) umask: Option<u32>,
    /// Whether `USER` and `LOGNAME` are set by default.
    pub(crate) names_user: bool,
    /// The host's paths that the job names with `--use`.
    pub(crate) uses: Vec<Text>,
    /// The place of the working folder.
    pub(crate) working_folder: Text,
    /// Set if any input or output has an absolute path. The task then gets a root of its own.
    pub(crate) own_root: Option<TypedPaths>,
    pub(crate) mounted_files: Vec<FileMount>,
    /// The places of the copied inputs that the task must not change.
    pub(crate) read_only: Vec<Text>,
    pub(crate) limits: Limits,
    /// Whether the task reads and writes the [`Console`](crate::internal::Console), and has no logs.
    pub(crate) has_console: bool,
    /// Set if the command is a warm process. This is its first task.
    pub(crate) warm: Option<WarmTask>,
}

/// What a warm process is told of one task.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WarmTask {
    pub(crate) number: TaskNumber,
    pub(crate) attempt: u32,
    /// The files that the process gets as open descriptors, each with its name.
    pub(crate) files: Vec<(Text, PassedFile)>,
}

/// Where a supervisor finds a file for a warm process.
#[derive(Serialize, Deserialize)]
pub(crate) enum PassedFile {
    /// The node's own file, at this path in the node's home.
    Lent(Text),
    /// A copy with this name in the sandbox's folder, which the supervisor removes.
    Copied(Text),
}

/// A task's inputs and outputs, as its user typed them.
#[derive(Serialize, Deserialize)]
pub(crate) struct TypedPaths {
    pub(crate) inputs: Vec<Text>,
    pub(crate) outputs: Vec<Output>,
}

/// A file or folder of the node's that is mounted read-only in the task's folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct FileMount {
    /// The file's path, relative to the node's home.
    pub(crate) source: Text,
    /// The mount point, relative to the task's folder.
    pub(crate) place: Text,
}

/// What a running task can be made to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cue {
    /// Stop all the task's processes, and its clock.
    Pause,
    /// Continue the task's processes, and its clock.
    Resume,
    /// Send `SIGTERM` to all the task's processes, and continue them if they are paused. If the task's keeper
    /// has had a stop signal from outside, the task is taken to have had it too, and gets no second one.
    Terminate,
}

/// The supervisor's answer once it has carried out a cue: a message of length zero.
pub(crate) const CUE_DONE: [u8; 4] = [0; 4];

/// A limit that a task can exceed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Limit {
    Memory,
    Disk,
    /// The task wrote while the disk was full, so its writes may have failed.
    FreeDisk,
    Time,
    Processes,
    PrintedBytes,
}

/// Why a task ended, or did not start.
#[derive(Serialize, Deserialize)]
pub(crate) enum ExitReason {
    Exited(i32),
    Signaled(i32),
    /// A warm process has given its whole answer.
    Answered,
    /// A warm process has exited with status 0 before giving its whole answer.
    Unanswered,
    OverLimit(Limit),
    /// The node could not see the task through, for the given cause. The task is not to blame, and runs again.
    Lost(String),
    /// `execve` failed with the given error number.
    ExecFailed(i32),
    /// The supervisor could not set up the task, for the given cause.
    SetupFailed(String),
}

/// What a guest's task uses at one moment, for the node's administrator to see.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The memory of the task's processes.
    pub memory_bytes: u64,
    /// The processor time of the task so far.
    pub cpu_time: Duration,
    /// How many cores the task has kept busy since the sample before.
    pub cores: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum TaskNews {
    /// What the task uses has changed markedly.
    Usage(RunUsage),
    Sample(Sample),
    Exit(ExitReport),
}

/// The supervisor sends this once every process of the task is gone, or a warm process has answered.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExitReport {
    pub(crate) reason: ExitReason,
    pub(crate) elapsed: Duration,
    /// True if the task got [`Cue::Terminate`].
    pub(crate) was_terminated: bool,
    /// True if the supervisor got a stop signal from outside while the task ran.
    pub(crate) was_keeper_signaled: bool,
    pub(crate) reaction: SigtermReaction,
    pub(crate) exits: Exits,
    pub(crate) usage: RunUsage,
    pub(crate) peak_memory_bytes: u64,
    pub(crate) cpu_time: Duration,
    /// The task's stdout and stderr, if both are short.
    pub(crate) short_logs: Option<[Text; 2]>,
    /// True if a warm process waits for the next task.
    pub(crate) process_stays: bool,
}

impl ExitReport {
    /// Makes the report of a task that did not start, or was not seen to its end.
    pub(crate) fn new(reason: ExitReason, elapsed: Duration) -> Self {
        Self {
            reason,
            elapsed,
            was_terminated: false,
            was_keeper_signaled: false,
            reaction: SigtermReaction::Dies,
            exits: Exits::Broken,
            usage: RunUsage::default(),
            peak_memory_bytes: 0,
            cpu_time: Duration::ZERO,
            short_logs: None,
            process_stays: false,
        }
    }
}

/// Encodes a message, with its length in front.
pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = codec::encode(message);
    // The decoder's limit is on memory, and a decoded message takes more memory than its encoding.
    if body.len() > codec::MAX_MESSAGE_BYTES / 2 {
        return Err(io::Error::other("its command, environment and paths take more than 8 MiB"));
    }
    Ok([&(body.len() as u32).to_le_bytes(), body.as_slice()].concat())
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    codec::decode(body).map_err(io::Error::other)
}

/// Blocks until one whole message has arrived, and decodes it.
pub(crate) fn receive<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    decode(&body)
}
