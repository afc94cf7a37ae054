//! The node itself: its status, its settings, and stopping or draining it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

use super::{CacheUsage, ContextValue, Counters, FetchProgress, Progress, Scored, Unscored};

/// What a node is, and what it is doing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub id: NodeId,
    pub name: String,
    /// The version of troc that the node runs.
    pub version: String,
    pub pid: u32,
    pub site: String,
    pub site_id: SiteId,
    /// The first of `grids`.
    pub grid: Option<String>,
    pub grids: Vec<String>,
    pub listen: SocketAddr,
    pub reachability: Reachability,
    /// The addresses at which the node tells members to dial it, apart from its relays.
    pub addresses: Vec<Address>,
    /// The relays through which the node can be reached.
    pub relays: Vec<RelayInfo>,
    pub relaying: Relaying,
    pub slots: u32,
    /// How many slots are in use.
    pub running: u32,
    /// How many tasks are paused. A paused task takes no slot.
    pub paused: u32,
    /// Why the node takes no work from other nodes, if it takes none.
    pub unavailable: Option<String>,
    /// The node's properties. A rule names one as `node.KEY`.
    pub properties: BTreeMap<String, String>,
    pub context: Vec<ContextValue>,
    /// The present scores of the node's and its site's rules, apart from the rules that depend on the job.
    pub rules: Vec<Scored>,
    /// The node's and its site's rules that depend on the job.
    pub rules_per_job: Vec<Unscored>,
    /// Whether less than `node.min_free_disk` is free, so that the node takes no tasks.
    pub disk_full: bool,
    pub free_disk_bytes: u64,
    pub sandbox: SandboxStatus,
    /// Whether a command started the node, so that it stops when it is idle.
    pub on_demand: bool,
    pub cache: CacheUsage,
    pub transfer: Counters,
    pub transfers: Vec<Progress>,
    pub fetches: Vec<FetchProgress>,
    /// The cards that tasks may use.
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    /// Why a card is not among the `gpus`.
    #[serde(default)]
    pub gpu_problems: Vec<String>,
    /// The other resources that the node's administrator counts, by name.
    #[serde(default)]
    pub resources: BTreeMap<String, CountedResource>,
    /// How many messages from other nodes could not be decoded since the node started.
    #[serde(default)]
    pub undecodable_messages: u64,
    /// The other nodes that run with this node's identity.
    #[serde(default)]
    pub twins: Vec<Twin>,
    /// Why the node is no longer a member of its site, if it has heard that it is none.
    #[serde(default)]
    pub excluded: Option<String>,
}

/// Another node with the same identity, because one's home folder is a copy of the other's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Twin {
    pub name: String,
    /// Where the twin listens, if that is known.
    pub address: Option<SocketAddr>,
    /// How long ago the twin was last known to run.
    pub seen_seconds_ago: u64,
}

/// How well the node confines tasks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SandboxStatus {
    /// Why tasks do not get the full sandbox, if they do not. The node then takes no guests.
    pub weakness: Option<String>,
    /// The protections that tasks get, for people.
    pub protections: String,
}

/// Whether members can dial a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reachability {
    /// One of the members that are farthest away has dialed the node.
    Reachable,
    /// A member tried to dial the node and could not, because of a NAT or a firewall.
    BehindNat,
    /// No member has tried to dial the node, or all members are on loopback.
    Unknown,
}

/// Where a node can be dialed: `HOST:PORT`, or `RELAY@HOST:PORT` for the relay that listens there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "String")]
pub struct Address(pub String);

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A relay through which a node can be reached.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RelayInfo {
    pub id: NodeId,
    pub name: String,
    pub address: Address,
}

/// What a node does as a relay for others.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Relaying {
    /// How many circuits the node carries now.
    pub circuits: u32,
    /// How many circuits the node has refused since it started, to strangers or because it had no room.
    pub refused: u64,
    /// How many circuits the node has ended because they reached their limit of bytes or of time.
    pub cut: u64,
    /// How many bytes the node has passed on since it started.
    #[serde(default)]
    pub bytes: u64,
}

/// A request to stop the node.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stop {
    /// Stop the node only if a command started it, and it has nothing to do.
    pub if_idle: bool,
}

/// Where a node stands after it was told to drain or to resume.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    /// Whether the node takes no tasks.
    pub drained: bool,
    /// Whether checkpoints or results are still on their way to their owners.
    pub handing_over: bool,
    /// How many tasks are paused.
    pub paused: u32,
    /// How many slots are still in use.
    #[serde(default)]
    pub running: u32,
}

/// A new value for one setting.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    /// The setting's key, such as `node.slots`.
    pub key: String,
    pub value: String,
}

/// What came of changing a setting.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SettingChanged {
    /// The file in which the setting was saved.
    pub file: PathBuf,
    /// Whether a running node now uses the new value.
    pub applied: bool,
}

/// How a user gets into the dashboard.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// An address that signs one browser in, if it is opened within 15 minutes.
    pub url: String,
    /// A token for programs, which send `Authorization: Bearer TOKEN` to the same port.
    pub token: String,
}

/// One of a node's NVIDIA cards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// The card's number, as `nvidia-smi` shows it.
    pub index: u32,
    pub name: String,
    pub uuid: String,
    /// Whether tasks of other sites may use the card.
    pub for_guests: bool,
}

/// How many units a node has of a resource.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CountedResource {
    pub total: u32,
    /// How many of them tasks of other sites may use.
    pub for_guests: u32,
}
