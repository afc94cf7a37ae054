//! The running node's settings, and the file that they come from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard};
use troc_client::internal::api::SettingSources;

use crate::blocking::blocking;
use crate::config::{Config, Source};

#[derive(Clone)]
pub(crate) struct Settings(Arc<Shared>);

struct Shared {
    current: RwLock<Arc<Config>>,
    source: Arc<Mutex<Source>>,
    file: PathBuf,
}

/// Keeps the next change of a setting waiting until every service has applied this change.
pub(crate) struct ChangeInProgress {
    pub(crate) before: Arc<Config>,
    _source: OwnedMutexGuard<Source>,
}

impl Settings {
    pub(crate) fn new(source: Source, config: Config) -> Self {
        let file = source.file.clone();
        Self(Arc::new(Shared {
            current: RwLock::new(config.into()),
            source: Mutex::new(source).into(),
            file,
        }))
    }

    pub(crate) fn current(&self) -> Arc<Config> {
        self.0.current.read().clone()
    }

    pub(crate) fn file(&self) -> &Path {
        &self.0.file
    }

    /// The folder of the settings' file. The commands that the settings name are run there.
    pub(crate) fn folder(&self) -> &Path {
        self.file().parent().unwrap_or(self.file())
    }

    /// Records the node's options, for a later start that is given none.
    pub(crate) async fn record_start_options(&self) -> Result<()> {
        let source = self.0.source.clone().lock_owned().await;
        blocking(move || source.record_options()).await
    }

    pub(crate) async fn sources(&self) -> Result<SettingSources> {
        let source = self.0.source.clone().lock_owned().await;
        blocking(move || source.sources()).await
    }

    /// Applies `change` to the [`Source`] of the settings. If that gives new settings, `prepare` gets them, and they
    /// then become current. The caller must then have the services apply them. Both `change` and `prepare` may block.
    pub(crate) async fn change(
        &self,
        change: impl FnOnce(&mut Source) -> Result<Option<Config>> + Send + 'static,
        prepare: impl FnOnce(&Config) + Send + 'static,
    ) -> Result<Option<ChangeInProgress>> {
        let mut source = self.0.source.clone().lock_owned().await;
        let before = self.current();
        let running = before.clone();
        let (after, source) = blocking(move || {
            let after = change(&mut source)?.map(|new| running.updated(new)).inspect(prepare);
            Ok((after, source))
        })
        .await?;
        let Some(after) = after else { return Ok(None) };
        *self.0.current.write() = after.into();
        Ok(Some(ChangeInProgress { before, _source: source }))
    }
}
