//! How a tracker's policy applies to one blob.

use troc_model::{NodeId, SiteId};

use super::{Crowd, Receiver, SwarmWish, Wishes};
use crate::{Offer, Policy, ShareMode};

/// Smaller inputs of jobs are fetched again sooner than they are looked up.
const WORTH_ANNOUNCING_BYTES: u64 = 1 << 20;

/// The terms on which a tracker directs the receivers of one blob.
#[derive(Clone, Copy)]
pub struct Terms {
    size: u64,
    offer: Offer,
    allows_relay: bool,
    /// Whether it is the heuristic that has decided the offer, and not the administrator.
    is_heuristic: bool,
    requires_encryption: bool,
    is_job_input: bool,
    /// False for an input that only one task reads.
    is_shared: bool,
}

impl Terms {
    /// `sharing` is the number of tasks that read the blob, if it is an input of the tracker's own job.
    pub fn new(policy: &Policy, size: u64, sharing: Option<u64>) -> Self {
        // What was put on the data network is there to be shared widely.
        let (offer, _) = policy.offer(size, sharing.unwrap_or(u64::MAX));
        Self {
            size,
            offer,
            allows_relay: policy.relay,
            is_heuristic: policy.share == ShareMode::Heuristic,
            requires_encryption: policy.require_encryption,
            is_job_input: sharing.is_some(),
            is_shared: sharing != Some(1),
        }
    }

    /// True if receivers announce their copies, and so a new crowd should look for earlier ones.
    pub fn copies_are_announced(&self) -> bool {
        self.is_job_input && self.size >= WORTH_ANNOUNCING_BYTES
    }

    /// The crowd that a tracker makes when the blob's first receiver comes.
    pub fn new_crowd(&self, tracker: NodeId, site: SiteId) -> Crowd {
        Crowd::new(self.size, tracker, site, self.is_job_input)
    }

    /// A receiver with those of its wishes that the tracker allows. It has `received` bytes already.
    pub fn receiver(
        &self,
        node: NodeId,
        site: SiteId,
        wishes: Wishes,
        swarm_wish: Option<SwarmWish>,
        received: u64,
    ) -> Receiver {
        let swarm_wish =
            swarm_wish.map(|wish| SwarmWish { has_company: wish.has_company && self.is_shared, ..wish });
        let relay = wishes.relay && self.allows_relay;
        let wishes = Wishes { relay, can_torrent: wishes.can_torrent && swarm_wish.is_none(), ..wishes };
        // A receiver that knows no swarm has only librqbit's BitTorrent, which is not encrypted.
        let offer = if self.requires_encryption && swarm_wish.is_none() { Offer::Ftp } else { self.offer };
        Receiver {
            node,
            site,
            wishes,
            swarm_wish,
            offer,
            may_swarm_without_offer: relay && self.is_heuristic,
            received,
        }
    }
}
