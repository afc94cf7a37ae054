//! Reconciling the pool's book with the provider's list of nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use super::backoff::Backoff;
use super::settings::MAX_NODES;
use super::{Date, Number, Pool, Rental, Settings, Stage, Step};

/// While a node is being stopped, the provider is asked for its list at least this often.
const LIST_TIME_WHILE_STOPPING: Duration = Duration::from_secs(5);
/// While the pool has no node, the provider is asked for its list once in this many intervals.
const LIST_INTERVALS_WHILE_EMPTY: u32 = 10;
/// A running node that is not listed counts as ended only if it has also been silent for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The book takes in no more nodes that only the provider knows of, once it has this many.
const MAX_RENTALS: usize = 2 * MAX_NODES as usize;

/// What a list shows of the nodes in the book.
#[derive(Default)]
struct Findings {
    /// The nodes that were being stopped, and are gone.
    stopped: Vec<Number>,
    /// The nodes that had joined, and have ended without being released.
    lost: Vec<Number>,
    /// The nodes that have ended, or were never listed, before they joined.
    never_joined: Vec<Number>,
    /// Whether the list has a node that the provider has said it stopped.
    has_stopped_node: bool,
    /// Whether the list lacks a node that is known to run.
    lacks_running_node: bool,
}

impl Pool {
    pub(super) fn on_listed(&mut self, result: Result<BTreeSet<Number>, String>) {
        self.is_listing = false;
        self.has_listed = true;
        let listed = match result {
            Ok(listed) => listed,
            Err(problem) => {
                for rental in self.book.rentals.values_mut() {
                    rental.tracking.is_start_in_doubt = false;
                }
                self.back_off_listing(format!("cannot list the nodes: {problem}"));
                return;
            }
        };
        let findings = self.compare_with_list(&listed);
        self.act_on_findings(findings);
        self.stop_unknown_nodes(&listed);
        self.schedule_next_list();
    }

    fn compare_with_list(&mut self, listed: &BTreeSet<Number>) -> Findings {
        let now = self.now;
        let timeout = self.settings.timeout.0;
        let mut findings = Findings::default();
        let covered = self.book.rentals.iter_mut().filter(|(_, rental)| rental.tracking.is_covered_by_list);
        for (&number, rental) in covered {
            let is_listed = listed.contains(&number);
            let tracking = &mut rental.tracking;
            tracking.is_start_in_doubt = false;
            if is_listed {
                rental.seen = Some(now);
                tracking.is_missing_from_list = false;
            }
            match rental.stage {
                Stage::Stopping if is_listed => {
                    // A provider may take a while over a stop that it has accepted.
                    let wait = if rental.ended.is_some() { timeout } else { Duration::ZERO };
                    if tracking
                        .stop_called_at
                        .is_some_and(|called| now >= self.stop_backoff.until.max(called + wait))
                    {
                        findings.has_stopped_node |= rental.ended.is_some();
                        rental.ended = None;
                        tracking.stop_called_at = None;
                    }
                }
                _ if is_listed => {}
                Stage::Stopping if tracking.stop_called_at.is_some() => findings.stopped.push(number),
                // A list may lag, and a request from before a crash may still be on its way.
                Stage::Starting if rental.seen.is_some() || now > rental.requested + timeout => {
                    findings.never_joined.push(number);
                }
                Stage::Ready | Stage::Draining => {
                    findings.lacks_running_node = true;
                    if tracking.is_missing_from_list && now >= tracking.heard_at + SILENCE_TIMEOUT {
                        findings.lost.push(number);
                    }
                    tracking.is_missing_from_list = true;
                }
                Stage::Planned | Stage::Starting | Stage::Stopping => {}
            }
        }
        findings
    }

    fn act_on_findings(&mut self, findings: Findings) {
        for number in findings.lost.iter().chain(&findings.never_joined) {
            if let Some(rental) = self.book.rentals.get_mut(number) {
                rental.ended = Some(latest_possible_end(rental, self.now, &self.settings));
            }
        }
        for number in &findings.stopped {
            let Some(rental) = self.book.rentals.remove(number) else { continue };
            if rental.seen.is_some() {
                self.book.spent += rental.cost(self.now);
            }
            self.must_save = true;
        }
        self.abandon(findings.never_joined, "a node ended, or was never listed, before it joined".into());
        self.abandon(findings.lost, "a node has ended without being released".into());
        if findings.has_stopped_node {
            self.back_off_stopping("the provider still lists a node that it has said it stopped".into());
        }
        if !findings.lacks_running_node {
            self.list_backoff = Backoff::default();
        }
    }

    /// Takes into the book the nodes that only the provider knows of, so that they are stopped.
    fn stop_unknown_nodes(&mut self, listed: &BTreeSet<Number>) {
        let room = MAX_RENTALS.saturating_sub(self.book.rentals.len());
        let unknown = listed.iter().copied().filter(|number| !self.book.rentals.contains_key(number));
        let unknown: Vec<Number> = unknown.take(room).collect();
        for &number in &unknown {
            let rental =
                Rental { seen: Some(self.now), ..Rental::new(self.now, Stage::Stopping, &self.settings) };
            self.book.last = self.book.last.max(number);
            self.book.rentals.insert(number, rental);
        }
        self.decide(Step::Stop, unknown, "the provider lists it, but it is not rented".into());
    }

    fn schedule_next_list(&mut self) {
        let is_stopping = self.rentals().any(|(_, rental)| rental.stage == Stage::Stopping);
        if !is_stopping {
            self.stop_backoff = Backoff::default();
        }
        let was_stopped_since_list_began = |Rental { tracking, .. }: &Rental| {
            !tracking.is_covered_by_list && !tracking.is_call_under_way && tracking.stop_called_at.is_some()
        };
        let interval = self.settings.interval.0;
        self.next_list = if self.book.rentals.values().any(was_stopped_since_list_began) {
            self.now
        } else if is_stopping {
            self.stop_backoff.until.max(self.now + interval.min(LIST_TIME_WHILE_STOPPING))
        } else if self.book.rentals.is_empty() {
            self.now + interval * LIST_INTERVALS_WHILE_EMPTY
        } else {
            self.now + interval
        };
    }
}

/// When a node that has vanished must have ended by. If its manager was off, the node has stopped itself,
/// as an orphan or at the end of its funds.
fn latest_possible_end(rental: &Rental, now: Date, settings: &Settings) -> Date {
    let mut end = now;
    if let Some(seen) = rental.seen {
        end = end.min(seen + settings.interval.0 + settings.orphan_after.0);
    }
    if settings.has_budget() {
        end = end.min(rental.end_of_period(rental.funded));
    }
    end
}
