//! The scheduler's reasons, in words.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use troc_model::units::{Size, Span};
use troc_model::{JobId, JobSpec, NodeId, Outcome, TaskNumber};
use troc_scheduler::{Activity, Explanation, Obstacle, Standing};

use super::Node;
use crate::api::{Explained, JobStatus, NodeAssessment, Order, Reason, ResultsQuery, State, TaskResult};
use crate::failure::refuse;
use crate::journal::jobs;

const NAMES_SHOWN: usize = 4;
const FAILURES_SHOWN: usize = 5;

fn reason(code: &str, text: String, remedy: &str) -> Reason {
    Reason { code: code.into(), text, remedy: Some(remedy.to_string()).filter(|remedy| !remedy.is_empty()) }
}

impl Node {
    pub(crate) async fn explain(&self, job: JobId, task: Option<TaskNumber>) -> Result<Explained> {
        let after = task.map_or(0, |task| task.saturating_sub(1));
        let page = self
            .results(
                job,
                ResultsQuery { order: Order::Task, after, failed: task.is_none(), ..Default::default() },
            )
            .await?;
        let JobStatus { id, total, tasks, mut state, .. } = page.job;
        if task.is_some_and(|task| !(1..=total).contains(&task)) {
            refuse!("the tasks of job {id} are numbered from 1 to {total}");
        }
        if let Some(task) = task
            && self.journal.call(move |db| jobs::skipped_until(db, id, task)).await?.is_some()
        {
            let text = "its results were there already, and the job has --skip-existing".into();
            let reasons = vec![reason("skipped", text, "")];
            return Ok(Explained {
                job: id,
                task: Some(task),
                state: State::Skipped,
                reasons,
                assessments: Vec::new(),
            });
        }
        let spec = self.journal.call(move |db| jobs::spec(db, id)).await?;
        let results = page.results.iter().filter(|result| task.is_none_or(|task| task == result.task));
        let mut reasons: Vec<Reason> =
            results.clone().take(FAILURES_SHOWN).map(|result| ended(result, &spec)).collect();
        if let Some(result) = results.clone().find(|_| task.is_some()) {
            return Ok(Explained {
                job: id,
                task,
                state: State::of(&result.report),
                reasons,
                assessments: Vec::new(),
            });
        }
        let explanation = self.engine.lock().scheduler.explain(id, task);
        let mut assessments = Vec::new();
        if let Some(mut explanation) = explanation {
            let named =
                |(node_id, assessment)| NodeAssessment { node: self.names(node_id).0, node_id, assessment };
            assessments.extend(explanation.assessments.drain(..).map(named));
            assessments.sort_by(|one, other| one.node.cmp(&other.node));
            if task.is_some() {
                let runs = |(_, activity): &(NodeId, Activity)| !matches!(activity, Activity::Queued);
                state = if explanation.runs.iter().any(runs) { State::Running } else { State::Queued };
            }
            reasons.splice(0..0, self.waiting(explanation, &spec, task.is_some() || tasks.queued > 0));
        } else if state == State::Canceled {
            let retry = format!("`troc retry {id}` runs what is left");
            reasons.insert(
                0,
                match spec.halt_after.filter(|&most| tasks.failed >= most) {
                    Some(most) => {
                        reason("halted", format!("the job was halted by --halt-after {most}"), &retry)
                    }
                    None => reason("canceled", "the job was canceled".into(), &retry),
                },
            );
        }
        Ok(Explained { job: id, task, state, reasons, assessments })
    }

    fn waiting(&self, explanation: Explanation, spec: &JobSpec, waits: bool) -> Vec<Reason> {
        let name = |node| self.names(node).0;
        let mut reasons: Vec<Reason> =
            explanation.runs.iter().map(|&(node, activity)| run(&name(node), activity)).collect();
        reasons.extend(explanation.checkpoint.map(|work| {
            reason(
                "checkpoint",
                format!("its owner has a checkpoint from {} into its work", whole_seconds(work)),
                "",
            )
        }));
        reasons.extend(explanation.obstacles.iter().copied().map(obstacle));
        let mut alike: BTreeMap<Standing, Vec<NodeId>> = BTreeMap::new();
        for (node, standing) in &explanation.nodes {
            alike.entry(standing.clone()).or_default().push(*node);
        }
        for (standing, nodes) in alike {
            let mut names: Vec<String> = nodes.iter().take(NAMES_SHOWN).map(|&node| name(node)).collect();
            names.sort();
            names.extend((nodes.len() > NAMES_SHOWN).then(|| format!("{} more", nodes.len() - NAMES_SHOWN)));
            reasons.push(nodes_that(&names.join(", "), standing, spec));
        }
        if waits && explanation.nodes.is_empty() && explanation.runs.is_empty() {
            let remedy = "start a node with --slots, or join a grid; `troc peers` lists those that answer";
            reasons.push(reason("no_nodes", "no node with slots is known".into(), remedy));
        }
        if waits && !self.pool_statuses().is_empty() {
            let text = "this node's pools rent more nodes when tasks wait for too long".into();
            reasons.push(reason("pools", text, "`troc pool status` says what they are doing"));
        }
        let fault = |(node, outcome): (NodeId, Outcome)| {
            reason(
                "node_fault",
                format!("on {}: {outcome}", name(node)),
                "mend that node, or ship what it lacks with -i",
            )
        };
        reasons.extend(explanation.fault.map(fault));
        reasons
    }
}

