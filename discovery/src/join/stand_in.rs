//! Admitting the bearer of a private token in the place of its inviter, which may be off.
//!
//! A *stand-in* must have joined the site through the inviter, directly or not. The newcomer's certificates then lead
//! through the inviter too, so whoever bans the inviter also shuts out the newcomer. The inviter puts its signature of
//! the invitation in the site's records, from which nobody can work out the token. It signs no invitation with a limit
//! on its uses, as only one node can count those exactly.

use troc_model::{NodeId, codec};

use crate::certificates::InvitationPath;
use crate::token::Invitation;
use crate::{Credentials, key};

fn signed_bytes(invitation: &Invitation, own: &Credentials) -> Vec<u8> {
    codec::encode(&("troc stand-in 1", own.site(), invitation))
}

/// The inviter's signature, which lets stand-ins recognise an invitation.
pub(crate) fn sign(invitation: &Invitation, inviter: &Credentials) -> Vec<u8> {
    inviter.node_key.sign(&signed_bytes(invitation, inviter))
}

/// The node that has issued an invitation, if this node may stand in for it.
pub(super) fn inviter_of(invitation: &Invitation, own: &Credentials) -> Option<NodeId> {
    let mut ancestors = own.node_chain.path().nodes;
    ancestors.pop();
    let has_signed = |inviter: &NodeId| {
        let signature = own.records.signature_for_stand_ins(&invitation.id(*inviter));
        signature.is_some_and(|signature| key::verify(&inviter.0, &signed_bytes(invitation, own), &signature))
    };
    ancestors.into_iter().find(has_signed).filter(|_| own.rental().is_none())
}

/// Checks that an invitation has not expired, and that its inviter is still a member.
pub(super) fn check(invitation: &Invitation, inviter: NodeId, own: &Credentials) -> Result<(), String> {
    let InvitationPath { site, mut nodes } = own.node_chain.path();
    while nodes.pop_if(|node| *node != inviter).is_some() {}
    if own.exclusion_of_path(&InvitationPath { site, nodes }, None).is_some() {
        return Err(
            "the node that issued the token is no longer a member; get a token from another node".into()
        );
    }
    invitation.check_expiry()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use troc_model::Digest;

    use super::*;
    use crate::records::{Exclusion, Invitee, RemoversKnowledge};
    use crate::{Key, Role, Token};

    fn invitee_of(inviter: &Credentials) -> Credentials {
        let node_key = Key::generate();
        let node_chain = inviter.node_chain.extended(node_key.node_id(), None, &inviter.node_key);
        Credentials { node_key, node_chain, ..inviter.clone() }
    }

    fn id(node: &Credentials) -> NodeId {
        node.node_key.node_id()
    }

    /// Makes an invitation, and lets `signer` sign it in the records of `holder`.
    fn signed(inviter: &Credentials, signer: &Credentials, holder: &mut Credentials) -> Invitation {
        let valid_for = Duration::from_secs(60);
        let Token { invitation, .. } =
            Token::new(inviter, Vec::new(), Role::Machine, inviter.site().0, valid_for, None);
        holder.records.allow_stand_ins(&invitation.id(id(inviter)), &sign(&invitation, signer)).unwrap();
        invitation
    }

    fn founder() -> Credentials {
        Credentials::alone(Key::generate()).create_grid("lab", None).unwrap()
    }

    #[test]
    fn only_a_machine_that_joined_through_the_inviter_stands_in_and_only_for_what_that_has_signed() {
        let founder = founder();
        let [sibling, mut child] = [invitee_of(&founder), invitee_of(&founder)];
        let mut grandchild = invitee_of(&child);
        let invitation = signed(&founder, &founder, &mut grandchild);
        assert_eq!(inviter_of(&invitation, &grandchild), Some(id(&founder)));
        assert_eq!(inviter_of(&Invitation { code: [1; 16], ..invitation }, &grandchild), None);
        assert_eq!(inviter_of(&invitation.blinded(), &grandchild), None);
        assert_eq!(inviter_of(&signed(&sibling, &sibling, &mut child), &child), None);
        assert_eq!(inviter_of(&signed(&founder, &sibling, &mut child), &child), None);
    }

    #[test]
    fn a_ban_or_removal_of_the_inviter_treats_a_stand_ins_newcomer_as_the_inviters_own() {
        let founder = founder();
        let mut stand_in = invitee_of(&founder);
        let invitation = signed(&founder, &founder, &mut stand_in);
        let newcomer = invitee_of(&stand_in);
        let invitee = |node| Invitee { id: Digest(id(node).0), is_site: false, name: String::new() };
        let (founder_id, stand_in_id) = (Digest(id(&founder).0), id(&stand_in));
        let admit = |own: &mut Credentials| {
            own.records.note_stand_in(stand_in_id, id(&founder), &invitee(&newcomer)).unwrap()
        };
        let remove = |own: &mut Credentials| {
            own.records.note_invitee(founder_id, &invitee(&stand_in)).unwrap();
            own.records.remove(founder_id, stand_in_id, &RemoversKnowledge::default()).unwrap();
        };
        let ban = |own: &mut Credentials| own.issue_ban(founder_id, String::new(), true).unwrap();
        let after = |changes: [&dyn Fn(&mut Credentials); 2]| {
            let mut own = stand_in.clone();
            changes.iter().for_each(|change| change(&mut own));
            assert_eq!(own.own_exclusion(), None);
            assert!(check(&invitation, id(&founder), &own).is_err());
            own.exclusion_of(&newcomer.node_chain)
        };
        assert_eq!(check(&invitation, id(&founder), &stand_in), Ok(()));
        assert_eq!(after([&admit, &remove]), None);
        assert_eq!(after([&remove, &admit]), Some(Exclusion::NotKept));
        assert_eq!(after([&admit, &ban]), Some(Exclusion::Banned));
    }
}
