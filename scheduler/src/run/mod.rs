//! The life of one run at its supplier: trust, declining, staging, checkpoints and delivery.
//!
//! The scheduler decides which runs a node has, and when each has its slots. [`Life`] decides what the
//! node does about one of them. The node and the simulator each carry out its actions.

mod event;
mod host;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use troc_model::internal::{Outcome, Report, Task};
use troc_model::{Input, NodeId, Text};

pub use self::event::{Action, Event, Signal};
pub use self::host::{Host, Trust};
use crate::event::{self as scheduler, Ending, Peer, RunControl};
use crate::message::RunId;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    CheckingPaths,
    Fetching,
    /// The run waits for its slots.
    Ready,
    PreparingFolder,
    Running,
    /// The processes are gone, but a signal or the saving of a checkpoint is still under way.
    Exited {
        was_terminated: bool,
    },
    Collecting,
    /// The task was asked to end, and the state that it left is being copied and offered.
    SavingLastCheckpoint,
    /// The scheduler knows what came of the run. What the run left stays on offer until it is discarded.
    Delivering,
    Forgotten,
}

/// Something to do to a running task. Steps are taken one at a time, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Signal(Signal),
    CopyCheckpoint,
    Kill,
}

/// One run at its supplier, from the scheduler's `StageRun` until after its `DiscardRun`.
///
/// After [`new`](Self::new) and after each [`handle`](Self::handle), carry out what [`poll`](Self::poll)
/// gives, in order. The scheduler's wishes may come at any time, as it may not yet have heard what has
/// happened to the run.
#[derive(Debug)]
pub struct Life {
    owner: NodeId,
    id: RunId,
    trust: Trust,
    must_fetch: bool,
    state: State,
    is_discarded: bool,
    waiting_steps: VecDeque<Step>,
    is_taking_step: bool,
    /// Whether a checkpoint of the running task is being stored. The task goes on meanwhile.
    is_offering_checkpoint: bool,
    actions: VecDeque<Action>,
}

impl Life {
    /// Begins a run. If there is nothing to check or fetch, the first action tells the
    /// scheduler that it is staged.
    pub fn new(host: &Host, owner: Peer, id: RunId, task: &Task) -> Self {
        let trust = host.trust_in(owner);
        let mut life = Self {
            owner: owner.node,
            id,
            trust,
            must_fetch: host.must_fetch(owner, task),
            state: State::CheckingPaths,
            is_discarded: false,
            waiting_steps: VecDeque::new(),
            is_taking_step: false,
            is_offering_checkpoint: false,
            actions: VecDeque::new(),
        };
        if let Some(reason) = host.why_not(task, trust) {
            life.decline(reason.into());
        } else if task.uses.is_empty() {
            life.fetch_inputs();
        } else {
            life.act(Action::CheckPaths);
        }
        life
    }

