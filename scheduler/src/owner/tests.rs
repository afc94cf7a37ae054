//! Tests of the owner's invariants, which need its private state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use troc_model::internal::{Build, Needs, Outcome, Report};
use troc_model::{Digest, Group, Job, JobId, JobSpec, NodeId, Plan, SiteId};

use super::Owner;
use crate::context::Context;
use crate::indices::ReportedIndices;

use crate::internal::{Ending, Opening, Peer, RunId, Settings, Workload};
use crate::message::{Grant, Phase, Serial, ToOwner};

pub(super) const JOB: JobId = JobId([1; 6]);
const SUPPLIER: NodeId = NodeId([1; 32]);

fn peer(node: NodeId) -> Peer {
    Peer { node, site: SiteId([0; 32]), is_stranger: false, build: Build::CURRENT }
}

fn serial(count: u64) -> Serial {
    Serial { incarnation: 1, count }
}

fn lease(slots: u32, runs: BTreeMap<RunId, Phase>) -> ToOwner {
    ToOwner::Lease {
        grant: Grant { slots, ..Grant::default() },
        capacity: Needs { cpus: 2, memory: 1 << 30, disk: 1 << 30 },
        allowances: BTreeMap::new(),
        users: Default::default(),
        reached_quota: None,
        byte_limit: None,
        reported: ReportedIndices::default(),
        seen: Serial::default(),
        runs,
    }
}

/// An owner with a job of five tasks, of which the first two have runs at a supplier.
pub(super) fn busy_owner() -> (Owner, Context) {
    let own = peer(NodeId([0; 32]));
    let mut cx = Context::new(own, 1, Settings::default());
    let mut owner = Owner::new(own, 0);
    let sweep = vec![Group::Range("1-5".parse().unwrap())];
    let plan = Plan::new(JobSpec { command: vec!["true".into()], sweep, ..JobSpec::default() }).unwrap();
    let workload = Arc::new(Workload::new(Job::new(plan, BTreeMap::new()).unwrap()));
    owner.on_loaded(Opening::new(JOB, workload, (1..6).into()).into(), &mut cx);
    owner.settle(&mut cx);
    owner.on_message(peer(SUPPLIER), serial(1), lease(2, BTreeMap::new()), &mut cx);
    assert_eq!(owner.backlogs[&JOB].runs().active(), 2);
    assert_eq!(owner.check_invariants(&cx), Ok(()));
    (owner, cx)
}

fn first_run(owner: &Owner) -> RunId {
    owner.backlogs[&JOB].runs().iter().next().unwrap().0
}

#[track_caller]
fn assert_noticed(expected: &str, corrupt: impl FnOnce(&mut Owner, RunId, &mut Context)) {
    let (mut owner, mut cx) = busy_owner();
    let run = first_run(&owner);
    corrupt(&mut owner, run, &mut cx);
    let complaint = owner.check_invariants(&cx).unwrap_err();
    assert!(complaint.contains(expected), "{complaint}");
}

#[test]
fn a_run_that_only_its_job_has_is_noticed() {
    assert_noticed("booked as None", |owner, run, cx| owner.suppliers.release(SUPPLIER, run, false, cx));
}

#[test]
fn a_run_that_only_its_supplier_has_is_noticed() {
    assert_noticed("its job does not run there", |owner, run, cx| {
        owner.change_backlog(JOB, cx, |change| change.backlog.tasks_mut().end_run(run));
    });
}

#[test]
fn a_run_that_is_booked_twice_is_noticed() {
    assert_noticed("its load is", |owner, run, cx| {
        let needs = owner.backlogs[&JOB].needs();
        owner.suppliers.get_mut(SUPPLIER).unwrap().add_run(run, needs, cx);
    });
}

#[test]
fn a_change_that_does_not_rank_its_job_anew_is_noticed() {
    assert_noticed("lacks its present rank", |owner, run, cx| {
        owner.backlogs.get_mut(&JOB).unwrap().tasks_mut().end_run(run);
        owner.suppliers.release(SUPPLIER, run, false, cx);
    });
}

#[test]
fn an_admission_that_outlives_its_transfer_is_noticed() {
    assert_noticed("holds an admission", |owner, run, cx| {
        owner.on_phase_reached(SUPPLIER, run, Phase::Ready, cx);
        owner.admissions.admit(run, Duration::from_secs(1), cx.now());
    });
}

#[test]
fn a_second_run_gives_up_its_admission_when_the_first_has_the_result() {
    let (mut owner, mut cx) = busy_owner();
    let first = first_run(&owner);
    let other = NodeId([2; 32]);
    owner.on_message(peer(other), serial(1), lease(0, BTreeMap::new()), &mut cx);
    owner.assign(JOB, first.task, other, &mut cx);
    let (second, _) = owner.backlogs[&JOB].runs().of_task(first.task).last().unwrap();
    owner.admissions.admit(second, Duration::from_secs(1), cx.now());
    assert_eq!(owner.check_invariants(&cx), Ok(()));

    let report = Report::bare(Outcome::Exited(0));
    let ending = Box::new(Ending {
        report,
        fingerprint: Digest([0; 32]),
        lacked_source: false,
        lost_temporaries: None,
        result_bytes: 0,
    });
    owner.on_message(peer(SUPPLIER), serial(2), ToOwner::Finished { run: first, ending }, &mut cx);
    assert_eq!(owner.admissions.count(), 0);
    assert_eq!(owner.check_invariants(&cx), Ok(()));
}

#[test]
fn a_listed_run_is_adopted_only_if_the_owner_can_have_assigned_it() {
    let (mut owner, mut cx) = busy_owner();
    let past = RunId::new(JOB, 3, 1, serial(1));
    let future = RunId::new(JOB, 4, 1, serial(1000));
    let runs = BTreeMap::from([(past, Phase::Ready), (future, Phase::Ready)]);
    owner.on_message(peer(NodeId([2; 32])), serial(1), lease(0, runs), &mut cx);
    let runs = owner.backlogs[&JOB].runs();
    assert!(runs.get(past).is_some() && runs.get(future).is_none());
    assert_eq!(owner.check_invariants(&cx), Ok(()));
}
