//! The routes for the node's settings.

use aide::axum::routing::get_with;
use anyhow::Result;
use axum::Json;
use axum::extract::State;
use troc_client::internal::api::{self, SettingChanged};

use super::rights::Admin;
use super::{Answer, Routes, Services, Shared, summary, uninterrupted};
use crate::config::{Config, Override};

pub(super) fn routes() -> Routes {
    Routes::new().api_route(
        "/config",
        get_with(all, summary("Get every setting")).post_with(set, summary("Change a setting")),
    )
}

async fn all(State(services): Shared) -> Json<Config> {
    Json(Config::clone(&services.settings.current()))
}

async fn set(_: Admin, State(services): Shared, Json(change): Json<api::Override>) -> Answer<SettingChanged> {
    uninterrupted(async move {
        let api::Override { key, value } = change;
        let applied = !Config::needs_restart(&key);
        let store = services.cache.store().clone();
        let runner = services.runner.clone();
        // Runs are admitted by the current settings, so the runner must have the new ones first.
        let prepare = move |config: &Config| {
            store.set_limits(config.cache.limits());
            runner.configure(config.sandbox.clone());
        };
        let change = services.settings.change(Override { key, value }, prepare).await?;
        apply_to_services(&services, &change.before).await?;
        Ok(SettingChanged { file: services.settings.file().into(), applied })
    })
    .await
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
