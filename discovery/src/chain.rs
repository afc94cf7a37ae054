//! Certificate chains: how a node proves its site, and a site its grids.
//!
//! A [`Lineage`] leads from a site's key to one of its nodes. A [`Pass`] leads from a grid's charter,
//! which names the founding site, to a member site. A pass is of use only with a lineage of that
//! site, so the site's nodes hand it to each other as it is. Each signature covers all subjects
//! before it, so no certificate can be moved to another chain. In a public grid a site needs no
//! certificate, and names itself. A rented node's certificate is good only at the end of a lineage, so
//! that node can invite nobody.

use serde::{Deserialize, Serialize};
use troc_model::{Digest, GridId, NodeId, SiteId, Text, codec};

use crate::key::{self, Key};

const MAX_CERTIFICATES: usize = 128;
const TOO_LONG: &str = "its chain of invitations is longer than 128; invite it from an older member";
const WRONG_SIGNATURE: &str = "a signature in its certificates is wrong";

/// Whether a grid's, site's or node's name is fit to show.
pub(crate) fn is_label(name: &str) -> bool {
    name.len() <= 64 && !name.contains(char::is_control)
}

/// What a node's certificate signs, given the same of the one before.
pub(crate) fn node_statement(before: Digest, node: &NodeId) -> Digest {
    Digest::of(&codec::encode(&("troc node certificate 1", before, node)))
}

/// What a node's certificate signs instead if the node is rented.
pub(crate) fn rental_statement(plain: Digest, ticket: u64) -> Digest {
    Digest::of(&codec::encode(&("troc rental certificate 1", plain, ticket)))
}

/// What a site's certificate signs, given the same of the one before.
pub(crate) fn site_statement(before: Digest, site: &Site) -> Digest {
    Digest::of(&codec::encode(&("troc site certificate 1", before, site)))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub(crate) site: SiteId,
    /// Each with the signature of the one before, and the first with the site's.
    nodes: Vec<(NodeId, Text)>,
    /// There if the last node is rented.
    ticket: Option<u64>,
}

/// What a rented node's certificate says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rental {
    /// The node that rented it.
    pub manager: NodeId,
    /// What that node put in its invitation.
    pub ticket: u64,
}

/// A site, and each node from its first to the one in question.
pub(crate) struct Descent {
    pub(crate) site: SiteId,
    pub(crate) nodes: Vec<NodeId>,
}

impl Lineage {
    /// That of a site's first node.
    pub(crate) fn new(site_key: &Key, node: NodeId) -> Self {
        Self { site: SiteId(site_key.public()), nodes: Vec::new(), ticket: None }.extended(node, site_key)
    }

    /// Adds a node, with the key of the last one.
    pub(crate) fn extended(&self, node: NodeId, issuer: &Key) -> Self {
        self.extended_for(node, None, issuer)
    }

    /// With a ticket, that node is rented.
    pub(crate) fn extended_for(&self, node: NodeId, ticket: Option<u64>, issuer: &Key) -> Self {
        let nodes = self.nodes.iter().map(|(node, _)| node).chain([&node]);
        let statement =
            ticket.into_iter().fold(nodes.fold(Digest(self.site.0), node_statement), rental_statement);
        let mut lineage = Self { ticket, ..self.clone() };
        lineage.nodes.push((node, Text(issuer.sign(&statement.0))));
        lineage
    }

    pub(crate) fn rental(&self) -> Option<Rental> {
        Some(Rental { ticket: self.ticket?, manager: self.nodes.iter().nth_back(1)?.0 })
    }

    /// Who invited whom, without the signatures.
    pub(crate) fn descent(&self) -> Descent {
        Descent { site: self.site, nodes: self.nodes.iter().map(|(node, _)| *node).collect() }
    }

