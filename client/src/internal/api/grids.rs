//! The node's grids: their members, invitations, bans, the ledger, and the site's tree.

use std::net::SocketAddr;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::units::Span;
use troc_model::{Digest, GridId, NodeId, SiteId};

/// Another member of the node's grids. If the peer does not answer in time, the fields from `running`
/// to `link` are null.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PeerInfo {
    pub id: NodeId,
    pub name: String,
    pub site: String,
    pub site_id: SiteId,
    /// The names of the grids that both nodes are in.
    pub grids: Vec<String>,
    pub slots: u32,
    /// The address in use. That is the outside address of a peer behind a NAT, and the relay's for a relayed peer.
    pub address: SocketAddr,
    /// Whether the peer could relay, but has `network.relay` off.
    #[serde(default)]
    pub relay_off: bool,
    /// The name of a relay, if the only connection to the peer goes through that relay.
    pub relay: Option<String>,
    /// How many of the peer's slots are in use.
    pub running: Option<u32>,
    /// Why the peer takes no work, if it takes none.
    pub unavailable: Option<String>,
    /// The peer's speed: about 1 for a common machine, and higher for a faster one.
    pub performance: Option<f64>,
    /// How often the peer would leave during a task of an hour.
    pub mobility: Option<f64>,
    /// The cost of the link to the peer: at least 1, and higher for a worse link.
    pub link: Option<f64>,
    /// The version of troc that the peer runs, such as `0.1.0`. It is unknown if the node that answers runs
    /// 0.1.0, because such a node does not learn its peers' versions.
    #[serde(default)]
    pub version: Option<String>,
    /// This is there only for a peer that no longer answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone: Option<Gone>,
}

/// What is known of a peer that has gone.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Gone {
    /// When this node last heard from the peer, in RFC 3339.
    pub last_seen: String,
    /// Why the peer is no member, if it has been removed or banned.
    pub excluded: Option<String>,
}

/// Whether to list all there is, or only what is current.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AllQuery {
    /// Also list the peers that have gone, or the invitations that admit nobody any more.
    #[serde(default)]
    pub all: bool,
}

/// A request to create, join or leave a grid.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GridChange {
    Create {
        name: String,
        site: Option<String>,
        #[serde(default)]
        public: bool,
    },
    Join {
        token: String,
        site: Option<String>,
    },
    Leave {
        name: Option<String>,
    },
}

/// A grid that the node is in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GridInfo {
    pub name: String,
    pub id: GridId,
    pub site: String,
    pub site_id: SiteId,
    /// Whether this node may invite others.
    pub may_invite: bool,
    pub public: bool,
}

/// Whether a ban is of one node or of a whole site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BanKind {
    Node,
    Site,
}

/// A request to ban a node or a site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BanRequest {
    /// The name or id of a node or site.
    pub subject: String,
    /// Which of the two is meant, if a node and a site have the same name.
    pub kind: Option<BanKind>,
}

/// A node or a site that is banned.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ban {
    /// The id of the node or site.
    pub id: Digest,
    /// What the node or site was called when it was banned.
    pub label: String,
}

/// A request for a token with which others can join.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Invite {
    /// Whether a node that joins founds a site of its own, instead of joining this site.
    #[serde(default)]
    pub new_site: bool,
    /// Whether a node that joins may invite others.
    #[serde(default)]
    pub may_invite: bool,
    /// The name or id of the grid that a new site joins.
    #[serde(default)]
    pub grid: Option<String>,
    /// For how long the token can be used.
    pub expires: Span,
    /// How many machines or sites the token may admit. Without this, any number.
    #[serde(default)]
    pub uses: Option<NonZeroU32>,
    /// For a public grid, up to four `HOST:PORT` that will always lead to some member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
}

/// A token with which others can join.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Invitation {
    pub token: String,
    /// The id by which the invitation can be revoked. A token for a public grid has none.
    #[serde(default)]
    pub id: Option<String>,
    /// A warning, if the token's bearers may be unable to reach any node that it names.
    #[serde(default)]
    pub warning: Option<String>,
}

/// This site's account with another site, in slot-seconds.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LedgerLine {
    pub site: String,
    pub site_id: SiteId,
    /// What this site has received from the other site.
    pub received: f64,
    /// What this site has supplied to the other site.
    pub supplied: f64,
    /// What this site owes the other site.
    pub owed: f64,
}

/// The kinds of role in a site's tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoleKind {
    Master,
    Agent,
    Worker,
}

display_as_in_json!(RoleKind);

/// A role in the site's tree. Its counts are of the slots below it, as they were last reported.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TreeRow {
    pub id: String,
    pub role: RoleKind,
    /// The name of the node that has the role.
    pub node: String,
    pub node_id: NodeId,
    /// The id of the role above this one. A master has no parent.
    pub parent: Option<String>,
    pub slots: u32,
    /// How many slots are free.
    pub free: u32,
    /// How many slots other sites hold.
    pub guests: u32,
    /// Whether all roles of this role's node are in the largest tree, each with an allowed number of children.
    pub stable: bool,
}
