//! The routes for the settings of the node and of its site.

use std::collections::BTreeMap;
use std::sync::Arc;

use aide::axum::routing::{delete_with, get_with, post_with};
use anyhow::Result;
use axum::Json;
use axum::extract::{Path, State};
use troc_client::internal::api::{
    Override, SettingChanged, SettingSource, SettingSources, SiteSettingChanged,
};

use super::applying_settings::{change_settings, follow_site};
use super::rights::Admin;
use super::{Answer, Routes, Services, Shared, summary, uninterrupted};
use crate::caller::Caller;
use crate::config::Config;
use crate::services::site_link::ask_site;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route(
            "/config",
            get_with(all, summary("Get every setting")).post_with(set, summary("Change a setting")),
        )
        .api_route("/config/sources", get_with(sources, summary("Get where the settings come from")))
        .api_route("/config/keys/{key}", delete_with(unset, summary("Take a setting out of the node's file")))
        .api_route("/site/config", post_with(set_for_site, summary("Change a setting for the whole site")))
        .api_route(
            "/site/config/keys/{key}",
            delete_with(unset_for_site, summary("Withdraw a setting of the site")),
        )
}

async fn all(State(services): Shared) -> Json<Config> {
    Json(Config::clone(&services.settings.current()))
}

/// Gives the source of each setting. It first applies any change to the site's settings that the node has heard of.
pub(super) async fn sources(State(services): Shared) -> Answer<SettingSources> {
    uninterrupted(async move {
        follow_site(&services).await?;
        services.settings.sources().await
    })
    .await
}

async fn set(_: Admin, State(services): Shared, Json(change): Json<Override>) -> Answer<SettingChanged> {
    uninterrupted(change_own(services, change.key, Some(change.value))).await
}

async fn unset(_: Admin, State(services): Shared, Path(key): Path<String>) -> Answer<SettingChanged> {
    uninterrupted(change_own(services, key, None)).await
}

async fn set_for_site(
    _: Admin,
    State(services): Shared,
    caller: Caller,
    Json(change): Json<Override>,
) -> Answer<SiteSettingChanged> {
    uninterrupted(change_site(services, caller, change.key, Some(change.value))).await
}

async fn unset_for_site(
    _: Admin,
    State(services): Shared,
    caller: Caller,
    Path(key): Path<String>,
) -> Answer<SiteSettingChanged> {
    uninterrupted(change_site(services, caller, key, None)).await
}

async fn change_own(services: Arc<Services>, key: String, value: Option<String>) -> Result<SettingChanged> {
    let applied = !Config::needs_restart(&key);
    change_settings(&services, move |source| source.set(&key, value.as_deref()).map(Some)).await?;
    Ok(SettingChanged { file: services.settings.file().into(), applied })
}

async fn change_site(
    services: Arc<Services>,
    caller: Caller,
    key: String,
    value: Option<String>,
) -> Result<SiteSettingChanged> {
    let key = key.trim().to_lowercase();
    let unreached = services.administration.set(&key, value.as_deref()).await?;
    follow_site(&services).await?;
    let answers = ask_site::<SettingSources>(&services.swarm, &caller, "/config/sources").await;
    let of_others = answers.into_iter().filter_map(|(member, sources)| Some((member.name, sources.ok()?)));
    let mut not_used = BTreeMap::new();
    for (name, mut sources) in
        of_others.chain([(services.swarm.own_name().into(), services.settings.sources().await?)])
    {
        let reason = match sources.sources.get(&key) {
            Some(SettingSource::File) => Some("its own file sets the key".into()),
            Some(SettingSource::Option) => Some("an option of its start sets the key".into()),
            _ => sources.ignored.remove(&key),
        };
        not_used.extend(reason.filter(|_| value.is_some()).map(|reason| (name, reason)));
    }
    Ok(SiteSettingChanged { not_used, unreached })
}
