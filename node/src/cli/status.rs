//! `troc status`.

use anyhow::Result;
use serde::Serialize;
use troc_client::internal::api::{
    Dissenter, JobStatus, Order, ResultsPage, ResultsQuery, StepStatus, UsageSummary,
};
use troc_model::units::Size;

use super::jobs::{JobName, state_of};
use super::print::{self, count, duration};
use super::{Context, Succeeded};

/// At most this many failed tasks are shown, and this many nodes that are left out.
const MAX_PROBLEMS_SHOWN: usize = 5;
/// A warning is shown if tasks use over this many times the cores that they asked for.
const FAR_MORE_CORES: f64 = 1.5;
/// Times are in whole milliseconds, so tasks that are shorter than this say little about the cores that they use.
const LEAST_MEAN_MS_TO_JUDGE: u64 = 100;

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    job: JobStatus,
    steps: Vec<StepStatus>,
    dissenters: Vec<Dissenter>,
}

pub(super) fn show(context: &Context, job: &JobName) -> Result<Succeeded> {
    let only_failed = ResultsQuery { order: Order::Task, failed: true, ..ResultsQuery::default() };
    let client = context.connect_or_restart()?;
    let ResultsPage { job, results: failures, .. } = client.results(job, only_failed)?;
    let steps = client.steps(job.id)?;
    let dissenters = client.dissenters(job.id)?;
    let mut fields = vec![("job", job.id.to_string())];
    if let Some(name) = &job.name {
        fields.push(("name", name.clone()));
    }
    let hint = if job.lacks_nodes { "; no node can take it, and `troc explain` says why" } else { "" };
    fields.extend([
        ("user", job.user.clone()),
        ("command", job.command.clone()),
        ("state", format!("{}{hint}", state_of(&job))),
        ("tasks", job.tasks.to_string()),
        ("submitted", job.submitted.clone()),
    ]);
    if let Some(date) = &job.ended {
        fields.push(("ended", date.clone()));
    }
    if let Some(why) = &job.held {
        fields.push(("held", why.clone()));
    }
    for left_out in job.left_out.iter().take(MAX_PROBLEMS_SHOWN) {
        fields.push(("left out", format!("{}: {}", left_out.node, left_out.reason)));
    }
    for result in failures.iter().take(MAX_PROBLEMS_SHOWN) {
        fields
            .push(("failed", format!("task {} on {}: {}", result.task, result.node, result.report.outcome)));
    }
    for Dissenter { node, tasks, first_task } in &dissenters {
        fields
            .push(("outvoted", format!("{node}, on {}, first on task {first_task}", count(*tasks, "task"))));
    }
    for step in &steps {
        fields.extend(step.name.as_ref().map(|name| ("step", format!("{name}: {}", step.tasks))));
        fields.extend(step.usage.iter().flat_map(usage_fields));
    }
    context.report(&Status { job, steps, dissenters }, || print::fields(fields))?;
    Ok(true)
}

/// Compares what tasks have used with what they asked for.
fn usage_fields(usage: &UsageSummary) -> Vec<(&'static str, String)> {
    let asked = |limit: Option<String>| limit.map(|limit| format!(", of {limit} asked")).unwrap_or_default();
    let per_run = |sum_ms: u64| duration(sum_ms / usage.runs.max(1));
    let cores = usage.cpu_ms as f64 / usage.elapsed_ms.max(1) as f64;
    let memory_asked = asked(usage.asked_memory_bytes.map(|bytes| Size(bytes).to_string()));
    let mut fields = vec![
        (
            "memory",
            format!(
                "{} at most{memory_asked}; {} on average",
                Size(usage.peak_memory_bytes),
                Size(usage.mean_peak_memory_bytes)
            ),
        ),
        ("cores", format!("{cores:.1} on average, of {} asked", usage.asked_cpus)),
        (
            "time",
            format!(
                "{} at most{}; {} on average, after {} of staging",
                duration(usage.longest_ms),
                asked(usage.asked_time_ms.map(duration)),
                per_run(usage.elapsed_ms),
                per_run(usage.staging_ms)
            ),
        ),
    ];
    if usage.elapsed_ms >= LEAST_MEAN_MS_TO_JUDGE * usage.runs
        && usage.cpu_ms as f64 > FAR_MORE_CORES * usage.slot_ms as f64
    {
        let advice = format!(
            "tasks use far more cores than they ask for, which slows others; give --cpus {}",
            cores.round()
        );
        fields.push(("warning", advice));
    }
    fields
}
