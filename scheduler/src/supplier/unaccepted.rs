//! The results that guests' owners have released without accepting them.
//!
//! Such a result may be a vote of `--verify`, which its owner accepts later if other sites agree with it.

use std::collections::VecDeque;

use troc_model::NodeId;

use crate::internal::RunId;

/// An owner has at most about 256 tasks of one job that wait for further votes.
const MAX_REMEMBERED: usize = 4096;

struct Unaccepted {
    owner: NodeId,
    run: RunId,
    slot_ms: u64,
}

/// The oldest is first.
#[derive(Default)]
pub(super) struct UnacceptedResults(VecDeque<Unaccepted>);

impl UnacceptedResults {
    pub(super) fn add(&mut self, owner: NodeId, run: RunId, slot_ms: u64) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Unaccepted { owner, run, slot_ms });
    }

    /// Forgets a result, and gives its worth if it was remembered.
    pub(super) fn take(&mut self, owner: NodeId, run: RunId) -> Option<u64> {
        let place = self.0.iter().rposition(|result| result.run == run && result.owner == owner)?;
        self.0.remove(place).map(|result| result.slot_ms)
    }
}
