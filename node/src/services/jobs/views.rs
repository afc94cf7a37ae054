//! The journal's records of jobs and results, as the API shows them.

use troc_client::internal::api::{
    AddedBatch, Attempt, Counts, EndedTask, JobStatus, State, TaskResult, TaskUsage, UsageSummary,
};
use troc_model::internal::Usage;

use crate::dates::rfc3339;
use crate::journal::batches::BatchPlace;
use crate::journal::jobs::JobRecord;
use crate::journal::past_attempts::AttemptRecord;
use crate::journal::results::{ResultRecord, TimingRecord};
use crate::journal::usage::UsageRecord;

/// A job's status from its record alone. The journal does not know which tasks run, so every task without a
/// result counts as queued here.
pub(super) fn job_status(job: JobRecord) -> JobStatus {
    let mut tasks = Counts {
        succeeded: job.succeeded,
        failed: job.failed,
        canceled: job.canceled_tasks,
        skipped: job.skipped + job.given_up,
        ..Counts::default()
    };
    if job.is_canceled {
        tasks.canceled += job.tasks_left();
    } else {
        tasks.queued = job.tasks_left();
    }
    JobStatus {
        state: job_state(&job),
        held: why_held(&job),
        id: job.id,
        seq: job.seq,
        name: job.name,
        user: job.submitter.user,
        command: job.command,
        total: job.tasks,
        tasks,
        open: job.is_open,
        has_batches: job.has_batches,
        lacks_nodes: false,
        nodes_setting_up: 0,

        left_out: Vec::new(),
        submitted: rfc3339(job.submitted_ms),
        ended: job.ended_ms.map(rfc3339),
    }
}

fn why_held(job: &JobRecord) -> Option<String> {
    if job.has_ended() {
        None
    } else if job.is_held {
        Some(format!("`troc hold` was used on it; `troc release {}` lets it go on", job.id))
    } else {
        job.awaits_jobs.then(|| "it waits for the jobs that it comes after".into())
    }
}

fn job_state(job: &JobRecord) -> State {
    if job.is_canceled {
        State::Canceled
    } else if job.has_ended() {
        match job {
            JobRecord { failed: 1.., .. } => State::Failed,
            JobRecord { canceled_tasks: 1.., .. } => State::Canceled,
            JobRecord { given_up: 1.., .. } => State::Skipped,
            _ => State::Succeeded,
        }
    } else if job.succeeded + job.failed > 0 {
        State::Running
    } else {
        State::Queued
    }
}

pub(super) fn ended_state(succeeded: bool) -> State {
    if succeeded { State::Succeeded } else { State::Failed }
}

pub(super) fn task_result(ResultRecord { seq, ended_ms, run, reused_from }: ResultRecord) -> TaskResult {
    TaskResult {
        seq,
        task: run.task,
        attempt: run.attempt,
        node: run.node_name,
        node_id: run.node_id,
        dissenters: run.dissenters,
        ended_ms,
        usage: task_usage(run.report.usage),
        reused_from,
        failed_folder: run.report.failed_folder.clone(),
        report: run.report.into(),
    }
}

pub(super) fn ended_task(timing: TimingRecord) -> EndedTask {
    EndedTask {
        seq: timing.seq,
        usage: task_usage(timing.usage),
        task: timing.task,
        node: timing.node_name,
        node_id: timing.node_id,
        state: ended_state(timing.succeeded),
        started_ms: timing.ended_ms.saturating_sub(timing.elapsed_ms),
        ended_ms: timing.ended_ms,
    }
}

fn task_usage(usage: Option<Usage>) -> TaskUsage {
    TaskUsage {
        peak_memory_bytes: usage.map(|used| used.peak_memory_bytes),
        cpu_ms: usage.map(|used| used.cpu_ms),
        staging_ms: usage.map(|used| used.staging_ms),
    }
}

pub(super) fn added_batch((place, is_new): (BatchPlace, bool)) -> AddedBatch {
    AddedBatch { first_task: place.first, tasks: place.tasks, is_new }
}

pub(super) fn attempt(record: AttemptRecord) -> Attempt {
    let AttemptRecord {
        seq,
        task,
        attempt,
        node,
        cause,
        kind,
        ended_ms,
        elapsed_ms,
        peak_memory_bytes,
        has_logs,
    } = record;
    Attempt { seq, task, attempt, node, cause, kind, ended_ms, elapsed_ms, peak_memory_bytes, has_logs }
}

pub(super) fn usage_summary(usage: &UsageRecord) -> UsageSummary {
    UsageSummary {
        runs: usage.runs,
        peak_memory_bytes: usage.peak_memory_bytes,
        mean_peak_memory_bytes: usage.sum_of_peaks / usage.runs.max(1),
        cpu_ms: usage.cpu_ms,
        elapsed_ms: usage.elapsed_ms,
        staging_ms: usage.staging_ms,
        slot_ms: usage.slot_ms,
        longest_ms: usage.longest_ms,
        asked_cpus: usage.asked_cpus,
        asked_memory_bytes: Some(usage.asked_memory_bytes).filter(|&bytes| bytes > 0),
        asked_time_ms: Some(usage.asked_time_ms).filter(|&time| time > 0),
    }
}
