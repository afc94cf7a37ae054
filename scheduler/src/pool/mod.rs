//! Renting and releasing nodes: each interval a pool monitors, analyses, plans and executes.

mod backoff;
mod budget;
mod calls;
mod monitor;
mod plan;
mod policy;
mod rental;
mod settings;
pub(crate) mod tenant;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use self::backoff::Backoff;
use self::monitor::Monitor;
pub use self::monitor::{Load, Served, Waiting, Work};
pub use self::policy::Release;
pub use self::rental::{Orders, Rental, Report, Stage};
pub use self::settings::Settings;
pub use self::tenant::Conduct;
pub use crate::released::Tenant;

const MAX_DECISIONS: usize = 20;

/// Tells apart all the nodes that one pool ever rents.
pub type Number = u32;

/// Something that has happened. Each action is answered by exactly one event.
#[derive(Debug)]
pub enum Event {
    /// Time has passed. The pool acts no more punctually than these come.
    Tick,
    /// What the site's owners have said of their tasks.
    Measured(Vec<(NodeId, Load)>),
    /// The book is on disk, or why not.
    Recorded(Result<(), String>),
    /// The provider has these nodes, whether they run yet or not.
    Listed(Result<BTreeSet<Number>, String>),
    /// The provider has answered a request for a node.
    Started(Number, Result<(), String>),
    /// The provider has answered a request to stop one.
    Stopped(Number, Result<(), String>),
}

/// Something to do.
#[derive(Debug)]
pub enum Action {
    /// Ask the site's owners about their tasks.
    Measure,
    /// Keep this for the next start.
    Record(Book),
    /// Ask the provider which nodes it has.
    List,
    /// Ask it for a node.
    Start(Number),
    /// Have it stop one, which may not exist.
    Stop(Number),
}

/// What a pool did, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// When.
    pub time: Duration,
    /// What.
    pub step: Step,
    /// To which nodes.
    pub nodes: Vec<Number>,
    /// Why.
    pub reason: String,
}

/// What a pool can decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// To request nodes.
    Rent,
    /// To put draining nodes back to work.
    Recall,
    /// To drain nodes, and then stop them.
    Release,
    /// To stop nodes without waiting.
    Stop,
}

/// What a pool must not forget.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Book {
    /// The highest number given out.
    last: Number,
    rentals: BTreeMap<Number, Rental>,
    /// The rent of the nodes that have gone.
    spent: f64,
    decisions: VecDeque<Decision>,
}

/// All decisions about one pool's nodes.
///
/// Give it each event with [`handle`](Self::handle) and each word from a rented node with
/// [`report`](Self::report), then carry out what [`poll`](Self::poll) gives. Bills outlast a restart, so
/// the time is the date.
pub struct Pool {
    settings: Settings,
    book: Book,
    now: Duration,
    actions: VecDeque<Action>,
    monitor: Monitor,
    is_measuring: bool,
    next_round: Duration,
    /// The last round's mean delay, and what came of it.
    finding: Option<(Duration, String)>,
    is_changed: bool,
    /// The last write failed, and the next round repeats it.
    is_unsaved: bool,
    /// The highest number in the book that is being written.
    recording: Option<Number>,
    is_listing: bool,
    has_listed: bool,
    next_list: Duration,
    listing: Backoff,
    starting: Backoff,
    stopping: Backoff,
    /// Holds off renting for tasks that rented nodes did not get.
    futility: Backoff,
}

impl Pool {
    /// `book` is the last that was recorded, or an empty one.
    pub fn new(now: Duration, settings: Settings, mut book: Book) -> Self {
        book.rentals.values_mut().for_each(|rental| rental.resume(now));
        Self {
            settings,
            book,
            now,
            actions: VecDeque::new(),
            monitor: Monitor::default(),
            is_measuring: false,
            next_round: now,
            finding: None,
            is_changed: false,
            is_unsaved: false,
            recording: None,
            is_listing: false,
            has_listed: false,
            next_list: now,
            listing: Backoff::default(),
            starting: Backoff::default(),
            stopping: Backoff::default(),
            futility: Backoff::default(),
        }
    }

