//! Changes that hold for the whole site: revoking invitations, removing machines, and the site's settings.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_client::internal::api::{
    InvitationInfo, InvitationState, MachineOrSite, Removal, Revoked, Unreached,
};
use troc_discovery::internal::records::{
    Admitted, Exclusion, InvitationId, IssuedInvitation, RecordsFull, RemoversKnowledge, SiteRecords,
};
use troc_discovery::internal::{
    descendants, invitation_to_revoke, own_exclusion, records_of, records_of_mut,
};
use troc_discovery::{Credentials, Token};
use troc_model::Digest;

use super::file::MembershipFile;
use super::seen_peers::SeenPeers;
use crate::config::check_site_setting;
use crate::dates::rfc3339;
use crate::failure::{refuse, refused};
use crate::journal::now_ms;
use crate::services::site_records::{KnownMembers, LiveSite, find_machine};
use crate::services::swarm::{Swarm, abbreviates};

#[derive(Clone)]
pub(crate) struct Administration {
    swarm: Swarm,
    file: MembershipFile,
    seen_peers: SeenPeers,
}

/// Refuses if a node may not act on the other nodes of its site.
pub(crate) fn check_may_act_on_site(own: &Credentials) -> Result<()> {
    if !own.is_in_a_grid() {
        refuse!("this node is in no grid, and so has no site; make one with `troc grid create NAME`");
    }
    if own.rental().is_some() {
        refuse!("a rented node cannot act on its site; use another node");
    }
    match own_exclusion(own) {
        Some(exclusion) => refuse!("this node cannot act on its site: {exclusion}"),
        None => Ok(()),
    }
}

impl Administration {
    pub(crate) fn new(swarm: Swarm, file: MembershipFile, seen_peers: SeenPeers) -> Self {
        Self { swarm, file, seen_peers }
    }

    /// Checks that this node may act on its site, and compares records with the live nodes, so that a change starts
    /// from all that they know.
    async fn prepare(&self) -> Result<(LiveSite, Unreached)> {
        check_may_act_on_site(&self.swarm.credentials())?;
        Ok(LiveSite::find_and_compare(&self.swarm).await)
    }

    /// Changes the site's records, saves them, and gives them to the live nodes.
    async fn record(
        &self,
        site: &LiveSite,
        change: impl FnOnce(&mut SiteRecords) -> Result<(), RecordsFull>,
    ) -> Result<Unreached> {
        let file = self.file.lock().await;
        self.swarm.discovery().change_records(change).await.map_err(refused)?;
        file.save(self.swarm.membership()).await?;
        drop(file);
        Ok(site.compare_records().await)
    }

    /// The site's invitations, in the order in which they expire. Without `all`, only those that still admit anyone.
    pub(crate) async fn invitations(&self, all: bool) -> Vec<InvitationInfo> {
        let (site, _) = LiveSite::find_and_compare(&self.swarm).await;
        let mut invitations =
            describe_invitations(records_of(&self.swarm.credentials()), &site.known_members());
        invitations.retain(|invitation| all || invitation.state == InvitationState::Valid);
        invitations.sort_by(|a, b| a.expires.cmp(&b.expires));
        invitations
    }

    /// Revokes an invitation. `typed` is its token, or the start of its id.
    pub(crate) async fn revoke(&self, typed: &str) -> Result<Revoked> {
        let (site, _) = self.prepare().await?;
        let own = self.swarm.credentials();
        let (id, terms) = find_invitation(&own, typed.trim())?;
        let was_recorded = records_of(&own).invitation(&id).is_some();
        let revoking = self.record(&site, |records| {
            if !was_recorded {
                records.add_invitation(&id, &terms)?;
            }
            records.revoke(&id, own.node_key().node_id())
        });
        let unreached = revoking.await?;
        let (own, known_members) = (self.swarm.credentials(), site.known_members());
        let mut maybe_admitted =
            members_invited_by(records_of(&own), &known_members, Digest(terms.inviter.0));
        maybe_admitted.retain(|invitee| !was_recorded && invitee.is_site == terms.is_for_site);
        let admitted = records_of(&own).admitted_by(&id).collect();
        let invitation = describe_invitation(records_of(&own), &known_members, id, &terms, admitted);
        Ok(Revoked { invitation, maybe_admitted, unreached })
    }

    /// Says what removing a machine would do.
    pub(crate) async fn preview_removal(&self, typed: &str) -> Result<Removal> {
        Ok(self.plan_removal(typed).await?.1)
    }

    pub(crate) async fn remove(&self, typed: &str) -> Result<Removal> {
        let (site, planned, known) = self.plan_removal(typed).await?;
        let id = planned.node.id;
        let unreached = self.record(&site, |records| records.remove(id, self.swarm.own_id(), &known)).await?;
        let kept = members_invited_by(records_of(&self.swarm.credentials()), &site.known_members(), id);
        Ok(Removal { kept, unreached, ..planned })
    }

