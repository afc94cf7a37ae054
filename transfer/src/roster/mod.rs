//! Who is whose neighbour in one swarm. This does no IO: it takes what members report and the time, and says
//! whom they are to meet or part from.
//!
//! Members report whether each neighbour is near, and those that a chain of near neighbours joins are a
//! *group*. The first few members of a group are its *gateways*. Only they keep far neighbours, and they are all
//! neighbours of each other. So each gateway knows which pieces have entered the group, however large that is.

mod graph;
mod planning;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::Instant;

use self::graph::Graph;
use self::planning::Change;
use crate::mesh::Distance;

/// Two members whose link has failed are tried again after this long, times the number of failures.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A plan takes time in proportion to the members, so a larger swarm is planned less often.
const MEMBERS_PLANNED_AT_ONCE: usize = 64;
const PLAN_PAUSE_PER_MEMBER: Duration = Duration::from_micros(100);

/// Members are numbered as they come.
type Serial = u64;
const ORIGIN: Serial = 0;

/// What a receiver is to do about another member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Introduction {
    Meet(NodeId),
    Part(NodeId),
}

struct Member {
    node: NodeId,
    /// A member that is no receiver has the whole blob. It hears nothing from the tracker, and waits to be met.
    is_receiver: bool,
}

/// What is known of two members that are neighbours, or once were.
#[derive(Clone, Copy, Default)]
struct Tie {
    is_linked: bool,
    distance: Option<Distance>,
    failures: u32,
    /// The two are not introduced again before this.
    retry_at: Option<Instant>,
}

pub(crate) struct Roster {
    members: BTreeMap<Serial, Member>,
    serials: BTreeMap<NodeId, Serial>,
    next_serial: Serial,
    /// Keyed by the two members' serials, the lower first.
    ties: BTreeMap<(Serial, Serial), Tie>,
    planned_at: Option<Instant>,
    /// From when on a plan may change something.
    plan_due: Option<Instant>,
    rng: fastrand::Rng,
}

impl Roster {
    /// A swarm of its origin alone. The origin's id and the seed decide its random choices.
    pub(crate) fn new(origin: NodeId, seed: u64) -> Self {
        let seed = origin.0.iter().fold(seed, |seed, &byte| seed.rotate_left(8) ^ u64::from(byte));
        Self {
            members: [(ORIGIN, Member { node: origin, is_receiver: false })].into(),
            serials: [(origin, ORIGIN)].into(),
            next_serial: ORIGIN + 1,
            ties: BTreeMap::new(),
            planned_at: None,
            plan_due: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Adds a node that has the whole blob. A receiver that has finished keeps its neighbours.
    pub(crate) fn add_holder(&mut self, node: NodeId) {
        match self.serials.get(&node).and_then(|serial| self.members.get_mut(serial)) {
            Some(member) => member.is_receiver = false,
            None => self.add(node, false),
        }
        self.plan_due = Some(Instant::ORIGIN);
    }

    /// Adds a receiver, which has no neighbour yet.
    pub(crate) fn add_receiver(&mut self, node: NodeId) {
        self.remove(node);
        self.add(node, true);
    }

    fn add(&mut self, node: NodeId, is_receiver: bool) {
        self.members.insert(self.next_serial, Member { node, is_receiver });
        self.serials.insert(node, self.next_serial);
        self.next_serial += 1;
    }

    /// Takes out any member but the origin. The next plan drops its ties.
    pub(crate) fn remove(&mut self, node: NodeId) {
        if let Some(&serial) = self.serials.get(&node).filter(|&&serial| serial != ORIGIN) {
            self.serials.remove(&node);
            self.members.remove(&serial);
        }
        self.plan_due = Some(Instant::ORIGIN);
    }

    fn tie_key(&self, one: NodeId, other: NodeId) -> Option<(Serial, Serial)> {
        let (&one, &other) = (self.serials.get(&one)?, self.serials.get(&other)?);
        Some((one.min(other), one.max(other)))
    }

    /// A member says how far a neighbour is.
    pub(crate) fn measured(&mut self, member: NodeId, neighbour: NodeId, distance: Distance) {
        if let Some(tie) = self.tie_key(member, neighbour).and_then(|key| self.ties.get_mut(&key))
            && tie.distance.replace(distance) != Some(distance)
        {
            self.plan_due = Some(Instant::ORIGIN);
        }
    }

    /// A member has lost a neighbour, or could not meet it. Gives how often that has happened to the two, or
    /// `None` if they were not meant to be neighbours.
    pub(crate) fn lost(&mut self, member: NodeId, neighbour: NodeId, now: Instant) -> Option<u32> {
        let key = self.tie_key(member, neighbour)?;
        let tie = self.ties.get_mut(&key).filter(|tie| tie.is_linked)?;
        tie.is_linked = false;
        tie.failures += 1;
        tie.retry_at = Some(now + RETRY_PAUSE * tie.failures);
        self.plan_due = Some(Instant::ORIGIN);
        Some(tie.failures)
    }

    /// Each receiver with each of its neighbours.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let linked = self.ties.iter().filter(|(_, tie)| tie.is_linked);
        let both_ways = linked.flat_map(|(&(one, other), _)| [(one, other), (other, one)]);
        both_ways.filter_map(|(one, other)| {
            let receiver = self.members.get(&one).filter(|member| member.is_receiver)?;
            Some((receiver.node, self.members.get(&other)?.node))
        })
    }

    /// Whether it is time to [plan](Self::plan).
    pub(crate) fn is_plan_due(&self, now: Instant) -> bool {
        let pause = PLAN_PAUSE_PER_MEMBER * self.members.len().saturating_sub(MEMBERS_PLANNED_AT_ONCE) as u32;
        self.plan_due.is_some_and(|due| now >= due) && self.planned_at.is_none_or(|last| now >= last + pause)
    }

    /// Makes up for whatever has changed, and gives what each receiver is to do. With `spares_origin`, the
    /// origin gets new neighbours only where nobody else has the blob for them.
    pub(crate) fn plan(&mut self, spares_origin: bool, now: Instant) -> Vec<(NodeId, Introduction)> {
        self.ties.retain(|(one, other), tie| {
            let (Some(one), Some(other)) = (self.members.get(one), self.members.get(other)) else {
                return false;
            };
            // Two members that have the whole blob part by themselves.
            tie.is_linked &= one.is_receiver || other.is_receiver;
            tie.retry_at.take_if(|retry_at| *retry_at <= now);
            true
        });
        self.planned_at = Some(now);
        self.plan_due = self.ties.values().filter_map(|tie| tie.retry_at).min();

        let serials: Vec<Serial> = self.members.keys().copied().collect();
        let place = |serial| serials.binary_search(serial).expect("ties join members");
        let ties = self.ties.iter().map(|((one, other), tie)| (place(one), place(other), *tie));
        let graph = Graph::new(self.members.values().map(|member| member.is_receiver).collect(), ties);
        let changes = planning::plan(graph, spares_origin, &mut self.rng);

        let introduce = |Change { receiver, other, is_linked }| {
            let (receiver, other) = (serials[receiver], serials[other]);
            self.ties.entry((receiver.min(other), receiver.max(other))).or_default().is_linked = is_linked;
            let other = self.members[&other].node;
            let introduction = if is_linked { Introduction::Meet(other) } else { Introduction::Part(other) };
            (self.members[&receiver].node, introduction)
        };
        changes.into_iter().map(introduce).collect()
    }
}