    /// Changes the settings. That may have mended the provider, so it is tried again at once.
    pub fn configure(&mut self, settings: Settings) {
        self.next_round = self.next_round.min(self.now + settings.interval.0);
        (self.settings, self.next_list, self.is_changed) = (settings, self.now, true);
        (self.starting, self.futility) = Default::default();
        self.listing.hasten();
        self.stopping.hasten();
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.now = self.now.max(now);
        match event {
            Event::Tick => self.give_up_on_the_silent(),
            Event::Measured(loads) => {
                let signal = self.monitor.analyse(loads, self.settings.slots);
                self.plan(&signal);
                self.is_measuring = false;
            }
            Event::Recorded(result) => self.on_recorded(result),
            Event::Listed(result) => self.on_listed(result),
            Event::Started(number, result) => self.on_started(number, result),
            Event::Stopped(number, result) => self.on_stopped(number, result),
        }
        self.fund();
        self.execute();
    }

    /// Takes a rented node's word, and gives its answer.
    pub fn report(&mut self, now: Duration, number: Number, node: NodeId, report: Report) -> Orders {
        self.now = self.now.max(now);
        let is_its = |rental: &&mut Rental| rental.node.is_none_or(|known| known == node);
        let Some(rental) = self.book.rentals.get_mut(&number).filter(is_its) else { return Orders::Leave };
        let (before, was_unlisted) = (rental.stage, rental.hear(self.now, node, report));
        let after = rental.stage;
        if was_unlisted {
            self.fail_listing("the provider's list lacks a node that is running".into());
        }
        if before == Stage::Starting {
            self.starting.hasten();
            self.starting.problem = None;
        }
        if before < Stage::Draining && after >= Stage::Draining {
            self.decide(Step::Release, vec![number], "its time at the provider is ending".into());
        }
        if before != after {
            self.is_changed = true;
            self.execute();
        }
        let rental = &self.book.rentals[&number];
        match after {
            Stage::Stopping => Orders::Leave,
            _ => Orders::Stay {
                drain: after == Stage::Draining,
                orphan_after: self.settings.orphan_after.0,
                leave_in: self.time_funded(rental),
            },
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The nodes that may exist.
    pub fn rentals(&self) -> impl Iterator<Item = (Number, &Rental)> {
        self.book.rentals.iter().map(|(&number, rental)| (number, rental))
    }

    /// The rent so far, with every billing period that has begun.
    pub fn cost(&self) -> f64 {
        self.book.spent + self.book.rentals.values().map(|rental| rental.cost(self.now)).sum::<f64>()
    }

    /// The mean delay at the last round, and what the pool made of it.
    pub fn finding(&self) -> Option<(Duration, &str)> {
        self.finding.as_ref().map(|(delay, verdict)| (*delay, verdict.as_str()))
    }

    /// The latest, the oldest first.
    pub fn decisions(&self) -> impl DoubleEndedIterator<Item = &Decision> {
        self.book.decisions.iter()
    }

    /// What is wrong with the provider, each with how long it is left alone.
    pub fn problems(&self) -> impl Iterator<Item = (&str, Duration)> {
        [&self.listing, &self.starting, &self.stopping]
            .into_iter()
            .filter_map(|backoff| Some((backoff.problem.as_deref()?, backoff.until.saturating_sub(self.now))))
    }

    fn numbers(&self, is_meant: impl Fn(&Rental) -> bool) -> Vec<Number> {
        self.rentals().filter(|(_, rental)| is_meant(rental)).map(|(number, _)| number).collect()
    }

    /// Takes a step, and notes why.
    fn decide(&mut self, step: Step, nodes: Vec<Number>, reason: String) {
        if nodes.is_empty() {
            return;
        }
        for number in &nodes {
            self.book.rentals.entry(*number).and_modify(|rental| {
                rental.stage = match (step, rental.stage) {
                    (Step::Rent, stage) => stage,
                    (Step::Recall, _) => Stage::Ready,
                    (Step::Release, Stage::Ready | Stage::Draining) => Stage::Draining,
                    (Step::Release | Step::Stop, _) => Stage::Stopping,
                }
            });
        }
        if self.book.decisions.len() >= MAX_DECISIONS {
            self.book.decisions.pop_front();
        }
        self.book.decisions.push_back(Decision { time: self.now, step, nodes, reason });
        self.is_changed = true;
    }
}

/// A time as people read it in a reason.
fn rounded(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{}s", (time.as_secs_f64() * 100.0).round() / 100.0),
        seconds => troc_model::units::Span::secs(seconds).to_string(),
    }
}
