//! The tasks that other sites run on this node, and have run lately, for its administrator to see and to stop.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;
use troc_client::internal::api::{Guest, GuestState};
use troc_model::internal::{FailureKind, Outcome, Task, shell_line};
use troc_model::{JobId, NodeId, Text};
use troc_runner::internal::{Ended, Sample};
use troc_scheduler::internal::{Dismissal, Event, GuestRun, Peer, RunId, Scheduler};

use super::scheduler_handle::SchedulerHandle;
use super::swarm::{Names, Swarm};
use crate::dates::rfc3339;
use crate::failure::unknown;
use crate::journal::now_ms;

const MAX_COMMAND_CHARS: usize = 1000;
/// Ended runs are remembered for this many jobs, the latest.
const JOBS_REMEMBERED: usize = 100;
/// So few of each job's runs are remembered that a job of many short tasks hides no other job.
const RUNS_REMEMBERED_PER_JOB: usize = 5;

#[derive(Clone)]
pub(crate) struct Guests {
    records: Arc<Mutex<Records>>,
    swarm: Swarm,
    scheduler: SchedulerHandle,
}

#[derive(Default)]
struct Records {
    last_id: u64,
    present: HashMap<(NodeId, RunId), Present>,
    /// The job that had a run end last is at the back.
    ended: VecDeque<EndedOfJob>,
}

/// A guest whose processes run.
struct Present {
    /// The guest as it was at its start.
    guest: Guest,
    samples: watch::Receiver<Sample>,
    dismissal: Option<Dismissal>,
}

struct EndedOfJob {
    owner: NodeId,
    job: JobId,
    /// The oldest is first.
    runs: VecDeque<Guest>,
}

/// A guest's place in the list, for its run to end.
pub(crate) struct Listing {
    records: Arc<Mutex<Records>>,
    owner: NodeId,
    run: RunId,
}

impl Guests {
    pub(crate) fn new(swarm: Swarm, scheduler: SchedulerHandle) -> Self {
        Self { records: Arc::default(), swarm, scheduler }
    }

    /// Lists a guest whose process is about to start.
    pub(crate) fn begin(
        &self,
        owner: Peer,
        run: RunId,
        task: &Task,
        samples: watch::Receiver<Sample>,
    ) -> Listing {
        let Names { node: owner_name, site } = self.swarm.names_of(owner.node);
        let mut records = self.records.lock();
        records.last_id += 1;
        let guest = Guest {
            id: records.last_id,
            state: GuestState::Running,
            site,
            site_id: owner.site,
            stranger: owner.is_stranger,
            owner: owner_name,
            job: task.job.unwrap_or(run.job),
            task: run.task,
            command: shown_command(&task.argv),
            slots: task.needs.cpus.max(1),
            started: rfc3339(now_ms()),
            elapsed_ms: 0,
            memory_bytes: 0,
            cpu_ms: 0,
            cores: 0.0,
            ended: None,
            outcome: None,
        };
        records.present.insert((owner.node, run), Present { guest, samples, dismissal: None });
        Listing { records: self.records.clone(), owner: owner.node, run }
    }

    pub(super) fn note_dismissal(&self, owner: NodeId, run: RunId, why: Dismissal) {
        if let Some(present) = self.records.lock().present.get_mut(&(owner, run)) {
            present.dismissal = Some(why);
        }
    }

    /// What the scheduler knows of the guests' runs.
    async fn runs(&self) -> HashMap<(NodeId, RunId), GuestRun> {
        let runs = self.scheduler.ask(Scheduler::guests).await;
        runs.into_iter().map(|run| ((run.owner, run.id), run)).collect()
    }

    /// The guests that run now, the oldest first, and then those that have ended, the latest first.
    pub(crate) async fn list(&self) -> Vec<Guest> {
        let runs = self.runs().await;
        let records = self.records.lock();
        let mut guests =
            Vec::from_iter(records.present.iter().map(|(key, present)| present.now(runs.get(key))));
        guests.sort_by_key(|guest| guest.id);
        let mut ended = Vec::from_iter(records.ended.iter().flat_map(|of_job| &of_job.runs).cloned());
        ended.sort_by(|a, b| (&b.ended, b.id).cmp(&(&a.ended, a.id)));
        guests.extend(ended);
        guests
    }

