//! The actions that a run's life gives, for chosen events and for events in any order.

use fastrand::Rng;
use troc_model::internal::{Build, Glibc, Platform, SigtermReaction, TaskSoftware};
use troc_model::{BlobRef, Checkpointing, Content, JobId, SiteId, Stamp};

use super::*;
use crate::message::Serial;

fn peer(node: u8, site: u8) -> Peer {
    Peer { node: NodeId([node; 32]), site: SiteId([site; 32]), is_stranger: false, build: Build::CURRENT }
}

fn host() -> Host {
    Host {
        own: peer(0, 0),
        has_full_sandbox: true,
        arch: "x86_64",
        glibc: None,
        allows_network: false,
        is_job_from_here: false,
    }
}

fn file() -> Input {
    Input::File { content: Content::Blob(BlobRef::of(b"file")), stamp: Stamp { mode: 0o644, modified_ns: 0 } }
}

fn task() -> Task {
    Task { inputs: vec![("input".into(), file())], ..Task::default() }
}

fn checkpointing_task() -> Task {
    Task { checkpoint: Some(Checkpointing { path: "state".into(), every: None, from: None }), ..task() }
}

fn unasked(outcome: Outcome, elapsed_ms: u64, reaction: SigtermReaction) -> Event {
    let elapsed = Duration::from_millis(elapsed_ms);
    Event::ProcessEnded(ProcessEnd::Unasked { outcome, elapsed, reaction, exits: Exits::Orderly })
}

fn begin(host: &Host, owner: Peer, task: &Task) -> Life {
    Life::new(host, owner, RunId::new(JobId([0; 6]), 1, 1, Serial::default()), task)
}

fn exited(code: i32) -> Ending {
    Ending::new(Report::bare(Outcome::Exited(code)), None)
}

/// The names of the waiting actions, and of the events for the scheduler.
fn actions(life: &mut Life) -> Vec<String> {
    let name = |action| match action {
        Action::SignalProcess(signal) => format!("{signal:?}"),
        Action::Tell(event) => format!("{event:?}").split('(').next().unwrap().to_owned(),
        other => format!("{other:?}").split('(').next().unwrap().to_owned(),
    };
    std::iter::from_fn(|| life.poll()).map(name).collect()
}

fn step(life: &mut Life, event: Event) -> Vec<String> {
    life.handle(event);
    actions(life)
}

fn running() -> Life {
    running_task(&checkpointing_task())
}

fn running_task(task: &Task) -> Life {
    let mut life = begin(&host(), peer(1, 1), task);
    assert_eq!(actions(&mut life), ["FetchInputs"]);
    assert_eq!(step(&mut life, Event::InputsFetched), ["RunStaged"]);
    assert_eq!(step(&mut life, Event::Start), ["PrepareFolder"]);
    assert_eq!(step(&mut life, Event::FolderPrepared), ["StartProcess"]);
    life
}

#[test]
fn only_a_job_that_was_submitted_on_the_node_is_trusted_as_its_user() {
    let trust = |owner, is_job_from_here| begin(&Host { is_job_from_here, ..host() }, owner, &task()).trust();
    assert_eq!(trust(peer(0, 0), true), Trust::OwnUser);
    assert_eq!(trust(peer(0, 0), false), Trust::Site);
    // Another owner may give its job the id of one that was submitted here.
    assert_eq!(trust(peer(1, 0), true), Trust::Site);
    assert_eq!(trust(peer(1, 1), true), Trust::Guest);
}

#[test]
fn a_run_that_the_node_cannot_serve_is_declined_before_anything_is_fetched() {
    let weak = Host { has_full_sandbox: false, ..host() };
    assert_eq!(actions(&mut begin(&weak, peer(1, 1), &task())), ["RunDeclined"]);
    assert_eq!(actions(&mut begin(&weak, peer(1, 0), &task())), ["FetchInputs"]);
    assert_eq!(actions(&mut begin(&host(), peer(1, 0), &Task { network: true, ..task() })), ["RunDeclined"]);

    let mut life = begin(&host(), peer(1, 0), &Task { uses: vec!["/opt/blast".into()], ..task() });
    assert_eq!(actions(&mut life), ["CheckPaths"]);
    assert_eq!(step(&mut life, Event::PathsChecked(Some("/opt/blast".into()))), ["RunDeclined"]);
    assert_eq!(step(&mut life, Event::Discard), ["Forget"]);
}

