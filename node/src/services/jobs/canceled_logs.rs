//! Keeping the logs of runs that are canceled.

use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use troc_model::internal::Outcome;
use troc_model::{JobId, NodeId, RangeSet};
use troc_scheduler::internal::RunId;

use crate::journal::past_attempts::{self, EndedAttempt};
use crate::journal::{Journal, results};
use crate::services::live_logs::{LiveLogs, LogKind, LogRequest, MAX_ANSWER_BYTES};
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::swarm::Swarm;

/// A cancellation waits no longer than this for logs.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// The logs of one cancellation share this equally.
const MAX_BYTES: u64 = 64 << 20;
const MAX_RUNS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub(crate) struct CanceledLogs {
    pub(crate) journal: Journal,
    pub(crate) live_logs: LiveLogs,
    pub(crate) swarm: Swarm,
    pub(crate) scheduler: SchedulerHandle,
}

impl CanceledLogs {
    /// Fetches the logs of the runs that are about to be canceled. They are those of some `tasks`, or else all.
    pub(super) async fn fetch(&self, id: JobId, tasks: Option<&RangeSet>) -> Vec<EndedAttempt> {
        let running = self.scheduler.ask(move |scheduler| scheduler.running(id)).await;
        let chosen =
            running.into_iter().filter(|(run, ..)| tasks.is_none_or(|tasks| tasks.contains(run.task)));
        let started =
            Vec::from_iter(chosen.filter_map(|(run, supplier, elapsed)| Some((run, supplier, elapsed?))));
        let (deadline, most_bytes) =
            (Instant::now() + TIME_LIMIT, MAX_BYTES / (2 * started.len().max(1) as u64));
        let fetch_both = async |(run, supplier, elapsed): (RunId, NodeId, Duration)| {
            let fetch = |log| {
                self.fetch_log(supplier, LogRequest { run, log, offset: 0, limit: most_bytes }, deadline)
            };
            let (stdout, stderr) = tokio::join!(fetch(LogKind::Stdout), fetch(LogKind::Stderr));
            EndedAttempt {
                task: run.task,
                attempt: run.attempt,
                node_name: self.swarm.name_of(supplier),
                outcome: Outcome::Unable("it was canceled".into()),
                elapsed_ms: elapsed.as_millis() as u64,
                usage: None,
                logs: Some([stdout, stderr]),
            }
        };
        let fetches = Vec::from_iter(started.into_iter().map(fetch_both));
        futures::stream::iter(fetches).buffer_unordered(MAX_RUNS_AT_ONCE).collect().await
    }

    /// Gives as much of a log as is wanted and arrives in time. A note at its end says if that is not all.
    async fn fetch_log(&self, supplier: NodeId, wanted: LogRequest, deadline: Instant) -> Vec<u8> {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < wanted.limit {
            let limit = MAX_ANSWER_BYTES.min(wanted.limit - bytes.len() as u64);
            let request = LogRequest { offset: bytes.len() as u64, limit, ..wanted };
            let Ok(Ok(part)) = timeout_at(deadline, self.live_logs.fetch(supplier, request)).await else {
                break;
            };
            bytes.extend(&part);
            if (part.len() as u64) < limit {
                return bytes;
            }
        }
        bytes.extend(b"\ntroc: the rest of this log was not kept when the task was canceled\n");
        bytes
    }

    /// Records the attempts, apart from those whose tasks have got a result meanwhile.
    pub(super) async fn keep(&self, id: JobId, attempts: Vec<EndedAttempt>) {
        let writing = self.journal.call(move |db| {
            for attempt in &attempts {
                if results::find(db, id, attempt.task)?.is_none() {
                    past_attempts::insert(db, id, attempt)?;
                }
            }
            Ok(())
        });
        if let Err(error) = writing.await {
            tracing::warn!(job = %id, "cannot keep the logs of canceled tasks: {error:#}");
        }
    }
}
