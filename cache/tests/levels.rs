//! What stays in a cache and what goes.
#![cfg(test)]

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_cache::{Level, Levels, Limits, Refusal};
use troc_model::{BlobRef, Digest, Scope};

const MIB: u64 = 1 << 20;

fn blob(name: u8, size: u64) -> BlobRef {
    BlobRef { digest: Digest([name; 32]), size }
}

fn cache(max_bytes: u64, max_files: usize) -> Levels {
    Levels::new(Limits { max_bytes, max_files })
}

fn fetch(levels: &mut Levels, blob: BlobRef) {
    levels.pin(&[blob].into()).unwrap();
    levels.arrived(blob, &[Scope::Site]);
}

fn use_once(levels: &mut Levels, blob: BlobRef) {
    fetch(levels, blob);
    levels.unpin(&[blob].into());
}

fn names(levels: &Levels) -> Vec<u8> {
    levels.list().map(|listing| listing.blob.digest.0[0]).collect()
}

#[test]
fn the_least_recently_used_copy_goes_first() {
    for mut levels in [cache(6 * MIB, 100), cache(100 * MIB, 3)] {
        for name in [1, 1, 2, 3, 2, 4, 5] {
            use_once(&mut levels, blob(name, 2 * MIB));
        }
        assert_eq!(names(&levels), [2, 4, 5]);
    }
}

#[test]
fn pinned_and_owned_blobs_are_never_evicted() {
    let mut levels = cache(20, 0);
    levels.hold(blob(1, 1000));
    levels.arrived(blob(1, 1000), &[]);
    fetch(&mut levels, blob(2, 10));
    (3..9).for_each(|name| use_once(&mut levels, blob(name, 10)));
    let found: Vec<Level> = levels.list().map(|listing| listing.level).collect();
    assert_eq!((names(&levels), found), (vec![1, 2], vec![Level::Known, Level::Working]));
    levels.release(blob(1, 1000));
    assert_eq!(names(&levels), [2]);
}

#[test]
fn a_download_that_never_arrives_evicts_nothing() {
    let mut levels = cache(10, 10);
    use_once(&mut levels, blob(1, 10));
    levels.pin(&[blob(2, 10)].into()).unwrap();
    levels.unpin(&[blob(2, 10)].into());
    assert_eq!(names(&levels), [1]);
}

#[test]
fn a_working_set_is_pinned_whole_or_not_at_all() {
    let mut levels = cache(10, 10);
    fetch(&mut levels, blob(1, 6));
    assert_eq!(levels.pin(&[blob(2, 3), blob(3, 3)].into()), Err(Refusal::Full));
    assert_eq!(levels.usage().pinned, 6);
    assert_eq!(levels.pin(&[blob(1, 6), blob(2, 5)].into()), Err(Refusal::TooLarge { needed: 11, max: 10 }));
    assert_eq!(levels.pin(&[blob(1, 6), blob(2, 4)].into()), Ok(()));
}

#[test]
fn a_flood_of_small_files_spares_large_blobs_in_frequent_use() {
    let mut levels = cache(9 * MIB, 5);
    (0..2).for_each(|_| use_once(&mut levels, blob(0, 8 * MIB)));
    (1..200).for_each(|name| use_once(&mut levels, blob(name, MIB / 2)));
    assert_eq!(names(&levels), [0, 198, 199]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn the_limits_hold_and_nothing_in_use_is_dropped(steps in prop::collection::vec((0..5u8, 0..8u8, 0..8u8), 0..80)) {
        let sized = |name: u8| blob(name, u64::from(name) * MIB / 2);
        let mut levels = cache(6 * MIB, 3);
        let (mut pinned, mut held, mut on_disk) = (Vec::<BTreeSet<_>>::new(), Vec::new(), BTreeSet::new());
        for (step, one, other) in steps {
            let set = BTreeSet::from([sized(one), sized(other)]);
            match step {
                0 | 1 if levels.pin(&set).is_ok() => {
                    set.iter().for_each(|&blob| levels.arrived(blob, &[Scope::Site]));
                    on_disk.extend(&set);
                    pinned.push(set);
                }
                2 if !pinned.is_empty() => levels.unpin(&pinned.remove(usize::from(one) % pinned.len())),
                3 => {
                    let owned = blob(100 + one, MIB);
                    levels.hold(owned);
                    levels.arrived(owned, &[]);
                    on_disk.insert(owned);
                    held.push(owned);
                }
                4 if !held.is_empty() => levels.release(held.remove(0)),
                _ => {}
            }
            for (blob, _) in levels.take_dropped() {
                prop_assert!(on_disk.remove(&blob));
            }
            prop_assert!(pinned.iter().flatten().chain(&held).all(|blob| on_disk.contains(blob)));
            prop_assert!(levels.list().map(|listing| listing.blob).eq(on_disk.iter().copied()));
            let copies: u64 = levels.list().filter(|listing| !listing.owned).map(|listing| listing.blob.size).sum();
            prop_assert_eq!(levels.usage().copies, copies);
            prop_assert!(copies <= 6 * MIB && levels.evictable().count() <= 3);
        }
    }
}
