//! The JSON that the node's HTTP API takes and gives, and that `--json` prints.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use troc_discovery::{Address, Reachability, Relaying};
use troc_model::units::Span;
use troc_model::{Digest, GridId, Input, JobId, JobSpec, NodeId, Report, SiteId, TaskNumber, Text};
use troc_transfer::{Counters, Progress};

use crate::failure::{refused, unreachable};

#[derive(Serialize, Deserialize)]
pub(crate) struct Problem {
    pub(crate) error: String,
}

impl Problem {
    /// The error that a node's answer stands for.
    pub(crate) fn read(status: StatusCode, body: &[u8]) -> anyhow::Error {
        let problem = serde_json::from_slice::<Self>(body).map(|problem| problem.error);
        let problem =
            problem.unwrap_or_else(|_| format!("the node says {status} {}", String::from_utf8_lossy(body)));
        match status {
            StatusCode::SERVICE_UNAVAILABLE => unreachable(problem),
            _ if status.is_client_error() => refused(problem),
            _ => anyhow::anyhow!(problem),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) spec: JobSpec,
    /// A snapshot for each input as typed. Its blobs were uploaded over the same connection.
    #[serde(default)]
    pub(crate) inputs: Vec<(Text, Input)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Canceled,
}

impl State {
    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub(crate) fn of(report: &Report) -> Self {
        if report.outcome.is_success() { Self::Succeeded } else { Self::Failed }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) queued: u64,
    pub(crate) running: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) canceled: u64,
}

/// The counts that are not zero.
impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = [
            (self.succeeded, State::Succeeded),
            (self.failed, State::Failed),
            (self.canceled, State::Canceled),
            (self.running, State::Running),
            (self.queued, State::Queued),
        ];
        let parts =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JobStatus {
    pub(crate) id: JobId,
    pub(crate) name: Option<String>,
    /// The start of the command, for people.
    pub(crate) command: String,
    pub(crate) state: State,
    pub(crate) total: u64,
    pub(crate) tasks: Counts,
    /// Tasks wait, and no known node with slots may run them.
    pub(crate) lacks_nodes: bool,
    /// Nodes that were given a task of it and would or could not run that.
    pub(crate) left_out: Vec<LeftOut>,
    /// RFC 3339, like `ended`.
    pub(crate) submitted: String,
    pub(crate) ended: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeftOut {
    pub(crate) node: String,
    pub(crate) reason: String,
}

/// A node of this site that owns a job, or may.
#[derive(Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) id: NodeId,
    pub(crate) name: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SiteJob {
    #[serde(flatten)]
    pub(crate) job: JobStatus,
    pub(crate) owner: String,
    pub(crate) owner_id: NodeId,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StatusQuery {
    /// Hold the answer for a moment, or until the job ends.
    pub(crate) wait: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    /// As the results were stored. `after` is a result's `seq`.
    #[default]
    Ended,
    /// By task number, which `after` is too.
    Task,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ResultsQuery {
    pub(crate) order: Order,
    pub(crate) after: u64,
    /// Only those of failed tasks.
    pub(crate) failed: bool,
    /// Hold an empty answer for a moment. In task order, also stop at a task that has yet to end.
    pub(crate) wait: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TaskResult {
    pub(crate) seq: u64,
    pub(crate) task: TaskNumber,
    pub(crate) attempt: u32,
    pub(crate) node: String,
    pub(crate) node_id: NodeId,
    /// With `verify`, the nodes that got another result.
    pub(crate) dissenters: Vec<String>,
    pub(crate) report: Report,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ResultsPage {
    /// As it stood when the results were read.
    pub(crate) job: JobStatus,
    pub(crate) results: Vec<TaskResult>,
    /// Whether the page was too small for all that there is.
    pub(crate) more: bool,
}

#[derive(Deserialize)]
pub(crate) struct ExplainQuery {
    pub(crate) task: Option<TaskNumber>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Explained {
    pub(crate) job: JobId,
    pub(crate) task: Option<TaskNumber>,
    /// The task's, or else the job's.
    pub(crate) state: State,
    pub(crate) reasons: Vec<Reason>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reason {
    /// Its kind, for programs.
    pub(crate) code: String,
    pub(crate) text: String,
    pub(crate) remedy: Option<String>,
}

/// This site's dealings with another, in slot-seconds.
#[derive(Serialize, Deserialize)]
pub(crate) struct LedgerLine {
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    pub(crate) received: f64,
    pub(crate) supplied: f64,
    /// By this site to that one.
    pub(crate) owed: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch {
    pub(crate) url: Text,
}

/// An input that is being fetched from an address.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchProgress {
    pub(crate) url: String,
    pub(crate) received: u64,
}

#[derive(Serialize, Deserialize)]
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
    /// It takes no tasks, as less than `node.min_free_disk` is free.
    pub(crate) disk_full: bool,
    pub(crate) sandbox: SandboxStatus,
    /// Whether a command started it, so that it leaves when idle.
    pub(crate) on_demand: bool,
    pub(crate) cache: CacheUsage,
    pub(crate) transfer: Counters,
    pub(crate) transfers: Vec<Progress>,
    pub(crate) fetches: Vec<FetchProgress>,
}

#[derive(Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
pub(crate) struct RelayInfo {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) address: Address,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CacheUsage {
    pub(crate) owned_bytes: u64,
    pub(crate) copied_bytes: u64,
    pub(crate) pinned_bytes: u64,
    pub(crate) max_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stop {
    /// Stop only a node that a command started, and that has nothing to do.
    pub(crate) if_idle: bool,
}

#[derive(Serialize, Deserialize)]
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
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GridChange {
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

#[derive(Serialize, Deserialize)]
pub(crate) struct GridInfo {
    pub(crate) name: String,
    pub(crate) id: GridId,
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    pub(crate) may_invite: bool,
    pub(crate) public: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BanKind {
    Node,
    Site,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BanRequest {
    /// The name or id of a node or site.
    pub(crate) subject: String,
    pub(crate) kind: Option<BanKind>,
}

#[derive(Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) token: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SettingChanged {
    pub(crate) file: PathBuf,
    /// Whether a running node has taken it up.
    pub(crate) applied: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CachedBlob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    /// `known`, `supplying` or `working`.
    pub(crate) level: String,
    pub(crate) owned: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Verified {
    pub(crate) checked: u64,
    pub(crate) damaged: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Freed {
    pub(crate) freed_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Publication {
    /// Its blobs were uploaded over the same connection.
    pub(crate) input: Input,
    /// The grid whose members may have it. Without one, it is for this site.
    #[serde(default)]
    pub(crate) grid: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Published {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HolderInfo {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    pub(crate) size: u64,
    pub(crate) owned: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pushed {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) error: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Export {
    /// The address by which clients reach the node.
    pub(crate) address: Option<IpAddr>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExportedUrl {
    pub(crate) url: String,
}
