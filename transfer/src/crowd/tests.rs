//! Crowds in virtual time, over links that each receiver and source shares fairly.

use proptest::prelude::*;

use super::*;

const SIZE: u64 = 16 << 20;
/// Bytes in a step, which makes one copy take 512 steps.
const LINK: u64 = 32 << 10;
const STEP: Duration = Duration::from_millis(10);
const RELAY: Wishes = Wishes { prefer: Prefer::Fastest, relay: true, can_torrent: true };

#[derive(Clone, Default)]
struct Node {
    site: u8,
    uplink: u64,
    downlink: u64,
    joins_at: u64,
    dies_at: Option<u64>,
    seat: Option<SeatId>,
    route: Option<Route>,
    received: u64,
    sent: u64,
    from_other_sites: u64,
    finished_at: Option<u64>,
}

fn id(index: usize) -> NodeId {
    NodeId([index as u8; 32])
}

/// A receiver that knows no swarms.
fn released(node: NodeId, site: SiteId, wishes: Wishes) -> Receiver {
    Receiver {
        node,
        site,
        wishes,
        swarm_wish: None,
        offer: Offer::Both,
        may_swarm_without_offer: true,
        received: 0,
    }
}

fn route_in(direction: Direction) -> Route {
    let Direction::Take(route) = direction else { panic!("{direction:?} is no route") };
    route
}

/// The origin first, then receivers of three sites in turn.
fn grid(receivers: u8) -> Vec<Node> {
    let node = |index: u8| Node { site: index % 3, uplink: LINK, downlink: LINK, ..Node::default() };
    let mut nodes: Vec<Node> = (0..=receivers).map(node).collect();
    (nodes[0].received, nodes[0].finished_at) = (SIZE, Some(0));
    nodes
}

fn move_bytes(nodes: &mut [Node], step: u64) {
    let before = nodes.to_vec();
    let is_alive = |node: &Node| node.dies_at.is_none_or(|at| step < at);
    let sources = |node: &Node| node.route.iter().flat_map(|route| route.sources.clone()).collect::<Vec<_>>();
    for (index, node) in before.iter().enumerate().filter(|(_, node)| is_alive(node)) {
        for source in sources(node).into_iter().map(|source| usize::from(source.0[0])) {
            let takers = before.iter().filter(|other| sources(other).contains(&id(source))).count() as u64;
            let available = before[source].received.saturating_sub(nodes[index].received);
            let bytes = (before[source].uplink / takers)
                .min(node.downlink / sources(node).len() as u64)
                .min(available);
            let bytes = if is_alive(&before[source]) { bytes } else { 0 };
            nodes[index].received += bytes;
            nodes[index].from_other_sites += if before[source].site == node.site { 0 } else { bytes };
            nodes[source].sent += bytes;
        }
    }
}

fn run(nodes: &mut [Node], wishes: Wishes) {
    let mut crowd = Crowd::new(SIZE, id(0), SiteId([0; 32]), true);
    for step in 0..40 * SIZE / LINK {
        let now = Instant::at(STEP * step as u32);
        for (index, node) in nodes.iter_mut().enumerate().skip(1) {
            let is_dead = node.dies_at.is_some_and(|at| step >= at);
            match node.seat {
                None if step == node.joins_at && !is_dead => {
                    let site = SiteId([node.site; 32]);
                    let receiver = released(id(index), site, wishes);
                    node.seat = Some(crowd.join(receiver, now));
                }
                Some(seat) if is_dead => crowd.leave(seat, now),
                Some(seat) if node.received == SIZE => {
                    node.finished_at = Some(step);
                    crowd.done(seat, now);
                }
                Some(seat) if (step + index as u64).is_multiple_of(10) => {
                    crowd.progress(seat, node.received, now)
                }
                _ => {}
            }
            if is_dead || node.finished_at.is_some() {
                (node.seat, node.route) = (None, None);
            }
        }
        for node in &*nodes {
            let is_dead =
                |source: &NodeId| nodes[usize::from(source.0[0])].dies_at.is_some_and(|at| step >= at);
            if let Some((seat, route)) =
                node.seat.zip(node.route.as_ref()).filter(|(_, route)| route.sources.iter().any(is_dead))
            {
                crowd.failed(seat, route.serial, now);
            }
        }
        for (seat, direction) in crowd.take_news() {
            let route = Some(route_in(direction));
            nodes
                .iter_mut()
                .filter(|node| node.seat == Some(seat))
                .for_each(|node| node.route = route.clone());
        }
        if nodes.iter().all(|node| node.finished_at.is_some() || node.dies_at.is_some()) {
            return;
        }
        move_bytes(nodes, step);
    }
    panic!("some never finished");
}

