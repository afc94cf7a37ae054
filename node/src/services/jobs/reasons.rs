//! The wording of each reason that `troc explain` gives. Programs rely on the codes.

use std::time::Duration;

use troc_client::internal::api::{Attempt, Reason};
use troc_model::internal::byte_limit::Refusal;
use troc_model::internal::{Build, FailureKind, GPUS, Needs, Outcome, Software};
use troc_model::units::{Size, Span};
use troc_model::{JobId, JobSpec};
use troc_scheduler::internal::{Activity, Awaited, Obstacle, SupplierStatus};

use super::user_reasons;
use crate::journal::results::AcceptedRun;

const AWAITED_SHOWN: usize = 4;

pub(super) fn reason(code: &str, text: impl Into<String>) -> Reason {
    Reason { code: code.into(), text: text.into(), remedy: None }
}

pub(super) fn with_remedy(code: &str, text: impl Into<String>, remedy: impl Into<String>) -> Reason {
    Reason { remedy: Some(remedy.into()), ..reason(code, text) }
}

fn whole_seconds(time: Duration) -> Span {
    Span::secs(time.as_secs())
}

pub(super) fn skipped() -> Reason {
    reason("skipped", "its results were there already, and the job has --skip-existing")
}

pub(super) fn skipped_after_failure(job: JobId) -> Reason {
    let text = "a task that it waits for has failed or was canceled";
    with_remedy("depends_on_failure", text, format!("`troc retry {job}` goes on from there"))
}

pub(super) fn held_by_user(job: JobId) -> Reason {
    with_remedy(
        "held_by_user",
        "`troc hold` keeps its tasks from starting",
        format!("`troc release {job}` lets it go on"),
    )
}

pub(super) fn open(job: JobId) -> Reason {
    with_remedy("open", "the job takes further tasks", format!("`troc close {job}` lets it end"))
}

/// Says that a job waits for the jobs that it comes after, or has been skipped because of them.
pub(super) fn earlier_jobs(job: JobId, earlier: &[JobId], has_ended: bool) -> Reason {
    let ids = Vec::from_iter(earlier.iter().map(JobId::to_string)).join(" and ");
    if has_ended {
        let text = format!("it comes after job {ids}, and that has not succeeded");
        with_remedy("after_job", text, format!("retry that, and then use `troc retry {job}`"))
    } else {
        reason("after_job", format!("it waits until job {ids} has succeeded"))
    }
}

pub(super) fn awaited(Awaited { task, makers, steps, is_skipped }: &Awaited) -> Reason {
    let mut names = Vec::from_iter(makers.iter().take(AWAITED_SHOWN).map(|maker| format!("task {maker}")));
    names.extend(steps.iter().take(AWAITED_SHOWN).map(|name| format!("step {name}")));
    let others = makers.len() + steps.len() - names.len();
    names.extend((others > 0).then(|| "others".into()));
    let text = format!("task {task} waits for {}", names.join(", "));
    if *is_skipped {
        with_remedy(
            "depends_on_failure",
            text + ", but something before it has failed or was canceled",
            "`troc retry` goes on from there",
        )
    } else {
        reason("waits_for_tasks", text)
    }
}

pub(super) fn past_attempt(Attempt { attempt, node, cause, .. }: &Attempt) -> Reason {
    reason("past_attempt", format!("an earlier run, attempt {attempt}, ended on {node}: {cause}"))
}

pub(super) fn canceled(job: JobId) -> Reason {
    with_remedy("canceled", "the job was canceled", format!("`troc retry {job}` runs what is left"))
}

pub(super) fn held(job: JobId, why: &str) -> Reason {
    let remedy = format!("it goes on by itself once the cause is gone; `troc cancel {job}` gives it up");
    with_remedy("held", why, remedy)
}

pub(super) fn halted(job: JobId, most_failures: u64) -> Reason {
    let text = format!("the job was halted by --halt-after {most_failures}");
    Reason { code: "halted".into(), text, ..canceled(job) }
}

pub(super) fn no_nodes() -> Reason {
    let remedy = "start a node with --slots, or join a grid; `troc peers` lists those that answer";
    with_remedy("no_nodes", "no node with slots is known", remedy)
}

