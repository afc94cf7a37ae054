//! Sums of the blobs that a node has fetched or found in its cache, by their *band* (a range of sizes) and by how they
//! came.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use troc_model::BlobRef;

use crate::{DataManager, Protocol};

/// Smaller blobs are all in the first band of sizes.
const SECOND_BAND_BYTES: u64 = 64 << 10;
/// From this size on, each band ends at twice its start.
const THIRD_BAND_BYTES: u64 = 1 << 20;

/// Blobs that are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlobClass {
    /// Whether the blobs are results or checkpoints, which no policy applies to.
    pub is_result: bool,
    /// The least size of the blobs' band.
    pub least_bytes: u64,
    /// The protocol by which the last byte came. There is none for a blob that was in the cache.
    pub protocol: Option<Protocol>,
}

/// What the blobs of one class come to.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlobTotal {
    /// How many they are.
    pub blobs: u64,
    /// Their sizes.
    pub bytes: u64,
    /// The times from getting a source to the last byte.
    pub time: Duration,
}

/// The least size in the next band after the one that starts at `least_bytes`.
pub fn end_of_band(least_bytes: u64) -> u64 {
    match least_bytes {
        0 => SECOND_BAND_BYTES,
        SECOND_BAND_BYTES => THIRD_BAND_BYTES,
        _ => least_bytes.saturating_mul(2),
    }
}

#[derive(Default)]
pub(crate) struct Totals(Mutex<BTreeMap<BlobClass, BlobTotal>>);

impl Totals {
    pub(crate) fn add(&self, blob: BlobRef, is_result: bool, protocol: Option<Protocol>, time: Duration) {
        let least_bytes = match blob.size {
            ..SECOND_BAND_BYTES => 0,
            SECOND_BAND_BYTES..THIRD_BAND_BYTES => SECOND_BAND_BYTES,
            size => 1 << size.ilog2(),
        };
        let mut totals = self.0.lock();
        let total = totals.entry(BlobClass { is_result, least_bytes, protocol }).or_default();
        total.blobs += 1;
        total.bytes += blob.size;
        total.time += time;
    }
}

/// Gives the totals since the last call, and resets them.
pub fn take_totals(manager: &DataManager) -> BTreeMap<BlobClass, BlobTotal> {
    std::mem::take(&mut manager.0.totals.0.lock())
}
