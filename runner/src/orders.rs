//! What the node and a keeper say to each other.
//!
//! The node sends a [`Setup`], and the keeper answers with a `Result<(), String>`. From then on it answers
//! each [`Order`] with a [`Verdict`]. A message is its length and then its encoding. While a task
//! runs, the node may send a [`Cue`], which is one byte, and the keeper answers that with [`DONE`].

use std::io::{self, Read};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troc_model::{Output, Text, codec};

use crate::isolation::Isolation;
use crate::sight::Sight;

/// What tasks must have in common to share a keeper.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) isolation: Isolation,
    pub(crate) sight: Sight,
    pub(crate) network: bool,
    /// The node's home, under which every lent file lies.
    pub(crate) home: Text,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) profile: Profile,
    pub(crate) cell: Text,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) memory: Option<u64>,
    pub(crate) disk: Option<u64>,
    pub(crate) time: Option<Duration>,
    pub(crate) processes: u32,
    pub(crate) output: u64,
}

/// One task. A *place* is as in [`layout`](crate::layout).
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) argv: Vec<Text>,
    pub(crate) env: Vec<(Text, Text)>,
    pub(crate) uses: Vec<Text>,
    pub(crate) work: Text,
    /// The inputs and outputs as typed, if any is absolute.
    pub(crate) root: Option<(Vec<Text>, Vec<Output>)>,
    /// Files, relative to the node's home, and the places to mount them at.
    pub(crate) lent: Vec<(Text, Text)>,
    pub(crate) read_only: Vec<Text>,
    pub(crate) limits: Limits,
}

/// What a running task can be made to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cue {
    /// Stop all its processes, and its clock.
    Pause,
    /// Let them go on.
    Resume,
    /// Send them all `SIGTERM`, and let them go on.
    Terminate,
}

/// An empty message.
pub(crate) const DONE: [u8; 4] = [0; 4];

/// A limit that a task can go over.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Excess {
    Memory,
    Disk,
    Time,
    Processes,
    Output,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum End {
    Exited(i32),
    Signaled(i32),
    Over(Excess),
    /// What it printed could not be stored.
    Unheard(String),
    /// The error number of `execve`.
    NotExecuted(i32),
    NotStarted(String),
}

/// Sent once every process of the task is gone.
#[derive(Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) end: End,
    pub(crate) elapsed: Duration,
    pub(crate) was_terminated: bool,
}

impl Verdict {
    pub(crate) fn bare(end: End, elapsed: Duration) -> Self {
        Self { end, elapsed, was_terminated: false }
    }
}

pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = codec::encode(message);
    // Decoding counts memory, of which a message takes more than its length.
    if body.len() > codec::MAX_MESSAGE_BYTES / 2 {
        return Err(io::Error::other("its command, environment and paths take more than 8 MiB"));
    }
    Ok([&(body.len() as u32).to_le_bytes(), body.as_slice()].concat())
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    codec::decode(body).map_err(io::Error::other)
}

pub(crate) fn receive<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    decode(&body)
}
