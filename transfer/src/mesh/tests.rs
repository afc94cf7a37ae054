//! One mesh, and neighbours that the tests play. The simulator runs whole swarms.

use proptest::prelude::*;
use troc_model::Digest;

use super::*;

const ID: TorrentId = TorrentId(Digest([1; 32]));
const NEAR: Duration = Duration::from_millis(1);
const FAR: Duration = Duration::from_millis(40);

fn layout() -> Layout {
    Layout::of(4 << 20).unwrap()
}

struct Bench {
    mesh: Mesh,
    now: Instant,
}

impl Bench {
    /// A mesh with these pieces, and for each round trip a neighbour with none. Links are numbered from 0.
    fn new(have: PieceSet, round_trips: &[Duration]) -> Self {
        let mut bench = Self { mesh: Mesh::new(1), now: Instant::ORIGIN };
        bench.mesh.add_torrent(ID, layout(), have, bench.now);
        for (link, &round_trip) in (0..).zip(round_trips) {
            bench.mesh.add_link(link, bench.now);
            bench.now += round_trip;
            bench.mesh.on_probe(link, Probe::Pong, bench.now);
            assert!(bench.mesh.meet(link, ID));
        }
        bench.mesh.take_actions();
        bench
    }

    fn receiver(round_trips: &[Duration]) -> Self {
        let mut bench = Self::new(PieceSet::empty(layout()), round_trips);
        for link in 0..round_trips.len() as LinkId {
            bench.say(link, Message::Bitfield(Vec::new()));
        }
        bench
    }

    fn sent(&mut self) -> Vec<(LinkId, Message)> {
        let message = |action| match action {
            Action::Send(link, _, message) => Some((link, message)),
            _ => None,
        };
        self.mesh.take_actions().into_iter().filter_map(message).collect()
    }

    fn say(&mut self, link: LinkId, message: Message) -> Vec<(LinkId, Message)> {
        self.mesh.on_message(link, ID, message, self.now);
        self.sent()
    }

    fn answer_to_offer(&mut self, link: LinkId, pieces: &[u32]) -> Message {
        self.say(link, Message::Offer(pieces.into())).pop().unwrap().1
    }

    fn wait(&mut self, time: Duration) -> Vec<(LinkId, Message)> {
        let end = self.now + time;
        while self.now < end {
            self.now += MESH_TICK;
            self.mesh.tick(self.now);
        }
        self.sent()
    }
}

#[test]
fn pieces_follow_from_the_size_and_cover_the_blob() {
    for (size, piece_bytes) in
        [(1, 64 << 10), (16 << 20, 64 << 10), (64 << 20, 256 << 10), (1 << 30, 1 << 20), (1 << 40, 32 << 20)]
    {
        assert_eq!(Layout::of(size).unwrap().piece_bytes(), piece_bytes, "{size}");
    }
    assert_eq!([0, (1 << 40) + 1, u64::MAX].map(Layout::of), [None; 3]);
    let layout = Layout::of((64 << 10) + 5).unwrap();
    assert_eq!([0, 1, 2].map(|piece| layout.bytes_of(piece)), [64 << 10, 5, 0]);
    let last = PieceSet::of(layout, [1, 2]);
    assert_eq!((last.bytes(layout), last.leading_bytes(layout), last.to_bitfield()), (5, 0, vec![0x40]));
    assert_eq!(PieceSet::full(layout).leading_bytes(layout), (64 << 10) + 5);
}

#[test]
fn an_origin_sends_every_piece_once_before_it_sends_any_twice() {
    let mut bench = Bench::new(PieceSet::full(layout()), &[NEAR; 3]);
    let mut offers: VecDeque<_> =
        (0..3).flat_map(|link| bench.say(link, Message::Bitfield(Vec::new()))).collect();
    let mut sent = PieceSet::empty(layout());
    while !sent.is_full() {
        let (link, Message::Offer(pieces)) = offers.pop_front().unwrap() else { continue };
        assert!(sent.insert(pieces[0]), "{pieces:?}");
        offers.extend(bench.say(link, Message::Request(pieces[0])));
        bench.now += MESH_TICK;
        offers.extend(bench.say(link, Message::Have(pieces[0])));
    }
}

#[test]
fn a_piece_is_requested_once_and_the_others_are_told() {
    let mut bench = Bench::receiver(&[NEAR; 2]);
    assert_eq!(bench.answer_to_offer(0, &[7]), Message::Request(7));
    assert_eq!(bench.wait(MESH_TICK), [(1, Message::Unwanted(vec![7]))]);
    assert_eq!(bench.answer_to_offer(1, &[7]), Message::Decline);
    assert_eq!(bench.answer_to_offer(1, &[7, 9000, 8]), Message::Request(8));
    assert!(bench.mesh.expects(0, ID, 7) && !bench.mesh.expects(1, ID, 7));
}

