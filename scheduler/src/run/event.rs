//! What goes into the life of a run, and what comes out.

use std::time::Duration;

use troc_model::internal::Outcome;
use troc_model::{Digest, Input, Text};

use super::ProcessEnd;
use crate::event::{self as scheduler, Ending, RunControl};

/// Something that the scheduler wants of a run, or the end of an [`Action`].
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "an event is moved once, and the large ones are frequent")]
pub enum Event {
    /// The scheduler has given `StartRun`.
    Start,
    /// The scheduler has given `ControlRun`.
    Control(RunControl),
    /// The scheduler has given `DiscardRun`.
    Discard,
    /// Ends [`Action::CheckPaths`], with a path that the task cannot see, if there is one.
    PathsChecked(Option<Text>),
    /// Ends [`Action::FetchInputs`].
    InputsFetched,
    /// Ends [`Action::FetchInputs`], for this reason: a stranger has used up its bytes for now, at either end.
    InputsMustWait(String),
    /// Ends [`Action::PrepareFolder`].
    FolderPrepared,
    /// Ends [`Action::SignalProcess`].
    ProcessSignaled,
    /// Ends [`Action::CopyCheckpoint`], whether or not there was anything to copy.
    CheckpointCopied,
    /// Ends [`Action::OfferCheckpoint`], with the task's state unless there is none or it
    /// could not be stored.
    CheckpointOffered(Option<Input>),
    /// Ends [`Action::StartProcess`]: all the task's processes are gone.
    ProcessEnded(ProcessEnd),
    /// Ends [`Action::AwaitStopSignal`].
    StopSignalAwaited {
        /// Whether the node has had a signal that stops it.
        has_come: bool,
    },
    /// Ends [`Action::CollectResult`].
    ResultCollected(Ending),
    /// Ends a check of paths, a fetch, the preparing of a folder or the collecting of a
    /// result, which has failed.
    Failed {
        /// What could not be done, and why.
        reason: String,
        /// Whether no source could deliver an input.
        lacked_source: bool,
    },
    /// Ends [`Action::FetchInputs`], if the node that should have some temporaries could not deliver them.
    LackedTemporaries {
        /// Their key.
        key: Digest,
        /// What could not be done, and why.
        reason: String,
    },
    /// Ends the same actions as [`Event::Failed`], if the node has run out of descriptors or processes.
    LackedResources,
}

/// What is done to a task's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Stop them.
    Pause,
    /// Let them continue.
    Resume,
    /// Ask them to end, even if they are paused.
    Terminate,
}

/// Something that the node must do for a run. An action that has an [`Event`] for its end goes on in the
/// background. Any other is complete before the next begins.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is used at once, so a box would only add an allocation")]
pub enum Action {
    /// Give the scheduler an event.
    Tell(scheduler::Event),
    /// Find whether the task could see each path of the node that it uses.
    CheckPaths,
    /// Pin the task's inputs, saved state and software in the cache. Fetch what is missing, and unpack the software
    /// and the large folders.
    FetchInputs,
    /// Make the task's folder, and put its inputs and saved state in it.
    PrepareFolder,
    /// Run the task in its folder.
    StartProcess,
    /// Signal the task's processes, if they still exist.
    SignalProcess(Signal),
    /// Kill the task's processes, if they still exist.
    KillProcess,
    /// Wait until the node has had a signal that stops it, but for no longer than this.
    AwaitStopSignal(Duration),
    /// Copy the task's checkpoint out of its folder.
    CopyCheckpoint,
    /// Stop offering the run's earlier checkpoints to its owner.
    WithdrawCheckpoints,
    /// Store the latest copy of the checkpoint in the cache, and let the owner fetch it.
    OfferCheckpoint,
    /// Store in the cache what the task printed and, if it succeeded, its outputs.
    CollectResult,
    /// Let the owner fetch whatever was collected of the run, which has this outcome.
    OfferResult(Outcome),
    /// Unpin whatever the run has pinned of its inputs.
    ReleaseInputs,
    /// Remove the task's folder, if it has one.
    RemoveFolder,
    /// Abandon a check or a fetch that is under way, and drop all that the run has pinned or offered.
    /// It is the last action.
    Forget,
}
