//! Administering a whole site: its invitations, its machines and its settings.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::Digest;

use super::Ban;

/// A machine, or another site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MachineOrSite {
    pub id: Digest,
    /// The name, or else the start of the id.
    pub name: String,
    pub is_site: bool,
    /// Why it is no member, if it is none.
    pub excluded: Option<String>,
}

/// The machines of the site that a change has not reached, by their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Unreached {
    /// Those that did not answer. Each gets the change when it next meets another node of the site.
    pub off: Vec<String>,
    /// Those whose version of troc does not know such changes. Each gets it once it is upgraded.
    pub too_old: Vec<String>,
}

/// Whether an invitation admits anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InvitationState {
    Valid,
    Expired,
    UsedUp,
    Revoked,
}

display_as_in_json!(InvitationState);

/// An invitation that a node of the site has issued. The token itself is kept nowhere.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InvitationInfo {
    pub id: String,
    pub state: InvitationState,
    /// Whether it is for another site, and not for a machine.
    pub new_site: bool,
    /// The name of the node that issued it.
    pub inviter: String,
    /// The date at which it expires, in RFC 3339.
    pub expires: String,
    /// How many machines or sites it may admit, if there is a limit.
    pub uses: Option<u32>,
    pub admitted: Vec<MachineOrSite>,
}

/// A request to revoke an invitation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RevocationRequest {
    /// The token, or the invitation's id.
    pub invitation: String,
}

/// What came of revoking an invitation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revoked {
    pub invitation: InvitationInfo,
    /// If the token was issued by a version of troc that keeps no records, the members that its inviter has admitted
    /// with any token.
    pub maybe_admitted: Vec<MachineOrSite>,
    pub unreached: Unreached,
}

/// A request to remove a machine from the site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemovalRequest {
    /// The machine's name or id.
    pub node: String,
}

/// What the removal of a machine does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Removal {
    pub node: MachineOrSite,
    /// The machines and sites that it had invited, which stay members.
    pub kept: Vec<MachineOrSite>,
    /// The keys of former members of which nothing else is known, because they have been off since an upgrade from
    /// version 0.1.0. The removed machine may have invited them, so they stay members too.
    pub unidentified: Vec<Digest>,
    pub unreached: Unreached,
}

/// What a ban does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BanEffect {
    pub ban: Ban,
    /// Every known machine and site that the ban shuts out.
    pub cut_off: Vec<MachineOrSite>,
}

/// Where the value of a setting comes from. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SettingSource {
    Default,
    /// `troc config set --site`, on any node of the site.
    Site,
    /// The node's own file.
    File,
    /// An option of `troc node`.
    Option,
}

display_as_in_json!(SettingSource);

/// Where a node's settings come from.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SettingSources {
    /// The source of each key that does not have its default.
    pub sources: BTreeMap<String, SettingSource>,
    /// The site's value for each key that it sets, whether or not the node uses that.
    pub site: BTreeMap<String, String>,
    /// The site's keys that the node cannot use, each with the reason.
    pub ignored: BTreeMap<String, String>,
}

/// What came of changing a setting for the whole site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SiteSettingChanged {
    /// The live nodes that do not use the site's value, each with the reason.
    pub not_used: BTreeMap<String, String>,
    pub unreached: Unreached,
}
