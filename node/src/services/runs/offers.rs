//! What a run's owner may fetch from this node.

use anyhow::Result;
use troc_cache::internal::MovingSink;
use troc_cache::{Hold, Store};
use troc_model::{Input, NodeId};
use troc_runner::SavedCopy;
use troc_scheduler::internal::RunId;
use troc_transfer::{DataManager, Share, ShareId};

use crate::services::share_ids;

/// Blobs that stay in the cache, and that one node may fetch, until this is dropped.
pub(super) struct BlobOffer {
    _share: Share,
    _blobs: Hold,
}

impl BlobOffer {
    pub(super) fn new(transfers: &DataManager, id: ShareId, blobs: Hold, reader: NodeId) -> Self {
        let one_reader_each = blobs.blobs().iter().map(|&blob| (blob, 1)).collect();
        let share = transfers.share(id, one_reader_each);
        share.set_reader(reader, true);
        Self { _share: share, _blobs: blobs }
    }
}

/// Moves the copy of a run's checkpoint into the cache, and offers it to the run's owner. This blocks.
pub(super) fn offer_checkpoint(
    store: &Store,
    transfers: &DataManager,
    copy: &SavedCopy,
    owner: NodeId,
    run: RunId,
) -> Result<(Input, BlobOffer)> {
    let mut blobs = store.hold([]);
    let mut sink = MovingSink::new(&mut blobs);
    let state = troc_cache::snapshot(copy.path(), &mut sink)?;
    sink.finish()?;
    let offer = BlobOffer::new(transfers, share_ids::of_saved_checkpoint(owner, run, &state), blobs, owner);
    Ok((state, offer))
}