#[test]
fn a_node_fetches_nothing_for_its_own_job() {
    assert_eq!(actions(&mut begin(&host(), peer(0, 0), &task())), ["RunStaged"]);
}

#[test]
fn only_a_failure_waits_for_its_folder_to_be_removed() {
    let end_with = |code| {
        let mut life = running();
        assert_eq!(
            step(&mut life, unasked(Outcome::Exited(code), 0, SigtermReaction::Dies)),
            ["CollectResult"]
        );
        step(&mut life, Event::ResultCollected(exited(code)))
    };
    assert_eq!(end_with(0), ["ReleaseInputs", "OfferResult", "RunEnded", "RemoveFolder"]);
    assert_eq!(end_with(1), ["RemoveFolder", "ReleaseInputs", "OfferResult", "RunEnded"]);
}

#[test]
fn a_pause_during_the_copy_of_a_checkpoint_leaves_the_task_paused() {
    let mut life = running();
    assert_eq!(step(&mut life, Event::Control(RunControl::SaveCheckpoint)), ["Pause"]);
    assert_eq!(step(&mut life, Event::ProcessSignaled), ["CopyCheckpoint"]);
    assert!(step(&mut life, Event::Control(RunControl::Pause)).is_empty());
    assert_eq!(step(&mut life, Event::CheckpointCopied), ["WithdrawCheckpoints", "OfferCheckpoint"]);
    assert_eq!(step(&mut life, Event::Control(RunControl::Resume)), ["Resume"]);
}

#[test]
fn the_last_checkpoint_waits_for_the_one_before_and_is_never_withdrawn_by_it() {
    let mut life = running();
    step(&mut life, Event::Control(RunControl::SaveCheckpoint));
    step(&mut life, Event::ProcessSignaled);
    assert_eq!(
        step(&mut life, Event::CheckpointCopied),
        ["Resume", "WithdrawCheckpoints", "OfferCheckpoint"]
    );
    step(&mut life, Event::ProcessSignaled);
    assert_eq!(step(&mut life, Event::Control(RunControl::Terminate)), ["Terminate"]);
    step(&mut life, Event::ProcessSignaled);
    assert!(step(&mut life, Event::ProcessEnded(ProcessEnd::Terminated(Exits::Orderly))).is_empty());
    assert_eq!(
        step(&mut life, Event::CheckpointOffered(Some(file()))),
        ["CheckpointSaved", "CopyCheckpoint"]
    );
    assert_eq!(step(&mut life, Event::CheckpointCopied), ["OfferCheckpoint"]);
    let last = step(&mut life, Event::CheckpointOffered(Some(file())));
    assert_eq!(last, ["RemoveFolder", "ReleaseInputs", "RunTerminated"]);
}

const HANDED_BACK: [&str; 3] = ["RemoveFolder", "ReleaseInputs", "RunTerminated"];

/// The state with which the waiting actions hand the task back.
fn state_handed_back(life: &mut Life) -> Option<Input> {
    let mut states = std::iter::from_fn(|| life.poll()).filter_map(|action| match action {
        Action::Tell(scheduler::Event::RunTerminated(_, _, state)) => Some(state),
        _ => None,
    });
    states.next().expect("the task is handed back")
}

#[test]
fn a_state_that_may_be_half_written_never_replaces_a_periodic_checkpoint() {
    let terminated = [Exits::Broken, Exits::DiedOfStopSignal].map(ProcessEnd::Terminated);
    for end in terminated.into_iter().chain([ProcessEnd::Lost("its keeper died".into())]) {
        let mut life = running();
        step(&mut life, Event::Control(RunControl::SaveCheckpoint));
        step(&mut life, Event::ProcessSignaled);
        step(&mut life, Event::CheckpointCopied);
        step(&mut life, Event::ProcessSignaled);
        step(&mut life, Event::CheckpointOffered(Some(file())));
        life.handle(Event::ProcessEnded(end));
        assert_eq!(state_handed_back(&mut life), Some(file()));
    }
}

