//! Messages, tokens and certificates from a peer that means harm.

use data_encoding::BASE64URL_NOPAD;
use futures::executor::block_on;
use troc_hostile::{fuzz_decoder, fuzz_type, mutate, peak_bytes, samples};
use troc_model::Digest;
use troc_model::codec::{self, MAX_MESSAGE_BYTES};
use troc_model::internal::Build;
use troc_model::internal::frames::{Kind, Writer};

use crate::certificates::NodeChain;
use crate::streams::{MAX_REQUEST_BYTES, ReceiveError, put_message, read_message};
use crate::wire::{
    AddressReport, ChannelVersion, Greeting, Hello, JoinAnswer, JoinRequest, NatRequest, Neighbour, Sighting,
    Tags, TwinRequest,
};
use crate::{Credentials, Key, Pass, Token};

fn read(mut stream: &[u8]) -> Result<Vec<u8>, ReceiveError> {
    block_on(read_message(&mut stream, MAX_MESSAGE_BYTES))
}

fn with_length(message: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    put_message(&mut stream, message);
    stream
}

#[test]
fn a_message_takes_memory_only_as_its_bytes_arrive() {
    fuzz_decoder(&[with_length(b""), with_length(&[7; 300])], MAX_MESSAGE_BYTES, |stream| {
        read(stream).is_ok()
    });
    let largest = with_length(&vec![7; MAX_MESSAGE_BYTES]);
    let (peak, cut) = peak_bytes(|| read(&largest[..100]));
    assert!(cut.is_err() && peak < 32 << 10, "{peak}");
    let (peak, whole) = peak_bytes(|| read(&largest));
    assert!(whole.unwrap() == largest[4..] && peak < 2 * MAX_MESSAGE_BYTES, "{peak}");
    assert!(read(&with_length(&largest)).unwrap_err().to_string().contains("over the limit"));
}

#[test]
fn a_value_from_an_unproven_peer_is_refused_by_its_length_alone() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let stream = with_length(&codec::encode(&"x".repeat(1 << 20)));
    let (peak, value) = peak_bytes(|| runtime.block_on(crate::streams::receive::<String>(&mut &stream[..])));
    assert!(value.is_err() && peak < 32 << 10, "{peak}");
}

#[test]
fn any_bytes_are_a_greeting_of_channel_1_or_an_error() {
    fuzz_type::<Tags>(MAX_MESSAGE_BYTES);
    fuzz_type::<Hello>(MAX_MESSAGE_BYTES);
}

#[test]
fn any_bytes_are_a_greeting_of_channel_2_or_an_error() {
    let mut valid = Vec::new();
    for hello in samples::<Hello>().iter().step_by(4) {
        let greeting = Greeting {
            build: Build::CURRENT,
            hello: codec::decode(hello).unwrap(),
            sightings: Vec::new(),
            records: None,
        };
        valid.push(greeting.encode(ChannelVersion::Two));
    }
    let later_frame = Writer::default().optional(Kind::new(900), &"from a later version").finish();
    valid.push([later_frame, valid[0].clone()].concat());
    fuzz_decoder(&valid, MAX_REQUEST_BYTES, |bytes| Greeting::decode(bytes, ChannelVersion::Two).is_ok());
}

#[test]
fn any_bytes_are_a_join_request_an_answer_or_an_error() {
    fuzz_type::<JoinRequest>(MAX_MESSAGE_BYTES);
    fuzz_type::<JoinAnswer>(MAX_MESSAGE_BYTES);
}

#[test]
fn any_bytes_are_a_nat_request_an_answer_or_an_error() {
    fuzz_type::<NatRequest>(MAX_REQUEST_BYTES);
    fuzz_type::<AddressReport>(MAX_REQUEST_BYTES);
}

#[test]
fn any_bytes_are_a_message_about_twins_or_an_error() {
    fuzz_type::<Vec<Sighting>>(MAX_REQUEST_BYTES);
    fuzz_type::<TwinRequest>(MAX_REQUEST_BYTES);
}

#[test]
fn any_bytes_are_a_census_answer_or_an_error() {
    fuzz_type::<Vec<Neighbour>>(MAX_MESSAGE_BYTES);
}

/// Anyone can compute a token's checksum, so the checksum does not protect the decoder.
#[test]
fn any_text_is_a_token_or_an_error() {
    let text =
        |body: &[u8]| format!("troc1-{}", BASE64URL_NOPAD.encode(&[&Digest::of(body).0[..4], body].concat()));
    let bodies = samples::<Token>();
    fuzz_decoder(&bodies, 700, |body| text(body).parse::<Token>().is_ok());
    let parses = |bytes: &[u8]| String::from_utf8_lossy(bytes).parse::<Token>().is_ok();
    fuzz_decoder(&[text(&bodies[0]).into_bytes()], 700, parses);

    let huge = text(&vec![0; 1 << 20]);
    let (peak, token) = peak_bytes(|| huge.parse::<Token>());
    assert!(token.is_err() && peak < 2 * huge.len(), "{peak}");
}

#[test]
fn no_changed_certificate_proves_a_membership() {
    let founder = Credentials::alone(Key::generate()).create_grid("lab", None).unwrap();
    let guest = Credentials::alone(Key::generate());
    let node = Key::generate().node_id();
    let mut site = founder.passes[0].site().clone();
    site.id = guest.site();
    let pass = founder.passes[0].extended(site, &founder.node_chain, &founder.node_key);
    let valid = (guest.node_chain.extended(node, None, &guest.node_key), pass);
    let proves = |(node_chain, pass): &(NodeChain, Pass)| {
        node_chain.verify(node).and_then(|()| pass.verify(guest.site()))
    };
    assert_eq!(proves(&valid), Ok(()));

    let bytes = codec::encode(&valid);
    let mut rng = fastrand::Rng::with_seed(1);
    let mutants = std::iter::repeat_with(|| mutate(&bytes, &mut rng)).take(10_000);
    let changed = mutants.filter_map(|bytes| codec::decode(&bytes).ok()).filter(|changed| *changed != valid);
    let changed: Vec<(NodeChain, Pass)> = changed.take(100).collect();
    assert_eq!(changed.len(), 100);
    for certificates in &changed {
        assert!(proves(certificates).is_err(), "{certificates:?}");
    }
}
