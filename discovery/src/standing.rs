//! Who is still a member under this site's bans and records.

use std::collections::{BTreeSet, VecDeque};

use troc_model::{Digest, GridId};

use crate::certificates::{InvitationPath, NodeChain, SiteInvitation};
use crate::records::{Exclusion, Invitee};
use crate::{Credentials, Rental};

/// Who invited a member into its site, and the site into each grid.
pub(crate) struct Ancestry {
    pub(crate) path: InvitationPath,
    pub(crate) rental: Option<Rental>,
    /// One entry for each grid that the member shares with this node.
    pub(crate) grids: Vec<GridInvitations>,
}

/// The invitations that brought a site into a grid.
pub(crate) struct GridInvitations {
    pub(crate) grid: GridId,
    pub(crate) invitations: Vec<SiteInvitation>,
}

/// A machine of this site, or a site that one of its machines has invited.
pub struct Descendant {
    /// What the site's records say of it.
    pub invitee: Invitee,
    /// Why it is no member, if it is none.
    pub exclusion: Option<Exclusion>,
}

impl Credentials {
    /// Why this site has shut out the holder of a chain, if it has.
    pub(crate) fn exclusion_of(&self, chain: &NodeChain) -> Option<Exclusion> {
        self.exclusion_of_path(&chain.path(), chain.rental())
    }

    /// Why this node has been shut out of its own site, if it has heard of that.
    pub(crate) fn own_exclusion(&self) -> Option<Exclusion> {
        self.exclusion_of(&self.node_chain)
    }

    /// A machine that a stand-in has admitted must also pass as an invitee of the node that issued its token.
    pub(crate) fn exclusion_of_path(
        &self,
        path: &InvitationPath,
        rental: Option<Rental>,
    ) -> Option<Exclusion> {
        self.exclusion_of_one_path(path, rental).or_else(|| {
            let by_inviters = self.records.path_without_stand_ins(&path.ids())?;
            self.exclusion_of_one_path(&InvitationPath::of_ids(path.site, &by_inviters), None)
        })
    }

    fn exclusion_of_one_path(&self, path: &InvitationPath, rental: Option<Rental>) -> Option<Exclusion> {
        if self.bans.cover(path) {
            Some(Exclusion::Banned)
        } else if path.site != self.site() {
            None
        } else if rental.is_some_and(|rental| self.records.is_given_back(rental)) {
            Some(Exclusion::GivenBack)
        } else {
            self.records.exclusion(&path.ids())
        }
    }

    /// Whether the invitation that brought another site into a grid is void. An invitation from a removed machine stays
    /// valid if the removal kept that site.
    fn is_void(&self, invitation: &SiteInvitation) -> bool {
        let SiteInvitation { inviter, site, .. } = invitation;
        let path_to_site =
            InvitationPath::of_ids(inviter.site, &[inviter.ids(), vec![Digest(site.0)]].concat());
        self.bans.cover(inviter)
            || inviter.site == self.site() && self.exclusion_of_path(&path_to_site, None).is_some()
    }

    /// The grids that a member still shares with this node, or `None` if it is shut out. Another site loses a grid
    /// if an invitation that brought it in is void.
    pub(crate) fn remaining_grids(&self, ancestry: &Ancestry) -> Option<Vec<GridId>> {
        if self.exclusion_of_path(&ancestry.path, ancestry.rental).is_some() {
            return None;
        }
        let is_own_site = ancestry.path.site == self.site();
        let mut grids = Vec::new();
        for GridInvitations { grid, invitations } in &ancestry.grids {
            if is_own_site || !invitations.iter().any(|invitation| self.is_void(invitation)) {
                grids.push(*grid);
            }
        }
        (is_own_site || !grids.is_empty()).then_some(grids)
    }

    /// What a member's certificates show of this site's invitations, each with its inviter.
    pub(crate) fn invitees_shown_by(&self, ancestry: &Ancestry, name: &str) -> Vec<(Digest, Invitee)> {
        let mut shown = Vec::new();
        if ancestry.path.site == self.site() && ancestry.rental.is_none() {
            shown = ancestry.path.invitees(name);
        }
        let invitations = ancestry.grids.iter().flat_map(|grid| &grid.invitations);
        for SiteInvitation { inviter, site, site_name } in invitations {
            if inviter.site == self.site() && *site != self.site() {
                shown.extend(inviter.invitees(""));
                let invitee = Invitee { id: Digest(site.0), is_site: true, name: site_name.clone() };
                shown.extend(inviter.ids().last().map(|&signer| (signer, invitee)));
            }
        }
        shown
    }

    /// All machines and sites in the site's records. One that was invited twice is listed twice.
    pub(crate) fn descendants(&self) -> Vec<Descendant> {
        let site = Digest(self.site().0);
        let mut descendants = Vec::new();
        let mut seen = BTreeSet::from([site]);
        let mut paths = VecDeque::from([Vec::new()]);
        while let Some(inviters) = paths.pop_front() {
            let inviter = inviters.last().copied().unwrap_or(site);
            // One that a stand-in has admitted is listed under the stand-in, as in its certificates.
            let invitees = self.records.invitees_of(inviter);
            for invitee in invitees.filter(|invitee| !self.records.had_stand_in(inviter, invitee.id)) {
                let ids = [&inviters[..], &[invitee.id]].concat();
                let exclusion = self.exclusion_of_path(&InvitationPath::of_ids(self.site(), &ids), None);
                if seen.insert(invitee.id) {
                    paths.push_back(ids);
                }
                descendants.push(Descendant { invitee, exclusion });
            }
        }
        descendants
    }
}
