//! Into which parts an agent's children are split, and which node hosts the agent of each.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;

use super::{Child, RoleId, fanout};
use crate::context::Context;
use crate::indices::{ASSUMED_TIME, Indices, Vitals};
use crate::internal::Settings;

pub(super) struct Part {
    /// There is none if every node under these children has an agent.
    pub(super) host: Option<NodeId>,
    pub(super) children: Vec<RoleId>,
}

/// A child, as far as its parent knows it.
#[derive(Clone, Copy)]
struct Voter {
    role: RoleId,
    height: u8,
    round_trip: Duration,
    spare: Option<(NodeId, Vitals)>,
}

impl Voter {
    /// Two children have not measured their link. It is at least as long as theirs to the parent differ.
    fn distance(&self, other: &Self) -> Duration {
        self.round_trip.abs_diff(other.round_trip)
    }

    fn indices(&self, round_trip: Duration) -> Indices {
        let vitals = self.spare.map(|(_, vitals)| vitals).unwrap_or_default();
        Indices { vitals, round_trip: Some(round_trip), ..Indices::default() }
    }

    fn election_index(&self, unplaced: &[Self], settings: &Settings) -> f64 {
        let neighbours = unplaced.iter().filter(|other| other.role != self.role);
        let worth: f64 =
            neighbours.map(|other| other.indices(self.distance(other)).worth(ASSUMED_TIME, settings)).sum();
        let own = self.indices(self.round_trip);
        // Its own worth has the divisor, and its performance to the same power.
        own.worth(ASSUMED_TIME, settings)
            * (1.0 + worth / own.performance()).powf(settings.performance_weight)
    }
}

/// The parts differ by one child at most, and leave room to grow. If the agent `keeps` one, that is left out.
pub(super) fn divide(children: &BTreeMap<RoleId, Child>, keeps: bool, cx: &Context) -> Vec<Part> {
    let voter = |(&role, child): (&RoleId, &Child)| Voter {
        role,
        height: child.summary.height,
        round_trip: child.round_trip.unwrap_or_default(),
        spare: child.summary.spare,
    };
    let mut unplaced: Vec<Voter> =
        children.iter().filter(|(_, child)| child.expected.is_none()).map(voter).collect();
    let mut candidates: Vec<Voter> = unplaced.iter().copied().filter(|voter| voter.spare.is_some()).collect();
    let count = unplaced.len().div_ceil((3 * fanout(cx)).div_ceil(4)).max(2);
    let mut parts = Vec::new();
    for left in (1..=count).rev() {
        let is_kept = keeps && left == count;
        // A node of another part serves only if this one has none.
        let is_unplaced = |voter: &Voter| unplaced.iter().any(|other| other.role == voter.role);
        let has_own = candidates.iter().any(is_unplaced);
        let indices =
            candidates.iter().enumerate().filter(|(_, voter)| !is_kept && is_unplaced(voter) == has_own);
        let indices = indices.map(|(place, voter)| (place, voter.election_index(&unplaced, &cx.settings)));
        let best = indices.max_by(|(_, one), (_, other)| one.total_cmp(other));
        let host = best.map(|(place, _)| candidates.swap_remove(place));
        unplaced.sort_by_key(|voter| match host {
            Some(host) => {
                (voter.role != host.role, voter.height.abs_diff(host.height), voter.distance(&host))
            }
            None => (false, u8::MAX - voter.height, voter.round_trip),
        });
        let children = unplaced.drain(..unplaced.len() / left).map(|voter| voter.role).collect();
        parts.extend(
            (!is_kept)
                .then(|| Part { host: host.and_then(|host| host.spare).map(|(node, _)| node), children }),
        );
    }
    parts
}

#[cfg(test)]
mod tests {
    use troc_model::SiteId;

    use super::*;
    use crate::Peer;
    use crate::tree::Summary;

    fn worker(number: u8) -> RoleId {
        RoleId { node: NodeId([number; 32]), number: 0 }
    }

    #[test]
    fn a_plain_node_with_four_plain_neighbours_scores_five() {
        let settings = Settings { link_weight: 0.0, mobility_weight: 0.0, ..Settings::default() };
        let voter = |number| Voter {
            role: worker(number),
            height: 0,
            round_trip: Duration::from_millis(number.into()),
            spare: None,
        };
        let all = [1, 2, 3, 4, 5].map(voter);
        assert_eq!(all[0].election_index(&all, &settings), 5.0);
    }

    #[test]
    fn steady_nodes_lead_and_near_ones_end_up_together() {
        let own = Peer {
            node: NodeId([0; 32]),
            site: SiteId([0; 32]),
            is_stranger: false,
            build: troc_model::internal::Build::CURRENT,
        };
        let mut cx = Context::new(own, 1, Settings::default());
        cx.settings.tree.fanout = 5;
        // The odd ones are far away, and all but 3 and 4 leave every ten minutes.
        let child = |number: u8| {
            let departures_per_second = if matches!(number, 3 | 4) { 0.0 } else { 1.0 / 600.0 };
            let host = (worker(number).node, Vitals { performance: Some(1.0), departures_per_second });
            let round_trip = Some(Duration::from_millis(if number % 2 == 1 { 80 } else { 1 }));
            let summary = Summary::of_node((1, 1), std::iter::empty(), Some(host));
            (worker(number), Child { summary, round_trip, heard: Duration::ZERO, expected: None })
        };
        let mut parts = divide(&(1..=6).map(child).collect(), false, &cx);
        parts.iter_mut().for_each(|part| part.children.sort());
        let found: Vec<_> = parts.into_iter().map(|part| (part.host.unwrap(), part.children)).collect();
        let part = |host: u8, children: [u8; 3]| (worker(host).node, children.map(worker).to_vec());
        assert_eq!(found, [part(4, [2, 4, 6]), part(3, [1, 3, 5])]);
    }
}
