//! Feeding a decoder, and holding it to its bound on memory.

use std::iter::repeat_with;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troc_model::codec;

use crate::input::{mutate, samples, with_number};

const ARBITRARY: usize = 500;
const MUTATIONS: usize = 2000;

/// The most that decoding so many bytes may allocate at once. An empty item takes a byte or three
/// on the wire and dozens in memory, and a list that grows is there twice.
fn bound(input_bytes: usize) -> usize {
    ((32 << 10) + 128 * input_bytes).min(input_bytes + (24 << 20))
}

/// The most bytes that some work has allocated at once on this thread, and what it gave.
pub fn peak_bytes<T>(work: impl FnOnce() -> T) -> (usize, T) {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    (peak as usize, result.expect("the work has run"))
}

/// Feeds a decoder arbitrary bytes, mutations of valid encodings, huge lengths at each place in
/// them, and floods of up to `max_bytes`. It must not panic, and may allocate 32 KiB and 128 times
/// its input, but never 24 MiB more than its input. `decode` says whether it accepts the bytes.
pub fn fuzz_decoder(valid: &[Vec<u8>], max_bytes: usize, decode: impl Fn(&[u8]) -> bool) {
    let feed = |bytes: &[u8]| {
        let (peak, accepted) = peak_bytes(|| catch_unwind(AssertUnwindSafe(|| decode(bytes))));
        let (len, start) = (bytes.len(), &bytes[..bytes.len().min(600)]);
        assert!(peak <= bound(len), "{len} bytes take {peak} of memory: {start:?}");
        accepted.unwrap_or_else(|_| panic!("{len} bytes cause a panic: {start:?}"))
    };
    assert!(valid.iter().all(|bytes| feed(bytes)), "a valid encoding is refused");

    let mut rng = Rng::with_seed(1);
    for _ in 0..ARBITRARY {
        let len = rng.usize(..300);
        feed(&repeat_with(|| rng.u8(..)).take(len).collect::<Vec<_>>());
    }
    let mutants = valid.iter().cycle().take(MUTATIONS).map(|bytes| mutate(bytes, &mut rng));
    let accepted = mutants.filter(|bytes| feed(bytes)).count();
    assert!((1..MUTATIONS).contains(&accepted), "{accepted} of {MUTATIONS} mutations are accepted");

    // Zeros are the shortest items of nearly any list.
    let mut flood = vec![0; max_bytes];
    for bytes in valid {
        for at in (0..bytes.len()).filter(|&at| could_be_length(bytes, at, &decode)) {
            for length in [15 << 20, 250 << 20, u64::MAX] {
                feed(&with_number(bytes, at, length));
            }
            for (items, size) in [(300, max_bytes.min(4096)), (3 << 20, max_bytes)] {
                let start = with_number(&bytes[..at], at, items);
                flood[..start.len()].copy_from_slice(&start);
                feed(&flood[..size]);
                flood[..start.len()].fill(0);
            }
        }
    }
}

/// Most places are within ids, where any byte will do.
fn could_be_length(valid: &[u8], at: usize, decode: impl Fn(&[u8]) -> bool) -> bool {
    let mut changed = valid.to_vec();
    changed[at] ^= 0x40;
    !decode(&changed)
}

/// [`fuzz_decoder`] for a type of the codec. Whatever is accepted must survive another encoding.
pub fn fuzz_type<T: Serialize + DeserializeOwned>(max_bytes: usize) {
    let valid = samples::<T>();
    fuzz_decoder(&valid, max_bytes, |bytes| codec::decode::<T>(bytes).is_ok());
    let again = |bytes: &[u8]| codec::decode::<T>(bytes).ok().map(|value| codec::encode(&value));
    let mut rng = Rng::with_seed(2);
    for bytes in valid.iter().cycle().take(200).filter_map(|bytes| again(&mutate(bytes, &mut rng))) {
        assert_eq!(again(&bytes).as_ref(), Some(&bytes));
    }
}
