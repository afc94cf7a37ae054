//! The providers, which start, list and stop a pool's nodes.

mod local;
mod program;
mod scripts;
mod slurm;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use troc_model::NodeId;
use troc_scheduler::pool::Number;

use crate::config::{PoolConfig, ProviderKind};

const SHOWN_CHARS: usize = 60;

/// One pool's provider, for one call.
pub(crate) struct Provider {
    pub(crate) pool: String,
    pub(crate) config: PoolConfig,
    /// The node that manages the pool.
    pub(crate) manager: NodeId,
    /// Where that listens.
    pub(crate) listen: IpAddr,
    /// This binary.
    pub(crate) troc: PathBuf,
    /// Where local nodes have their homes.
    pub(crate) homes: PathBuf,
    /// Where commands run.
    pub(crate) folder: PathBuf,
}

/// What the names of a pool's nodes start with. Other managers may use the same provider.
pub(crate) fn prefix(pool: &str, manager: NodeId) -> String {
    format!("{pool}-{manager:.6}-")
}

impl Provider {
    fn prefix(&self) -> String {
        prefix(&self.pool, self.manager)
    }

    fn name(&self, number: Number) -> String {
        format!("{}{number}", self.prefix())
    }

    /// The token goes to no command line, environment or log.
    pub(crate) async fn start(&self, number: Number, token: &str) -> Result<()> {
        let name = &self.name(number);
        match self.config.provider {
            ProviderKind::Local => local::start(self, name, token).await,
            ProviderKind::Slurm => slurm::start(self, name, token).await,
            ProviderKind::Command => scripts::start(self, name, token).await,
        }
    }

    pub(crate) async fn list(&self) -> Result<BTreeSet<Number>> {
        let names = match self.config.provider {
            ProviderKind::Local => local::list(self)?,
            ProviderKind::Slurm => slurm::list(self).await?,
            ProviderKind::Command => scripts::list(self).await?,
        };
        let prefix = self.prefix();
        let number = |name: &String| {
            let number =
                name.strip_prefix(&prefix)?.parse().ok().filter(|&number| self.name(number) == *name);
            Some(number.map_or_else(|| nonsense(name, "a name that this pool gave"), Ok))
        };
        names.iter().filter_map(number).collect()
    }

    pub(crate) async fn stop(&self, number: Number) -> Result<()> {
        let name = &self.name(number);
        match self.config.provider {
            ProviderKind::Local => local::stop(self, name).await,
            ProviderKind::Slurm => slurm::stop(self, name).await,
            ProviderKind::Command => scripts::stop(self, name).await,
        }
    }

    /// The arguments of a node that reads its token from stdin. Several may share a machine, so it
    /// takes free ports.
    fn node_arguments(&self, name: &str, ip: IpAddr) -> Vec<String> {
        let own = [
            format!("node.name={name}"),
            format!("node.slots={}", self.config.terms.slots),
            format!("node.listen={}", std::net::SocketAddr::new(ip, 0)),
        ];
        let settings =
            own.into_iter().chain(self.config.set.clone()).map(|setting| format!("--set={setting}"));
        ["--join=@/dev/stdin".into()].into_iter().chain(settings).collect()
    }
}

fn nonsense<T>(printed: &str, expected: &str) -> Result<T> {
    let shown: String = program::without_tokens(printed).chars().take(SHOWN_CHARS).collect();
    bail!("it printed {shown:?}, which is not {expected}")
}
