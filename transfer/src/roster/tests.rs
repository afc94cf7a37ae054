//! Rosters whose members are in known LANs, and report each distance truly.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::graph::{GATEWAYS, components};
use super::*;
use crate::mesh::MAX_NEIGHBOURS;

fn id(index: usize) -> NodeId {
    let mut bytes = [0; 32];
    bytes[..8].copy_from_slice(&index.to_be_bytes());
    NodeId(bytes)
}

fn index_of(node: NodeId) -> usize {
    usize::from_be_bytes(*node.0.first_chunk().unwrap())
}

/// Plans until nothing changes, and gives each node's neighbours. `lans` has the LAN of each node.
fn settle(roster: &mut Roster, lans: &[usize]) -> Vec<Vec<usize>> {
    for _ in 0..50 {
        let introductions = roster.plan(false, Instant::ORIGIN);
        if introductions.is_empty() {
            let mut links = vec![BTreeSet::new(); lans.len()];
            for (one, other) in roster.neighbours().map(|(one, other)| (index_of(one), index_of(other))) {
                links[one].insert(other);
                links[other].insert(one);
            }
            return links.into_iter().map(Vec::from_iter).collect();
        }
        for (receiver, introduction) in introductions {
            if let Introduction::Meet(other) = introduction {
                let is_near = lans[index_of(receiver)] == lans[index_of(other)];
                roster.measured(receiver, other, if is_near { Distance::Near } else { Distance::Far });
            }
        }
    }
    panic!("the plans never end");
}

fn roster_of(nodes: usize, seed: u64) -> Roster {
    let mut roster = Roster::new(id(0), seed);
    (1..nodes).for_each(|index| roster.add_receiver(id(index)));
    roster
}

#[test]
fn however_large_a_lan_is_only_its_gateways_keep_far_neighbours_and_they_all_know_each_other() {
    let lans: Vec<usize> = (0..600).map(|index| index % 10).collect();
    let links = settle(&mut roster_of(lans.len(), 1), &lans);
    for lan in 0..10 {
        let has_far_neighbour =
            |&node: &usize| lans[node] == lan && links[node].iter().any(|&other| lans[other] != lan);
        let gateways: Vec<usize> = (0..lans.len()).filter(has_far_neighbour).collect();
        assert!((1..=GATEWAYS).contains(&gateways.len()), "{lan}: {gateways:?}");
        assert!(
            gateways
                .iter()
                .all(|one| gateways.iter().all(|other| one == other || links[*one].contains(other)))
        );
    }
}

#[test]
fn two_members_whose_link_has_failed_are_introduced_again_after_a_pause() {
    let mut roster = roster_of(2, 1);
    let introduction = [(id(1), Introduction::Meet(id(0)))];
    assert_eq!(roster.plan(false, Instant::ORIGIN), introduction);
    assert_eq!([(); 2].map(|()| roster.lost(id(1), id(0), Instant::ORIGIN)), [Some(1), None]);
    assert_eq!(roster.plan(false, Instant::ORIGIN), []);
    let later = Instant::at(RETRY_PAUSE);
    assert!(!roster.is_plan_due(Instant::ORIGIN) && roster.is_plan_due(later));
    assert_eq!(roster.plan(false, later), introduction);
}

#[test]
fn a_spared_origin_is_met_only_when_no_other_holder_is_left() {
    let mut roster = roster_of(2, 1);
    roster.add_holder(id(2));
    assert_eq!(roster.plan(true, Instant::ORIGIN), [(id(1), Introduction::Meet(id(2)))]);
    roster.remove(id(2));
    assert_eq!(roster.plan(true, Instant::ORIGIN), [(id(1), Introduction::Meet(id(0)))]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_receiver_is_joined_to_the_origin_by_few_neighbours_also_after_others_have_left(
        nodes in 2_usize..150,
        lan_count in 1_usize..60,
        seed: u64,
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let lans: Vec<usize> = (0..nodes).map(|_| rng.usize(..lan_count)).collect();
        let (mut roster, mut members) = (roster_of(nodes, seed), Vec::from_iter(0..nodes));
        for _ in 0..3 {
            let links = settle(&mut roster, &lans);
            prop_assert!(links.iter().all(|neighbours| neighbours.len() <= MAX_NEIGHBOURS));
            prop_assert_eq!(&components(&links)[0], &members);
            members.extract_if(1.., |_| rng.bool()).for_each(|gone| roster.remove(id(gone)));
        }
    }
}