fn ended(result: &TaskResult, spec: &JobSpec) -> Reason {
    let TaskResult { task, node, attempt, report, dissenters, .. } = result;
    let outcome = &report.outcome;
    let (code, remedy) = match outcome {
        _ if outcome.is_success() => ("succeeded", ""),
        _ if outcome.blames_node() => {
            ("no_node_left", "no node could launch it; install its program, or ship that with -i")
        }
        Outcome::Failed(_) => ("failed", "mend the cause, then use `troc retry`"),
        _ if spec.retries == 0 => {
            ("failed", "`troc logs` shows its stderr; `troc retry` or --retries runs it again")
        }
        _ => ("failed", "`troc logs` shows its stderr; `troc retry` runs it again"),
    };
    let outvoted =
        if dissenters.is_empty() { String::new() } else { format!("; outvoted: {}", dissenters.join(", ")) };
    reason(code, format!("task {task} ended on {node}, at attempt {attempt}: {outcome}{outvoted}"), remedy)
}

fn whole_seconds(time: Duration) -> Span {
    Span::secs(time.as_secs())
}

fn run(node: &str, activity: Activity) -> Reason {
    let (code, text) = match activity {
        Activity::Staging => ("staging", format!("its inputs are on their way to {node}")),
        Activity::Queued => {
            ("queued_at_node", format!("it is queued at {node}, behind a task that runs there"))
        }
        Activity::Running(time) => ("running", format!("it has run on {node} for {}", whole_seconds(time))),
        Activity::Paused(time) => (
            "paused",
            format!(
                "it is paused on {node} after {}, and is handed back unless it can go on soon",
                whole_seconds(time)
            ),
        ),
        Activity::Leaving => ("leaving", format!("{node} is handing it back, with its checkpoint")),
        Activity::Returning => ("returning", format!("its result is on its way from {node}")),
    };
    reason(code, text, "")
}

fn obstacle(obstacle: Obstacle) -> Reason {
    match obstacle {
        Obstacle::Reconciling => reason(
            "reconciling",
            "this node has restarted, and is asking the others what they have".into(),
            "",
        ),
        Obstacle::MaxRunning(most) => reason(
            "max_running",
            format!("--max-running {most} is reached"),
            "submit the job with a higher limit",
        ),
        Obstacle::TooFewSites(sites) => reason(
            "too_few_sites",
            format!("--verify {sites} needs {sites} sites that can run the job, and there are fewer"),
            "bring in another site with `troc grid invite --new-site`, or verify at fewer",
        ),
        Obstacle::Admission(most) => reason(
            "admission",
            format!("this node is sending out {most} inputs, and the next waits for one of those"),
            "if its uplink is not full, raise scheduler.admission",
        ),
        Obstacle::Behind(job) => reason(
            "priority",
            format!("job {job} has a higher priority"),
            "submit this one with a higher --priority",
        ),
    }
}

fn nodes_that(names: &str, standing: Standing, spec: &JobSpec) -> Reason {
    let short = |has: u64, needs: Option<Size>, what| {
        format!("{} of {what}, and a task needs {}", Size(has), needs.unwrap_or_default())
    };
    let (code, text, remedy) = match standing {
        Standing::Working => ("working", "at work on this job".into(), ""),
        Standing::Free => ("free", "free, but with no task that it may start now".into(), ""),
        Standing::BusyWithOwn => {
            ("busy", "busy with this node's other jobs".into(), "a higher --priority goes first")
        }
        Standing::BusyWithOthers => (
            "busy_with_others",
            "busy with other nodes' jobs".into(),
            "a site serves itself first, then by what it owes; supplying it earns a larger share",
        ),
        Standing::Silent => ("silent", "not answering".into(), "check that it runs and can be reached"),
        Standing::Avoided => ("avoided", "avoided, after failing to stage or launch a task".into(), ""),
        Standing::HasVoted => ("has_voted", "of a site that has had its run of this task".into(), ""),
        Standing::OtherSite => ("other_site", "of another site".into(), "submit the job without --site-only"),
        Standing::OtherGrid => {
            ("other_grid", "outside the job's grid".into(), "submit the job without --grid")
        }
        Standing::Stranger => ("stranger", "only in a public grid".into(), "name that grid with --grid"),
        Standing::Declines(reason) => ("declines", reason.to_string(), ""),
        Standing::Objects(reason) => ("rules", reason.to_string(), ""),
        Standing::Assessing => ("assessing", "reading its sensors, to hold the job to the rules".into(), ""),
        Standing::Drained => ("drained", "drained".into(), "`troc node resume` there ends that"),
        Standing::NotNeeded => ("not_needed", "not needed to meet the job's --deadline".into(), ""),
        Standing::Refuses => {
            ("refuses", "closed to this site".into(), "its administrator sets that with scheduler.sharing")
        }
        Standing::DiskFull => {
            ("disk_full", "its disk is full".into(), "free some there; it takes tasks again by itself")
        }
        Standing::FewSlots(slots) => (
            "few_slots",
            format!("{slots} of the {} slots that a task needs", spec.cpus.unwrap_or(1)),
            "lower --cpus, or add a larger node",
        ),
        Standing::LittleMemory(has) => {
            ("little_memory", short(has, spec.memory, "memory"), "lower --memory, or add a larger node")
        }
        Standing::LittleDisk(has) => {
            ("little_disk", short(has, spec.disk, "free disk"), "lower --disk, or free some there")
        }
    };
    reason(code, format!("{names}: {text}"), remedy)
}
