//! How two nodes find what they have in common, without naming a grid that the other is not in.
//!
//! Each node sends a tag for its site and one for each of its grids. Only a node that knows the site's
//! secret or the grid's id recognises the tag. Filler tags hide how many grids there are.

use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId, codec};

use crate::Credentials;
use crate::certificates::Pass;
use crate::credentials::MAX_GRIDS;

/// The index that is hashed into a real tag. A filler hashes the site's secret with a higher index.
const REAL_TAG: usize = 0;

#[derive(Serialize, Deserialize)]
pub(crate) struct Tags([Digest; MAX_GRIDS + 1]);

/// A tag differs for each pair of nodes and each direction, so it cannot be sent back or passed on.
fn tag(secret: [u8; 32], index: usize, from: NodeId, to: NodeId) -> Digest {
    Digest::of(&codec::encode(&("troc tag 1", secret, index, from, to)))
}

impl Tags {
    pub(crate) fn new(own: &Credentials, to: NodeId) -> Self {
        let from = own.node_key.node_id();
        // The first is the site's real tag. The rest are fillers, until a grid's tag replaces them.
        let mut tags = std::array::from_fn(|index| tag(own.site_secret.0, index, from, to));
        for (filler, pass) in tags[1..].iter_mut().zip(&own.passes) {
            *filler = tag(pass.grid().0, REAL_TAG, from, to);
        }
        tags.sort();
        Self(tags)
    }

    /// The passes that the tags' sender may see: all if it is of this site, else those of its grids.
    pub(crate) fn passes_to_show(&self, own: &Credentials, sender: NodeId) -> Vec<Pass> {
        let is_own_site = self.are_from_own_site(own, sender);
        let is_shown = |pass: &&Pass| is_own_site || self.prove_knowledge_of(pass.grid().0, own, sender);
        own.passes.iter().filter(is_shown).cloned().collect()
    }

    pub(crate) fn are_from_own_site(&self, own: &Credentials, sender: NodeId) -> bool {
        self.prove_knowledge_of(own.site_secret.0, own, sender)
    }

    fn prove_knowledge_of(&self, secret: [u8; 32], own: &Credentials, sender: NodeId) -> bool {
        self.0.contains(&tag(secret, REAL_TAG, sender, own.node_key.node_id()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    #[test]
    fn another_site_is_shown_only_the_grids_that_it_knows() {
        let alone = || Credentials::alone(Key::generate());
        let own = alone().create_grid("one", None).unwrap().create_grid("two", None).unwrap();
        let shown = |other: &Credentials| {
            Tags::new(other, own.node_key.node_id()).passes_to_show(&own, other.node_key.node_id())
        };
        assert_eq!(shown(&alone()), []);
        assert_eq!(shown(&Credentials { passes: own.passes[1..].into(), ..alone() }), own.passes[1..]);
        assert_eq!(shown(&Credentials { site_secret: own.site_secret, ..alone() }), own.passes);
    }
}
