//! Renting and releasing nodes: each interval a pool monitors, analyses, plans and executes.

mod backoff;
mod budget;
mod calls;
mod listing;
mod monitor;
mod plan;
mod policy;
mod queue;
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

/// What troc's own crates need of a pool beyond its released interface. It may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use super::policy::POLICIES;
    pub use super::queue::{LONGEST_QUEUE_TIME, Listed, handle_list, queue_reason};

    /// The highest number that a pool has given a node, and the numbers of the nodes that it has not given back.
    pub fn numbers(book: &super::Book) -> (super::Number, std::collections::BTreeSet<super::Number>) {
        (book.last, book.rentals.keys().copied().collect())
    }

    /// Sets whether a pool keeps a spare node until its paid time is nearly used, whatever its release policy. An
    /// experiment can so measure that apart from the choice of the node.
    pub fn set_waits_out_paid_time(pool: &mut super::Pool, waits: bool) {
        pool.waits_out_paid_time = Some(waits);
    }
}

/// How many of its latest decisions a pool remembers.
const MAX_DECISIONS: usize = 20;

/// A point in time, as the time since the Unix epoch. A pool's bills outlast a restart, so its times are
/// dates, which it stores, and not instants on the node's clock.
type Date = Duration;

/// Tells apart all the nodes that one pool ever rents.
pub type Number = u32;

/// Something that has happened. Each action is answered by exactly one event.
#[derive(Debug)]
pub enum Event {
    /// Time has passed. The pool acts no more punctually than these come.
    Tick,
    /// What the site's owners have said of their tasks.
    Measured(Vec<(NodeId, Load)>),
    /// The book of an [`Action::Record`] is on disk, unless there is an error.
    Recorded(Result<(), String>),
    /// The provider has these nodes, whether they run yet or not.
    Listed(Result<BTreeSet<Number>, String>),
    /// The provider has answered a request for a node.
    Started(Number, Result<(), String>),
    /// The provider has answered a request to stop a node.
    Stopped(Number, Result<(), String>),
}

/// Something to do.
#[derive(Debug)]
pub enum Action {
    /// Ask the site's owners about their tasks.
    Measure,
    /// Write this book to disk, for the next start.
    Record(Book),
    /// Ask the provider which nodes it has.
    List,
    /// Ask the provider for a node.
    Start(Number),
    /// Ask the provider to stop a node, which may not exist.
    Stop(Number),
}

/// What a pool did, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// When the pool decided, as the time since the Unix epoch.
    pub time: Date,
    /// What the pool decided to do.
    pub step: Step,
    /// The nodes that it did that to.
    pub nodes: Vec<Number>,
    /// Why the pool did so.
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

/// What a pool must not forget. It is stored as JSON, so the names of its fields never change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Book {
    /// The highest number that a node has been given.
    last: Number,
    rentals: BTreeMap<Number, Rental>,
    /// The rent of the nodes that have gone.
    spent: f64,
    decisions: VecDeque<Decision>,
}

/// All decisions about one pool's nodes.
///
/// Give it each event with [`handle`](Self::handle) and each report of a rented node with
/// [`report`](Self::report), then carry out what [`poll`](Self::poll) gives. Bills outlast a restart, so
/// `now` is always the date, as the time since the Unix epoch.
pub struct Pool {
    settings: Settings,
    /// Whether a spare node is kept until its paid time is nearly used. With `None`, the release policy decides.
    waits_out_paid_time: Option<bool>,
    book: Book,
    now: Date,
    actions: VecDeque<Action>,
    monitor: Monitor,
    is_measuring: bool,
    next_round: Date,
    /// The last round's mean delay, and its verdict.
    finding: Option<(Duration, String)>,
    /// Whether the book has changed since its last write began.
    must_save: bool,
    /// Whether the last write of the book failed, so that the next round must repeat it.
    has_save_failed: bool,
    /// While the book is being written, the highest number in that copy.
    last_number_being_saved: Option<Number>,
    is_listing: bool,
    has_listed: bool,
    next_list: Date,
    list_backoff: Backoff,
    start_backoff: Backoff,
    stop_backoff: Backoff,
    /// Delays renting for waiting tasks that did not run on the nodes which were rented for them.
    useless_backoff: Backoff,
}

