//! Gathering the reasons why a job or a task waits, or why it ended as it did.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_client::internal::api::{Explained, JobStatus, NodeAssessment, Reason, State};
use troc_model::internal::Description;
use troc_model::{JobId, JobSpec, NodeId, TaskNumber};
use troc_scheduler::internal::{Activity, Explanation, SupplierStatus};

use super::queries::JobQueries;
use super::{reasons, views};
use crate::failure::refuse;
use crate::journal::results::{Selection, SortKey};
use crate::journal::{jobs, results};
use crate::services::conversions;
use crate::services::swarm::Swarm;

const NAMES_SHOWN: usize = 4;
const FAILURES_SHOWN: usize = 5;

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
    let Description { spec, options } = queries.description(id).await?;

    if let Some(task) = task {
        if !(1..=job.total).contains(&task) {
            refuse!("the tasks of job {id} are numbered from 1 to {}", job.total);
        }
        if queries.journal.call(move |db| jobs::skipped_until(db, id, task)).await?.is_some() {
            return Ok(Explained { state: State::Skipped, reasons: vec![reasons::skipped()], ..explained });
        }
        if let Some(result) = queries.journal.call(move |db| results::find(db, id, task)).await? {
            let state = views::ended_state(result.run.report.outcome.is_success());
            return Ok(Explained { state, reasons: vec![reasons::ended(&result.run, &spec)], ..explained });
        }
    }

    if let Some(reasons) = held {
        return Ok(Explained { reasons, ..explained });
    }
    match queries.scheduler.ask(move |scheduler| scheduler.explain(id, task)).await {
        Some(explanation) => {
            if task.is_some() {
                let is_running = explanation.runs.iter().any(|(_, activity)| *activity != Activity::Queued);
                explained.state = if is_running { State::Running } else { State::Queued };
            }
            let is_waiting = task.is_some() || job.tasks.queued > 0;
            explained.reasons =
                reasons_while_open(&queries.swarm, &explanation, &spec, is_waiting, has_pools);
            if !options.software.is_empty() {
                explained.reasons.push(reasons::software(&options.software));
            }
            explained.assessments = assessments(&queries.swarm, explanation);
        }
        None if job.state == State::Canceled => explained.reasons.push(reason_for_cancellation(&job, &spec)),
        None => {}
    }
    if task.is_none() {
        explained.reasons.extend(page.results.iter().map(|failure| reasons::ended(&failure.run, &spec)));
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
    explanation: &Explanation,
    spec: &JobSpec,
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
    found.extend(explanation.obstacles.iter().copied().map(reasons::obstacle));
    let mut nodes_by_status: BTreeMap<&SupplierStatus, Vec<NodeId>> = BTreeMap::new();
    for (node, status) in &explanation.nodes {
        nodes_by_status.entry(status).or_default().push(*node);
    }
    for (status, nodes) in nodes_by_status {
        found.push(reasons::suppliers(&list_names(swarm, &nodes), status, spec));
    }
    if is_waiting && explanation.nodes.is_empty() && explanation.runs.is_empty() {
        found.push(reasons::no_nodes());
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
