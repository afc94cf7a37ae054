//! What came of one run of a task.

use std::fmt;

use super::Usage;
use crate::pipeline::{Temporaries, identity_of_temporary};
use crate::{BlobRef, Content, Digest, Entry, EntryKind, Hasher, Stamp, Tree, codec};

/// How a run of a task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The process exited with this status.
    Exited(i32),
    /// This signal ended the process.
    Signaled(i32),
    /// The task failed for a reason of its own, such as a missing output.
    Failed(Failure),
    /// The node could not stage or launch the task, for this reason.
    Unable(String),
}

/// Why a task failed, other than by its exit status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The kind of failure. Code must decide by this, and never by the message.
    pub kind: FailureKind,
    /// What people read: the cause, with its figures, and a remedy. It is part of the run's
    /// [fingerprint](Report::fingerprint), so nodes that word it differently do not agree on a result.
    pub message: String,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The task used more than its `--memory`.
    OutOfMemory,
    /// The task used more than its `--disk`.
    OutOfDisk,
    /// The task ran for longer than its `--time`.
    OutOfTime,
    /// The task had more processes and threads than its node allows.
    TooManyProcesses,
    /// The task printed more than its node keeps.
    TooMuchOutput,
    /// The task did not create one of its outputs.
    MissingOutput,
    /// An output exists, but cannot be brought back.
    UnusableOutput,
    /// Too many runs of the task were lost.
    Lost,
    /// The sites that ran the task did not agree on its result.
    NoAgreement,
    /// Any other failure. A failure also has this kind if it comes from the first release, which names no
    /// kinds, or if only a later version knows its kind.
    Other,
}

impl FailureKind {
    /// The names under which kinds are sent and stored. A name never changes.
    const NAMES: [(Self, &str); 9] = [
        (Self::OutOfMemory, "out_of_memory"),
        (Self::OutOfDisk, "out_of_disk"),
        (Self::OutOfTime, "out_of_time"),
        (Self::TooManyProcesses, "too_many_processes"),
        (Self::TooMuchOutput, "too_much_output"),
        (Self::MissingOutput, "missing_output"),
        (Self::UnusableOutput, "unusable_output"),
        (Self::Lost, "lost"),
        (Self::NoAgreement, "no_agreement"),
    ];

    /// The name under which this kind is sent and stored.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(kind, _)| *kind == self).map_or("other", |(_, name)| name)
    }

    /// The kind of that name, or [`Self::Other`] for a name that only a later version knows.
    pub fn named(name: &str) -> Self {
        Self::NAMES.iter().find(|(_, known)| *known == name).map_or(Self::Other, |(kind, _)| *kind)
    }
}

impl Outcome {
    /// The outcome of a task that failed for a reason of its own.
    pub fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure { kind, message: message.into() })
    }

    /// The kind of the failure, if the task failed for a reason of its own.
    pub fn failure_kind(&self) -> Option<FailureKind> {
        match self {
            Self::Failed(failure) => Some(failure.kind),
            Self::Exited(_) | Self::Signaled(_) | Self::Unable(_) => None,
        }
    }

    /// Restores the kind of a failure that was sent or stored as text alone. Other outcomes have no kind.
    pub fn set_failure_kind(&mut self, kind: FailureKind) {
        if let Self::Failed(failure) = self {
            failure.kind = kind;
        }
    }

    /// Whether the task succeeded.
    pub fn is_success(&self) -> bool {
        *self == Self::Exited(0)
    }

    /// Whether another node might do better. A shell exits with 126 or 127 for a program that it
    /// cannot run or find.
    pub fn blames_node(&self) -> bool {
        matches!(self, Self::Unable(_) | Self::Exited(126 | 127))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit code {code}"),
            Self::Signaled(signal) => write!(f, "killed by signal {signal}"),
            Self::Failed(failure) => f.write_str(&failure.message),
            Self::Unable(reason) => f.write_str(reason),
        }
    }
}

/// The result of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// How the run ended.
    pub outcome: Outcome,
    /// How long the task's process ran, in milliseconds.
    pub elapsed_ms: u64,
    /// What the task printed.
    pub stdout: Content,
    /// What the task printed as errors.
    pub stderr: Content,
    /// The encoded tree of the task's outputs, laid out as [`Output`](crate::Output) says.
    pub outputs: Option<Content>,
    /// The outputs that stay on the run's node.
    pub temporaries: Option<Box<Temporaries>>,
    /// The encoded tree of what a failed task has left in its folder, laid out as if that were its one output.
    pub failed_folder: Option<Content>,
    /// What the run used. A node of the first release does not say.
    pub usage: Option<Usage>,
}

impl Report {
    /// A report of a run that left nothing.
    pub fn bare(outcome: Outcome) -> Self {
        Self {
            outcome,
            elapsed_ms: 0,
            stdout: Content::default(),
            stderr: Content::default(),
            outputs: None,
            temporaries: None,
            failed_folder: None,
            usage: None,
        }
    }

    /// What two runs must have in common to agree: the outcome, stdout, and the names, bytes and
    /// executability of the outputs, whose decoded tree is given. Times and stderr may differ.
    pub fn fingerprint(&self, outputs: Option<&Tree>) -> Digest {
        // Nodes of every version compare fingerprints, so the outcome is hashed as the first release had it.
        let outcome = crate::released::Outcome::from(self.outcome.clone());
        let plain = |stamp: &Stamp| Stamp { mode: stamp.mode & 0o100, modified_ns: 0 };
        let mut hasher = Hasher::default();
        hasher.update(&codec::encode(&(&outcome, &self.stdout)));
        for Entry { path, kind } in outputs.map_or(&[][..], Tree::entries) {
            let kind = match kind {
                EntryKind::Folder(stamp) => EntryKind::Folder(plain(stamp)),
                EntryKind::File(stamp, content) => EntryKind::File(plain(stamp), content.clone()),
                EntryKind::Link(_) => kind.clone(),
            };
            hasher.update(&codec::encode(&(path, kind)));
        }
        for (path, input) in self.temporaries.iter().flat_map(|temporaries| &temporaries.files) {
            hasher.update(&codec::encode(&(path, identity_of_temporary(input))));
        }
        hasher.finish()
    }

    /// The encoded tree of the files that go to the task's owner. A run has either outputs or a failed folder.
    pub fn returned_files(&self) -> Option<&Content> {
        if self.outcome.is_success() {
            self.outputs.as_ref()
        } else {
            self.failed_folder.as_ref().or(self.outputs.as_ref())
        }
    }

    /// What is left of the report if none of its blobs can be fetched.
    pub fn without_blobs(mut self) -> Self {
        self.outputs = None;
        self.failed_folder = None;
        for log in [&mut self.stdout, &mut self.stderr] {
            if log.blob().is_some() {
                *log = Content::default();
            }
        }
        self
    }

    /// The blobs for the owner that the report names directly. The tree of returned files may name more.
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> + '_ {
        [&self.stdout, &self.stderr].into_iter().chain(self.returned_files()).filter_map(Content::blob)
    }
}
