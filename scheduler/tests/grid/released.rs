//! The released scheduler, which speaks the first protocol, with its like and with the internal one.

use std::collections::VecDeque;
use std::time::Duration;

use troc_model::internal::{Build, Instant};
use troc_model::{Digest, JobSpec, Needs, Outcome, Report, TaskNumber, codec};
use troc_scheduler::internal::{self, wire};
use troc_scheduler::{Action, Ending, Event, Peer, Scheduler, Search, Settings, TICK};

use crate::world::World;
use crate::world::jobs::with_tasks;

const TASKS: u64 = 10;
const OWNER: usize = 0;

enum Program {
    Released(Scheduler),
    /// The test speaks to this one too in released events and actions, but not in released messages.
    Internal(internal::Scheduler),
}

/// What a node is given.
#[expect(clippy::large_enum_variant, reason = "each is used at once, so a box would only add an allocation")]
enum Input {
    Event(Event),
    Bytes(Vec<u8>),
}

/// What a node gives.
enum Output {
    Action(Action),
    Bytes(Vec<u8>),
}

impl Program {
    fn handle(&mut self, now: Duration, other: Peer, input: Input) {
        match (self, input) {
            (Self::Released(scheduler), Input::Event(event)) => scheduler.handle(now, event),
            (Self::Released(scheduler), Input::Bytes(bytes)) => {
                scheduler.handle(now, Event::Received(other, codec::decode(&bytes).unwrap()));
            }
            (Self::Internal(scheduler), Input::Event(event)) => {
                scheduler.handle(Instant::at(now), event.into())
            }
            (Self::Internal(scheduler), Input::Bytes(bytes)) => {
                let message = wire::decode(&bytes, Build::FIRST).unwrap();
                scheduler.handle(Instant::at(now), internal::Event::MessageReceived(other.into(), message));
            }
        }
    }

    fn poll(&mut self) -> Option<Output> {
        Some(match self {
            Self::Released(scheduler) => match scheduler.poll()? {
                Action::Send(_, message) => Output::Bytes(codec::encode(&message)),
                action => Output::Action(action),
            },
            Self::Internal(scheduler) => match scheduler.poll()? {
                internal::Action::SendMessage(_, message) => {
                    Output::Bytes(wire::encode(message, Build::FIRST).unwrap())
                }
                action => match Action::of(action) {
                    Some(action) => Output::Action(action),
                    // The first release has no such action, and its programs need none.
                    None => return self.poll(),
                },
            },
        })
    }

    fn is_idle(&self) -> bool {
        match self {
            Self::Released(scheduler) => scheduler.is_idle(),
            Self::Internal(scheduler) => scheduler.is_idle(),
        }
    }
}

/// The events that answer an action at once. Every task succeeds.
fn answers(action: Action, other: Peer) -> Vec<Event> {
    match action {
        Action::Search(Search::Site) => vec![Event::Searched(Search::Site)],
        Action::Search(search) => vec![Event::Found(other, Vec::new()), Event::Searched(search)],
        Action::Identify(_) => vec![Event::Found(other, Vec::new())],
        Action::Stage(owner, run, _) => vec![Event::Staged(owner.node, run)],
        Action::Start(owner, run) => {
            let report = Report::bare(Outcome::Exited(0));
            vec![Event::Ended(
                owner,
                run,
                Ending { report, fingerprint: Digest([0; 32]), lacked_source: false },
            )]
        }
        Action::Store(verdict) => vec![Event::Stored(verdict.run)],
        _ => Vec::new(),
    }
}

/// Runs a job from an owner with no slots on a supplier of another site, and returns the tasks that succeed.
fn run_job(is_released: [bool; 2]) -> Vec<TaskNumber> {
    // The world only lends its nodes' names, and makes the job.
    let mut world = World::new(1, &[(0, 0), (1, 2)]);
    let peers = [0, 1].map(|node| Peer::from(world.peer(node)));
    let mut programs = [0, 1].map(|node| {
        let capacity = Needs { cpus: if node == OWNER { 0 } else { 2 }, memory: 1 << 30, disk: 1 << 30 };
        if is_released[node] {
            Program::Released(Scheduler::new(peers[node], 1, capacity, Settings::default()))
        } else {
            Program::Internal(internal::Scheduler::new(
                world.peer(node),
                1,
                capacity.into(),
                Settings::default(),
            ))
        }
    });
    let opening = world.record_job(OWNER, with_tasks(TASKS, JobSpec::default()));
    let mut inputs = VecDeque::from([(OWNER, Input::Event(Event::Opened(opening)))]);
    let mut succeeded = Vec::new();
    for tick in 0..30 {
        for node in [0, 1] {
            inputs.extend([Event::Tick, Event::Woken].map(|event| (node, Input::Event(event))));
        }
        while let Some((node, input)) = inputs.pop_front() {
            let other = 1 - node;
            programs[node].handle(TICK * tick, peers[other], input);
            while let Some(output) = programs[node].poll() {
                match output {
                    Output::Bytes(bytes) => inputs.push_back((other, Input::Bytes(bytes))),
                    Output::Action(action) => {
                        if let Action::Store(verdict) = &action
                            && verdict.report.outcome == Outcome::Exited(0)
                        {
                            succeeded.push(verdict.run.task);
                        }
                        inputs.extend(
                            answers(action, peers[other])
                                .into_iter()
                                .map(|event| (node, Input::Event(event))),
                        );
                    }
                }
            }
        }
    }
    assert!(programs.iter().all(Program::is_idle));
    succeeded.sort();
    succeeded
}

#[test]
fn a_job_runs_to_its_end_between_two_released_schedulers() {
    assert_eq!(run_job([true, true]), Vec::from_iter(1..=TASKS));
}

#[test]
fn a_job_runs_to_its_end_between_a_released_and_an_internal_scheduler_in_either_direction() {
    assert_eq!(run_job([true, false]), Vec::from_iter(1..=TASKS));
    assert_eq!(run_job([false, true]), Vec::from_iter(1..=TASKS));
}
