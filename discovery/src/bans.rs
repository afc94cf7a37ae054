//! The nodes and sites that a site has nothing to do with.
//!
//! Any node of the site can sign a ban, or the lifting of one. The site's nodes hand each other all their
//! signed bans when they greet. Of two signed bans with one subject, the higher version holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, Text, codec};

use crate::certificates::{InvitationPath, NodeChain};
use crate::{Credentials, key};

/// All bans must fit in a greeting. This allows about 700.
const MAX_TOTAL_BYTES: usize = 256 << 10;
const MAX_LABEL_BYTES: usize = 160;

/// A node or a site that is banned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ban {
    /// The id of the node or of the site.
    pub id: Digest,
    /// What the node or the site was called when it was banned.
    pub label: String,
}

/// The signed form of a [`Ban`]. It is a type of its own, so that `Ban` can gain a field.
#[derive(Clone, Serialize, Deserialize)]
struct Subject {
    id: Digest,
    label: String,
}

/// A ban, or the lifting of one. It is signed, sent and stored, so it cannot change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SignedBan {
    #[serde(rename = "ban")]
    subject: Subject,
    version: u64,
    is_in_force: bool,
    issuer: NodeChain,
    signature: Text,
}

impl SignedBan {
    pub(crate) fn new(
        issuer: &Credentials,
        id: Digest,
        label: String,
        version: u64,
        is_in_force: bool,
    ) -> Self {
        let mut ban = Self {
            subject: Subject { id, label },
            version,
            is_in_force,
            issuer: issuer.node_chain.clone(),
            signature: Text::default(),
        };
        ban.signature = Text(issuer.node_key.sign(&ban.statement()));
        ban
    }

    /// The bytes that the issuer signs.
    pub(crate) fn statement(&self) -> Vec<u8> {
        codec::encode(&("troc ban 1", self.issuer.site, &self.subject, self.version, self.is_in_force))
    }

    /// The higher version wins. Of two with one version, a ban wins over a lifting. Two bans of one version can still
    /// differ, as each spares its own issuer's branch. The greater signature then wins, so that every node chooses the
    /// same.
    fn overrides(&self, other: &Self) -> bool {
        (self.version, self.is_in_force, &self.signature)
            > (other.version, other.is_in_force, &other.signature)
    }

    /// Whether the ban shuts out the node at the end of a path. The ban of a node also covers every node
    /// that it invited, directly or not, except for the branch that the ban's issuer is on.
    fn covers(&self, path: &InvitationPath) -> bool {
        if !self.is_in_force {
            return false;
        }
        if path.site.0 == self.subject.id.0 {
            return true;
        }
        let Some(banned_at) = path.nodes.iter().position(|node| node.0 == self.subject.id.0) else {
            return false;
        };
        let Some(branch) = path.nodes.get(..=banned_at + 1) else { return true };
        let issuer = self.issuer.path();
        let is_issuers_branch = path.site == issuer.site && issuer.nodes.starts_with(branch);
        !is_issuers_branch
    }
}

/// The latest signed ban for each subject, in the order in which they were learned.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bans(pub(crate) Vec<SignedBan>);

impl Bans {
    /// Whether any ban shuts out the node at the end of a path.
    pub(crate) fn cover(&self, path: &InvitationPath) -> bool {
        self.0.iter().any(|ban| ban.covers(path))
    }

    pub(crate) fn would_change_with(&self, ban: &SignedBan) -> bool {
        self.find(ban.subject.id).is_none_or(|known| ban.overrides(known))
    }

    /// The version that a new ban or lifting needs in order to hold.
    fn next_version(&self, subject: Digest) -> u64 {
        self.find(subject).map_or(0, |known| known.version.saturating_add(1))
    }

    fn find(&self, subject: Digest) -> Option<&SignedBan> {
        self.0.iter().find(|ban| ban.subject.id == subject)
    }
}

impl Credentials {
    /// The bans that are in force.
    pub fn bans(&self) -> Vec<Ban> {
        let subjects = self.bans.0.iter().filter(|ban| ban.is_in_force).map(|ban| &ban.subject);
        subjects.map(|subject| Ban { id: subject.id, label: subject.label.clone() }).collect()
    }

