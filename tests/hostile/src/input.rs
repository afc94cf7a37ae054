//! Valid encodings, and damaged ones.

use std::collections::BTreeMap;
use std::iter::repeat_with;

use fastrand::Rng;
use serde::de::DeserializeOwned;
use troc_model::codec;

/// Where arithmetic overflows, and lengths within and past the limits.
const EDGES: [u64; 9] = [0, 1, 4096, 15 << 20, 250 << 20, 1 << 31, u32::MAX as u64, u64::MAX - 1, u64::MAX];

/// Valid encodings of a type, each of another length. They are found by decoding small numbers,
/// which make good tags and lengths, so they follow the type as it changes.
pub fn samples<T: DeserializeOwned>() -> Vec<Vec<u8>> {
    const ATTEMPTS: usize = 2000;
    const MOST: usize = 16;
    let mut rng = Rng::with_seed(1);
    let small = || [0, 0, 0, 0, 1, 1, 1, 2, 2, rng.u8(3..8)][rng.usize(..10)];
    let noise: Vec<u8> = repeat_with(small).take(2 * ATTEMPTS).collect();
    let found = noise.windows(ATTEMPTS).filter_map(|bytes| {
        let (_, used) = bincode::serde::decode_from_slice::<T, _>(bytes, bincode::config::standard()).ok()?;
        Some((used, bytes[..used].to_vec()))
    });
    let found: BTreeMap<_, _> = found.collect();
    assert!(!found.is_empty(), "found no encoding of {}", std::any::type_name::<T>());
    let step = found.len().div_ceil(MOST);
    found.into_values().rev().step_by(step).collect()
}

/// Puts a number in the place of the one that starts at `at`.
pub(crate) fn with_number(bytes: &[u8], at: usize, number: u64) -> Vec<u8> {
    let old = bincode::decode_from_slice::<u64, _>(&bytes[at..], bincode::config::standard());
    let rest = bytes.get(at + old.map_or(1, |(_, used)| used)..).unwrap_or_default();
    [&bytes[..at], &codec::encode(&number), rest].concat()
}

/// Makes one to three edits, most of which leave the rest in its place.
pub fn mutate(valid: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..[1, 1, 2, 3][rng.usize(..4)] {
        let at = rng.usize(..bytes.len().max(1));
        match rng.u8(..12) {
            _ if bytes.is_empty() => bytes.push(rng.u8(..)),
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.u8(..)),
            2 => _ = bytes.remove(at),
            3 => bytes[at] ^= 1 << rng.u8(..8),
            4..7 => bytes = with_number(&bytes, at, rng.u64(..8)),
            _ => bytes = with_number(&bytes, at, EDGES[rng.usize(..EDGES.len())]),
        }
    }
    bytes
}