impl Pool {
    /// Makes a pool from the last book that was recorded, or from an empty one.
    pub fn new(now: Date, settings: Settings, mut book: Book) -> Self {
        for rental in book.rentals.values_mut() {
            rental.resume(now);
        }
        Self {
            settings,
            waits_out_paid_time: None,
            book,
            now,
            actions: VecDeque::new(),
            monitor: Monitor::default(),
            is_measuring: false,
            next_round: now,
            finding: None,
            must_save: false,
            has_save_failed: false,
            last_number_being_saved: None,
            is_listing: false,
            has_listed: false,
            next_list: now,
            list_backoff: Backoff::default(),
            start_backoff: Backoff::default(),
            stop_backoff: Backoff::default(),
            useless_backoff: Backoff::default(),
        }
    }

    /// Changes the settings. The change may have mended the provider, so the provider is tried again at once.
    pub fn configure(&mut self, settings: Settings) {
        self.next_round = self.next_round.min(self.now + settings.interval.0);
        self.settings = settings;
        self.next_list = self.now;
        self.must_save = true;
        self.start_backoff = Backoff::default();
        self.useless_backoff = Backoff::default();
        self.list_backoff.end_pause();
        self.stop_backoff.end_pause();
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Date, event: Event) {
        self.now = self.now.max(now);
        match event {
            Event::Tick => {
                self.abandon_late_nodes();
                self.abandon_silent_nodes();
            }
            Event::Measured(loads) => {
                let tasks = self.monitor.analyse(loads, self.settings.slots);
                self.plan(&tasks);
                self.is_measuring = false;
            }
            Event::Recorded(result) => self.on_recorded(result),
            Event::Listed(result) => self.on_listed(result),
            Event::Started(number, result) => self.on_started(number, result),
            Event::Stopped(number, result) => self.on_stopped(number, result),
        }
        self.fund_next_periods();
        self.execute();
    }

    /// Takes a rented node's report, and returns the node's orders.
    pub fn report(&mut self, now: Date, number: Number, node: NodeId, report: Report) -> Orders {
        self.now = self.now.max(now);
        let is_same_node = |rental: &&mut Rental| rental.node.is_none_or(|known| known == node);
        let Some(rental) = self.book.rentals.get_mut(&number).filter(is_same_node) else {
            return Orders::Leave;
        };
        let before = rental.stage;
        let was_missing_from_list = rental.tracking.is_missing_from_list;
        rental.on_report(self.now, node, report);
        let after = rental.stage;
        if was_missing_from_list {
            self.back_off_listing("the provider's list lacks a node that is running".into());
        }
        if before == Stage::Starting {
            self.start_backoff.end_pause();
            self.start_backoff.problem = None;
        }
        if before < Stage::Draining && after >= Stage::Draining {
            self.decide(Step::Release, vec![number], "its time at the provider is ending".into());
        }
        if before != after {
            self.must_save = true;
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

    /// The pool's latest decisions, the oldest first.
    pub fn decisions(&self) -> impl DoubleEndedIterator<Item = &Decision> {
        self.book.decisions.iter()
    }

    /// The problems with the provider, each with how long the pool waits before it tries again.
    pub fn problems(&self) -> impl Iterator<Item = (&str, Duration)> {
        [&self.list_backoff, &self.start_backoff, &self.stop_backoff]
            .into_iter()
            .filter_map(|backoff| Some((backoff.problem.as_deref()?, backoff.until.saturating_sub(self.now))))
    }

    fn numbers_where(&self, includes: impl Fn(&Rental) -> bool) -> Vec<Number> {
        self.rentals().filter(|(_, rental)| includes(rental)).map(|(number, _)| number).collect()
    }

    /// Moves nodes to the stage that a step leads to, and notes the decision.
    fn decide(&mut self, step: Step, nodes: Vec<Number>, reason: String) {
        if nodes.is_empty() {
            return;
        }
        for number in &nodes {
            let Some(rental) = self.book.rentals.get_mut(number) else { continue };
            rental.stage = match (step, rental.stage) {
                (Step::Rent, stage) => stage,
                (Step::Recall, _) => Stage::Ready,
                (Step::Release, Stage::Ready | Stage::Draining) => Stage::Draining,
                (Step::Release | Step::Stop, _) => Stage::Stopping,
            };
        }
        if self.book.decisions.len() >= MAX_DECISIONS {
            self.book.decisions.pop_front();
        }
        self.book.decisions.push_back(Decision { time: self.now, step, nodes, reason });
        self.must_save = true;
    }
}
