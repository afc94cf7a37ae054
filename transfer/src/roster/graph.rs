//! A swarm as a plan sees it. A member is its place in the order of arrival, so the origin is 0.

use std::collections::BTreeSet;

use super::Tie;
use crate::mesh::Distance;

/// How many members of a group may have far neighbours.
pub(super) const GATEWAYS: usize = 4;

pub(super) struct Graph {
    pub(super) is_receiver: Vec<bool>,
    /// Each member's neighbours.
    pub(super) links: Vec<Vec<usize>>,
    /// For each member, those that it cannot meet for now.
    pub(super) barred: Vec<Vec<usize>>,
    /// For each member, how many others it has ever been introduced to.
    pub(super) acquaintances: Vec<usize>,
    /// The neighbours that are known to be far.
    pub(super) far_links: Vec<(usize, usize)>,
    /// The members of each group, the earliest first.
    pub(super) groups: Vec<Vec<usize>>,
    pub(super) group_of: Vec<usize>,
    /// The pairs of groups, in both orders, between which a link has been measured or is being measured.
    pub(super) compared: BTreeSet<(usize, usize)>,
}

/// The sets of members that these links join, each with its earliest member first.
pub(super) fn components(links: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut is_seen = vec![false; links.len()];
    let mut components = Vec::new();
    for first in 0..links.len() {
        let (mut members, mut unvisited) = (Vec::new(), vec![first]);
        while let Some(member) = unvisited.pop() {
            if !std::mem::replace(&mut is_seen[member], true) {
                members.push(member);
                unvisited.extend(&links[member]);
            }
        }
        members.sort_unstable();
        components.extend(Some(members).filter(|members| !members.is_empty()));
    }
    components
}

impl Graph {
    pub(super) fn new(is_receiver: Vec<bool>, ties: impl Iterator<Item = (usize, usize, Tie)>) -> Self {
        let count = is_receiver.len();
        let [mut links, mut barred, mut near] = [(); 3].map(|()| vec![Vec::new(); count]);
        let mut acquaintances = vec![0; count];
        let (mut far_links, mut compared_members) = (Vec::new(), Vec::new());
        for (one, other, tie) in ties {
            for (member, peer) in [(one, other), (other, one)] {
                acquaintances[member] += 1;
                links[member].extend(tie.is_linked.then_some(peer));
                barred[member].extend(tie.retry_at.map(|_| peer));
                near[member].extend((tie.distance == Some(Distance::Near)).then_some(peer));
            }
            if tie.is_linked && tie.distance == Some(Distance::Far) {
                far_links.push((one, other));
            }
            if tie.is_linked || tie.distance.is_some() {
                compared_members.extend([(one, other), (other, one)]);
            }
        }
        let groups = components(&near);
        let mut group_of = vec![0; count];
        for (group, members) in groups.iter().enumerate() {
            members.iter().for_each(|&member| group_of[member] = group);
        }
        let compared =
            compared_members.into_iter().map(|(one, other)| (group_of[one], group_of[other])).collect();
        Self { is_receiver, links, barred, acquaintances, far_links, groups, group_of, compared }
    }

    pub(super) fn gateways(&self, group: usize) -> &[usize] {
        &self.groups[group][..self.groups[group].len().min(GATEWAYS)]
    }

    pub(super) fn is_gateway(&self, member: usize) -> bool {
        self.gateways(self.group_of[member]).contains(&member)
    }

    /// How many of a member's neighbours are in its own group.
    pub(super) fn inner_links(&self, member: usize) -> usize {
        self.links[member].iter().filter(|&&other| self.group_of[other] == self.group_of[member]).count()
    }
}
