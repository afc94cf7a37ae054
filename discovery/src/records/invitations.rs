//! The invitations that a site has issued, whom each has admitted, and which are revoked.
//!
//! The keys are `invitation/INVITATION`, `admitted/ID/INVITATION` and `revoked/INVITATION/REVOKER`.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId};

use super::{RecordsFull, SiteRecords};

/// Names an invitation. It is no secret, and admits nobody.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InvitationId(pub String);

impl fmt::Display for InvitationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The terms of an invitation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedInvitation {
    /// The node that issued the token.
    pub inviter: NodeId,
    /// Whether the invitation is for another site, and not for a machine.
    pub is_for_site: bool,
    /// How many machines or sites it admits, if there is a limit.
    pub uses: Option<u32>,
    /// When it expires, by the inviter's clock, in milliseconds since 1970.
    pub expires_ms: u64,
}

/// A machine or a site that has presented an invitation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admitted {
    /// The id of the machine or the site.
    pub id: Digest,
    /// What it called itself.
    pub name: String,
}

#[derive(Serialize, Deserialize)]
struct Revocation {
    /// The machines or sites that the invitation was known to have admitted when it was revoked. They stay members. The
    /// inviter may admit others before it hears of the revocation, and those are shut out.
    kept: BTreeSet<Digest>,
}

/// Why a newcomer is refused although its token is genuine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// It has been revoked.
    #[error("the token has been revoked; get a new one with `troc grid invite`")]
    Revoked,
    /// It has admitted as many as it may.
    #[error("the token has been used as often as its --uses allows; get a new one with `troc grid invite`")]
    UsedUp,
    /// Its use cannot be recorded.
    #[error(transparent)]
    Full(#[from] RecordsFull),
}

fn invitation_key(invitation: &InvitationId) -> String {
    format!("invitation/{invitation}")
}

fn admissions_prefix(id: Digest) -> String {
    format!("admitted/{id}/")
}

fn revocations_prefix(invitation: &InvitationId) -> String {
    format!("revoked/{invitation}/")
}

impl SiteRecords {
    /// Records a new invitation.
    pub fn add_invitation(&mut self, id: &InvitationId, terms: &IssuedInvitation) -> Result<(), RecordsFull> {
        self.0.add_fact(invitation_key(id), terms)
    }

    /// The terms of an invitation, unless it was issued by a version that keeps no records.
    pub fn invitation(&self, id: &InvitationId) -> Option<IssuedInvitation> {
        self.0.get(&invitation_key(id))
    }

    /// All recorded invitations.
    pub fn invitations(&self) -> impl Iterator<Item = (InvitationId, IssuedInvitation)> {
        self.0.values_under("invitation/".into()).map(|(id, terms)| (InvitationId(id.into()), terms))
    }

    /// Every admission, with its invitation.
    pub fn admissions(&self) -> impl Iterator<Item = (InvitationId, Admitted)> {
        let all = self.0.values_under("admitted/".into());
        all.filter_map(|(key, admitted)| Some((InvitationId(key.split_once('/')?.1.into()), admitted)))
    }

    /// The machines or sites that an invitation has admitted.
    pub fn admitted_by(&self, invitation: &InvitationId) -> impl Iterator<Item = Admitted> {
        self.admissions().filter(move |(id, _)| id == invitation).map(|(_, admitted)| admitted)
    }

    /// Whether an invitation has been revoked.
    pub fn is_revoked(&self, invitation: &InvitationId) -> bool {
        self.0.entries_under(revocations_prefix(invitation)).next().is_some()
    }

    /// Decides whether an invitation admits a newcomer, and if so records the admission. Only the inviter calls this
    /// for an invitation with a limit on its uses. A newcomer that presents the same invitation twice counts as one
    /// use.
    pub fn admit(&mut self, invitation: &InvitationId, newcomer: &Admitted) -> Result<(), Unusable> {
        if self.is_revoked(invitation) {
            return Err(Unusable::Revoked);
        }
        let key = format!("{}{invitation}", admissions_prefix(newcomer.id));
        if let Some(uses) = self.invitation(invitation).and_then(|terms| terms.uses)
            && !self.0.contains(&key)
            && self.admitted_by(invitation).count() >= uses as usize
        {
            return Err(Unusable::UsedUp);
        }
        Ok(self.0.add_fact(key, newcomer)?)
    }

    /// Revokes an invitation. The machines or sites that it is known to have admitted stay members. Revoking it again
    /// changes nothing.
    pub fn revoke(&mut self, invitation: &InvitationId, revoker: NodeId) -> Result<(), RecordsFull> {
        if self.is_revoked(invitation) {
            return Ok(());
        }
        let kept = self.admitted_by(invitation).map(|admitted| admitted.id).collect();
        self.0.add_fact(format!("{}{revoker}", revocations_prefix(invitation)), &Revocation { kept })
    }

    /// The invitations that a machine or a site has presented.
    fn invitations_used_by(&self, id: Digest) -> impl Iterator<Item = InvitationId> {
        let admissions = self.0.values_under::<Admitted>(admissions_prefix(id));
        admissions.map(|(invitation, _)| InvitationId(invitation.into()))
    }

    /// Whether an invitation is revoked, and none of its revocations lists `id` as admitted before.
    pub fn is_admission_void(&self, invitation: &InvitationId, id: Digest) -> bool {
        let mut revocations = self.0.values_under::<Revocation>(revocations_prefix(invitation));
        self.is_revoked(invitation) && !revocations.any(|(_, revocation)| revocation.kept.contains(&id))
    }

    /// Whether a machine or a site has recorded admissions, all of which are void.
    pub(super) fn has_only_void_admissions(&self, id: Digest) -> bool {
        let mut used = self.invitations_used_by(id).peekable();
        used.peek().is_some() && used.all(|invitation| self.is_admission_void(&invitation, id))
    }

    /// The prefixes of the entries that [`Self::has_only_void_admissions`] reads.
    pub(super) fn admission_prefixes(&self, id: Digest) -> impl Iterator<Item = String> {
        self.invitations_used_by(id)
            .map(|invitation| revocations_prefix(&invitation))
            .chain([admissions_prefix(id)])
    }
}