#[test]
fn without_periodic_checkpoints_a_task_keeps_its_state_unless_it_broke_down() {
    let after = |exits| step(&mut running(), Event::ProcessEnded(ProcessEnd::Terminated(exits)));
    assert_eq!(after(Exits::Orderly), ["CopyCheckpoint"]);
    assert_eq!(after(Exits::DiedOfStopSignal), ["CopyCheckpoint"]);
    assert_eq!(after(Exits::Broken), HANDED_BACK);
}

#[test]
fn a_result_waits_for_a_stop_signal_only_as_long_as_there_is_doubt() {
    use SigtermReaction::{Dies, Traps, Unknown};
    for (outcome, elapsed_ms, reaction, wait_ms) in [
        (Outcome::Exited(0), 60_000, Dies, 0),
        (Outcome::Exited(0), 100, Unknown, 0),
        (Outcome::Exited(0), 5000, Unknown, 200),
        (Outcome::Exited(0), 60_000, Unknown, 500),
        (Outcome::Exited(0), 300, Traps, 300),
        (Outcome::Exited(1), 60_000, Dies, 1000),
        (Outcome::Exited(143), 1, Dies, 2000),
        (Outcome::Signaled(9), 1, Dies, 2000),
        (Outcome::Unable("no such program".into()), 5000, Traps, 0),
    ] {
        let mut life = running_task(&task());
        life.handle(unasked(outcome.clone(), elapsed_ms, reaction));
        let wait = match life.poll() {
            Some(Action::AwaitStopSignal(wait)) => wait,
            Some(Action::CollectResult) => Duration::ZERO,
            other => panic!("{other:?}"),
        };
        assert_eq!(wait, Duration::from_millis(wait_ms), "{outcome}, {elapsed_ms} ms, {reaction:?}");
    }
}

#[test]
fn a_task_that_ends_just_before_its_node_is_signaled_is_handed_back() {
    let after = |task: Task, has_come| {
        let mut life = running_task(&task);
        step(&mut life, unasked(Outcome::Exited(0), 5000, SigtermReaction::Traps));
        step(&mut life, Event::StopSignalAwaited { has_come })
    };
    assert_eq!(after(task(), true), HANDED_BACK);
    assert_eq!(after(checkpointing_task(), true), ["CopyCheckpoint"]);
    assert_eq!(after(task(), false), ["CollectResult"]);
}

#[test]
fn only_the_losses_of_a_task_that_has_run_often_are_counted() {
    let lose = |attempt| {
        let mut life = running();
        life.id.attempt = attempt;
        life.handle(Event::ProcessEnded(ProcessEnd::Lost("its keeper died".into())));
        life
    };
    assert_eq!(actions(&mut lose(LAST_UNCOUNTED_ATTEMPT)), HANDED_BACK);
    let is_counted_loss = |action: &Action| matches!(action, Action::Tell(scheduler::Event::RunEnded(_, _, ending)) if ending.lacked_source);
    assert!(lose(LAST_UNCOUNTED_ATTEMPT + 1).actions.iter().any(is_counted_loss));
}

#[test]
fn a_shortage_that_lasts_is_counted_as_a_loss_in_the_end() {
    let after_shortage = |attempt| {
        let mut life = begin(&host(), peer(1, 1), &task());
        life.id.attempt = attempt;
        step(&mut life, Event::LackedResources);
        step(&mut life, Event::StopSignalAwaited { has_come: false })
    };
    assert_eq!(after_shortage(LAST_UNCOUNTED_SHORTAGE), HANDED_BACK);
    assert!(after_shortage(LAST_UNCOUNTED_SHORTAGE + 1).contains(&"RunEnded".into()));
}

fn any_process_end(rng: &mut Rng) -> Event {
    let exits = rng.choice([Exits::DiedOfStopSignal, Exits::Orderly, Exits::Broken]).unwrap();
    match rng.u8(..5) {
        0 => Event::ProcessEnded(ProcessEnd::Terminated(exits)),
        1 => Event::ProcessEnded(ProcessEnd::KeeperSignaled(exits)),
        2 => Event::ProcessEnded(ProcessEnd::Lost("its keeper died".into())),
        _ => unasked(Outcome::Exited(0), rng.u64(..2), SigtermReaction::Traps),
    }
}

