//! Who fetches a blob from whom. This follows the data plane's rules for seating a receiver: an idle
//! holder first, then the end of a relay chain, then the origin.

use anyhow::Result;
use troc_model::BlobRef;
use troc_transfer::{Offer, Prefer};

use super::transfers::Flow;
use super::world::World;

/// Under this size, nothing is relayed.
const RELAY_BYTES: u64 = 256 << 10;
const MAX_SEEDS: usize = 4;

impl World<'_> {
    /// Gives a transfer new sources if it has none that work. Routes come from the origin, to those
    /// that may read a job of it.
    pub(super) fn route(&mut self, index: usize, blob: BlobRef) -> Result<()> {
        let flow = &self.transfers.flows[&(blob, index)];
        let works = |&source: &usize| {
            self.connects(index, source) && self.bytes_at(source, blob, flow.origin).is_some()
        };
        if !flow.sources.is_empty() && flow.sources.iter().all(works) {
            return Ok(());
        }
        let id = self.nodes[index].peer.node;
        let may_read = self.nodes[flow.origin].memory.readers.values().any(|readers| readers.contains(&id));
        let is_answered = may_read && self.connects(index, flow.origin);
        let sources = if is_answered { self.choose_sources(index, blob, flow) } else { Vec::new() };
        if sources != flow.sources {
            self.note(index, format_args!("fetches {} from {sources:?}", blob.digest))?;
            self.transfers.flows.entry((blob, index)).and_modify(|flow| flow.sources = sources);
        }
        Ok(())
    }

    fn choose_sources(&self, index: usize, blob: BlobRef, flow: &Flow) -> Vec<usize> {
        let policy = &self.transfers.policy;
        let others =
            || self.transfers.flows.range((blob, 0)..=(blob, usize::MAX)).filter(|(key, _)| key.1 != index);
        let is_free = |node: &usize| {
            self.connects(index, *node) && !others().any(|(_, other)| other.sources.contains(node))
        };
        let is_far = |node: &usize| self.nodes[*node].site != self.nodes[index].site;
        let mut seeds: Vec<usize> =
            self.transfers.holders.get(&blob).into_iter().flatten().copied().filter(is_free).collect();
        seeds.sort_by_key(is_far);
        seeds.truncate(MAX_SEEDS);

        let can_torrent = flow.offer != Offer::Ftp;
        if flow.offer == Offer::Bittorrent || can_torrent && policy.prefer == Prefer::Bittorrent {
            // Receivers go in waves, each from a holder that is free.
            return seeds.into_iter().chain(Some(flow.origin).filter(is_free)).take(1).collect();
        }
        let relays = policy.relay && blob.size >= RELAY_BYTES;
        let ends = others().map(|(key, _)| key.1).filter(|node| relays && is_free(node));
        let end = ends.filter(|&node| self.is_fed(node, blob, index)).min_by_key(is_far);
        match (end, seeds.first()) {
            (Some(end), seed) if seed.is_none_or(|seed| is_far(seed) && !is_far(&end)) => vec![end],
            _ if seeds.len() > 1 && can_torrent && policy.prefer == Prefer::Fastest => seeds,
            (_, Some(&seed)) if relays => vec![seed],
            _ => vec![flow.origin],
        }
    }

    /// Whether a receiver's chain leads to a holder, and not through the node `without`.
    fn is_fed(&self, mut node: usize, blob: BlobRef, without: usize) -> bool {
        for _ in 0..=self.transfers.flows.len() {
            match self.transfers.flows.get(&(blob, node)).map(|flow| flow.sources.first()) {
                None => return true,
                Some(Some(&source)) if source != without => node = source,
                Some(_) => break,
            }
        }
        false
    }
}