    /// How far the task is trusted.
    pub fn trust(&self) -> Trust {
        self.trust
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Takes one event. An event that no longer matters in the run's state is ignored.
    pub fn handle(&mut self, event: Event) {
        match (self.state, event) {
            (_, Event::Discard) => self.on_discard(),
            (State::CheckingPaths, Event::PathsChecked(missing)) => self.on_paths_checked(missing),
            (State::Fetching, Event::InputsFetched) => self.become_ready(),
            (State::Ready, Event::Start) => self.enter(State::PreparingFolder, Action::PrepareFolder),
            (State::PreparingFolder, Event::FolderPrepared) if self.is_discarded => self.end_discarded(),
            (State::PreparingFolder, Event::FolderPrepared) => {
                self.enter(State::Running, Action::StartProcess)
            }
            (State::PreparingFolder | State::Running, Event::Control(control)) => self.queue_steps(control),
            (State::Running, Event::ProcessEnded { was_terminated }) => {
                self.state = State::Exited { was_terminated };
            }
            (State::Running, Event::CheckpointCopied) if !self.is_discarded => {
                self.offer_periodic_checkpoint()
            }
            (State::Running | State::Exited { .. }, Event::ProcessSignaled | Event::CheckpointCopied) => {
                self.is_taking_step = false;
            }
            (State::Running | State::Exited { .. }, Event::CheckpointOffered(saved)) => {
                self.is_offering_checkpoint = false;
                self.tell(scheduler::Event::CheckpointSaved(self.owner, self.id, saved));
            }
            (State::SavingLastCheckpoint, Event::CheckpointCopied) => self.act(Action::OfferCheckpoint),
            (State::SavingLastCheckpoint, Event::CheckpointOffered(saved)) => self.report_terminated(saved),
            (State::Collecting, Event::ResultCollected(ending)) => self.end(ending),
            (
                State::CheckingPaths | State::Fetching | State::PreparingFolder | State::Collecting,
                Event::Failed { reason, lacked_source },
            ) => {
                self.end(unable(reason, lacked_source));
            }
            _ => {}
        }
        match self.state {
            State::Running => self.take_next_step(),
            State::Exited { was_terminated } if !self.is_taking_step && !self.is_offering_checkpoint => {
                self.gather_what_is_left(was_terminated);
            }
            _ => {}
        }
    }

    fn on_paths_checked(&mut self, missing: Option<Text>) {
        match missing {
            Some(path) => self.decline(format!("it lacks {path}, or does not list that in sandbox.expose")),
            None => self.fetch_inputs(),
        }
    }

    fn decline(&mut self, reason: String) {
        self.state = State::Delivering;
        self.tell(scheduler::Event::RunDeclined(self.owner, self.id, reason));
    }

    fn fetch_inputs(&mut self) {
        if self.must_fetch {
            self.enter(State::Fetching, Action::FetchInputs);
        } else {
            self.become_ready();
        }
    }

    fn become_ready(&mut self) {
        self.state = State::Ready;
        self.tell(scheduler::Event::RunStaged(self.owner, self.id));
    }

    fn queue_steps(&mut self, control: RunControl) {
        let steps = &mut self.waiting_steps;
        match control {
            // The last waiting step would resume the task. Dropping that step leaves the task paused.
            RunControl::Pause if steps.back() == Some(&Step::Signal(Signal::Resume)) => {
                steps.pop_back();
            }
            RunControl::Pause => steps.push_back(Step::Signal(Signal::Pause)),
            RunControl::Resume => steps.push_back(Step::Signal(Signal::Resume)),
            RunControl::Terminate => steps.push_back(Step::Signal(Signal::Terminate)),
            // The kill waits its turn. A task that was killed before it was asked to end
            // would count as failed.
            RunControl::Kill => steps.push_back(Step::Kill),
            // The task stands still for the copy, so that its files are all of one moment.
            RunControl::SaveCheckpoint => {
                steps.extend([
                    Step::Signal(Signal::Pause),
                    Step::CopyCheckpoint,
                    Step::Signal(Signal::Resume),
                ]);
            }
        }
    }

    fn take_next_step(&mut self) {
        if self.is_taking_step || self.is_discarded {
            return;
        }
        let Some(step) = self.waiting_steps.pop_front() else { return };
        self.is_taking_step = step != Step::Kill;
        self.act(match step {
            Step::Signal(signal) => Action::SignalProcess(signal),
            Step::CopyCheckpoint => Action::CopyCheckpoint,
            Step::Kill => Action::KillProcess,
        });
    }

    /// Resumes the task, and offers its new checkpoint in place of the earlier ones. No fetch is cut short by
    /// that, as the scheduler asks for a checkpoint only once the owner has taken the one before.
    fn offer_periodic_checkpoint(&mut self) {
        self.is_taking_step = false;
        self.take_next_step();
        self.is_offering_checkpoint = true;
        self.act(Action::WithdrawCheckpoints);
        self.act(Action::OfferCheckpoint);
    }

    fn gather_what_is_left(&mut self, was_terminated: bool) {
        if self.is_discarded {
            self.end_discarded();
        } else if was_terminated {
            // The checkpoint before stays on offer, as the owner may be fetching it.
            self.enter(State::SavingLastCheckpoint, Action::CopyCheckpoint);
        } else {
            self.enter(State::Collecting, Action::CollectResult);
        }
    }

    fn report_terminated(&mut self, saved: Option<Input>) {
        self.act(Action::RemoveFolder);
        self.act(Action::ReleaseInputs);
        self.tell(scheduler::Event::RunTerminated(self.owner, self.id, saved));
        self.deliver();
    }

    fn end(&mut self, ending: Ending) {
        // After a failure the node measures its free disk. The folder is removed before that, so that the
        // node is not blamed for a disk that the task itself filled. After a success the folder is removed
        // last, so that the result does not wait for it.
        let is_success = ending.report.outcome.is_success();
        if !is_success {
            self.act(Action::RemoveFolder);
        }
        self.act(Action::ReleaseInputs);
        if !self.is_discarded {
            self.act(Action::OfferResult(ending.report.outcome.clone()));
        }
        self.tell(scheduler::Event::RunEnded(self.owner, self.id, ending));
        if is_success {
            self.act(Action::RemoveFolder);
        }
        self.deliver();
    }

    /// Reports the end of a discarded run, as the scheduler counts a started run's slots as taken until it
    /// hears that the run has ended.
    fn end_discarded(&mut self) {
        self.end(unable("it was stopped".into(), false));
    }

    fn deliver(&mut self) {
        if self.is_discarded {
            self.enter(State::Forgotten, Action::Forget);
        } else {
            self.state = State::Delivering;
        }
    }

    fn on_discard(&mut self) {
        self.is_discarded = true;
        match self.state {
            State::CheckingPaths | State::Fetching | State::Ready | State::Delivering => {
                self.enter(State::Forgotten, Action::Forget);
            }
            State::Running => self.act(Action::KillProcess),
            // What is under way cannot be abandoned, and its end will end the run.
            State::PreparingFolder
            | State::Exited { .. }
            | State::Collecting
            | State::SavingLastCheckpoint => {}
            State::Forgotten => {}
        }
    }

    fn enter(&mut self, state: State, action: Action) {
        self.state = state;
        self.act(action);
    }

    fn tell(&mut self, event: scheduler::Event) {
        self.act(Action::Tell(event));
    }

    fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }
}

fn unable(reason: String, lacked_source: bool) -> Ending {
    let report = Report::bare(Outcome::Unable(reason));
    Ending { fingerprint: report.fingerprint(None), report, lacked_source }
}
