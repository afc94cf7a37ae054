//! The items of the first release that cannot grow. Each is a thin layer over its counterpart in `internal`.

use std::time::Duration;

use troc_model::Outcome;

use crate::{Launch, Workspace, internal};

/// How a run ended.
#[derive(Clone, Debug)]
pub struct Ended {
    /// A task that was stopped ends by `SIGKILL`.
    pub outcome: Outcome,
    /// How long the task's first process ran, not counting pauses.
    pub elapsed: Duration,
    /// True if the task got [`Cue::Terminate`](crate::Cue::Terminate). Its outcome then says nothing about
    /// its work.
    pub was_terminated: bool,
}

impl Workspace {
    /// Runs the task, once, and returns when all its processes are gone. The processes are killed when
    /// `stop` resolves, when this future is dropped, and when the node dies.
    pub async fn run(&self, launch: Launch, stop: impl Future<Output = ()> + Send) -> Ended {
        let internal::Ended { outcome, elapsed, was_terminated, .. } =
            internal::run_task(self, launch, stop).await;
        Ended { outcome: outcome.into(), elapsed, was_terminated }
    }
}