/// The event that ends an action, if the action has one.
fn end_of(action: &Action, rng: &mut Rng) -> Option<Event> {
    Some(match action {
        Action::FetchInputs | Action::PrepareFolder | Action::CollectResult if rng.u8(..10) == 0 => {
            Event::Failed { reason: "the disk is full".into(), lacked_source: false }
        }
        Action::PrepareFolder | Action::CollectResult if rng.u8(..10) == 0 => Event::LackedResources,
        Action::CheckPaths => Event::PathsChecked(None),
        Action::AwaitStopSignal(_) => Event::StopSignalAwaited { has_come: rng.bool() },
        Action::FetchInputs => Event::InputsFetched,
        Action::PrepareFolder => Event::FolderPrepared,
        Action::StartProcess => any_process_end(rng),
        Action::SignalProcess(_) => Event::ProcessSignaled,
        Action::CopyCheckpoint => Event::CheckpointCopied,
        Action::OfferCheckpoint => Event::CheckpointOffered(Some(file())),
        Action::CollectResult => Event::ResultCollected(exited(rng.i32(0..2))),
        _ => return None,
    })
}

#[test]
fn in_any_order_of_events_a_started_run_reports_one_end_and_leaves_nothing_behind() {
    use RunControl::{Kill, Pause, Resume, SaveCheckpoint, Terminate};
    let mut started_runs = 0;
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let mut life =
            begin(&host(), peer(1, 1), &Task { uses: vec!["/opt".into()], ..checkpointing_task() });
        let mut wishes = VecDeque::from([Event::Start]);
        let controls = [SaveCheckpoint, Pause, Resume, Terminate, Kill];
        wishes.extend(controls.into_iter().filter(|_| rng.bool()).map(Event::Control));
        wishes.push_back(Event::Discard);

        let mut under_way = Vec::new();
        let mut is_started = false;
        let mut has_folder = false;
        let mut ends = 0;
        while life.state != State::Forgotten {
            while let Some(action) = life.poll() {
                under_way.extend(end_of(&action, &mut rng));
                match action {
                    Action::PrepareFolder => is_started = true,
                    Action::StartProcess => has_folder = true,
                    Action::CopyCheckpoint | Action::CollectResult => assert!(has_folder, "seed {seed}"),
                    Action::RemoveFolder => {
                        assert!(under_way.is_empty(), "seed {seed}: {under_way:?} may use the folder");
                        has_folder = false;
                    }
                    Action::Tell(scheduler::Event::RunEnded(..) | scheduler::Event::RunTerminated(..)) => {
                        ends += 1
                    }
                    _ => {}
                }
            }
            let is_wish_next = under_way.is_empty() || !wishes.is_empty() && rng.u8(..3) == 0;
            let event = if is_wish_next {
                wishes.pop_front()
            } else {
                Some(under_way.swap_remove(rng.usize(..under_way.len())))
            };
            life.handle(event.unwrap_or_else(|| panic!("seed {seed}: it is stuck in {:?}", life.state)));
        }

        let last = actions(&mut life);
        assert_eq!(last.last().unwrap(), "Forget", "seed {seed}");
        ends += last.iter().filter(|name| ["RunEnded", "RunTerminated"].contains(&name.as_str())).count();
        assert!(ends <= 1 && (ends == 1 || !is_started), "seed {seed}: {ends} ends");
        assert!(!has_folder || last.contains(&"RemoveFolder".into()), "seed {seed}");
        assert!(!is_started || under_way.is_empty(), "seed {seed}");
        started_runs += u32::from(is_started);
    }
    assert!(started_runs > 1000, "{started_runs}");
}

#[test]
fn software_is_declined_by_a_node_that_cannot_run_it() {
    let glibc = |minor| Some(Glibc { major: 2, minor });
    let platform = Platform { arch: Some("x86_64".into()), glibc: glibc(17) };
    let task = Task {
        software: TaskSoftware { bundles: vec![file()], platform, ..TaskSoftware::default() },
        ..task()
    };
    let able = Host { glibc: glibc(17), ..host() };
    assert_eq!(actions(&mut begin(&able, peer(1, 0), &task)), ["FetchInputs"]);
    for unable in [
        Host { glibc: glibc(9), ..able },
        Host { glibc: None, ..able },
        Host { arch: "aarch64", ..able },
        Host { has_full_sandbox: false, ..able },
    ] {
        assert_eq!(actions(&mut begin(&unable, peer(1, 0), &task)), ["RunDeclined"]);
    }
}
