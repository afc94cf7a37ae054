//! Machines that have another first purpose: their users come back, and they leave.

use std::time::Duration;

use anyhow::{Result, ensure};
use troc_model::rules::{ANY_NAME, RuleSpec, Value};
use troc_scheduler::{Attendance, Event, Gauges, Observation, Rulebook, Scheduler, Service, TICK};

use super::runs::{Fate, State};
use super::world::{Step, World};

const SENSOR: &str = "present";
/// How many departures a node's past is made of.
const PAST_DEPARTURES: u32 = 100;
/// How often a node that is leaving looks whether it may.
const LEAVING_STEP: Duration = Duration::from_millis(100);

/// One node's one absence.
#[derive(Clone, Copy)]
pub(super) struct Trip {
    is_soft: bool,
    /// There is none if it stays away.
    length: Option<Duration>,
}

impl World<'_> {
    /// The shares are exact. Which nodes they fall on, and when, depends only on the seed and the nodes.
    pub(super) fn plan_trips(&mut self) {
        for kind in self.scenario.nodes.iter().map(|table| table.get_ref()) {
            let Some(departures) = &kind.departures else { continue };
            let mut leaving: Vec<usize> =
                (0..self.nodes.len()).filter(|&index| std::ptr::eq(self.nodes[index].kind, kind)).collect();
            let part = |share: f64, of: usize| (share * of as f64).round() as usize;
            self.rng.shuffle(&mut leaving);
            leaving.truncate(part(departures.share.0, leaving.len()));
            let mut turns: Vec<usize> = (0..leaving.len()).collect();
            self.rng.shuffle(&mut turns);
            let (soft, back) = (part(departures.softly.0, turns.len()), part(departures.back.0, turns.len()));
            let [least, most] = departures.away.map(|time| time.0);
            for ((place, index), turn) in leaving.into_iter().enumerate().zip(turns) {
                let length = least + most.saturating_sub(least).mul_f64(self.rng.f64());
                let trip = Trip { is_soft: place < soft, length: (turn < back).then_some(length) };
                let time = departures.within.0.mul_f64(self.rng.f64());
                self.nodes[index].past = departures.past.map(|time| time.0);
                self.plan(time, Step::Depart(index, trip));
            }
        }
    }

    /// Tells a node that starts what it is.
    pub(super) fn introduce(&mut self, index: usize) -> Result<()> {
        let node = &self.nodes[index];
        let (slots, past) = (Value::number(node.kind.capacity().cpus), node.past);
        let gauges =
            Gauges { speed: node.kind.speed(), free_memory: u64::MAX, free_disk: u64::MAX, battery: 1.0 };
        let properties = [("slots", slots), ("site", Value::Text(node.kind.site.clone()))];
        let mut book = Rulebook {
            properties: properties.map(|(key, value)| (key.into(), value)).into(),
            ..Rulebook::default()
        };
        if self.scenario.faults.visits.is_some() {
            let rule = RuleSpec {
                restrict: vec![format!("context.{SENSOR} = true")],
                hard: true,
                ..RuleSpec::default()
            };
            (book.rules, book.sensors) = (vec![rule.parse(ANY_NAME)?], [SENSOR.into()].into());
        }
        self.tell(index, Event::Ruled(book.into()))?;
        self.tell(index, Event::Gauged(gauges))?;
        let attendance = past.map(|past| Attendance::of(PAST_DEPARTURES, past * PAST_DEPARTURES));
        attendance.into_iter().try_for_each(|attendance| self.tell(index, Event::Remembered(attendance)))
    }

    /// Reads the sensor that sees the machine's user, and checks that they have it to themselves.
    pub(super) fn observe(&mut self, index: usize) -> Result<()> {
        if self.scenario.faults.visits.is_none() {
            return Ok(());
        }
        let value = Some(Value::Flag(self.now < self.nodes[index].visited_until));
        self.tell(index, Event::Observed(SENSOR.into(), Observation { value, period: TICK }))?;
        self.check_user_is_alone(index)
    }

    pub(super) fn check_user_is_alone(&self, index: usize) -> Result<()> {
        let node = &self.nodes[index];
        for ((owner, id), run) in node.memory.runs.iter().filter(|_| self.now < node.visited_until) {
            let runs = matches!(run.state, State::Running { since: Some(_), fate: Fate::Own, .. });
            ensure!(!runs || *owner == node.peer.node, "n{index} runs {id:?} while its user is there");
        }
        Ok(())
    }

    pub(super) fn depart(&mut self, index: usize, trip: Trip) -> Result<()> {
        let departures = self.nodes[index].kind.departures.as_ref().expect("only such nodes have trips");
        if trip.is_soft && departures.hands_over {
            self.tell(index, Event::Serving(Service::Leaving))?;
            if !self.nodes[index].scheduler.as_ref().is_none_or(Scheduler::has_handed_over) {
                self.plan(LEAVING_STEP, Step::Depart(index, trip));
                return Ok(());
            }
        }
        self.summary.faults += 1;
        self.note(index, format_args!("! leaves for {:?}, softly: {}", trip.length, trip.is_soft))?;
        if trip.is_soft {
            self.tell(index, Event::Stopping)?;
            self.flush_journal(index)?;
        }
        match trip.length {
            Some(length) if !trip.is_soft && departures.keeps_runs => {
                self.nodes[index].offline_until = self.now + length;
                return Ok(());
            }
            Some(length) => self.plan(length, Step::Start(index)),
            None => self.nodes[index].is_gone = true,
        }
        self.kill(index)
    }
}
