//! A node's settings, and their defaults.

mod lending;
mod pools;
mod profile;
mod source;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use troc_cache::Limits;
use troc_discovery::{Address, NetworkSettings};
use troc_model::MAX_SLOTS;
use troc_model::rules::RuleSpec;
use troc_model::units::{Size, Span};
use troc_transfer::{PORT_COUNT, Policy};

pub(crate) use self::lending::Sensor;
pub(crate) use self::pools::{PoolConfig, ProviderKind};
use self::profile::Profile;
pub(crate) use self::source::{Override, Source};
use crate::failure::unreachable;

const DEFAULT_PORT: u16 = 7400;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    pub(crate) node: Node,
    pub(crate) network: NetworkSettings,
    pub(crate) cache: Cache,
    pub(crate) transfer: Policy,
    pub(crate) scheduler: troc_scheduler::Settings,
    pub(crate) tree: troc_scheduler::TreeSettings,
    pub(crate) sandbox: troc_runner::Settings,
    pub(crate) public: troc_discovery::Limits,
    pub(crate) dashboard: Dashboard,
    pub(crate) log: Log,
    /// Nested ones have dots in their keys.
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) sensors: BTreeMap<String, Sensor>,
    pub(crate) pools: BTreeMap<String, PoolConfig>,
    rules: Vec<RuleSpec>,
    /// What this node states for its whole site.
    pub(crate) site_rules: Vec<RuleSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Dashboard {
    /// With 0 it listens only once it is asked for, on a free port.
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) slots: u32,
    /// What the tasks that run at once may ask for between them.
    pub(crate) memory: Size,
    /// With less free, the node takes no tasks.
    pub(crate) min_free_disk: Size,
    pub(crate) listen: Listen,
    profile: Profile,
    /// Where the machine's other users reach the node, unless it is empty.
    pub(crate) shared_socket: PathBuf,
    /// How long a node that a command started stays idle before it leaves.
    pub(crate) idle_exit: Span,
    /// How long a job that has ended is kept, with its inputs and results.
    pub(crate) keep_jobs: Span,
}

impl Default for Node {
    fn default() -> Self {
        let machine = rustix::system::sysinfo();
        Self {
            memory: Size::mib((machine.totalram as u64 * u64::from(machine.mem_unit)) >> 20),
            min_free_disk: Size::mib(64),
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            slots: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            listen: Listen(None),
            profile: Profile::None,
            shared_socket: PathBuf::new(),
            idle_exit: Span::secs(300),
            keep_jobs: Span::secs(14 * 86_400),
        }
    }
}

/// An address, or `auto`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Listen(Option<Address>);

impl Listen {
    pub(crate) async fn address(&self, in_grid: bool) -> anyhow::Result<SocketAddr> {
        let auto = if in_grid { (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT) } else { (Ipv4Addr::LOCALHOST, 0) };
        let Some(address) = &self.0 else { return Ok(auto.into()) };
        let unknown = || unreachable(format!("cannot listen on {address}: cannot look up that name"));
        address.resolve().await.first().copied().ok_or_else(unknown)
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<Address>().ok().filter(Address::is_direct) {
            _ if text == "auto" => Ok(Self(None)),
            Some(address) if address.port().checked_add(PORT_COUNT - 1).is_some() => Ok(Self(Some(address))),
            Some(_) => {
                Err(format!("a node needs {PORT_COUNT} ports from this one on, so choose a lower one"))
            }
            None => Err(format!("`{text}` is not an address; write it like 0.0.0.0:{DEFAULT_PORT}")),
        }
    }
}

impl From<Listen> for String {
    fn from(listen: Listen) -> Self {
        listen.0.map_or_else(|| "auto".into(), |address| address.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cache {
    max_bytes: Size,
    max_files: u32,
}

impl Default for Cache {
    fn default() -> Self {
        Self { max_bytes: Size::mib(20 << 10), max_files: 100_000 }
    }
}

impl Cache {
    pub(crate) fn limits(&self) -> Limits {
        Limits { max_bytes: self.max_bytes.0, max_files: self.max_files as usize }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Log {
    pub(crate) format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Config {
    /// Finds a setting that cannot work, and gives its key.
    fn check(&self) -> Result<(), (String, String)> {
        let within = |section: &'static str| move |(key, problem)| (format!("{section}.{key}"), problem);
        let Node { name, slots, .. } = &self.node;
        if name.trim().is_empty() || name.len() > 64 || name.contains(char::is_control) {
            return Err(("node.name".into(), "it must be one line of 1 to 64 bytes".into()));
        }
        if *slots > MAX_SLOTS {
            return Err(("node.slots".into(), format!("it may be at most {MAX_SLOTS}")));
        }
        if self.node.shared_socket.iter().next().is_some_and(|first| first != "/") {
            return Err(("node.shared_socket".into(), "it must be an absolute path".into()));
        }
        self.network.check().map_err(within("network"))?;
        self.transfer.check().map_err(within("transfer"))?;
        self.tree.check().map_err(within("tree"))?;
        self.sandbox.check().map_err(within("sandbox"))?;
        self.public.check().map_err(within("public"))?;
        self.scheduler.check().map_err(within("scheduler"))
    }

    /// A site does not pay rent for its guests.
    pub(crate) fn scheduling(&self, is_rented: bool) -> troc_scheduler::Settings {
        let mut settings = self.scheduler.clone();
        (settings.stranger_slots, settings.tree) = (Some(self.public.max_slots), self.tree);
        if is_rented {
            settings.sharing = troc_scheduler::Sharing::None;
        }
        settings
    }

    /// What a running node makes of new settings: it keeps those that only a start can change.
    pub(crate) fn updated(&self, new: Self) -> Self {
        let Self { node: Node { name, slots, listen, shared_socket, .. }, network, dashboard, log, .. } =
            self.clone();
        Self { node: Node { name, slots, listen, shared_socket, ..new.node }, network, dashboard, log, ..new }
    }

    pub(crate) fn needs_restart(key: &str) -> bool {
        ["node.name", "node.slots", "node.listen", "node.shared_socket", "dashboard.port", "log.format"]
            .contains(&key)
            || key.starts_with("network.")
    }
}
