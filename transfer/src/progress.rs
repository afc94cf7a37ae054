//! What is moving, and what has lately, for people to watch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId};

use crate::Protocol;

/// How many finished transfers are remembered.
const MAX_FINISHED: usize = 100;

/// A transfer under way.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The blob.
    pub digest: Digest,
    /// Its size.
    pub size: u64,
    /// How much of it has arrived.
    pub received: u64,
    /// The receiver.
    pub to: NodeId,
    /// Where it comes from. It is empty while the receiver waits for its turn.
    pub from: Vec<NodeId>,
    /// How it moves, once it has a source. For another node, this is what that was told to use: one
    /// that cannot reach an FTP port takes a stream instead.
    pub protocol: Option<Protocol>,
    /// The mean rate since it got its first source.
    pub bytes_per_second: u64,
}

/// A transfer that has arrived and been verified.
#[derive(Clone, Debug, Serialize)]
pub struct Finished {
    /// As it stood at its end.
    #[serde(flatten)]
    pub transfer: Progress,
    /// How long ago that was.
    pub age_ms: u64,
}

pub(crate) fn bytes_per_second(bytes: u64, time: Duration) -> u64 {
    if time.is_zero() { 0 } else { (bytes as f64 / time.as_secs_f64()) as u64 }
}

/// The latest finished transfers, the newest first.
#[derive(Default)]
pub(crate) struct History(Mutex<VecDeque<(Instant, Progress)>>);

impl History {
    pub(crate) fn add(&self, transfer: Progress) {
        let mut transfers = self.0.lock();
        transfers.truncate(MAX_FINISHED - 1);
        transfers.push_front((Instant::now(), transfer));
    }

    pub(crate) fn list(&self) -> Vec<Finished> {
        let finished = |(ended, transfer): &(Instant, Progress)| Finished {
            transfer: transfer.clone(),
            age_ms: ended.elapsed().as_millis() as u64,
        };
        self.0.lock().iter().map(finished).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_transfers_are_remembered() {
        let (history, digest, to) = (History::default(), Digest::of(b""), NodeId([1; 32]));
        for size in 1..=250 {
            let (from, protocol) = (Vec::new(), None);
            history.add(Progress { digest, size, received: size, to, from, protocol, bytes_per_second: 0 });
        }
        assert!(history.list().iter().map(|finished| finished.transfer.size).eq((151..=250).rev()));
    }
}
