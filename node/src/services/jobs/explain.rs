//! Gathering the reasons why a job or a task waits, or why it ended as it did.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_client::internal::api::{AttemptsQuery, Explained, JobStatus, NodeAssessment, Reason, State};
use troc_model::internal::Description;
use troc_model::{JobId, JobSpec, NodeId, TaskNumber};
use troc_scheduler::internal::{Activity, Explanation, SupplierStatus};

use super::queries::JobQueries;
use super::task_queries::state_without_result;
use super::{reasons, user_reasons, views};
use crate::blocking::blocking;
use crate::failure::refuse;
use crate::journal::results::{Selection, SortKey};
use crate::journal::task_sets::LeftOut;
use crate::journal::{batches, jobs, results};
use crate::services::conversions;
use crate::services::swarm::Swarm;

const NAMES_SHOWN: usize = 4;
const FAILURES_SHOWN: usize = 5;
const ATTEMPTS_SHOWN: usize = 10;

/// Explains a job, or one of its tasks. `has_pools` says whether this node can rent more nodes.
pub(crate) async fn explain(
    queries: &JobQueries,
    id: JobId,
    task: Option<TaskNumber>,
    has_pools: bool,
) -> Result<Explained> {
    let first_failures = Selection {
        order: SortKey::Task,
        after: 0,
        limit: FAILURES_SHOWN,
        only_failed: true,
        stop_at_gap: false,
    };
    let page = queries.journal.call(move |db| results::page(db, id, first_failures)).await?;
    let job = queries.status_of(page.job).await;
    let mut explained =
        Explained { job: id, task, state: job.state, reasons: Vec::new(), assessments: Vec::new() };
    let held = queries.open_jobs.why_held(id).map(|why| vec![reasons::held(id, &why)]);
    // Without the description of a job that cannot be loaded, nothing more can be said.
    if queries.open_jobs.is_unloaded(id) {
        return Ok(Explained { reasons: held.unwrap_or_default(), ..explained });
    }
    if task.is_some_and(|task| !(1..=job.total).contains(&task)) {
        refuse!("the tasks of job {id} are numbered from 1 to {}", job.total);
    }
    let reading = queries.journal.call(move |db| {
        let record = jobs::find(db, id)?;
        let of_task = task
            .filter(|_| record.has_batches)
            .map(|task| batches::of_task(db, &record, task))
            .transpose()?;
        Ok((batches::description(db, id)?, of_task, record))
    });
    let (of_job, of_task, record) = reading.await?;
    let (header, Description { spec, options }) = blocking(move || {
        let of_job = of_job.description()?;
        Ok((of_job.header(), of_task.map_or(Ok(of_job), |(_, batch)| batch.description())?))
    })
    .await?;
    let earlier_jobs = Vec::from_iter(
        record.awaits_jobs.then(|| reasons::earlier_jobs(id, &header.options.after_jobs, record.has_ended())),
    );
    let user = record.submitter.user.clone();
    let is_held_by_user = record.is_held && !record.has_ended();
    if let Some(task) = task {
        let attempts = queries.attempts(id, AttemptsQuery { after: 0, task: Some(task) }).await?;
        explained.reasons.extend(attempts.iter().rev().take(ATTEMPTS_SHOWN).rev().map(reasons::past_attempt));
        if let Some(result) = queries.journal.call(move |db| results::find(db, id, task)).await? {
            explained.state = views::ended_state(result.run.report.outcome.is_success());
            explained.reasons.insert(0, reasons::ended(id, &result.run, &spec));
            return Ok(explained);
        }
        let reading = queries.journal.call(move |db| {
            Ok((state_without_result(db, &record, task)?, LeftOut::Skipped.until(db, id, task)?.is_some()))
        });
        if let (Some(state), had_results) = reading.await? {
            let reason = match state {
                State::Skipped if had_results => reasons::skipped(),
                State::Skipped => {
                    earlier_jobs.into_iter().next().unwrap_or_else(|| reasons::skipped_after_failure(id))
                }
                _ => reason_for_cancellation(&job, &header.spec),
            };
            explained.reasons.insert(0, reason);
            return Ok(Explained { state, ..explained });
        }
    }
    let mut held = held.unwrap_or_default();
    held.extend(is_held_by_user.then(|| reasons::held_by_user(id)).into_iter().chain(earlier_jobs));
    if !held.is_empty() {
        return Ok(Explained { reasons: held, ..explained });
    }
    let past_attempts = std::mem::take(&mut explained.reasons);
    match queries.scheduler.ask(move |scheduler| scheduler.explain(id, task)).await {
        Some(explanation) => {
            if task.is_some() {
                let is_running = explanation.runs.iter().any(|(_, activity)| *activity != Activity::Queued);
                let is_skipped = explanation.awaited.as_ref().is_some_and(|awaited| awaited.is_skipped);
                explained.state = match (is_running, is_skipped) {
                    (true, _) => State::Running,
                    (false, true) => State::Skipped,
                    (false, false) => State::Queued,
                };
            }
            let is_waiting = task.is_some() || job.tasks.queued > 0;
            explained.reasons =
                reasons_while_open(&queries.swarm, id, &user, &explanation, is_waiting, has_pools);
            explained.reasons.extend(
                queries.open_jobs.why_result_waits(id).as_deref().map(reasons::result_awaiting_bytes),
            );
            if job.open && task.is_none() {
                explained.reasons.push(reasons::open(id));
            }
            if !options.software.is_empty() {
                explained.reasons.push(reasons::software(&options.software));
            }
            explained.assessments = assessments(&queries.swarm, explanation);
        }
        None if job.state == State::Canceled => {
            explained.reasons.push(reason_for_cancellation(&job, &header.spec))
        }
        None => {}
    }
    explained.reasons.extend(past_attempts);
    if task.is_none() {
        explained.reasons.extend(page.results.iter().map(|failure| reasons::ended(id, &failure.run, &spec)));
    }
    Ok(explained)
}