    /// Signs a ban of a node or a site, or the lifting of such a ban, and adds it.
    pub(crate) fn issue_ban(
        &mut self,
        id: Digest,
        label: String,
        is_in_force: bool,
    ) -> Result<(), &'static str> {
        let ban = SignedBan::new(self, id, label, self.bans.next_version(id), is_in_force);
        if ban.covers(&self.node_chain.path()) {
            return Err("a node cannot ban itself or its own site");
        }
        if self.own_exclusion().is_some() {
            return Err("this node is no longer a member of its site");
        }
        self.add_ban(ban)
    }

    /// Checks a signed ban, and puts it in the place of any earlier one with the same subject.
    ///
    /// A ban holds even if it covers this node, or if its issuer has been banned since. Otherwise a node's view would
    /// depend on the order in which it heard of bans.
    pub(crate) fn add_ban(&mut self, ban: SignedBan) -> Result<(), &'static str> {
        let issuer = ban.issuer.verified_holder()?;
        if ban.issuer.site != self.site() || !key::verify(&issuer.0, &ban.statement(), &ban.signature) {
            return Err("it is not signed by a node of this site");
        }
        if ban.issuer.rental().is_some() {
            return Err("a rented node cannot ban");
        }
        if self
            .bans
            .find(ban.subject.id)
            .is_some_and(|known| !ban.is_in_force && known.covers(&ban.issuer.path()))
        {
            return Err("a node cannot lift the ban that covers it");
        }
        if ban.subject.label.len() > MAX_LABEL_BYTES {
            return Err("its label is too long");
        }
        if self.bans.find(ban.subject.id).is_none() && codec::encode(&self.bans).len() > MAX_TOTAL_BYTES {
            return Err("this site has as many bans as it can keep");
        }
        self.bans.0.retain(|known| known.subject.id != ban.subject.id);
        self.bans.0.push(ban);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    fn invite(inviter: &Credentials) -> Credentials {
        let node_key = Key::generate();
        let node_chain = inviter.node_chain.extended(node_key.node_id(), None, &inviter.node_key);
        Credentials { node_key, node_chain, ..inviter.clone() }
    }

    fn ban(issuer: &Credentials, subject: &Credentials) -> SignedBan {
        SignedBan::new(issuer, Digest(subject.node_key.node_id().0), "it".into(), 0, true)
    }

    #[test]
    fn a_ban_of_the_first_node_spares_only_the_branch_that_made_it() {
        let first = Credentials::alone(Key::generate());
        let spared = invite(&first);
        let other = invite(&first);
        let mut issuer = invite(&spared);
        issuer.add_ban(ban(&issuer, &first)).unwrap();
        let nodes = [&first, &other, &invite(&other), &spared, &invite(&spared), &issuer];
        let covered = nodes.map(|node| issuer.bans.cover(&node.node_chain.path()));
        assert_eq!(covered, [true, true, true, false, false, false]);
        let lifting = SignedBan::new(&other, Digest(first.node_key.node_id().0), "it".into(), 1, false);
        assert_eq!(issuer.add_ban(lifting), Err("a node cannot lift the ban that covers it"));
    }

    #[test]
    fn nodes_that_hear_of_bans_in_any_order_cover_the_same_nodes() {
        let first = Credentials::alone(Key::generate());
        let [one, other, third] = [(); 3].map(|()| invite(&first));
        let bans = [ban(&one, &first), ban(&other, &first), ban(&third, &one), ban(&one, &third)];
        let covered_after = |order: [usize; 4]| {
            let mut own = invite(&other);
            for ban in order.map(|index| bans[index].clone()) {
                if own.bans.would_change_with(&ban) {
                    own.add_ban(ban).unwrap();
                }
            }
            [&first, &one, &other, &third].map(|node| own.bans.cover(&node.node_chain.path()))
        };
        assert_eq!(covered_after([0, 1, 2, 3]), covered_after([3, 2, 1, 0]));
    }

    #[test]
    fn only_a_node_of_the_site_can_sign_a_ban() {
        let mut own = Credentials::alone(Key::generate());
        let outsider = Credentials::alone(Key::generate());
        let victim = invite(&own);
        let forged = SignedBan { issuer: own.node_chain.clone(), ..ban(&outsider, &victim) };
        let changed = SignedBan { version: 9, ..ban(&own, &victim) };
        for ban in [ban(&outsider, &victim), forged, changed] {
            assert_eq!(own.add_ban(ban), Err("it is not signed by a node of this site"));
        }
    }
}
