//! The node, its grids and its settings.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use troc_client::internal::api::{GridChange, GridInfo};
use troc_discovery::{Address, Reachability, Relaying};
use troc_model::units::Span;
use troc_model::{NodeId, SiteId};
use troc_scheduler::{Scored, Unscored};
use troc_transfer::{Counters, Progress};

use super::{CacheLevels, ContextValue};

/// This site's dealings with another, in slot-seconds.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct LedgerLine {
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    pub(crate) received: f64,
    pub(crate) supplied: f64,
    /// By this site to that one.
    pub(crate) owed: f64,
}

/// An input that is being fetched from an address.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FetchProgress {
    pub(crate) url: String,
    pub(crate) received: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct NodeStatus {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) pid: u32,
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    /// The first of `grids`.
    pub(crate) grid: Option<String>,
    pub(crate) grids: Vec<String>,
    pub(crate) listen: SocketAddr,
    pub(crate) reachability: Reachability,
    /// Where it tells members to dial it, apart from its relays.
    pub(crate) addresses: Vec<Address>,
    /// The relays through which it can be reached.
    pub(crate) relays: Vec<RelayInfo>,
    pub(crate) relaying: Relaying,
    pub(crate) slots: u32,
    pub(crate) running: u32,
    /// Tasks that stand still, and take no slot.
    pub(crate) paused: u32,
    /// Why it takes no work from other nodes, if so.
    pub(crate) unavailable: Option<String>,
    /// Rules know them as `node.KEY`.
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) context: Vec<ContextValue>,
    /// How the rules of the node and its site score now, apart from those that depend on the job.
    pub(crate) rules: Vec<Scored>,
    /// Those that depend on the job.
    pub(crate) rules_per_job: Vec<Unscored>,
    /// It takes no tasks, as less than `node.min_free_disk` is free.
    pub(crate) disk_full: bool,
    pub(crate) free_disk_bytes: u64,
    pub(crate) sandbox: SandboxStatus,
    /// Whether a command started it, so that it leaves when idle.
    pub(crate) on_demand: bool,
    pub(crate) cache: CacheUsage,
    pub(crate) transfer: Counters,
    pub(crate) transfers: Vec<Progress>,
    pub(crate) fetches: Vec<FetchProgress>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct SandboxStatus {
    /// Why tasks do not get the full sandbox, so that the node takes no guests.
    pub(crate) weakness: Option<String>,
    pub(crate) protections: String,
}

impl SandboxStatus {
    pub(crate) fn of(runner: &troc_runner::Runner) -> Self {
        Self { weakness: runner.weakness(), protections: runner.protections() }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct RelayInfo {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) address: Address,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct CacheUsage {
    pub(crate) owned_bytes: u64,
    pub(crate) copied_bytes: u64,
    pub(crate) pinned_bytes: u64,
    pub(crate) max_bytes: u64,
    pub(crate) levels: CacheLevels,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Stop {
    /// Stop only a node that a command started, and that has nothing to do.
    pub(crate) if_idle: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct PeerInfo {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    /// The names of the grids that both nodes are in.
    pub(crate) grids: Vec<String>,
    pub(crate) slots: u32,
    pub(crate) address: SocketAddr,
    /// The name of the relay, while the only connection to it passes one.
    pub(crate) relay: Option<String>,
    /// Its slots in use. This and the rest are unknown if it does not say in time.
    pub(crate) running: Option<u32>,
    /// Why it takes no work, if so.
    pub(crate) unavailable: Option<String>,
    /// About 1 for a common machine, and higher for a better one.
    pub(crate) performance: Option<f64>,
    /// How often it would leave during a task of an hour.
    pub(crate) mobility: Option<f64>,
    /// The cost of the link to it: at least 1, and higher for a worse one.
    pub(crate) link: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BanKind {
    Node,
    Site,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct BanRequest {
    /// The name or id of a node or site.
    pub(crate) subject: String,
    pub(crate) kind: Option<BanKind>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Invite {
    #[serde(default)]
    pub(crate) new_site: bool,
    #[serde(default)]
    pub(crate) may_invite: bool,
    /// The name or id of the grid for a new site.
    #[serde(default)]
    pub(crate) grid: Option<String>,
    pub(crate) expires: Span,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Invitation {
    pub(crate) token: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct SettingChanged {
    pub(crate) file: PathBuf,
    /// Whether a running node has taken it up.
    pub(crate) applied: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RoleKind {
    Master,
    Agent,
    Worker,
}

/// A role in the site's tree. The slots are those under it, as last reported.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct TreeRow {
    pub(crate) id: String,
    pub(crate) role: RoleKind,
    /// The name of the node that has it.
    pub(crate) node: String,
    pub(crate) node_id: NodeId,
    /// A master has none.
    pub(crate) parent: Option<String>,
    pub(crate) slots: u32,
    pub(crate) free: u32,
    /// Those that other sites hold.
    pub(crate) guests: u32,
    /// Whether its node's roles are all in the largest tree, and have as many children as they may.
    pub(crate) stable: bool,
}