    async fn plan_removal(&self, typed: &str) -> Result<(LiveSite, Removal, RemoversKnowledge)> {
        let (site, mut unreached) = self.prepare().await?;
        let node = find_machine(typed, site.machines())?;
        if node.id.0 == self.swarm.own_id().0 {
            refuse!("a node cannot remove itself; run this on another node of the site");
        }
        let known = self.removers_knowledge();
        let mut after = Credentials::clone(&self.swarm.credentials());
        records_of_mut(&mut after).remove(node.id, self.swarm.own_id(), &known).map_err(refused)?;
        let kept = members_invited_by(records_of(&after), &KnownMembers::of(&after), node.id);
        unreached.off.retain(|name| *name != node.name);
        unreached.too_old.retain(|name| *name != node.name);
        let unidentified = known.unidentified.iter().copied().collect();
        Ok((site, Removal { node, kept, unidentified, unreached }, known))
    }

    fn removers_knowledge(&self) -> RemoversKnowledge {
        let all = descendants(&self.swarm.credentials()).into_iter();
        let banned = all.filter(|known| known.exclusion == Some(Exclusion::Banned));
        RemoversKnowledge {
            banned: banned.map(|known| known.invitee.id).collect(),
            unidentified: self.seen_peers.unidentified(),
        }
    }

    /// Gives a setting a value for the whole site, or withdraws it.
    pub(crate) async fn set(&self, key: &str, value: Option<&str>) -> Result<Unreached> {
        let (site, _) = self.prepare().await?;
        check_site_setting(&records_of(&self.swarm.credentials()).settings(), key, value)?;
        self.record(&site, |records| records.set(key, value, now_ms() as u64)).await
    }
}

fn members_invited_by(
    records: &SiteRecords,
    known_members: &KnownMembers,
    inviter: Digest,
) -> Vec<MachineOrSite> {
    let invitees =
        records.invitees_of(inviter).map(|invitee| known_members.describe(invitee.id, &invitee.name));
    let mut members = Vec::from_iter(invitees.filter(|invitee| invitee.excluded.is_none()));
    members.sort_by(|a, b| a.name.cmp(&b.name));
    members
}

fn find_invitation(own: &Credentials, typed: &str) -> Result<(InvitationId, IssuedInvitation)> {
    let is_id = typed.len() <= 64 && typed.chars().all(|digit| digit.is_ascii_hexdigit());
    if !is_id {
        let (id, terms) =
            invitation_to_revoke(&typed.parse::<Token>().map_err(refused)?, own).map_err(refused)?;
        let recorded = records_of(own).invitation(&id);
        return Ok((id, recorded.unwrap_or(terms)));
    }
    let mut found = records_of(own).invitations().filter(|(id, _)| abbreviates(typed, id));
    match (found.next(), found.next()) {
        (Some(invitation), None) => Ok(invitation),
        (Some(_), Some(_)) => {
            refuse!("several invitations have an id that starts with {typed}; give the whole id")
        }
        (None, _) => refuse!(
            "no known invitation has the id `{typed}`; give the token, or an id from `troc grid invitations --all`"
        ),
    }
}

fn describe_invitations(records: &SiteRecords, known_members: &KnownMembers) -> Vec<InvitationInfo> {
    let mut admissions: BTreeMap<InvitationId, Vec<Admitted>> = BTreeMap::new();
    for (id, admitted) in records.admissions() {
        admissions.entry(id).or_default().push(admitted);
    }
    let describe = |(id, terms)| {
        let admitted = admissions.remove(&id).unwrap_or_default();
        describe_invitation(records, known_members, id, &terms, admitted)
    };
    records.invitations().map(describe).collect()
}

fn describe_invitation(
    records: &SiteRecords,
    known_members: &KnownMembers,
    id: InvitationId,
    terms: &IssuedInvitation,
    admitted: Vec<Admitted>,
) -> InvitationInfo {
    let inviter = known_members.describe(Digest(terms.inviter.0), "");
    let expires_ms = i64::try_from(terms.expires_ms).unwrap_or(i64::MAX);
    let state = if records.is_revoked(&id) || inviter.excluded.is_some() {
        InvitationState::Revoked
    } else if terms.uses.is_some_and(|uses| admitted.len() >= uses as usize) {
        InvitationState::UsedUp
    } else if expires_ms < now_ms() {
        InvitationState::Expired
    } else {
        InvitationState::Valid
    };
    let mut admitted =
        Vec::from_iter(admitted.iter().map(|admitted| known_members.describe(admitted.id, &admitted.name)));
    admitted.sort_by(|a, b| a.name.cmp(&b.name));
    InvitationInfo {
        id: id.0,
        state,
        new_site: terms.is_for_site,
        inviter: inviter.name,
        expires: rfc3339(expires_ms),
        uses: terms.uses,
        admitted,
    }
}