pub(super) fn pools() -> Reason {
    let text = "this node's pools rent more nodes when tasks wait for too long";
    with_remedy("pools", text, "`troc pool status` says what they are doing")
}

pub(super) fn node_fault(node: &str, outcome: &Outcome) -> Reason {
    let remedy =
        remedy_for_bytes(outcome).unwrap_or("mend that node, or ship what it lacks with --software or -i");
    with_remedy("node_fault", format!("on {node}: {outcome}"), remedy)
}

/// What would help, if a node has refused a task's bytes for good.
fn remedy_for_bytes(outcome: &Outcome) -> Option<&'static str> {
    let is_refused =
        matches!(outcome, Outcome::Unable(cause) if Refusal::found_in(cause) == Some(Refusal::ForGood));
    is_refused.then_some(
        "give each task less in -i and -o, or leave out --grid; or have public.max_bytes raised, then use `troc retry`",
    )
}

/// Says that a result waits at its supplier for a limit on a stranger's bytes.
pub(super) fn result_awaiting_bytes(cause: &str) -> Reason {
    with_remedy("byte_limit", cause, "the result is kept, and is fetched as soon as public.max_bytes allows")
}

/// Says that some relays have slowed this node's circuits.
pub(super) fn relay_limit(relays: &str) -> Reason {
    with_remedy(
        "relay_limit",
        format!(
            "this node has used up its public.max_bytes at the relay {relays}, so nodes behind NAT are slow to \
             reach, or seem gone"
        ),
        "wait, give the tasks less in -i and -o, or have the limit raised there",
    )
}

/// Says what a job's software needs of a node, and which image the job has.
pub(super) fn software(software: &Software) -> Reason {
    let image = software.image.as_ref().map(|name| format!(", and has {name}")).unwrap_or_default();
    reason("software", format!("the job's software needs {}{image}", software.platform))
}

pub(super) fn checkpoint(work: Duration) -> Reason {
    reason("checkpoint", format!("its owner has a checkpoint from {} into its work", whole_seconds(work)))
}

/// Says that results wait for room on this node's disk. `needed_bytes` has the room that each needs, which is
/// zero where that is not known.
pub(super) fn results_awaiting_disk(needed_bytes: &[u64]) -> Reason {
    let results = match needed_bytes.len() {
        1 => "a result waits at its supplier".to_string(),
        count => format!("{count} results wait at their suppliers"),
    };
    let amount = match needed_bytes.iter().copied().fold(0, u64::saturating_add) {
        0 => String::new(),
        total => format!("{} of ", Size(total)),
    };
    with_remedy(
        "owner_disk_full",
        format!(
            "{results} for {amount}room on this node's disk, beyond node.min_free_disk; no further task starts"
        ),
        "free some disk, as by `troc jobs rm` of a job that you have collected; the job then goes on by itself",
    )
}

/// Says how a task ended.
pub(super) fn ended(job: JobId, run: &AcceptedRun, spec: &JobSpec) -> Reason {
    let AcceptedRun { task, node_name, attempt, report, dissenters, .. } = run;
    let outcome = &report.outcome;
    let mut text = format!("task {task} ended on {node_name}, at attempt {attempt}: {outcome}");
    if !dissenters.is_empty() {
        text += &format!("; outvoted: {}", dissenters.join(", "));
    }
    if outcome.is_success() {
        reason("succeeded", text)
    } else if matches!(outcome, Outcome::Unable(_)) {
        let remedy = "no node could run it; mend what that message names, then use `troc retry`";
        with_remedy("no_node_left", text, remedy_for_bytes(outcome).unwrap_or(remedy))
    } else if outcome.blames_node() {
        with_remedy(
            "no_node_left",
            text,
            "no node could launch it; ship its program with --software or -i, or install it",
        )
    } else if let Some(kind) = outcome.failure_kind() {
        with_remedy("failed", text, remedy_for(job, kind))
    } else if spec.retries == 0 {
        with_remedy("failed", text, "`troc logs` shows its stderr; `troc retry` or --retries runs it again")
    } else {
        with_remedy("failed", text, "`troc logs` shows its stderr; `troc retry` runs it again")
    }
}

