//! The blobs that this node sends by FTP or by stream, for people to watch.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use troc_model::{BlobRef, NodeId};

use crate::manager::Inner;
use crate::progress::{History, bytes_per_second};
use crate::{Progress, Protocol};

#[derive(Default)]
pub(crate) struct Sends {
    next_key: AtomicU64,
    under_way: Mutex<BTreeMap<u64, Progress>>,
    pub(crate) finished: History,
    pub(crate) broken: History,
}

impl Sends {
    pub(crate) fn under_way(&self) -> Vec<Progress> {
        self.under_way.lock().values().cloned().collect()
    }
}

/// Lists one send as under way. Dropping it moves the send to those that have finished or broken off.
pub(crate) struct ListedSend<'a> {
    pub(crate) protocol: Protocol,
    sends: &'a Sends,
    key: u64,
    started: Instant,
    first_offset: u64,
}

impl Inner {
    /// Lists a send that starts at `offset`. A send without a `receiver` goes to a program that is no node, and is
    /// left out of every list.
    pub(crate) fn list_send(
        &self,
        blob: BlobRef,
        offset: u64,
        receiver: Option<NodeId>,
        protocol: Protocol,
    ) -> ListedSend<'_> {
        let key = self.sends.next_key.fetch_add(1, Relaxed);
        if let Some(to) = receiver {
            let progress = Progress {
                digest: blob.digest,
                size: blob.size,
                received: offset.min(blob.size),
                to,
                from: vec![self.network.identity().node],
                protocol: Some(protocol),
                bytes_per_second: 0,
            };
            self.sends.under_way.lock().insert(key, progress);
        }
        ListedSend { protocol, sends: &self.sends, key, started: Instant::now(), first_offset: offset }
    }
}

impl ListedSend<'_> {
    /// Notes that the bytes before `offset` have been written to the connection.
    pub(crate) fn note_written(&self, offset: u64) {
        if let Some(progress) = self.sends.under_way.lock().get_mut(&self.key) {
            progress.received = offset.min(progress.size);
            progress.bytes_per_second = bytes_per_second(offset - self.first_offset, self.started.elapsed());
        }
    }
}

impl Drop for ListedSend<'_> {
    fn drop(&mut self) {
        let Some(progress) = self.sends.under_way.lock().remove(&self.key) else { return };
        let is_whole = progress.received == progress.size;
        let history = if is_whole { &self.sends.finished } else { &self.sends.broken };
        history.add(progress);
    }
}