fn reason_for_cancellation(job: &JobStatus, spec: &JobSpec) -> Reason {
    match spec.halt_after {
        Some(most_failures) if job.tasks.failed >= most_failures => reasons::halted(job.id, most_failures),
        _ => reasons::canceled(job.id),
    }
}

fn reasons_while_open(
    swarm: &Swarm,
    id: JobId,
    user: &str,
    explanation: &Explanation,
    is_waiting: bool,
    has_pools: bool,
) -> Vec<Reason> {
    let mut found = Vec::new();
    for &(node, activity) in &explanation.runs {
        found.push(reasons::run(&swarm.name_of(node), activity));
    }
    if !explanation.results_awaiting_disk.is_empty() {
        found.push(reasons::results_awaiting_disk(&explanation.results_awaiting_disk));
    }
    found.extend(explanation.checkpoint.map(reasons::checkpoint));
    found.extend(explanation.obstacles.iter().copied().map(|obstacle| reasons::obstacle(id, obstacle)));
    found.extend(explanation.user_obstacle.iter().map(|obstacle| user_reasons::obstacle(id, user, obstacle)));
    found.extend(explanation.awaited.as_ref().map(reasons::awaited));
    let is_waiting = is_waiting && explanation.awaited.is_none();
    let mut nodes_by_status: BTreeMap<&SupplierStatus, Vec<NodeId>> = BTreeMap::new();
    for (node, status) in &explanation.nodes {
        nodes_by_status.entry(status).or_default().push(*node);
    }
    for (status, nodes) in nodes_by_status {
        let mut reason =
            reasons::suppliers(&list_names(swarm, &nodes), status, explanation.needs.unwrap_or_default());
        // The usual remedy for a busy node does not help against another user's share.
        if explanation.user_obstacle.is_some()
            && matches!(status, SupplierStatus::BusyWithOwn | SupplierStatus::BusyWithOthers)
        {
            reason.remedy = None;
        }
        found.push(reason);
    }
    if is_waiting && explanation.nodes.is_empty() && explanation.runs.is_empty() {
        found.push(reasons::no_nodes());
    }
    let relays_at_limit = swarm.discovery().relays_at_limit();
    if !relays_at_limit.is_empty() {
        found.push(reasons::relay_limit(&list_names(swarm, &relays_at_limit)));
    }
    if is_waiting && has_pools {
        found.push(reasons::pools());
    }
    if let Some((node, outcome)) = &explanation.fault {
        found.push(reasons::node_fault(&swarm.name_of(*node), outcome));
    }
    found
}

fn list_names(swarm: &Swarm, nodes: &[NodeId]) -> String {
    let mut names: Vec<String> = nodes.iter().take(NAMES_SHOWN).map(|&node| swarm.name_of(node)).collect();
    names.sort();
    if nodes.len() > NAMES_SHOWN {
        names.push(format!("{} more", nodes.len() - NAMES_SHOWN));
    }
    names.join(", ")
}

fn assessments(swarm: &Swarm, explanation: Explanation) -> Vec<NodeAssessment> {
    let mut assessments = Vec::new();
    for (node_id, assessment) in explanation.assessments {
        let assessment = conversions::assessment(assessment);
        assessments.push(NodeAssessment { node: swarm.name_of(node_id), node_id, assessment });
    }
    assessments.sort_by(|a, b| a.node.cmp(&b.node));
    assessments
}
