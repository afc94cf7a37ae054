//! The life of one run at its supplier: trust, declining, staging, checkpoints and delivery.
//!
//! The scheduler decides which runs a node has, and when each has its slots. [`Life`] decides what the
//! node does about one of them. The node and the simulator each carry out its actions.

mod event;
mod host;
mod process_end;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use troc_model::internal::{Exits, Outcome, Report, Task};
use troc_model::{Input, NodeId, Text};

pub use self::event::{Action, Event, Signal};
pub use self::host::{Host, Trust};
pub use self::process_end::ProcessEnd;
use crate::event::{self as scheduler, Ending, Peer, RunControl};
use crate::message::RunId;

/// Up to this attempt, a run that the node loses is simply handed back. The owner counts later losses, so
/// that a task which causes them does not run for ever.
const LAST_UNCOUNTED_ATTEMPT: u32 = 5;
/// How long a run that lacked descriptors or processes keeps its slots, so that fewer runs start meanwhile.
const SHORTAGE_DELAY: Duration = Duration::from_secs(1);
/// Up to this attempt, a shortage is expected to pass. Later ones count as losses, so that the job ends.
const LAST_UNCOUNTED_SHORTAGE: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    CheckingPaths,
    Fetching,
    /// The run waits for its slots.
    Ready,
    PreparingFolder,
    Running,
    /// The processes are gone, but a signal or the saving of a checkpoint is still under way.
    Exited,
    /// The task has ended unasked. Its result counts unless the node turns out to be stopping.
    DoubtingResult(Exits),
    /// The task's keeper has had a stop signal. The run is lost unless the node turns out to be stopping.
    DoubtingKeeper(Exits),
    /// The node lacked descriptors or processes, and the run is about to be handed back.
    WaitingOutShortage,
    Collecting,
    /// The task was asked to end or had a stop signal, and the state that it left is being copied and offered.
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
    can_checkpoint: bool,
    /// Whether the task saves periodically, and has a checkpoint from this run or an earlier one.
    has_periodic_checkpoint: bool,
    /// The periodic checkpoint that is on offer.
    offered_checkpoint: Option<Input>,
    /// Set in the state `Exited`.
    process_end: Option<ProcessEnd>,
    state: State,
    is_discarded: bool,
    was_asked_to_end: bool,
    /// Whether the scheduler kills the task without asking it to end. Nothing that it leaves is kept then.
    is_killed_unasked: bool,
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
        let trust = host.trust_in(owner, task);
        let mut life = Self {
            owner: owner.node,
            id,
            trust,
            must_fetch: host.must_fetch(owner, task),
            can_checkpoint: task.checkpoint.is_some(),
            has_periodic_checkpoint: task
                .checkpoint
                .as_ref()
                .is_some_and(|terms| terms.every.is_some() && terms.from.is_some()),
            offered_checkpoint: None,
            process_end: None,
            state: State::CheckingPaths,
            is_discarded: false,
            was_asked_to_end: false,
            is_killed_unasked: false,
            waiting_steps: VecDeque::new(),
            is_taking_step: false,
            is_offering_checkpoint: false,
            actions: VecDeque::new(),
        };
        if let Some(reason) = host.why_not(task, trust) {
            life.decline(reason);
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
            (State::Fetching, Event::InputsMustWait(reason)) => self.decline(reason),
            (State::Fetching, Event::LackedTemporaries { key, reason }) => {
                self.end(Ending { lost_temporaries: Some(key), ..unable(reason, true) });
            }
            (State::Ready, Event::Start) => self.enter(State::PreparingFolder, Action::PrepareFolder),
            (State::PreparingFolder, Event::FolderPrepared) if self.is_discarded => self.end_stopped(),
            (State::PreparingFolder, Event::FolderPrepared) => {
                self.enter(State::Running, Action::StartProcess)
            }
            (State::PreparingFolder | State::Running, Event::Control(control)) => self.queue_steps(control),
            (State::Running, Event::ProcessEnded(end)) => {
                self.state = State::Exited;
                self.process_end = Some(end);
            }
            (State::Running, Event::CheckpointCopied) if !self.is_discarded => {
                self.offer_periodic_checkpoint()
            }
            (State::Running | State::Exited, Event::ProcessSignaled | Event::CheckpointCopied) => {
                self.is_taking_step = false;
            }
            (State::Running | State::Exited, Event::CheckpointOffered(saved)) => {
                self.is_offering_checkpoint = false;
                self.has_periodic_checkpoint |= saved.is_some();
                self.offered_checkpoint.clone_from(&saved);
                self.tell(scheduler::Event::CheckpointSaved(self.owner, self.id, saved));
            }
            (_, Event::StopSignalAwaited { has_come }) => self.on_stop_signal_awaited(has_come),
            (State::SavingLastCheckpoint, Event::CheckpointCopied) => self.act(Action::OfferCheckpoint),
            (State::SavingLastCheckpoint, Event::CheckpointOffered(saved)) => self.hand_back(saved),
            (State::Collecting, Event::ResultCollected(ending)) => self.end(ending),
            (
                State::CheckingPaths | State::Fetching | State::PreparingFolder | State::Collecting,
                Event::Failed { reason, lacked_source },
            ) => {
                self.end(unable(reason, lacked_source));
            }
            (
                State::CheckingPaths | State::Fetching | State::PreparingFolder | State::Collecting,
                Event::LackedResources,
            ) => {
                self.act(Action::RemoveFolder);
                self.enter(State::WaitingOutShortage, Action::AwaitStopSignal(SHORTAGE_DELAY));
            }
            _ => {}
        }
        match self.state {
            State::Running => self.take_next_step(),
            State::Exited if !self.is_taking_step && !self.is_offering_checkpoint => {
                if let Some(end) = self.process_end.take() {
                    self.judge_process_end(end);
                }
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
            RunControl::Terminate => {
                self.was_asked_to_end = true;
                steps.push_back(Step::Signal(Signal::Terminate));
            }
            // The kill waits its turn, so that it never overtakes the request to end.
            RunControl::Kill => {
                self.is_killed_unasked = !self.was_asked_to_end;
                steps.push_back(Step::Kill);
            }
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

    fn judge_process_end(&mut self, end: ProcessEnd) {
        match end {
            _ if self.is_discarded || self.is_killed_unasked => self.end_stopped(),
            ProcessEnd::Unasked { outcome, elapsed, reaction, exits } => {
                let wait =
                    process_end::wait_for_stop_signal(&outcome, elapsed, reaction, self.can_checkpoint);
                if wait.is_zero() {
                    self.enter(State::Collecting, Action::CollectResult);
                } else {
                    self.enter(State::DoubtingResult(exits), Action::AwaitStopSignal(wait));
                }
            }
            ProcessEnd::Terminated(exits) => self.save_last_checkpoint(exits),
            ProcessEnd::KeeperSignaled(exits) => {
                self.enter(
                    State::DoubtingKeeper(exits),
                    Action::AwaitStopSignal(process_end::WAIT_AFTER_SIGNAL),
                );
            }
            ProcessEnd::Lost(reason) => self.lose(reason),
        }
    }

    fn on_stop_signal_awaited(&mut self, has_come: bool) {
        match self.state {
            State::DoubtingResult(_) | State::DoubtingKeeper(_) if self.is_discarded => self.end_stopped(),
            State::DoubtingResult(exits) | State::DoubtingKeeper(exits) if has_come => {
                self.save_last_checkpoint(exits);
            }
            State::DoubtingResult(_) => self.enter(State::Collecting, Action::CollectResult),
            State::DoubtingKeeper(_) => self.lose("its keeper was told to stop".into()),
            State::WaitingOutShortage if self.id.attempt <= LAST_UNCOUNTED_SHORTAGE => self.hand_back(None),
            State::WaitingOutShortage => self.lose("its node lacked open files or processes".into()),
            _ => {}
        }
    }

    /// Hands back a task that was stopped, with the state that it left unless that may be half written.
    fn save_last_checkpoint(&mut self, exits: Exits) {
        if self.can_checkpoint && process_end::is_state_worth_keeping(exits, self.has_periodic_checkpoint) {
            // The checkpoint before stays on offer, as the owner may be fetching it.
            self.enter(State::SavingLastCheckpoint, Action::CopyCheckpoint);
        } else {
            self.hand_back(None);
        }
    }

    /// Ends a run that the node could not see through. Its task runs again, at no cost to its retries.
    fn lose(&mut self, reason: String) {
        if self.id.attempt <= LAST_UNCOUNTED_ATTEMPT {
            self.hand_back(None);
        } else {
            // Owners of every version count a run that lacked a source as lost, whatever its reason says.
            self.end(unable(reason, true));
        }
    }

    /// Returns the task to its owner, with its last state or else with its last periodic checkpoint, which
    /// the owner may not have fetched yet.
    fn hand_back(&mut self, last_state: Option<Input>) {
        let saved = last_state.or(self.offered_checkpoint.take());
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

    /// Reports the end of a run that the scheduler has discarded or killed. The scheduler counts a started run's
    /// slots as taken until it hears that the run has ended.
    fn end_stopped(&mut self) {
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
            | State::Exited
            | State::DoubtingResult(_)
            | State::DoubtingKeeper(_)
            | State::WaitingOutShortage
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
    Ending { lacked_source, ..Ending::new(Report::bare(Outcome::Unable(reason)), None) }
}
