//! The files and processes that the real life of a run acts on.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::internal::{Exits, GPUS, Instant, Needs, Outcome, Report, SigtermReaction, Task};
use troc_model::{BlobRef, Digest, JobId, NodeId, TaskNumber};
use troc_scheduler::internal::run::{self, Host, Life, Signal};
use troc_scheduler::internal::{Ending, Event, Peer, RunId};

use super::jobs::file_of;
use super::{Step, World, ms};

const CHECKPOINT_COPY_TIME: Duration = Duration::from_millis(30);
const KILL_TIME: Duration = Duration::from_millis(2);

/// Tells apart all the runs that the world ever stages.
pub(super) type RunNumber = u64;

/// A process has started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Start {
    pub(crate) node: usize,
    pub(crate) job: JobId,
    pub(crate) task: TaskNumber,
}

/// A node has begun to fetch a file.
pub(crate) struct Fetch {
    pub(crate) time: Instant,
    pub(crate) node: usize,
    pub(crate) blob: BlobRef,
}

pub(super) struct Run {
    life: Life,
    owner: NodeId,
    id: RunId,
    task: Box<Task>,
    process: Option<Process>,
    /// What the process leaves if it runs to its end.
    ending: Option<Ending>,
}

struct Process {
    /// A process that is paused does not exit, unless it is killed or asked to end.
    exits_at: Option<Instant>,
    /// While the process is paused, how long it has still to run.
    paused_with: Option<Duration>,
    was_terminated: bool,
}

impl World {
    /// Puts a file into a node's cache.
    pub(crate) fn cache_file(&mut self, index: usize, blob: BlobRef) {
        self.nodes[index].disk.files.insert(blob, self.now);
    }

    pub(super) fn check_cached_inputs(&mut self, index: usize, owner: Peer, job: JobId, blobs: &[BlobRef]) {
        let files = &self.nodes[index].disk.files;
        let cached = (0..).zip(blobs).filter(|(_, blob)| files.contains_key(blob));
        let places = cached.map(|(place, _)| place).collect();
        self.plan_event(ms(1), index, Event::CachedInputsChecked(owner.node, job, places));
    }

    pub(super) fn stage_run(&mut self, index: usize, owner: Peer, id: RunId, task: Box<Task>) {
        let host = Host {
            arch: std::env::consts::ARCH,
            glibc: None,
            own: self.peer(index),
            has_full_sandbox: true,
            allows_network: true,
            is_job_from_here: self.nodes[index].disk.jobs.contains_key(&id.job),
        };
        let life = Life::new(&host, owner, id, &task);
        let number = self.next_number();
        let node = &mut self.nodes[index];
        assert_eq!(node.staged.insert((owner.node, id), number), None, "a run is staged twice");
        node.runs.insert(number, Run { life, owner: owner.node, id, task, process: None, ending: None });
        self.act_and_tell_later(index, number);
    }

    /// Gives a run what its scheduler wants of it.
    pub(super) fn pass_to_run(&mut self, index: usize, owner: NodeId, id: RunId, event: run::Event) {
        let Some(&number) = self.nodes[index].staged.get(&(owner, id)) else {
            panic!("node {index} gives {event:?} for a run that it does not have");
        };
        if matches!(event, run::Event::Start) {
            let is_started = |run: &Run| run.owner == owner && run.id == id && run.process.is_some();
            assert!(!self.nodes[index].runs.values().any(is_started), "a run is started twice");
        }
        self.run_mut(index, number).life.handle(event);
        self.act_and_tell_later(index, number);
    }

    /// The scheduler hears from the run only after its present actions have all been carried out.
    fn act_and_tell_later(&mut self, index: usize, number: RunNumber) {
        for event in self.act_for_run(index, number) {
            self.plan_event(Duration::ZERO, index, event);
        }
    }

