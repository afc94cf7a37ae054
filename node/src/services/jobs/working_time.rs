//! For how long a job has worked, without the time in which none of its tasks ran.

use anyhow::Result;
use troc_client::internal::api::WorkingTime;
use troc_model::{JobId, RangeSet};

use super::queries::JobQueries;
use crate::journal::{jobs, now_ms, past_attempts, results};

/// The results are read this many at a time, so that a large job does not hold up the journal's writes.
const RESULTS_PER_READ: usize = 2000;

impl JobQueries {
    pub(crate) async fn working_time(&self, id: JobId) -> Result<WorkingTime> {
        let submitted_ms = self.journal.call(move |db| jobs::find(db, id)).await?.submitted_ms as u64;
        let mut busy_ms = RangeSet::default();
        let mut add_run = |ended_ms: u64, elapsed_ms: u64| {
            // A reused result has the time of a run that came before the job.
            let started_ms = ended_ms.saturating_sub(elapsed_ms).max(submitted_ms);
            if started_ms < ended_ms {
                busy_ms.insert_range(started_ms..ended_ms);
            }
        };
        for (_, _, elapsed) in self.scheduler.ask(move |scheduler| scheduler.running(id)).await {
            add_run(now_ms() as u64, elapsed.unwrap_or_default().as_millis() as u64);
        }
        let mut after = 0;
        loop {
            let page =
                self.journal.call(move |db| results::timings(db, id, Some(after), RESULTS_PER_READ)).await?;
            let Some(last) = page.last() else { break };
            after = last.seq;
            for result in &page {
                add_run(result.ended_ms, result.elapsed_ms);
            }
        }
        let mut after = 0;
        loop {
            let page = self.journal.call(move |db| past_attempts::page(db, id, after, None)).await?;
            let Some(last) = page.last() else { break };
            after = last.seq;
            for attempt in &page {
                add_run(attempt.ended_ms, attempt.elapsed_ms);
            }
        }
        Ok(WorkingTime { working_ms: busy_ms.len() })
    }
}