/// When the last of these finished, in copies' time.
fn copies<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> f64 {
    nodes.into_iter().filter_map(|node| node.finished_at).max().unwrap() as f64 / (SIZE / LINK) as f64
}

#[test]
fn a_crowd_costs_the_origin_one_copy_and_crosses_into_each_site_once() {
    let mut nodes = grid(24);
    run(&mut nodes, RELAY);
    assert!(copies(&nodes) < 1.1, "{}", copies(&nodes));
    // The second node to be tried at the head is one step behind the first.
    assert!(nodes[0].sent <= SIZE + LINK, "{}", nodes[0].sent);
    let crossed: u64 = nodes.iter().map(|node| node.from_other_sites).sum();
    assert!(crossed <= 3 * (SIZE + LINK), "{crossed}");
}

#[test]
fn without_the_relay_the_origin_sends_every_copy() {
    let mut nodes = grid(8);
    run(&mut nodes, Wishes { relay: false, ..RELAY });
    assert_eq!(nodes[0].sent, 8 * SIZE);
}

#[test]
fn torrents_go_in_waves_that_double() {
    let mut nodes = grid(24);
    run(&mut nodes, Wishes { prefer: Prefer::Bittorrent, ..RELAY });
    assert!(copies(&nodes) < 5.1, "{}", copies(&nodes));
}

#[test]
fn a_slow_or_dying_node_holds_up_nobody_wherever_it_sits() {
    let faults: [fn(&mut Node); 4] = [
        |node| (node.uplink, node.downlink) = (LINK / 5, LINK / 5),
        |node| node.uplink = LINK / 5,
        |node| node.downlink = LINK / 5,
        |node| node.dies_at = Some(256),
    ];
    for (kind, fault) in faults.into_iter().enumerate() {
        for odd in 1..=9 {
            let mut nodes = grid(9);
            fault(&mut nodes[odd]);
            run(&mut nodes, RELAY);
            nodes.remove(odd);
            assert!(copies(&nodes) < 1.6, "fault {kind} at node {odd}: {}", copies(&nodes));
        }
    }
}

fn route_of(crowd: &mut Crowd, index: usize, wishes: Wishes) -> (SeatId, Route) {
    let receiver = released(id(index), SiteId([0; 32]), wishes);
    (crowd.join(receiver, Instant::ORIGIN), route_in(crowd.take_news().pop().unwrap().1))
}

#[test]
fn several_holders_are_used_together_and_the_origin_last() {
    let mut crowd = Crowd::new(SIZE, id(0), SiteId([0; 32]), true);
    [1, 2].into_iter().for_each(|holder| crowd.add_holder(id(holder), None));
    let (seat, route) = route_of(&mut crowd, 3, RELAY);
    assert_eq!((route.way, route.sources), (Way::Torrent, vec![id(1), id(2)]));
    crowd.leave(seat, Instant::ORIGIN);

    for holder in [1, 2, 0] {
        let (seat, route) = route_of(&mut crowd, 3, Wishes { can_torrent: false, ..RELAY });
        assert_eq!((route.way, route.sources), (Way::Ftp, vec![id(holder)]));
        crowd.corrupt(seat, Instant::ORIGIN);
    }
}

