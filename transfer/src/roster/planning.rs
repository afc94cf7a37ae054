//! Which links a swarm lacks, and which it has too many.

use super::graph::{Graph, components};
use crate::mesh::MAX_NEIGHBOURS;

/// How many neighbours a receiver gets in its own group.
const INNER_LINKS: usize = 6;
/// How many neighbours a gateway gets in other groups. A new member is a group of its own, and so a gateway.
const OUTER_LINKS: usize = 6;
/// A member with this many neighbours gets another only where nobody else will do.
const USUAL_MOST_LINKS: usize = 14;
/// The most neighbours that a member gets as the origin, or to compare groups. The rest of its room is kept
/// for links between gateways, and for receivers that have no other way to a holder.
const MOST_CHOSEN_LINKS: usize = MAX_NEIGHBOURS - 2;
/// Each group is compared with this many of the largest, to find out whether it belongs to one of them.
const COMPARED_GROUPS: usize = 24;
/// A member that has been introduced to this many others is spared further comparisons.
const MAX_ACQUAINTANCES: usize = 64;
/// How many members are looked at, for each link that is wanted.
const TRIES: usize = 8;
const ORIGIN: usize = 0;

/// A receiver is to meet another member, or to part from it.
pub(super) struct Change {
    pub(super) receiver: usize,
    pub(super) other: usize,
    pub(super) is_linked: bool,
}

struct Planner<'a> {
    graph: Graph,
    spares_origin: bool,
    rng: &'a mut fastrand::Rng,
    changes: Vec<Change>,
}

pub(super) fn plan(graph: Graph, spares_origin: bool, rng: &mut fastrand::Rng) -> Vec<Change> {
    let mut planner = Planner { graph, spares_origin, rng, changes: Vec::new() };
    planner.part_far_neighbours();
    planner.link_within_groups();
    planner.link_gateways();
    planner.compare_groups();
    planner.link_the_stranded();
    planner.changes
}

impl Planner<'_> {
    /// Links or parts two members. Of two receivers the later is told, as it is the one that needs the other.
    fn change(&mut self, one: usize, other: usize, is_linked: bool) {
        let (earlier, later) = (one.min(other), one.max(other));
        let (receiver, other) =
            if self.graph.is_receiver[later] { (later, earlier) } else { (earlier, later) };
        for (member, peer) in [(receiver, other), (other, receiver)] {
            if is_linked {
                self.graph.links[member].push(peer);
            } else {
                self.graph.links[member].retain(|&neighbour| neighbour != peer);
            }
        }
        self.changes.push(Change { receiver, other, is_linked });
    }

    /// Links two members if that is of use, and if both have fewer than `most` neighbours.
    fn link(&mut self, one: usize, other: usize, most: usize) -> bool {
        let Graph { is_receiver, links, barred, .. } = &self.graph;
        let is_possible = one != other
            && (is_receiver[one] || is_receiver[other])
            && !(self.spares_origin && one.min(other) == ORIGIN)
            && links[one].len().max(links[other].len()) < most
            && !links[one].contains(&other)
            && !barred[one].contains(&other);
        if is_possible {
            self.change(one, other, true);
        }
        is_possible
    }

    /// Links a member to up to `wanted` of the candidates, chosen at random.
    fn link_to_some(
        &mut self,
        member: usize,
        wanted: usize,
        candidates: &[usize],
        is_fit: impl Fn(&Graph, usize) -> bool,
    ) {
        let tries = wanted * TRIES;
        let mut tried: Vec<usize> = match candidates.len() <= tries {
            true => candidates.to_vec(),
            false => (0..tries).map(|_| candidates[self.rng.usize(..candidates.len())]).collect(),
        };
        self.rng.shuffle(&mut tried);
        let mut linked = 0;
        for other in tried {
            if linked < wanted && is_fit(&self.graph, other) && self.link(member, other, USUAL_MOST_LINKS) {
                linked += 1;
            }
        }
    }

    fn part_far_neighbours(&mut self) {
        for (one, other) in std::mem::take(&mut self.graph.far_links) {
            let are_gateways = self.graph.is_gateway(one) && self.graph.is_gateway(other);
            // Two members of one group may only seem far, because their round trips waited in a queue.
            if !are_gateways && self.graph.group_of[one] != self.graph.group_of[other] {
                self.change(one, other, false);
            }
        }
    }

    fn link_within_groups(&mut self) {
        for (group, members) in self.graph.groups.clone().iter().enumerate() {
            let gateways = self.graph.gateways(group).to_vec();
            for &member in members {
                if gateways.contains(&member) {
                    gateways.iter().for_each(|&other| _ = self.link(member, other, MAX_NEIGHBOURS));
                }
                if self.graph.is_receiver[member] {
                    let wanted = INNER_LINKS.saturating_sub(self.graph.inner_links(member));
                    self.link_to_some(member, wanted, members, |_, _| true);
                }
            }
        }
    }

    /// Links each gateway to the origin, and to gateways of other groups. The origin takes as many neighbours
    /// as it may, since its uplink may be much the fastest.
    fn link_gateways(&mut self) {
        let groups = 0..self.graph.groups.len();
        let gateways: Vec<usize> = groups.flat_map(|group| self.graph.gateways(group).to_vec()).collect();
        for &member in &gateways {
            if self.graph.is_receiver[member] {
                self.link(member, ORIGIN, MOST_CHOSEN_LINKS);
                let outer_links = self.graph.links[member].len() - self.graph.inner_links(member);
                let is_of_other_group =
                    |graph: &Graph, other: usize| graph.group_of[other] != graph.group_of[member];
                self.link_to_some(
                    member,
                    OUTER_LINKS.saturating_sub(outer_links),
                    &gateways,
                    is_of_other_group,
                );
            }
        }
    }

    /// Links a random member of each group to one of each large group, to measure whether the two groups are
    /// one. If the two members turn out to be far, the next plan parts them unless both are gateways.
    fn compare_groups(&mut self) {
        let groups = self.graph.groups.clone();
        let mut largest: Vec<usize> = (0..groups.len()).filter(|&group| groups[group].len() > 1).collect();
        largest.sort_by_key(|&group| std::cmp::Reverse(groups[group].len()));
        largest.truncate(COMPARED_GROUPS);
        for (group, members) in groups.iter().enumerate() {
            for &large in largest.iter().filter(|&&large| large != group) {
                let [one, other] =
                    [members, &groups[large]].map(|members| members[self.rng.usize(..members.len())]);
                if !self.graph.compared.contains(&(group, large))
                    && self.graph.acquaintances[one].max(self.graph.acquaintances[other]) < MAX_ACQUAINTANCES
                    && self.link(one, other, MOST_CHOSEN_LINKS)
                {
                    self.graph.compared.insert((large, group));
                }
            }
        }
    }

    /// Receivers from which no chain of neighbours leads to a holder get a link that does.
    fn link_the_stranded(&mut self) {
        self.spares_origin = false;
        let has_holder = |members: &Vec<usize>| members.iter().any(|&member| !self.graph.is_receiver[member]);
        let (supplied, stranded): (Vec<_>, Vec<_>) =
            components(&self.graph.links).into_iter().partition(has_holder);
        let mut suppliers = supplied.concat();
        suppliers.sort_by_key(|&member| (!self.graph.is_gateway(member), self.graph.links[member].len()));
        for members in stranded {
            _ = members
                .iter()
                .any(|&one| suppliers.iter().any(|&other| self.link(one, other, MAX_NEIGHBOURS)));
        }
    }
}