fn remedy_for(job: JobId, kind: FailureKind) -> String {
    let remedy = match kind {
        FailureKind::OutOfMemory => &format!("`troc retry {job} --memory SIZE` runs it with more"),
        FailureKind::OutOfDisk => &format!("`troc retry {job} --disk SIZE` runs it with more"),
        FailureKind::OutOfTime => &format!("`troc retry {job} --time TIME` gives it longer"),
        FailureKind::TooManyProcesses => "have the command start fewer processes and threads",
        FailureKind::TooMuchOutput => "have the command write to a file, and bring that back with -o",
        FailureKind::MissingOutput => "check the path after -o; `troc logs` shows what the command printed",
        FailureKind::UnusableOutput => "have the command leave ordinary files and folders that can be read",
        FailureKind::Lost => "check that its nodes stay up while it runs, then use `troc retry`",
        FailureKind::NoAgreement => "--verify needs a command that gives the same bytes on every run",
        FailureKind::Other => "mend the cause, then use `troc retry`",
    };
    remedy.into()
}

/// Says what a run of a task is doing.
pub(super) fn run(node: &str, activity: Activity) -> Reason {
    match activity {
        Activity::Staging => {
            reason("staging", format!("its inputs are on their way to {node}, or are being unpacked there"))
        }
        Activity::Queued => {
            reason("queued_at_node", format!("it is queued at {node}, behind a task that runs there"))
        }
        Activity::Running(time) => {
            reason("running", format!("it has run on {node} for {}", whole_seconds(time)))
        }
        Activity::Paused(time) => {
            let time = whole_seconds(time);
            reason(
                "paused",
                format!("it is paused on {node} after {time}, and is handed back unless it can go on soon"),
            )
        }
        Activity::Leaving => reason("leaving", format!("{node} is handing it back, with its checkpoint")),
        Activity::Returning => reason("returning", format!("its result is on its way from {node}")),
    }
}

/// Says what holds a job back, whichever node is free.
pub(super) fn obstacle(id: JobId, obstacle: Obstacle) -> Reason {
    match obstacle {
        Obstacle::Reconciling => {
            reason("reconciling", "this node has restarted, and is asking the others what they have")
        }
        Obstacle::MaxRunning(most) => with_remedy(
            "max_running",
            format!("--max-running {most} is reached"),
            format!("`troc update {id} --max-running N` raises it"),
        ),
        Obstacle::TooFewSites(sites) => with_remedy(
            "too_few_sites",
            format!("--verify {sites} needs {sites} sites that can run the job, and there are fewer"),
            "bring in another site with `troc grid invite --new-site`, or verify at fewer",
        ),
        Obstacle::Admission(sending) => with_remedy(
            "admission",
            format!("this node is sending out {sending} inputs, and the next waits for one of those"),
            "if its uplink is not full, raise scheduler.admission",
        ),
        Obstacle::Behind(job) => with_remedy(
            "priority",
            format!("job {job} has a higher priority"),
            format!("`troc update {id} --priority N` raises this one's"),
        ),
    }
}

/// Says why some nodes do or do not run a job's tasks. The nodes all have the same status.
pub(super) fn suppliers(names: &str, status: &SupplierStatus, needs: Needs) -> Reason {
    let mut reason = supplier_status(status, needs);
    reason.text = format!("{names}: {}", reason.text);
    reason
}