#[test]
fn a_holder_that_has_lost_its_copy_no_longer_feeds_a_chain() {
    let mut crowd = Crowd::new(SIZE, id(0), SiteId([0; 32]), true);
    crowd.add_holder(id(1), None);
    let (first, route) = route_of(&mut crowd, 2, RELAY);
    assert_eq!(route.sources, [id(1)]);

    let receiver = released(id(1), SiteId([0; 32]), RELAY);
    let second = crowd.join(receiver, Instant::ORIGIN);
    let sources: Vec<_> =
        crowd.take_news().into_iter().map(|(seat, direction)| (seat, route_in(direction).sources)).collect();
    assert_eq!(sources, [(first, vec![id(0)]), (second, vec![id(2)])]);
}

fn join_for_swarm(crowd: &mut Crowd, index: usize) -> SeatId {
    let swarm_wish = Some(SwarmWish { has_scattered_pieces: false, has_company: false });
    crowd.join(Receiver { swarm_wish, ..released(id(index), SiteId([0; 32]), RELAY) }, Instant::ORIGIN)
}

#[test]
fn a_second_receiver_takes_the_first_into_a_swarm_and_starts_in_its_chain_if_hashing_takes_long() {
    for (size, routes) in [(SIZE, 1), (1 << 30, 2)] {
        let mut crowd = Crowd::new(size, id(0), SiteId([0; 32]), true);
        let first = join_for_swarm(&mut crowd, 1);
        assert!(!crowd.take_wish_for_hashes());
        let second = join_for_swarm(&mut crowd, 2);
        assert_eq!([(); 2].map(|()| crowd.take_wish_for_hashes()), [true, false]);
        assert_eq!(
            Vec::from_iter(crowd.take_news().into_iter().map(|(_, direction)| route_in(direction))).len(),
            routes
        );
        crowd.pieces_hashed(true, Instant::ORIGIN);
        assert_eq!(crowd.take_news(), [(first, Direction::EnterSwarm), (second, Direction::EnterSwarm)]);
        crowd.entered_swarm(second, Instant::ORIGIN);
        assert_eq!(crowd.take_news(), [(second, Direction::Meet(id(0)))]);
    }
}

#[test]
fn a_receiver_that_swarms_already_starts_a_swarm_alone_unless_only_one_task_reads_the_blob() {
    for (tasks, is_swarm) in [(1, false), (2, true)] {
        let terms = Terms::new(&crate::Policy::default(), SIZE, Some(tasks));
        let mut crowd = terms.new_crowd(id(0), SiteId([0; 32]));
        let wish = Some(SwarmWish { has_scattered_pieces: false, has_company: true });
        crowd.join(terms.receiver(id(1), SiteId([0; 32]), RELAY, wish, 0), Instant::ORIGIN);
        assert_eq!((crowd.take_wish_for_hashes(), crowd.take_news().is_empty()), (is_swarm, is_swarm));
    }
}

#[test]
fn receivers_form_a_chain_if_the_pieces_cannot_be_hashed() {
    let mut crowd = Crowd::new(SIZE, id(0), SiteId([0; 32]), true);
    let [_, second] = [1, 2].map(|index| join_for_swarm(&mut crowd, index));
    assert!(crowd.take_wish_for_hashes());
    crowd.pieces_hashed(false, Instant::ORIGIN);
    let (seat, direction) = crowd.take_news().pop().unwrap();
    assert_eq!((seat, route_in(direction).sources), (second, vec![id(1)]));
    assert!(!crowd.take_wish_for_hashes());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_receiver_that_lives_finishes(
        lives in prop::collection::vec((0..900u64, 1..4u64, 1..4u64, prop::option::weighted(0.3, 0..1200u64)), 1..8),
        prefer in prop::sample::select(vec![Prefer::Fastest, Prefer::Ftp, Prefer::Bittorrent]),
    ) {
        let mut nodes = grid(lives.len() as u8);
        for (node, (joins_at, up, down, dies_at)) in nodes[1..].iter_mut().zip(lives) {
            *node = Node { joins_at, uplink: LINK / up, downlink: LINK / down, dies_at, ..node.clone() };
        }
        run(&mut nodes, Wishes { prefer, ..RELAY });
        prop_assert!(nodes.iter().all(|node| node.dies_at.is_some() || node.received == SIZE));
    }
}
