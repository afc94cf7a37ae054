//! How two nodes find what they have in common, without naming a grid that the other is not in.
//!
//! Each sends a tag for its site and for each of its grids. Only a node that knows the site's secret
//! or the grid's id recognises the tag, and fillers hide how many there are.

use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId, codec};

use crate::Credentials;
use crate::chain::Pass;
use crate::credentials::MAX_GRIDS;

#[derive(Serialize, Deserialize)]
pub(crate) struct Tags([Digest; MAX_GRIDS + 1]);

/// It differs for each pair of nodes and each direction, so it cannot be sent back or passed on.
fn tag(secret: [u8; 32], filler: usize, from: NodeId, to: NodeId) -> Digest {
    Digest::of(&codec::encode(&("troc tag 1", secret, filler, from, to)))
}

impl Tags {
    pub(crate) fn new(own: &Credentials, to: NodeId) -> Self {
        let from = own.node_key.node_id();
        let mut tags = std::array::from_fn(|index| tag(own.site_secret.0, index, from, to));
        for (filler, pass) in tags[1..].iter_mut().zip(&own.passes) {
            *filler = tag(pass.grid().0, 0, from, to);
        }
        tags.sort();
        Self(tags)
    }

    /// The passes that their sender may see: all if it is of this site, else those of its grids.
    pub(crate) fn passes_to_show(&self, own: &Credentials, from: NodeId) -> Vec<Pass> {
        let is_own_site = self.are_of_site(own, from);
        let is_shown = |pass: &&Pass| is_own_site || self.show(pass.grid().0, own, from);
        own.passes.iter().filter(is_shown).cloned().collect()
    }

    pub(crate) fn are_of_site(&self, own: &Credentials, from: NodeId) -> bool {
        self.show(own.site_secret.0, own, from)
    }

    fn show(&self, secret: [u8; 32], own: &Credentials, from: NodeId) -> bool {
        self.0.contains(&tag(secret, 0, from, own.node_key.node_id()))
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
