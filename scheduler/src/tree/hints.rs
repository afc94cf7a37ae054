//! The other nodes of the site that a master tries, in case they are in another tree.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use troc_model::NodeId;

use crate::context::Context;
use crate::internal::{Action, TICK};

const MAX_MATES: usize = 32;
const MAX_LOST: usize = 16;
/// How often a master greets one mate, and so many of the lost.
const GREETING_INTERVAL: Duration = Duration::from_secs(2);
const LOST_AT_ONCE: usize = 4;
const LOST_TIME: Duration = Duration::from_secs(3600);
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Hints {
    /// A sample of what searches have found.
    mates: Vec<NodeId>,
    /// Neighbours that fell silent, and when. If the site is split, they are on the other side.
    lost: VecDeque<(NodeId, Duration)>,
    /// Those that have not answered a greeting, and since when.
    awaited: BTreeMap<NodeId, Duration>,
    next_greeting: Duration,
    next_search: Duration,
    search_pause: Duration,
    is_searching: bool,
    pub(super) has_searched: bool,
}

impl Hints {
    pub(super) fn knows_nobody(&self) -> bool {
        self.mates.is_empty()
    }

    /// A new master searches at once, and then ever less often.
    pub(super) fn stir(&mut self, now: Duration) {
        (self.next_search, self.search_pause) = (now, Duration::ZERO);
    }

    /// Says whether one is due.
    pub(super) fn begin_search(&mut self, now: Duration) -> bool {
        let is_due = now >= self.next_search && !self.is_searching;
        if is_due {
            (self.is_searching, self.next_search) = (true, now + self.search_pause);
            self.search_pause = (self.search_pause * 3 / 2).clamp(TICK / 2, LONGEST_SEARCH_PAUSE);
        }
        is_due
    }

    pub(super) fn end_search(&mut self) {
        (self.is_searching, self.has_searched) = (false, true);
    }

    pub(super) fn on_found(&mut self, node: NodeId, cx: &mut Context) {
        if !self.mates.contains(&node) {
            if self.mates.len() == MAX_MATES {
                self.mates.swap_remove(cx.rng.usize(..MAX_MATES));
            }
            self.mates.push(node);
        }
    }

    pub(super) fn on_lost(&mut self, node: NodeId, cx: &mut Context) {
        if node != cx.own.node {
            self.on_found(node, cx);
            self.lost.retain(|(other, _)| *other != node);
            self.lost.push_front((node, cx.now));
            self.lost.truncate(MAX_LOST);
        }
    }

    pub(super) fn next_to_greet(&mut self, cx: &mut Context) -> Vec<NodeId> {
        if cx.now < self.next_greeting {
            return Vec::new();
        }
        self.next_greeting = cx.now + GREETING_INTERVAL - TICK / 2;
        self.lost.retain(|(_, since)| cx.now < *since + LOST_TIME);
        let count = self.lost.len().min(LOST_AT_ONCE);
        let lost = self.lost.iter().take(count).map(|(node, _)| *node);
        let nodes = lost.chain(cx.rng.choice(&self.mates).copied()).collect();
        self.lost.rotate_left(count);
        nodes
    }

    pub(super) fn on_greeted(&mut self, node: NodeId, cx: &Context) {
        self.awaited.entry(node).or_insert(cx.now);
    }

    pub(super) fn on_heard(&mut self, node: NodeId) {
        if self.awaited.remove(&node).is_some() {
            self.lost.retain(|(other, _)| *other != node);
        }
    }

    pub(super) fn excuse_silence(&mut self) {
        self.awaited.clear();
    }

    /// A connection that has long been cut is slow to notice that the cut is mended. A new one is not.
    pub(super) fn redial_silent(&mut self, cx: &mut Context) {
        let (now, patience) = (cx.now, cx.settings.lost_after.0);
        for (node, _) in self.awaited.extract_if(.., |_, since| now >= *since + patience) {
            cx.act(Action::Redial(node));
        }
    }
}
