//! The providers, which start, list and stop a pool's nodes.

mod error_text;
mod local;
mod provider;
mod run_program;
mod scripts;
mod slurm;

use std::collections::BTreeSet;

use anyhow::Result;
use troc_scheduler::pool::Number;

use self::error_text::unexpected_output;
pub(crate) use self::provider::{Provider, prefix};
use crate::config::ProviderKind;

impl Provider {
    /// Starts a node, which joins with `token`. The token is put in no command line, environment or log.
    pub(crate) async fn start(&self, number: Number, token: &str) -> Result<()> {
        let name = &self.node_name(number);
        match self.config.provider {
            ProviderKind::Local => local::start(self, name, token).await,
            ProviderKind::Slurm => slurm::start(self, name, token).await,
            ProviderKind::Command => scripts::start(self, name, token).await,
        }
    }

    /// Returns the numbers of the pool's nodes that run, or are waiting to run.
    pub(crate) async fn list(&self) -> Result<BTreeSet<Number>> {
        let names = match self.config.provider {
            ProviderKind::Local => local::list(self)?,
            ProviderKind::Slurm => slurm::list(self).await?,
            ProviderKind::Command => scripts::list(self).await?,
        };
        let prefix = self.name_prefix();
        let mut numbers = BTreeSet::new();
        for name in names {
            // A name with another prefix belongs to another pool, or is not troc's.
            let Some(suffix) = name.strip_prefix(&prefix) else { continue };
            let Some(number) = suffix.parse().ok().filter(|&number| self.node_name(number) == name) else {
                return Err(unexpected_output(&name, "a name that this pool gave"));
            };
            numbers.insert(number);
        }
        Ok(numbers)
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