    /// Tells a run that something has ended which took time.
    pub(super) fn on_run_event(&mut self, index: usize, number: RunNumber, event: run::Event) {
        let Some(run) = self.nodes[index].runs.get_mut(&number) else { return };
        run.life.handle(event);
        for event in self.act_for_run(index, number) {
            self.handle(index, event);
        }
    }

    fn run_mut(&mut self, index: usize, number: RunNumber) -> &mut Run {
        self.nodes[index].runs.get_mut(&number).unwrap()
    }

    /// Carries out a run's actions, and returns the events that it has for the scheduler.
    fn act_for_run(&mut self, index: usize, number: RunNumber) -> Vec<Event> {
        let mut for_scheduler = Vec::new();
        while let Some(action) = self.nodes[index].runs.get_mut(&number).and_then(|run| run.life.poll()) {
            if let run::Action::Tell(event) = action {
                for_scheduler.push(event);
            } else if let Some(answer) = self.perform_for_run(index, number, action) {
                self.run_mut(index, number).life.handle(answer);
            }
        }
        for_scheduler
    }

    /// Returns the event that ends the action, if it ends at once.
    fn perform_for_run(
        &mut self,
        index: usize,
        number: RunNumber,
        action: run::Action,
    ) -> Option<run::Event> {
        match action {
            run::Action::CheckPaths => return Some(run::Event::PathsChecked(None)),
            run::Action::AwaitStopSignal(_) => {
                return Some(run::Event::StopSignalAwaited { has_come: false });
            }
            run::Action::PrepareFolder => return Some(run::Event::FolderPrepared),
            run::Action::SignalProcess(signal) => {
                self.signal_process(index, number, signal);
                return Some(run::Event::ProcessSignaled);
            }
            run::Action::OfferCheckpoint => {
                let state = file_of(BlobRef::of(&self.next_number().to_le_bytes()));
                return Some(run::Event::CheckpointOffered(Some(state)));
            }
            run::Action::CollectResult => {
                return Some(run::Event::ResultCollected(self.run_mut(index, number).ending.take().unwrap()));
            }
            run::Action::FetchInputs => self.fetch_inputs(index, number),
            run::Action::StartProcess => self.start_process(index, number),
            run::Action::KillProcess => self.plan_exit(index, number, KILL_TIME),
            run::Action::CopyCheckpoint => {
                self.plan(CHECKPOINT_COPY_TIME, index, Step::Run(number, run::Event::CheckpointCopied));
            }
            run::Action::Forget => {
                let run = self.nodes[index].runs.remove(&number).unwrap();
                assert!(run.process.is_none(), "a run is forgotten while its process lives");
            }
            run::Action::Tell(_)
            | run::Action::WithdrawCheckpoints
            | run::Action::OfferResult(_)
            | run::Action::ReleaseInputs
            | run::Action::RemoveFolder => {}
        }
        None
    }

    fn fetch_inputs(&mut self, index: usize, number: RunNumber) {
        let node = &mut self.nodes[index];
        let mut ready_at = self.now;
        for blob in node.runs[&number].task.shipped().filter_map(|input| input.content().blob()) {
            if !node.disk.files.contains_key(&blob) {
                self.fetches.push(Fetch { time: self.now, node: index, blob });
            }
            let whole_at = *node.disk.files.entry(blob).or_insert(self.now + self.fetch_time);
            ready_at = ready_at.max(whole_at);
        }
        self.plan(ready_at - self.now, index, Step::Run(number, run::Event::InputsFetched));
    }

