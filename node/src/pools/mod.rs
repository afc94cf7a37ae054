//! The providers, which start, list and stop a pool's nodes.

mod batch_script;
mod error_text;
mod local;
mod provider;
mod run_program;
mod scripts;
mod slurm;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use troc_scheduler::pool::Number;
use troc_scheduler::pool::internal::{LONGEST_QUEUE_TIME, Listed};

use self::error_text::unexpected_output;
pub(crate) use self::provider::{Provider, prefix};
use crate::config::ProviderKind;

impl Provider {
    /// How long a node's token must be valid.
    pub(crate) fn token_lifetime(&self) -> Duration {
        let join_timeout = self.config.terms.join_timeout.0;
        match self.config.provider {
            ProviderKind::Slurm => LONGEST_QUEUE_TIME + join_timeout,
            ProviderKind::Local | ProviderKind::Command => join_timeout,
        }
    }

    /// Starts a node, which joins with `token`. The token is put in no command line, environment or log.
    pub(crate) async fn start(&self, number: Number, token: &str) -> Result<()> {
        let name = &self.node_name(number);
        match self.config.provider {
            ProviderKind::Local => local::start(self, name, token).await,
            ProviderKind::Slurm => slurm::start(self, name, token).await,
            ProviderKind::Command => scripts::start(self, name, token).await,
        }
    }

    /// Returns the pool's nodes that run, or are waiting to run.
    pub(crate) async fn list(&self) -> Result<BTreeMap<Number, Listed>> {
        let all_running =
            |names: Vec<String>| names.into_iter().map(|name| (name, Listed::Running)).collect();
        let entries = match self.config.provider {
            ProviderKind::Local => all_running(local::list(self).await?),
            ProviderKind::Slurm => slurm::list(self).await?,
            ProviderKind::Command => all_running(scripts::list(self).await?),
        };
        let prefix = self.name_prefix();
        let mut nodes = BTreeMap::new();
        for (name, listed) in entries {
            // A name with another prefix belongs to another pool, or is not troc's.
            let Some(suffix) = name.strip_prefix(&prefix) else { continue };
            let Some(number) = suffix.parse().ok().filter(|&number| self.node_name(number) == name) else {
                return Err(unexpected_output(&name, "a name that this pool gave"));
            };
            nodes.insert(number, listed);
        }
        Ok(nodes)
    }

    pub(crate) async fn stop(&self, number: Number) -> Result<()> {
        let name = &self.node_name(number);
        match self.config.provider {
            ProviderKind::Local => local::stop(self, name).await,
            ProviderKind::Slurm => slurm::stop(self, name).await,
            ProviderKind::Command => scripts::stop(self, name).await,
        }
    }
}