#[test]
fn a_full_receiver_turns_offers_away_until_a_piece_has_arrived() {
    let mut bench = Bench::receiver(&[NEAR; 2]);
    let taken = (0..layout().count())
        .take_while(|&piece| bench.answer_to_offer(0, &[piece]) != Message::Busy)
        .count();
    assert!((2..16).contains(&taken), "{taken}");
    for piece in 0..2 {
        bench.mesh.on_piece(0, ID, piece, bench.now);
    }
    assert!(bench.sent().contains(&(0, Message::Ready)));
}

#[test]
fn a_far_neighbour_is_left_only_the_pieces_that_no_near_one_has_or_passes_on() {
    let mut bench = Bench::receiver(&[NEAR, FAR]);
    bench.say(0, Message::Unwanted(vec![3]));
    assert_eq!(bench.answer_to_offer(1, &[3]), Message::Decline);
    // The near neighbour hears of a far piece at once, and not at the next tick.
    assert_eq!(
        bench.say(1, Message::Offer(vec![3, 4])),
        [(0, Message::Unwanted(vec![4])), (1, Message::Request(4))]
    );
    bench.mesh.on_piece(1, ID, 4, bench.now);

    let only_the_fourth = Message::Bitfield(PieceSet::of(layout(), [4]).to_bitfield());
    assert!(bench.wait(Duration::from_secs(2)).contains(&(1, only_the_fourth)));
    assert_eq!(bench.answer_to_offer(1, &[3]), Message::Request(3));
}

#[test]
fn a_piece_that_does_not_come_is_wanted_from_others_and_its_sender_gets_no_further_request() {
    let mut bench = Bench::receiver(&[NEAR; 2]);
    assert_eq!(bench.answer_to_offer(0, &[7]), Message::Request(7));
    bench.wait(Duration::from_secs(5));
    assert_eq!(bench.answer_to_offer(0, &[8]), Message::Busy);
    assert_eq!(bench.answer_to_offer(1, &[7]), Message::Request(7));
}

#[test]
fn a_lost_link_is_reported_and_its_pieces_are_wanted_again_at_once() {
    let mut bench = Bench::receiver(&[NEAR; 2]);
    assert_eq!(bench.answer_to_offer(0, &[7]), Message::Request(7));
    bench.mesh.remove_link(0, bench.now);
    assert_eq!(bench.mesh.take_actions(), [Action::Report(0, ID, None)]);
    assert_eq!(bench.answer_to_offer(1, &[7]), Message::Request(7));
}

#[test]
fn a_node_takes_no_more_neighbours_than_its_bound() {
    let mut bench = Bench::receiver(&[NEAR; MAX_NEIGHBOURS]);
    bench.mesh.add_link(99, bench.now);
    assert!(!bench.mesh.meet(99, ID));
}

fn any_message() -> impl Strategy<Value = Message> {
    let piece = || prop_oneof![8 => 0_u32..8, 1 => any::<u32>()];
    let pieces = || prop::collection::vec(piece(), 0..4);
    prop_oneof![
        prop::collection::vec(any::<u8>(), 0..12).prop_map(Message::Bitfield),
        pieces().prop_map(Message::Unwanted),
        pieces().prop_map(Message::Offer),
        piece().prop_map(Message::Request),
        piece().prop_map(Message::Have),
        prop::sample::select(vec![
            Message::Decline,
            Message::Busy,
            Message::Ready,
            Message::Complete,
            Message::Leave
        ]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_neighbours_say_a_node_sends_only_what_it_has_and_keeps_only_what_it_requested(
        events in prop::collection::vec((0_u64..3, any_message(), 0_u32..8, 0_u8..8), 0..200),
    ) {
        let mut bench = Bench::new(PieceSet::of(layout(), [1, 2, 3]), &[NEAR, NEAR, FAR]);
        let mut requested = vec![1, 2, 3];
        for (link, message, piece, twist) in events {
            bench.mesh.on_message(link, ID, message, bench.now);
            match twist {
                0 => bench.mesh.on_probe(link, Probe::Ping(Some(Duration::MAX)), bench.now),
                1 => _ = bench.mesh.meet(link, ID),
                2 => {
                    bench.now += Duration::from_secs(piece.into());
                    bench.mesh.tick(bench.now);
                }
                _ => bench.mesh.on_piece(link, ID, piece, bench.now),
            }
            for action in bench.mesh.take_actions() {
                match action {
                    Action::Send(_, _, Message::Request(piece)) => requested.push(piece),
                    Action::Upload(_, _, piece) => prop_assert!(bench.mesh.pieces(ID).unwrap().contains(piece)),
                    _ => {}
                }
            }
            prop_assert!(bench.mesh.pieces(ID).unwrap().iter().all(|piece| requested.contains(&piece)));
        }
    }
}
