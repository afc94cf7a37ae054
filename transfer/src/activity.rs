//! One list of the transfers that a node receives, sends or directs.

use std::collections::HashSet;

use serde::Serialize;
use troc_model::{Digest, NodeId};

use crate::{DataManager, Finished, Progress};

/// The transfers that a node takes part in, or has lately.
#[derive(Serialize)]
pub struct Activity {
    /// Those that are under way.
    pub moving: Vec<Progress>,
    /// The latest that have reached their end.
    pub finished: Vec<Finished>,
    /// The latest that have ended before all bytes were there, or with wrong bytes.
    pub broken: Vec<Finished>,
}

fn key_of(transfer: &Progress) -> (Digest, NodeId) {
    (transfer.digest, transfer.to)
}

impl Activity {
    /// A transfer that the node both directs and sends is listed once, as its receiver has reported it.
    pub fn of(manager: &DataManager) -> Self {
        let sends = &manager.0.sends;
        let mut moving = manager.transfers();
        let mut finished = manager.finished_transfers();
        let mut broken = manager.0.broken_transfers.list();

        let mut listed: HashSet<_> = moving.iter().map(key_of).collect();
        moving.extend(sends.under_way().into_iter().filter(|send| !listed.contains(&key_of(send))));
        listed.extend(finished.iter().chain(&broken).map(|ended| key_of(&ended.transfer)));
        let is_unlisted = |send: &Finished| !listed.contains(&key_of(&send.transfer));
        finished.extend(sends.finished.list().into_iter().filter(is_unlisted));
        broken.extend(sends.broken.list().into_iter().filter(is_unlisted));
        Self { moving, finished, broken }
    }
}
