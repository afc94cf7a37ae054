//! Messages made of frames, between versions that know different kinds.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_hostile::fuzz_decoder;
use troc_model::Text;
use troc_model::codec::{DecodeError, MAX_MESSAGE_BYTES};
use troc_model::internal::frames::{self, Kind, MAX_FRAMES, Writer};
use troc_model::internal::{Build, Capabilities, Capability, FailureKind};

const NAME: Kind = Kind::new(1);
const WORDS: Kind = Kind::new(2);
const LATER: Kind = Kind::new(300);

fn read(message: &[u8]) -> Result<(String, Option<Vec<Text>>), DecodeError> {
    frames::read(message, |frames| Ok((frames.require(NAME)?, frames.take(WORDS)?)))
}

fn refusal(writer: &mut Writer) -> String {
    read(&writer.finish()).unwrap_err().to_string()
}

#[test]
fn a_frame_is_its_kind_its_length_and_its_value() {
    let message = Writer::default().required(NAME, &"ab").optional(LATER, &7u8).finish();
    assert_eq!(message, [0x80, 1, 0, 0, 0, 3, 2, b'a', b'b', 1, 44, 0, 0, 0, 1, 7]);
}

#[test]
fn a_message_that_cannot_be_understood_is_refused_with_the_reason() {
    let unknown = refusal(Writer::default().required(NAME, &"a").required(LATER, &1u8));
    assert!(unknown.contains("required frame of kind 300 is unknown"), "{unknown}");
    assert!(refusal(Writer::default().optional(LATER, &1u8)).contains("no frame of kind 1"));
    assert!(refusal(Writer::default().required(NAME, &"a").optional(NAME, &"b")).contains("two frames"));

    let mut crowded = Writer::default();
    for number in 0..=MAX_FRAMES as u16 {
        crowded.optional(Kind::new(number), &"a");
    }
    assert!(refusal(&mut crowded).contains("more than 128 frames"));
}

#[test]
fn the_lists_of_all_frames_share_one_limit_on_memory() {
    let words = vec![Text::default(); 200_000];
    let message = Writer::default().required(NAME, &words).required(WORDS, &words).finish();
    let read_both = frames::read(&message, |frames| {
        assert_eq!(frames.require::<Vec<Text>>(NAME)?.len(), words.len());
        frames.require::<Vec<Text>>(WORDS)
    });
    assert!(read_both.unwrap_err().to_string().contains("a list is too long"));
}

#[test]
fn any_bytes_are_frames_or_an_error() {
    let valid = Writer::default().required(NAME, &"name").optional(WORDS, &vec![Text::from("a")]).finish();
    fuzz_decoder(&[valid], MAX_MESSAGE_BYTES, |bytes| read(bytes).is_ok());
}

#[test]
fn this_build_has_its_package_version_and_all_that_the_first_release_had() {
    assert_eq!(Build::CURRENT.version.to_string(), env!("CARGO_PKG_VERSION"));
    assert!(Build::CURRENT.lacks(Build::FIRST.capabilities).is_empty());
    let lacking = Build::FIRST.lacks(Capabilities::of(&[Capability::Checkpoints, Capability::Frames]));
    assert_eq!(lacking.iter().collect::<Vec<_>>(), [Capability::Frames]);
}

#[test]
fn a_failure_of_a_kind_that_only_a_later_version_knows_is_still_a_failure() {
    assert_eq!(FailureKind::named("out_of_memory"), FailureKind::OutOfMemory);
    assert_eq!(FailureKind::named("out_of_licences"), FailureKind::Other);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn unknown_optional_frames_change_nothing_wherever_they_are(
        name: String,
        unknown in prop::collection::btree_map(3..32_768u16, (any::<bool>(), any::<Vec<u8>>()), 0..8),
    ) {
        let mut writer = Writer::default();
        for (&number, (_, value)) in unknown.iter().filter(|(_, (is_before, _))| *is_before) {
            writer.optional(Kind::new(number), value);
        }
        writer.required(NAME, &name);
        for (&number, (_, value)) in unknown.iter().filter(|(_, (is_before, _))| !*is_before) {
            writer.optional(Kind::new(number), value);
        }
        prop_assert_eq!(read(&writer.finish()).unwrap(), (name, None));
    }
}