fn supplier_status(status: &SupplierStatus, needs: Needs) -> Reason {
    use SupplierStatus as Status;
    let too_little = |what: &str, has: u64, needed: u64| {
        format!("{} of {what}, and a task needs {}", Size(has), Size(needed))
    };
    match status {
        Status::Working => reason("working", "at work on this job"),
        Status::Free => reason("free", "willing, but the job has no task that may start there now"),
        Status::BusyWithOwn => with_remedy(
            "busy",
            "busy with this node's other jobs",
            "of one user's jobs, a higher --priority goes first",
        ),
        Status::BusyWithOthers => with_remedy(
            "busy_with_others",
            "busy with other nodes' jobs",
            "a site serves itself first, then by what it owes; supplying it earns a larger share",
        ),
        Status::SiteQuota(limit) => user_reasons::site_quota(*limit),
        Status::Silent => with_remedy("silent", "not answering", "check that it runs and can be reached"),
        Status::FailedToStart => reason("avoided", "avoided, after failing to stage or launch a task"),
        Status::AlreadyRanTask => reason("has_voted", "of a site that has had its run of this task"),
        Status::OtherSite => {
            with_remedy("other_site", "of another site", "submit the job without --site-only")
        }
        Status::OtherGrid => {
            with_remedy("other_grid", "outside the job's grid", "submit the job without --grid")
        }
        Status::Stranger => with_remedy("stranger", "only in a public grid", "name that grid with --grid"),
        Status::Declines(why) => reason("declines", &**why),
        Status::BarredByRules(why) => reason("rules", &**why),
        Status::Assessing => reason("assessing", "reading its sensors, to hold the job to the rules"),
        Status::Drained => with_remedy("drained", "drained", "`troc node resume` there ends that"),
        Status::NotNeeded => reason("not_needed", "not needed to meet the job's --deadline"),
        Status::Refuses => with_remedy(
            "refuses",
            "closed to this site",
            "its administrator sets that with scheduler.sharing, or for strangers with public.max_slots",
        ),
        Status::TooOld(version, capability) => with_remedy(
            "too_old",
            format!("too old, as troc {version} does not understand {capability}"),
            format!("upgrade troc there to {} or later", Build::CURRENT.version),
        ),
        Status::DiskFull => {
            with_remedy("disk_full", "its disk is full", "free some there; it takes tasks again by itself")
        }
        Status::FewSlots(slots) => with_remedy(
            "few_slots",
            format!("{slots} of the {} slots that a task needs", needs.cpus),
            "lower --cpus with `troc update`, or add a larger node; another site offers no more than its quota, or \
             its public.max_slots",
        ),
        Status::LittleMemory(has) => with_remedy(
            "little_memory",
            too_little("memory", *has, needs.memory),
            "lower --memory with `troc update`, or add a larger node",
        ),
        Status::FewResources { name, has, needed } if **name == *GPUS => with_remedy(
            "few_gpus",
            format!("{has} of the {needed} GPUs that a task needs"),
            "lower --gpus, or add a node with more; another site offers only those in its gpus.for_guests",
        ),
        Status::FewResources { name, has, needed } => with_remedy(
            "few_resources",
            format!("{has} of the {needed} units of {name} that a task needs"),
            format!(
                "its administrator counts them in resources.{name}, and for other sites in guest_resources.{name}"
            ),
        ),
        Status::ResourcesInUse => {
            reason("resources_in_use", "with the GPUs or resources that a task needs in use")
        }
        Status::LittleDisk(has) => with_remedy(
            "little_disk",
            too_little("free disk", *has, needs.disk),
            "lower --disk with `troc update`, or free some there",
        ),
    }
}

#[cfg(test)]
mod tests {
    use troc_model::NodeId;
    use troc_model::internal::{Capability, Report};

    use super::*;

    fn remedy_after(outcome: Outcome) -> String {
        let run = AcceptedRun {
            task: 1,
            attempt: 1,
            node_name: "ada".into(),
            node_id: NodeId([1; 32]),
            dissenters: Vec::new(),
            report: Report::bare(outcome),
        };
        ended(JobId(Default::default()), &run, &JobSpec::default()).remedy.unwrap()
    }

    #[test]
    fn a_node_that_is_too_old_is_named_with_its_version_and_what_it_lacks() {
        let status = SupplierStatus::TooOld(Build::FIRST.version, Capability::UnreadableSiteRules);
        let reason = suppliers("ada", &status, Needs::default());
        assert_eq!(reason.code, "too_old");
        assert_eq!(reason.text, "ada: too old, as troc 0.1.0 does not understand its site's rules");
        assert!(reason.remedy.unwrap().contains(env!("CARGO_PKG_VERSION")));
    }

    #[test]
    fn advice_for_a_failure_follows_its_kind_and_not_its_words() {
        assert!(remedy_after(Outcome::failed(FailureKind::OutOfMemory, "time")).contains("--memory"));
        assert!(remedy_after(Outcome::failed(FailureKind::OutOfTime, "memory")).contains("--time"));
        assert!(remedy_after(Outcome::failed(FailureKind::Other, "memory")).contains("troc retry"));
    }
}
