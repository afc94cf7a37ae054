//! The invitations that other machines may honour in their inviter's place, and whom such stand-ins have admitted.
//!
//! The keys are `signature/INVITATION` and `stood-in/ID/STAND-IN`. The value of the second is the inviter.

use data_encoding::HEXLOWER;
use troc_model::{Digest, NodeId};

use super::{InvitationId, Invitee, RecordsFull, SiteRecords};

fn signature_key(invitation: &InvitationId) -> String {
    format!("signature/{invitation}")
}

pub(super) fn stand_ins_prefix(id: Digest) -> String {
    format!("stood-in/{id}/")
}

impl SiteRecords {
    /// Records the inviter's signature of an invitation, by which stand-ins recognise it.
    pub(crate) fn allow_stand_ins(
        &mut self,
        invitation: &InvitationId,
        signature: &[u8],
    ) -> Result<(), RecordsFull> {
        self.0.add_fact(signature_key(invitation), &HEXLOWER.encode(signature))
    }

    pub(crate) fn signature_for_stand_ins(&self, invitation: &InvitationId) -> Option<Vec<u8>> {
        HEXLOWER.decode(self.0.get::<String>(&signature_key(invitation))?.as_bytes()).ok()
    }

    /// Records that a stand-in has admitted a machine or a site, which then counts as an invitee of the inviter too.
    pub(crate) fn note_stand_in(
        &mut self,
        stand_in: NodeId,
        inviter: NodeId,
        invitee: &Invitee,
    ) -> Result<(), RecordsFull> {
        self.0.add_fact(format!("{}{stand_in}", stand_ins_prefix(invitee.id)), &Digest(inviter.0))?;
        self.note_invitee(Digest(inviter.0), invitee)
    }

    /// Whether a stand-in has admitted a machine or a site with a token of this inviter's.
    pub(crate) fn had_stand_in(&self, inviter: Digest, id: Digest) -> bool {
        self.0.values_under::<Digest>(stand_ins_prefix(id)).any(|(_, recorded)| recorded == inviter)
    }

    /// The path as it would be if each inviter had admitted its invitees itself. Gives `None` if they all have.
    pub(crate) fn path_without_stand_ins(&self, path: &[Digest]) -> Option<Vec<Digest>> {
        let mut shortened = Vec::from_iter(path.first().copied());
        for pair in path.windows(2) {
            let (signer, id) = (pair[0], pair[1]);
            let inviter = self.0.get::<Digest>(&format!("{}{signer}", stand_ins_prefix(id)));
            if let Some(place) = shortened.iter().position(|&node| Some(node) == inviter) {
                shortened.truncate(place + 1);
            }
            shortened.push(id);
        }
        (shortened != path).then_some(shortened)
    }
}
