//! The messages by which a newcomer exchanges an invitation for certificates.

use serde::{Deserialize, Serialize};
use troc_model::{Digest, SiteId};

use super::Neighbour;
use crate::certificates::{NodeChain, Pass};
use crate::token::Invitation;

#[derive(Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub(crate) invitation: Invitation,
    /// The newcomer's own site, which matters if the invitation is for a site.
    pub(crate) site: SiteId,
    pub(crate) site_name: String,
}

/// An admission, or the reason for a refusal.
pub(crate) type JoinAnswer = Result<Admission, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Admission {
    /// Given only to a machine that joins the inviter's site.
    pub(crate) site: Option<SiteMembership>,
    pub(crate) passes: Vec<Pass>,
    pub(crate) neighbours: Vec<Neighbour>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SiteMembership {
    pub(crate) node_chain: NodeChain,
    pub(crate) site_secret: Digest,
}
