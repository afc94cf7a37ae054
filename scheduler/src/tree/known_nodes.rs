//! The other nodes of the site to which a master says hello, in case they are in another tree.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::Instant;

use crate::context::Context;
use crate::internal::{Action, TICK};

const MAX_SAMPLED: usize = 32;
const MAX_LOST: usize = 16;
/// How often a master says hello to one sampled node, and to a few lost ones.
const HELLO_INTERVAL: Duration = Duration::from_secs(2);
const LOST_PER_INTERVAL: usize = 4;
/// How long a master goes on saying hello to a neighbour that it has lost.
const LOST_MEMORY_TIME: Duration = Duration::from_secs(3600);
const LONGEST_LOOKUP_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct KnownNodes {
    /// A sample of the nodes that Kademlia has found, or that were neighbours.
    sampled: Vec<NodeId>,
    /// The neighbours that fell silent, and when. If the site is split, they are on the other side.
    lost: VecDeque<(NodeId, Instant)>,
    /// The nodes that have not answered a hello, each with the time of the first such hello.
    awaited: BTreeMap<NodeId, Instant>,
    next_hello: Instant,
    /// When Kademlia is next asked for nodes of the site.
    next_lookup: Instant,
    lookup_pause: Duration,
    is_looking_up: bool,
    has_looked_up: bool,
}

impl KnownNodes {
    pub(super) fn is_empty(&self) -> bool {
        self.sampled.is_empty()
    }

    /// Whether any lookup in Kademlia has ended.
    pub(super) fn has_looked_up(&self) -> bool {
        self.has_looked_up
    }

    /// A new master asks Kademlia at once, and then ever less often.
    pub(super) fn restart_lookups(&mut self, now: Instant) {
        self.next_lookup = now;
        self.lookup_pause = Duration::ZERO;
    }

    /// Returns whether a lookup is due, in which case the caller must begin it.
    pub(super) fn begin_lookup_if_due(&mut self, now: Instant) -> bool {
        if now < self.next_lookup || self.is_looking_up {
            return false;
        }
        self.is_looking_up = true;
        self.next_lookup = now + self.lookup_pause;
        self.lookup_pause = (self.lookup_pause * 3 / 2).clamp(TICK / 2, LONGEST_LOOKUP_PAUSE);
        true
    }

    pub(super) fn end_lookup(&mut self) {
        self.is_looking_up = false;
        self.has_looked_up = true;
    }

    pub(super) fn add(&mut self, node: NodeId, cx: &mut Context) {
        if !self.sampled.contains(&node) {
            if self.sampled.len() == MAX_SAMPLED {
                self.sampled.swap_remove(cx.rng.usize(..MAX_SAMPLED));
            }
            self.sampled.push(node);
        }
    }

    pub(super) fn add_lost(&mut self, node: NodeId, cx: &mut Context) {
        if node != cx.own.node {
            self.add(node, cx);
            self.lost.retain(|(other, _)| *other != node);
            self.lost.push_front((node, cx.now()));
            self.lost.truncate(MAX_LOST);
        }
    }

    /// The nodes that are due to get a hello at this tick.
    pub(super) fn choose_for_hello(&mut self, cx: &mut Context) -> Vec<NodeId> {
        let now = cx.now();
        if now < self.next_hello {
            return Vec::new();
        }
        // Half a tick is taken off, so that a tick which comes a little early still counts.
        self.next_hello = now + HELLO_INTERVAL - TICK / 2;
        self.lost.retain(|(_, lost_at)| now < *lost_at + LOST_MEMORY_TIME);
        let count = self.lost.len().min(LOST_PER_INTERVAL);
        let lost = self.lost.iter().take(count).map(|(node, _)| *node);
        let nodes = lost.chain(cx.rng.choice(&self.sampled).copied()).collect();
        self.lost.rotate_left(count);
        nodes
    }

    pub(super) fn await_reply(&mut self, node: NodeId, now: Instant) {
        self.awaited.entry(node).or_insert(now);
    }

    pub(super) fn on_heard(&mut self, node: NodeId) {
        if self.awaited.remove(&node).is_some() {
            self.lost.retain(|(other, _)| *other != node);
        }
    }

    pub(super) fn excuse_silence(&mut self) {
        self.awaited.clear();
    }

    /// Asks for new connections to the nodes that do not answer. A connection that has long been cut is
    /// slow to notice that the cut is mended.
    pub(super) fn redial_silent(&mut self, cx: &mut Context) {
        let now = cx.now();
        let timeout = cx.settings.lost_after.0;
        for (node, _) in self.awaited.extract_if(.., |_, since| now >= *since + timeout) {
            cx.act(Action::Redial(node));
        }
    }
}