    fn start_process(&mut self, index: usize, number: RunNumber) {
        let id = self.run_mut(index, number).id;
        self.starts.push(Start { node: index, job: id.job, task: id.task });
        let (whole_time, outcome) = (self.script)(index, id.task, id.attempt);
        let fingerprint = Digest::of(format!("{outcome} {:?}", self.liars.get(&index)).as_bytes());
        let result_bytes = self.result_bytes.get(&index).copied().unwrap_or(0);
        let run = self.run_mut(index, number);
        let checkpoint = run.task.checkpoint.as_ref().and_then(|checkpointing| checkpointing.from.as_ref());
        let time = whole_time.saturating_sub(checkpoint.map_or(Duration::ZERO, |checkpoint| checkpoint.work));
        run.ending = Some(Ending {
            report: report_of(outcome, time),
            fingerprint,
            lacked_source: false,
            lost_temporaries: None,
            result_bytes,
        });
        run.process = Some(Process { exits_at: None, paused_with: None, was_terminated: false });
        self.plan_exit(index, number, time);
        self.assert_not_overbooked(index);
    }

    fn signal_process(&mut self, index: usize, number: RunNumber, signal: Signal) {
        let now = self.now;
        let Some(process) = &mut self.run_mut(index, number).process else { return };
        match (signal, process.exits_at, process.paused_with) {
            (Signal::Pause, Some(exits_at), None) => {
                process.paused_with = Some(exits_at - now);
                process.exits_at = None;
            }
            (Signal::Resume, _, Some(time_left)) => {
                process.paused_with = None;
                self.plan_exit(index, number, time_left);
                self.assert_not_overbooked(index);
            }
            (Signal::Terminate, ..) => {
                process.was_terminated = true;
                self.plan_exit(index, number, self.termination_time);
            }
            _ => panic!("{signal:?} is out of turn"),
        }
    }

    /// Makes a run's process exit after a delay, if it has a process.
    fn plan_exit(&mut self, index: usize, number: RunNumber, delay: Duration) {
        let exits_at = self.now + delay;
        if let Some(process) = &mut self.run_mut(index, number).process {
            process.exits_at = Some(exits_at);
            self.plan(delay, index, Step::ExitProcess(number));
        }
    }

    pub(super) fn exit_process(&mut self, index: usize, number: RunNumber) {
        let Some(run) = self.nodes[index].runs.get_mut(&number) else { return };
        let is_due = |process: &mut Process| process.exits_at.is_some_and(|time| time <= self.now);
        if let Some(Process { was_terminated, .. }) = run.process.take_if(is_due) {
            let exits = Exits::Orderly;
            let end = if was_terminated {
                run::ProcessEnd::Terminated(exits)
            } else {
                let reaction = SigtermReaction::Dies;
                run::ProcessEnd::Unasked {
                    outcome: Outcome::Exited(0),
                    elapsed: Duration::ZERO,
                    reaction,
                    exits,
                }
            };
            self.on_run_event(index, number, run::Event::ProcessEnded(end));
        }
    }

    fn assert_not_overbooked(&self, index: usize) {
        let node = &self.nodes[index];
        let taken = node.runs.values().filter_map(|run| {
            let process = run.process.as_ref()?;
            // A task that has been asked to end saves its state without a slot.
            let has_no_slot = process.paused_with.is_some() || process.was_terminated;
            Some(if has_no_slot { Needs { cpus: 0, ..run.task.needs } } else { run.task.needs })
        });
        assert!(taken.sum::<Needs>().fits(node.spec.capacity()), "node {index} is overbooked");
        let mut cards = BTreeSet::new();
        for run in node.runs.values().filter(|run| run.process.is_some()) {
            assert_eq!(run.task.gpu_units.len() as u32, run.task.resources.get(GPUS).copied().unwrap_or(0));
            let stock = node.spec.stocks.get(GPUS).copied().unwrap_or_default();
            let is_guest = self.nodes[self.indices[&run.owner]].spec.site != node.spec.site;
            let usable = if is_guest { stock.for_guests } else { stock.total };
            for &card in &run.task.gpu_units {
                assert!(card < usable && cards.insert(card), "node {index} gives out card {card} wrongly");
            }
        }
    }
}

fn report_of(outcome: Outcome, time: Duration) -> Report {
    Report { elapsed_ms: time.as_millis() as u64, ..Report::bare(outcome) }
}