    /// Checks every signature, and gives the node that it ends in.
    pub(crate) fn holder(&self) -> Result<NodeId, &'static str> {
        if self.nodes.len() > MAX_CERTIFICATES {
            return Err(TOO_LONG);
        }
        let (mut issuer, mut signed) = (self.site.0, Digest(self.site.0));
        for (length, (node, signature)) in (1..).zip(&self.nodes) {
            let ticket = self.ticket.filter(|_| length == self.nodes.len());
            signed = ticket.into_iter().fold(node_statement(signed, node), rental_statement);
            if !key::verify(&issuer, &signed.0, signature) {
                return Err(WRONG_SIGNATURE);
            }
            issuer = node.0;
        }
        self.nodes.last().map(|(node, _)| *node).ok_or("it has no certificate")
    }

    /// Checks that this node is of the site.
    pub(crate) fn verify(&self, node: NodeId) -> Result<(), &'static str> {
        if self.holder()? == node { Ok(()) } else { Err("its certificates are another node's") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) id: SiteId,
    pub(crate) name: String,
    /// Whether its nodes may bring in other sites.
    pub(crate) may_invite: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Charter {
    name: String,
    founder: Site,
    /// Tells apart two grids of one name and founder.
    nonce: Digest,
    is_public: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Certificate {
    site: Site,
    /// The node that signed, of the site before.
    inviter: Lineage,
    signature: Text,
}

/// A site's membership of one grid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    charter: Charter,
    certificates: Vec<Certificate>,
    /// A site that has come into a public grid.
    walk_in: Option<Site>,
}

impl Pass {
    /// That of the founder of a new grid.
    pub(crate) fn found(name: &str, site: SiteId, site_name: &str, is_public: bool) -> Self {
        let founder = Site { id: site, name: site_name.into(), may_invite: true };
        let charter = Charter { name: name.into(), founder, nonce: key::random_secret(), is_public };
        Self { charter, certificates: Vec::new(), walk_in: None }
    }

    /// The grid's id.
    pub fn grid(&self) -> GridId {
        GridId(Digest::of(&codec::encode(&("troc charter 1", &self.charter))).0)
    }

    /// The grid's label.
    pub fn grid_name(&self) -> &str {
        &self.charter.name
    }

    /// Whether the grid admits any site.
    pub fn is_public(&self) -> bool {
        self.charter.is_public
    }

    /// The nodes that invited the site, or a site that led to it.
    pub(crate) fn sponsors(&self) -> Vec<Descent> {
        self.certificates.iter().map(|certificate| certificate.inviter.descent()).collect()
    }

    /// Whether the site may bring others into the grid.
    pub fn may_invite_sites(&self) -> bool {
        self.site().may_invite
    }

    /// The site that it ends in.
    pub(crate) fn site(&self) -> &Site {
        let invited = self.certificates.last().map(|certificate| &certificate.site);
        self.walk_in.as_ref().or(invited).unwrap_or(&self.charter.founder)
    }

    /// The pass of another site, signed by a node of this one.
    pub(crate) fn extended(&self, site: Site, inviter: &Lineage, inviter_key: &Key) -> Self {
        if self.is_public() {
            return Self { walk_in: Some(Site { may_invite: true, ..site }), ..self.clone() };
        }
        let sites = self.certificates.iter().map(|certificate| &certificate.site).chain([&site]);
        let signature = Text(inviter_key.sign(&sites.fold(Digest(self.grid().0), site_statement).0));
        let mut pass = self.clone();
        pass.certificates.push(Certificate { site, inviter: inviter.clone(), signature });
        pass
    }

