//! What a disk has room for, who waits, and which copies give way.
#![cfg(test)]

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_cache::internal::{NoDisk, NoRoom, Space, Ticket};
use troc_cache::{Levels, Limits};
use troc_model::internal::DiskOfRuns;
use troc_model::{BlobRef, Digest, Scope};

const MIB: u64 = 1 << 20;
const RESERVE: u64 = 56 * MIB;
/// The reserve, with the margin that is kept above it.
const FLOOR: u64 = 64 * MIB;

fn blobs(name: u8, mebibytes: u64) -> BTreeSet<BlobRef> {
    [BlobRef { digest: Digest([name; 32]), size: mebibytes * MIB }].into()
}

/// A disk that holds a cache and nothing else. Blobs arrive as soon as they are pinned.
struct Disk {
    size: u64,
    levels: Levels,
    space: Space,
}

impl Disk {
    fn new(disk_mebibytes: u64, cache_mebibytes: u64) -> Self {
        let mut space = Space::default();
        space.set_reserve(RESERVE);
        let levels = Levels::new(Limits { max_bytes: cache_mebibytes * MIB, max_files: 1000 });
        Self { size: disk_mebibytes * MIB, levels, space }
    }

    fn free(&self) -> u64 {
        self.size - self.levels.usage().copies - self.levels.usage().owned
    }

    fn try_pin(&mut self, ticket: Ticket, blobs: &BTreeSet<BlobRef>) -> Result<(), NoRoom> {
        let free = self.free();
        self.space.pin(ticket, blobs, &mut self.levels, free)?;
        let missing = blobs.iter().filter(|&&blob| !self.levels.contains(blob));
        let missing_bytes: u64 = missing.map(|blob| blob.size).sum();
        assert!(
            self.free() >= missing_bytes + FLOOR || missing_bytes == 0,
            "a download would take the reserve"
        );
        blobs.iter().for_each(|&blob| self.levels.arrived(blob, &[Scope::Site]));
        Ok(())
    }

    fn request(&mut self, blobs: &BTreeSet<BlobRef>) -> (Ticket, Result<(), NoRoom>) {
        let ticket = self.space.new_request();
        (ticket, self.try_pin(ticket, blobs))
    }

    fn pin(&mut self, blobs: &BTreeSet<BlobRef>) -> Ticket {
        let (ticket, answer) = self.request(blobs);
        assert_eq!(answer, Ok(()));
        ticket
    }

    fn unpin(&mut self, ticket: Ticket, blobs: &BTreeSet<BlobRef>) {
        self.space.end_request(ticket);
        self.levels.unpin(blobs);
    }
}

#[test]
fn copies_give_way_to_the_reserve() {
    let mut disk = Disk::new(300, 20_000);
    for name in 0..10 {
        let ticket = disk.pin(&blobs(name, 40));
        disk.unpin(ticket, &blobs(name, 40));
        assert_eq!(disk.space.spare_bytes(&disk.levels, disk.free()), 300 * MIB - FLOOR);
    }
    let kept: Vec<u8> = disk.levels.list().map(|listing| listing.blob.digest.0[0]).collect();
    assert_eq!(kept, [5, 6, 7, 8, 9]);
}

#[test]
fn a_request_that_fits_overtakes_one_that_waits_but_cannot_starve_it() {
    let mut disk = Disk::new(10_000, 100);
    let running = disk.pin(&blobs(1, 60));
    let (large, answer) = disk.request(&blobs(2, 90));
    assert_eq!(answer, Err(NoRoom::NotYet));
    let small = disk.pin(&blobs(3, 20));
    let same_as_running = disk.pin(&blobs(1, 60));
    disk.unpin(same_as_running, &blobs(1, 60));

    disk.unpin(running, &blobs(1, 60));
    assert_eq!(disk.try_pin(large, &blobs(2, 90)), Err(NoRoom::NotYet));
    let (late, answer) = disk.request(&blobs(4, 5));
    assert_eq!(answer, Err(NoRoom::NotYet), "only an overtaker keeps the large request out");
    disk.unpin(small, &blobs(3, 20));
    assert_eq!(disk.try_pin(large, &blobs(2, 90)), Ok(()));
    assert_eq!(disk.try_pin(late, &blobs(4, 5)), Ok(()));
}

#[test]
fn inputs_wait_for_disk_only_if_the_node_will_get_enough_back() {
    let mut disk = Disk::new(264, 20_000);
    disk.space.set_runs(DiskOfRuns { written_bytes: 0, promised_bytes: 150 * MIB });
    assert_eq!(disk.request(&blobs(1, 200)).1, Err(NoRoom::NotYet));
    let too_large = NoDisk { needed_bytes: 201 * MIB, room_bytes: 50 * MIB };
    assert_eq!(disk.request(&blobs(2, 201)).1, Err(NoRoom::OnDisk(too_large)));
    disk.pin(&blobs(3, 50));
}

#[test]
fn a_result_that_does_not_fit_holds_up_nothing() {
    let mut disk = Disk::new(200, 20_000);
    let (large, small) = (blobs(1, 400), blobs(2, 100));
    large.iter().chain(&small).for_each(|&blob| disk.levels.hold(blob));
    let lack = NoDisk { needed_bytes: 400 * MIB, room_bytes: 136 * MIB };
    assert_eq!(disk.request(&large).1, Err(NoRoom::OnDisk(lack)));
    disk.pin(&small);
    disk.pin(&blobs(3, 36));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// `Disk::try_pin` checks the reserve at every grant.
    #[test]
    fn the_reserve_is_kept_and_every_request_is_granted_in_the_end(
        steps in prop::collection::vec((prop::collection::btree_set(0u8..12, 1..3), any::<bool>()), 1..60),
        cache_mebibytes in 120u64..400,
    ) {
        let mut disk = Disk::new(264, cache_mebibytes);
        let mut pinned = Vec::new();
        let mut waiting = Vec::new();
        let mut steps = steps.into_iter();
        loop {
            let step = steps.next();
            if let Some((names, _)) = &step {
                let wanted: BTreeSet<BlobRef> = names.iter().flat_map(|&name| blobs(name, 5 * u64::from(name))).collect();
                waiting.push((disk.space.new_request(), wanted));
            }
            for (ticket, wanted) in std::mem::take(&mut waiting) {
                match disk.try_pin(ticket, &wanted) {
                    Ok(()) => pinned.push((ticket, wanted)),
                    Err(NoRoom::NotYet) => waiting.push((ticket, wanted)),
                    Err(refusal) => panic!("{refusal:?}"),
                }
            }
            prop_assert!(waiting.is_empty() || !pinned.is_empty(), "a request waits for nothing");
            match step {
                None if pinned.is_empty() => break,
                Some((_, false)) => {}
                None | Some((_, true)) => {
                    let (ticket, unpinned) = pinned.remove(0);
                    disk.unpin(ticket, &unpinned);
                }
            }
        }
    }
}