    /// Has a guest handed back, and gives it as it was then.
    pub(crate) async fn stop(&self, id: u64) -> Result<Guest> {
        let runs = self.runs().await;
        let found = {
            let records = self.records.lock();
            let found = records.present.iter().find(|(_, present)| present.guest.id == id);
            found.map(|(&key, present)| (key, present.now(runs.get(&key))))
        };
        let ((owner, run), guest) = found.ok_or_else(|| {
            unknown(format!("no guest with the id {id} runs here now; `troc guests` lists them"))
        })?;
        self.scheduler.tell(Event::GuestStopped(owner, run)).await;
        Ok(guest)
    }
}

impl Present {
    /// The guest with its latest figures. The scheduler has no `run` for one whose processes are being killed.
    fn now(&self, run: Option<&GuestRun>) -> Guest {
        let Sample { memory_bytes, cpu_time, cores } = *self.samples.borrow();
        let state = match run {
            None | Some(GuestRun { is_leaving: true, .. }) => GuestState::Leaving,
            Some(GuestRun { is_paused: true, .. }) => GuestState::Paused,
            Some(_) => GuestState::Running,
        };
        let elapsed_ms = run.map_or(0, |run| run.elapsed.as_millis() as u64);
        Guest {
            state,
            elapsed_ms,
            memory_bytes,
            cpu_ms: cpu_time.as_millis() as u64,
            cores,
            ..self.guest.clone()
        }
    }
}

impl Listing {
    /// Moves the guest to those that have ended. `was_discarded` says whether the node killed it, and has no use for
    /// its outcome.
    pub(crate) fn end(self, ended: &Ended, was_discarded: bool) {
        let mut records = self.records.lock();
        let Some(Present { guest, dismissal, .. }) = records.present.remove(&(self.owner, self.run)) else {
            return;
        };
        let outcome = match dismissal {
            Some(Dismissal::Stopped) => "handed back by `troc guests stop`".into(),
            Some(Dismissal::Unwelcome) => "handed back, as its site is no longer welcome".into(),
            Some(Dismissal::OverTime) => "handed back after public.max_time".into(),
            None if was_discarded || ended.was_terminated => "canceled or handed back".into(),
            None => in_few_words(&ended.outcome),
        };
        let guest = Guest {
            state: GuestState::Ended,
            elapsed_ms: ended.elapsed.as_millis() as u64,
            memory_bytes: ended.peak_memory_bytes,
            cpu_ms: ended.cpu_time.as_millis() as u64,
            cores: ended.cpu_time.as_secs_f64() / ended.elapsed.as_secs_f64().max(0.001),
            ended: Some(rfc3339(now_ms())),
            outcome: Some(outcome),
            ..guest
        };
        records.remember(self.owner, guest);
    }
}

impl Records {
    fn remember(&mut self, owner: NodeId, guest: Guest) {
        let place = self.ended.iter().rposition(|of_job| (of_job.owner, of_job.job) == (owner, guest.job));
        let earlier = place.and_then(|place| self.ended.remove(place));
        let mut of_job = earlier.unwrap_or(EndedOfJob { owner, job: guest.job, runs: VecDeque::new() });
        if of_job.runs.len() == RUNS_REMEMBERED_PER_JOB {
            of_job.runs.pop_front();
        }
        of_job.runs.push_back(guest);
        if self.ended.len() == JOBS_REMEMBERED {
            self.ended.pop_front();
        }
        self.ended.push_back(of_job);
    }
}

/// An outcome's own text is advice for the task's submitter, and can be long.
fn in_few_words(outcome: &Outcome) -> String {
    match (outcome, outcome.failure_kind()) {
        (Outcome::Exited(_) | Outcome::Signaled(_), _) => outcome.to_string(),
        (Outcome::Unable(_), _) => "could not run here".into(),
        (_, Some(FailureKind::OutOfMemory)) => "out of memory".into(),
        (_, Some(FailureKind::OutOfDisk)) => "out of disk".into(),
        (_, Some(FailureKind::OutOfTime)) => "out of time".into(),
        _ => "failed".into(),
    }
}

fn shown_command(argv: &[Text]) -> String {
    let command = shell_line(argv).to_string();
    match command.char_indices().nth(MAX_COMMAND_CHARS) {
        Some((end, _)) => format!("{}…", &command[..end]),
        None => command,
    }
}