    /// Checks that this site is a member of the grid.
    pub(crate) fn verify(&self, member: SiteId) -> Result<(), &'static str> {
        let length: usize = self.certificates.iter().map(|each| 1 + each.inviter.nodes.len()).sum();
        if length > MAX_CERTIFICATES {
            return Err(TOO_LONG);
        }
        if if self.is_public() { length > 0 } else { self.walk_in.is_some() } {
            return Err("its certificates are not those of such a grid");
        }
        let (mut last, mut signed) = (&self.charter.founder, Digest(self.grid().0));
        for Certificate { site, inviter, signature } in &self.certificates {
            if inviter.site != last.id || !last.may_invite || inviter.ticket.is_some() {
                return Err("its site was invited by one that may not invite");
            }
            signed = site_statement(signed, site);
            if !key::verify(&inviter.holder()?.0, &signed.0, signature) {
                return Err(WRONG_SIGNATURE);
            }
            last = site;
        }
        let sites = self.certificates.iter().map(|certificate| &certificate.site);
        if !is_label(&self.charter.name)
            || !sites.chain([&self.charter.founder]).chain(&self.walk_in).all(|site| is_label(&site.name))
        {
            return Err("a name in its certificates is not one short line");
        }
        if self.site().id == member { Ok(()) } else { Err("its certificates are another site's") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Node {
        key: Key,
        lineage: Lineage,
        pass: Pass,
    }

    impl Node {
        /// The first node of a new site.
        fn new(pass: impl FnOnce(SiteId) -> Pass) -> Self {
            let key = Key::generate();
            let lineage = Lineage::new(&Key::generate(), key.node_id());
            Self { pass: pass(lineage.site), key, lineage }
        }

        fn founder() -> Self {
            Self::new(|site| Pass::found("lab", site, "site", false))
        }

        fn invite_site(&self, may_invite: bool) -> Self {
            let site = |id| Site { id, name: "site".into(), may_invite };
            Self::new(|id| self.pass.extended(site(id), &self.lineage, &self.key))
        }

        fn verify(&self) -> Result<(), &'static str> {
            self.lineage.verify(self.key.node_id()).and(self.pass.verify(self.lineage.site))
        }
    }

    #[test]
    fn only_sites_that_may_invite_bring_in_others() {
        let founder = Node::founder();
        assert_eq!(founder.invite_site(true).invite_site(false).verify(), Ok(()));
        assert!(founder.invite_site(false).invite_site(false).verify().is_err());
    }

    #[test]
    fn only_a_public_grid_lets_a_site_name_itself() {
        for is_public in [true, false] {
            let founder = Node::new(|site| Pass::found("lab", site, "site", is_public));
            let site = |id| Some(Site { id, name: "guest".into(), may_invite: true });
            let guest = Node::new(|id| Pass { walk_in: site(id), ..founder.pass.clone() });
            assert_eq!((guest.verify().is_ok(), guest.pass.grid()), (is_public, founder.pass.grid()));
        }
    }

    #[test]
    fn a_chain_proves_nothing_for_another_node_or_site() {
        let (member, stranger) = (Node::founder(), Node::founder());
        let id = stranger.key.node_id();
        assert!(member.lineage.verify(id).is_err());
        assert!(member.lineage.extended(id, &stranger.key).verify(id).is_err());
        assert_eq!(member.lineage.extended(id, &member.key).verify(id), Ok(()));
        assert!(member.pass.verify(stranger.lineage.site).is_err());
    }

    #[test]
    fn a_rented_node_can_neither_invite_nor_hide_that_it_is_rented() {
        let (manager, key, other) = (Node::founder(), Key::generate(), Key::generate().node_id());
        let lineage = manager.lineage.extended_for(key.node_id(), Some(7), &manager.key);
        let rented = Node { key, lineage, pass: manager.pass };
        assert_eq!(rented.verify(), Ok(()));
        assert_eq!(rented.lineage.rental(), Some(Rental { manager: manager.key.node_id(), ticket: 7 }));
        for ticket in [None, Some(8)] {
            assert!(Lineage { ticket, ..rented.lineage.clone() }.holder().is_err());
            assert!(rented.lineage.extended_for(other, ticket, &rented.key).verify(other).is_err());
        }
        assert!(rented.invite_site(false).verify().is_err());
    }

    #[test]
    fn a_site_cannot_invite_with_the_pass_of_another() {
        let founder = Node::founder();
        let borrower = Node { pass: founder.pass.clone(), ..founder.invite_site(false) };
        assert!(borrower.invite_site(false).verify().is_err());
        let posing = Node { lineage: founder.lineage, ..borrower };
        assert!(posing.invite_site(false).verify().is_err());
    }
}
