//! Certificate chains: how a node proves its grid and its site.
//!
//! A chain starts at the grid's charter, which names the founding site. A site's key certifies its
//! first node. A node certifies further nodes of its site and, if its site may invite, other sites.
//! Each signature covers all that comes before it, so no certificate can be moved to another chain.

use serde::{Deserialize, Serialize};
use troc_model::{Digest, GridId, NodeId, SiteId, Text, codec};

use crate::key::{self, Key};

const MAX_CERTIFICATES: usize = 256;

/// Whether a grid's, site's or node's name is fit to show.
pub(crate) fn is_label(name: &str) -> bool {
    name.len() <= 64 && !name.contains(char::is_control)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) id: SiteId,
    pub(crate) name: String,
    /// Whether its nodes may bring in other sites.
    pub(crate) may_invite: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub(crate) name: String,
    pub(crate) founder: Site,
    /// Tells apart two grids of one name and founder.
    pub(crate) nonce: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Site(Site),
    Node(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Certificate {
    subject: Subject,
    signature: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub(crate) charter: Charter,
    certificates: Vec<Certificate>,
}

/// What a subject's certificate signs, given the same of the one before.
fn statement(before: Digest, subject: &Subject) -> Digest {
    Digest::of(&codec::encode(&("troc certificate 1", before, subject)))
}

impl Chain {
    pub(crate) fn new(charter: Charter) -> Self {
        Self { charter, certificates: Vec::new() }
    }

    pub(crate) fn grid(&self) -> GridId {
        GridId(Digest::of(&codec::encode(&("troc charter 1", &self.charter))).0)
    }

    /// The site that the chain ends in.
    pub(crate) fn site(&self) -> &Site {
        let site = self.certificates.iter().rev().find_map(|certificate| match &certificate.subject {
            Subject::Site(site) => Some(site),
            Subject::Node(_) => None,
        });
        site.unwrap_or(&self.charter.founder)
    }

    /// Adds a certificate, signed with the key of the last subject.
    pub(crate) fn extended(&self, subject: Subject, issuer: &Key) -> Self {
        let subjects = self.certificates.iter().map(|certificate| &certificate.subject).chain([&subject]);
        let signature = Text(issuer.sign(&subjects.fold(Digest(self.grid().0), statement).0));
        let mut chain = self.clone();
        chain.certificates.push(Certificate { subject, signature });
        chain
    }

    /// Checks that the chain makes this node a member of this grid.
    pub(crate) fn verify(&self, grid: GridId, node: NodeId) -> Result<(), &'static str> {
        if self.grid() != grid {
            return Err("it belongs to another grid");
        }
        if self.certificates.len() > MAX_CERTIFICATES {
            return Err(
                "it is more than 256 invitations away from the founder; invite it from an older member",
            );
        }
        let mut site = &self.charter.founder;
        let (mut issuer, mut issuer_is_node) = (site.id.0, false);
        let mut signed = Digest(grid.0);
        for Certificate { subject, signature } in &self.certificates {
            signed = statement(signed, subject);
            if !key::verify(&issuer, &signed.0, signature) {
                return Err("a signature in its certificates is wrong");
            }
            (issuer, issuer_is_node) = match subject {
                Subject::Node(node) => (node.0, true),
                Subject::Site(invited) if issuer_is_node && site.may_invite => {
                    site = invited;
                    (invited.id.0, false)
                }
                Subject::Site(_) => return Err("its site was invited by one that may not invite"),
            };
        }
        if !is_label(&site.name) || !is_label(&self.charter.name) {
            return Err("a name in its certificates is not one short line");
        }
        if issuer_is_node && issuer == node.0 { Ok(()) } else { Err("its certificates are another node's") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(key: &Key, may_invite: bool) -> Site {
        Site { id: SiteId(key.public()), name: "site".into(), may_invite }
    }

    /// A grid's first node, with its chain.
    fn founded() -> (Key, Chain) {
        let (site_key, node) = (Key::generate(), Key::generate());
        let charter =
            Charter { name: "lab".into(), founder: site(&site_key, true), nonce: key::random_secret() };
        let chain = Chain::new(charter).extended(Subject::Node(node.node_id()), &site_key);
        (node, chain)
    }

    /// The first node of a site that this node invites.
    fn invite_site((inviter, chain): &(Key, Chain), may_invite: bool) -> (Key, Chain) {
        let (site_key, node) = (Key::generate(), Key::generate());
        let chain = chain.extended(Subject::Site(site(&site_key, may_invite)), inviter);
        let chain = chain.extended(Subject::Node(node.node_id()), &site_key);
        (node, chain)
    }

    fn verify((node, chain): &(Key, Chain)) -> Result<(), &'static str> {
        chain.verify(chain.grid(), node.node_id())
    }

    #[test]
    fn only_sites_that_may_invite_bring_in_others() {
        let founder = founded();
        assert_eq!(verify(&invite_site(&invite_site(&founder, true), false)), Ok(()));
        assert!(verify(&invite_site(&invite_site(&founder, false), false)).is_err());
    }

    #[test]
    fn a_chain_proves_nothing_for_another_node_or_grid() {
        let ((node, chain), (stranger, other)) = (founded(), founded());
        assert!(chain.verify(chain.grid(), stranger.node_id()).is_err());
        assert!(chain.verify(other.grid(), node.node_id()).is_err());
        let self_signed = chain.extended(Subject::Node(stranger.node_id()), &stranger);
        assert!(verify(&(stranger, self_signed)).is_err());
    }

    #[test]
    fn an_inviter_cannot_pose_as_another_site() {
        let founder = founded();
        let (inviter, chain) = invite_site(&founder, true);
        let posing = chain.extended(Subject::Site(founder.1.site().clone()), &inviter);
        let posing = posing.extended(Subject::Node(inviter.node_id()), &inviter);
        assert!(verify(&(inviter, posing)).is_err());
    }
}
