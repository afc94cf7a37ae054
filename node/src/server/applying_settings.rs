//! Having all the services use changed settings, whether the change is this node's own or its site's.

use std::sync::Arc;

use anyhow::Result;
use troc_discovery::internal::records_of;

use super::Services;
use crate::config::{Config, Source};

/// Takes up the site's settings whenever they change.
pub(crate) async fn keep_following_site(services: Arc<Services>) {
    loop {
        services.grids.records_changed.notified().await;
        if let Err(error) = follow_site(&services).await {
            tracing::warn!("cannot take up the site's settings: {error:#}");
        }
    }
}

pub(super) async fn follow_site(services: &Services) -> Result<()> {
    let swarm = services.swarm.clone();
    change_settings(services, move |source| source.follow_site(records_of(&swarm.credentials()).settings()))
        .await
}

/// Applies `change` to the node's [`Source`] of settings. If that gives new settings, the services then use those.
pub(super) async fn change_settings(
    services: &Services,
    change: impl FnOnce(&mut Source) -> Result<Option<Config>> + Send + 'static,
) -> Result<()> {
    let store = services.cache.store().clone();
    let runner = services.runner.clone();
    // Runs are admitted by the current settings, so the runner must have the new ones first.
    let prepare = move |config: &Config| {
        store.set_limits(config.cache.limits());
        runner.configure(config.sandbox.clone());
    };
    match services.settings.change(change, prepare).await? {
        Some(change) => apply_to_services(services, &change.before).await,
        None => Ok(()),
    }
}

/// Most settings are read whenever they are needed. This tells the parts that keep a copy.
async fn apply_to_services(services: &Services, before: &Config) -> Result<()> {
    let config = services.settings.current();
    services.scheduler.configure(config.scheduling(services.swarm.rental().is_some())).await;
    services.swarm.discovery().set_limits(config.public);
    services.data.transfers().set_policy(config.transfer.clone());
    services.pools.apply_settings();
    services.resources.apply().await;
    if config.sensors != before.sensors {
        services.sensors.restart();
    }
    services.rules.apply().await
}
