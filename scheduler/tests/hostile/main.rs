//! Owners, suppliers and site mates that mean harm.
#![cfg(test)]

mod skirmish;

use std::collections::BTreeSet;

use troc_hostile::{fuzz_decoder, fuzz_type};
use troc_model::codec::{self, MAX_MESSAGE_BYTES};
use troc_scheduler::Message;

use crate::skirmish::{Skirmish, body};

/// The tags of the machine that a message is for, and of what it says.
fn kind(message: &[u8]) -> &[u8] {
    body(message).chunks(2).next().unwrap()
}

#[test]
fn any_bytes_are_a_message_or_an_error() {
    fuzz_type::<Message>(MAX_MESSAGE_BYTES);

    let mut real: Vec<Vec<u8>> = (0..4).flat_map(|seed| Skirmish::run(seed, 0.0).said).collect();
    real.sort_by_key(|message| std::cmp::Reverse(message.len()));
    let mut kinds = BTreeSet::new();
    real.retain(|message| kinds.insert(kind(message).to_vec()));
    assert!(kinds.len() >= 10, "{kinds:?}");
    fuzz_decoder(&real, MAX_MESSAGE_BYTES, |bytes| codec::decode::<Message>(bytes).is_ok());
}

/// The skirmish checks each step. The dev profile makes an overflow a panic.
#[test]
fn forged_messages_cause_no_panic_and_bounded_work_in_mid_job() {
    let seeds = std::env::var("TROC_HOSTILE_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let (mut forged, mut stored) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let skirmish = Skirmish::run(seed, [0.1, 0.5, 0.9][seed as usize % 3]);
        (forged, stored) = (forged + skirmish.forged, stored + skirmish.stored.len() as u64);
    }
    println!("{forged} forged messages were taken, and {stored} results stored");
    assert!(forged > 20 * seeds && stored > 10 * seeds);
}
