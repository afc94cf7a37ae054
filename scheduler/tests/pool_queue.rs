//! A pool whose provider keeps its node in a queue, in virtual time.
#![cfg(test)]

use std::time::Duration;

use troc_model::units::Span;
use troc_scheduler::pool::internal::{LONGEST_QUEUE_TIME, Listed, handle_list, queue_reason};
use troc_scheduler::pool::{Action, Book, Event, Pool, Settings};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A pool that wants one node, which never joins.
struct Cluster {
    pool: Pool,
    now: Duration,
    disk: Book,
    /// What the provider's list says of the first node.
    listed: Result<Listed, String>,
    is_started: bool,
    is_stopped: bool,
}

fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.min = 1;
    settings.max = 1;
    settings.join_timeout = Span(HOUR);
    settings
}

fn queued(reason: &str) -> Result<Listed, String> {
    Ok(Listed::Queued { reason: reason.into() })
}

impl Cluster {
    fn new(listed: Result<Listed, String>) -> Self {
        let pool = Pool::new(Duration::ZERO, settings(), Book::default());
        Self {
            pool,
            now: Duration::ZERO,
            disk: Book::default(),
            listed,
            is_started: false,
            is_stopped: false,
        }
    }

    /// Runs for a time, or until the node is stopped.
    fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end && !self.is_stopped {
            self.now += MINUTE;
            self.pool.handle(self.now, Event::Tick);
            while let Some(action) = self.pool.poll() {
                self.perform(action);
            }
        }
    }

    fn perform(&mut self, action: Action) {
        let event = match action {
            Action::List => {
                let list = self.listed.clone().map(|listed| self.is_started.then_some((1, listed)));
                return handle_list(&mut self.pool, self.now, list.map(|node| node.into_iter().collect()));
            }
            Action::Measure => Event::Measured(Vec::new()),
            Action::Record(book) => {
                self.disk = book;
                Event::Recorded(Ok(()))
            }
            Action::Start(number) => {
                self.is_started = true;
                Event::Started(number, Ok(()))
            }
            Action::Stop(number) => {
                self.is_stopped = true;
                Event::Stopped(number, Ok(()))
            }
        };
        self.pool.handle(self.now, event);
    }

    fn restart_manager(&mut self) {
        let stored = serde_json::to_string(&self.disk).unwrap();
        self.pool = Pool::new(self.now, settings(), serde_json::from_str(&stored).unwrap());
    }

    fn reason(&self) -> Option<&str> {
        queue_reason(self.pool.rentals().next().unwrap().1)
    }

    #[track_caller]
    fn assert_is_stopped_after(&mut self, time: Duration, reason: &str) {
        self.run(time - 3 * MINUTE);
        assert!(!self.is_stopped);
        self.run(6 * MINUTE);
        let decision = self.pool.decisions().next_back().unwrap();
        assert!(self.is_stopped && decision.reason.contains(reason), "{decision:?}");
    }
}

#[test]
fn the_time_to_join_counts_from_when_a_node_leaves_the_queue() {
    let mut cluster = Cluster::new(queued("Priority"));
    cluster.run(5 * HOUR);
    assert_eq!(cluster.reason(), Some("Priority"));
    cluster.listed = queued("Resources");
    cluster.run(HOUR);
    assert_eq!(cluster.reason(), Some("Resources"));
    cluster.listed = Ok(Listed::Running);
    cluster.run(HOUR / 2);
    assert_eq!(cluster.reason(), None);
    cluster.restart_manager();
    cluster.assert_is_stopped_after(HOUR / 2, "did not join within 1h");
}

#[test]
fn a_node_that_was_never_queued_has_its_time_from_the_request() {
    Cluster::new(Ok(Listed::Running)).assert_is_stopped_after(HOUR, "did not join within 1h");
}

#[test]
fn a_queued_node_keeps_its_place_through_failing_lists_and_restarts() {
    let mut cluster = Cluster::new(queued("Priority"));
    cluster.run(HOUR);
    cluster.listed = Err("the controller is down".into());
    cluster.restart_manager();
    cluster.run(3 * HOUR);
    assert_eq!((cluster.is_stopped, cluster.reason()), (false, Some("Priority")));
}

#[test]
fn a_manager_that_comes_back_late_asks_the_provider_before_it_gives_up_a_node() {
    let mut cluster = Cluster::new(Ok(Listed::Running));
    cluster.run(5 * MINUTE);
    cluster.now += 2 * HOUR;
    cluster.listed = queued("Priority");
    cluster.restart_manager();
    cluster.run(HOUR);
    assert!(!cluster.is_stopped);
}

#[test]
fn a_node_is_given_up_in_the_queue_before_its_token_is_too_old() {
    Cluster::new(queued("JobHeldAdmin")).assert_is_stopped_after(LONGEST_QUEUE_TIME, "queue for 7d");
}
