//! Frames, census answers, tokens and certificates from a peer that means harm.

use data_encoding::BASE64URL_NOPAD;
use futures::executor::block_on;
use troc_hostile::{fuzz_decoder, fuzz_type, mutate, peak_bytes, samples};
use troc_model::Digest;
use troc_model::codec::{self, MAX_MESSAGE_BYTES};

use crate::chain::Lineage;
use crate::streams::{put_frame, read_frame};
use crate::{Contact, Credentials, Key, Pass, Token};

fn read(mut stream: &[u8]) -> std::io::Result<Vec<u8>> {
    block_on(read_frame(&mut stream, MAX_MESSAGE_BYTES))
}

fn framed(message: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    put_frame(&mut stream, message);
    stream
}

#[test]
fn a_frame_takes_memory_only_as_its_bytes_arrive() {
    fuzz_decoder(&[framed(b""), framed(&[7; 300])], MAX_MESSAGE_BYTES, |stream| read(stream).is_ok());
    let largest = framed(&vec![7; MAX_MESSAGE_BYTES]);
    let (peak, cut) = peak_bytes(|| read(&largest[..100]));
    assert!(cut.is_err() && peak < 32 << 10, "{peak}");
    let (peak, whole) = peak_bytes(|| read(&largest));
    assert!(whole.unwrap() == largest[4..] && peak < 2 * MAX_MESSAGE_BYTES, "{peak}");
    assert!(read(&framed(&largest)).unwrap_err().to_string().contains("over the limit"));
}

#[test]
fn a_value_from_a_stranger_is_refused_by_its_length_alone() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let stream = framed(&codec::encode(&"x".repeat(1 << 20)));
    let (peak, value) = peak_bytes(|| runtime.block_on(crate::streams::receive::<String>(&mut &stream[..])));
    assert!(value.is_err() && peak < 32 << 10, "{peak}");
}

#[test]
fn any_bytes_are_a_census_answer_or_an_error() {
    fuzz_type::<Vec<Contact>>(MAX_MESSAGE_BYTES);
}

/// Anyone can compute a token's checksum, so it keeps nothing from the decoder.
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
    let (guest, node) = (Credentials::alone(Key::generate()), Key::generate().node_id());
    let mut site = founder.passes[0].site().clone();
    site.id = guest.site();
    let pass = founder.passes[0].extended(site, &founder.lineage, &founder.node_key);
    let valid = (guest.lineage.extended(node, &guest.node_key), pass);
    let proves =
        |(lineage, pass): &(Lineage, Pass)| lineage.verify(node).and_then(|()| pass.verify(guest.site()));
    assert_eq!(proves(&valid), Ok(()));

    let (bytes, mut rng) = (codec::encode(&valid), fastrand::Rng::with_seed(1));
    let mutants = std::iter::repeat_with(|| mutate(&bytes, &mut rng)).take(10_000);
    let changed = mutants.filter_map(|bytes| codec::decode(&bytes).ok()).filter(|changed| *changed != valid);
    let refused = changed.take(100).inspect(|changed| assert!(proves(changed).is_err(), "{changed:?}"));
    assert_eq!(refused.count(), 100);
}
