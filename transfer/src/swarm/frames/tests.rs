use std::time::Duration;

use proptest::prelude::*;
use troc_hostile::golden::Golden;
use troc_hostile::{fuzz_decoder, fuzz_type};
use troc_model::Digest;

use super::*;

fn samples() -> Vec<(&'static str, Frame)> {
    let piece = |is_packed| Frame::Piece { piece: 300, bytes: Bytes::from_static(b"bytes"), is_packed };
    let blob = BlobRef { digest: Digest([0xb1; 32]), size: 70_000 };
    let mut frames = vec![
        ("about", Frame::About(TorrentId(Digest([0x70; 32])))),
        ("open", Frame::Open(blob, Claim::Site)),
        ("ping", Frame::Probe(Probe::Ping(Some(Duration::from_millis(40))))),
        ("pong", Frame::Probe(Probe::Pong)),
        ("piece", piece(false)),
        ("packed-piece", piece(true)),
        ("keep-alive", Frame::Skipped),
    ];
    let messages = [
        ("bitfield", Message::Bitfield(vec![0xa0, 1])),
        ("unwanted", Message::Unwanted(vec![1, 300])),
        ("offer", Message::Offer(vec![300, 1])),
        ("request", Message::Request(300)),
        ("decline", Message::Decline),
        ("busy", Message::Busy),
        ("ready", Message::Ready),
        ("have", Message::Have(300)),
        ("complete", Message::Complete),
        ("leave", Message::Leave),
    ];
    frames.extend(messages.map(|(name, message)| (name, Frame::Message(message))));
    frames
}

fn encoded(frame: Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

#[test]
fn every_frame_has_its_released_bytes_and_is_read_back() {
    let mut golden = Golden::open("tests/golden/swarm-frames.txt");
    for (name, frame) in samples() {
        let bytes = encoded(frame.clone());
        golden.check_bytes(name, &bytes);
        assert_eq!(bytes[..PREFIX_BYTES], ((bytes.len() - PREFIX_BYTES) as u32).to_be_bytes());
        assert_eq!(Frame::decode(&bytes.into()).unwrap(), frame);
    }
}

#[test]
fn any_bytes_are_a_frame_or_an_error() {
    let valid: Vec<Vec<u8>> = samples().into_iter().map(|(_, frame)| encoded(frame)).collect();
    fuzz_decoder(&valid, MAX_MESSAGE_BYTES, |bytes| Frame::decode(&Bytes::copy_from_slice(bytes)).is_ok());
    fuzz_type::<Extension>(MAX_MESSAGE_BYTES);
}

#[test]
fn an_unknown_extension_is_skipped_however_deeply_it_nests() {
    let mut frame = Vec::new();
    put_extension(&mut frame, 77, &[&[b'l'; 100_000]]);
    assert_eq!(Frame::decode(&frame.into()).unwrap(), Frame::Skipped);
}

#[test]
fn the_longest_message_is_within_the_limit() {
    let every_piece = Frame::Message(Message::Unwanted((0..MAX_PIECES as u32).collect()));
    assert!(encoded(every_piece).len() <= MAX_MESSAGE_BYTES);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// These get past the check of the length, which stops most random bytes.
    #[test]
    fn a_frame_of_the_right_length_and_any_content_is_read_as_it_would_be_written(
        kind in 0_u8..24,
        payload in prop::collection::vec(prop_oneof![0_u8..8, any::<u8>()], 0..40),
    ) {
        let bytes = [&(payload.len() as u32 + 1).to_be_bytes()[..], &[kind], &payload].concat();
        if let Ok(frame) = Frame::decode(&bytes.into()) {
            prop_assert_eq!(Frame::decode(&encoded(frame.clone()).into()).unwrap(), frame);
        }
    }
}
