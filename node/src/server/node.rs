//! The routes for the node, its grid and its settings.

use aide::axum::routing::{delete_with, get_with, post_with};
use axum::Json;
use axum::extract::{Path, State};
use troc_discovery::{Ban, Member};
use troc_model::GridId;
use troc_scheduler::{Portrait, Service};

use super::rights::Admin;
use super::{Answer, Routes, Shared, says, whole};
use crate::api::{
    BanRequest, Drained, GridChange, GridInfo, Invitation, Invite, LedgerLine, NodeStatus, PeerInfo,
    SettingChanged, Stop,
};
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::config::{Config, Override};
use crate::dashboard::{self, Access};
use crate::failure::refused;
use crate::membership;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/node", get_with(status, says("Get the node's status")))
        .api_route("/node/stop", post_with(stop, says("Stop the node")))
        .api_route("/node/drain", post_with(drain, says("Hand tasks back, and take no more")))
        .api_route("/node/resume", post_with(resume, says("Take tasks again")))
        .api_route("/peers", get_with(peers, says("List the other live members")))
        .api_route("/ledger", get_with(ledger, says("List this site's dealings with each other one")))
        .api_route("/grids", get_with(grids, says("List the node's grids")))
        .api_route("/grids", post_with(change_grid, says("Create, join or leave a grid")))
        .api_route("/grids/{grid}/id", get_with(grid_id, says("Get a grid's id")))
        .api_route(
            "/bans",
            get_with(bans, says("List the bans")).post_with(ban, says("Ban a node or a site")),
        )
        .api_route("/bans/{subject}", delete_with(unban, says("Lift a ban")))
        .api_route("/invitations", post_with(invite, says("Make a token with which others can join")))
        .api_route(
            "/config",
            get_with(config, says("Get every setting")).post_with(set, says("Change a setting")),
        )
        .api_route("/dashboard", post_with(open_dashboard, says("Get the dashboard's address, with a token")))
}

async fn open_dashboard(State(node): Shared, caller: Caller) -> Answer<Access> {
    Ok(Json(dashboard::access(&node, caller).await?))
}

async fn grid_id(State(node): Shared, Path(name): Path<String>) -> Answer<GridId> {
    Ok(Json(node.grid.discovery().credentials().grid(Some(&name)).map_err(refused)?.grid()))
}

async fn status(State(node): Shared, caller: Caller) -> Json<NodeStatus> {
    node.read_all_sensors().await;
    let mut status = node.status();
    // An address may be a secret, and may be another user's.
    status.fetches.iter_mut().filter(|_| !caller.is_admin).for_each(|fetch| fetch.url = "an input".into());
    Json(status)
}

/// Answers whether the node is stopping.
async fn stop(_: Admin, State(node): Shared, Json(Stop { if_idle }): Json<Stop>) -> Json<bool> {
    if !if_idle {
        node.stop_for_good();
    } else if node.is_idle(1) {
        node.stop.cancel();
    }
    Json(node.stop.is_cancelled())
}

/// Answers once checkpoints and results have reached their owners.
async fn drain(_: Admin, State(node): Shared) -> Json<Drained> {
    Json(node.serve_as(Service::Drained).await)
}

async fn resume(_: Admin, State(node): Shared) -> Json<Drained> {
    Json(node.serve_as(Service::Open).await)
}

async fn peers(State(node): Shared) -> Json<Vec<PeerInfo>> {
    let (members, own) = (node.grid.members().await, node.grid.discovery().credentials());
    let portraits = futures::future::join_all(members.iter().map(|member| node.portrait(member.id))).await;
    let info =
        |(Member { id, name, site, site_name, grids, slots, address, .. }, seen): (_, Option<Portrait>)| {
            PeerInfo {
                id,
                name,
                site: site_name,
                site_id: site,
                grids: membership::grid_names(&own, &grids),
                slots,
                address,
                relay: node.grid.discovery().relay_to(id).map(|relay| node.names(relay).0),
                running: seen.as_ref().map(|seen| seen.running),
                performance: seen.as_ref().and_then(|seen| seen.performance),
                mobility: seen.as_ref().map(|seen| seen.mobility),
                link: seen.as_ref().map(|seen| seen.link),
                unavailable: seen.and_then(|seen| seen.unavailable),
            }
        };
    Json(members.into_iter().zip(portraits).map(info).collect())
}

async fn ledger(State(node): Shared) -> Answer<Vec<LedgerLine>> {
    Ok(Json(node.ledger().await?))
}

async fn grids(State(node): Shared) -> Json<Vec<GridInfo>> {
    Json(membership::grids(&node.grid.discovery().credentials()))
}

async fn change_grid(_: Admin, State(node): Shared, Json(change): Json<GridChange>) -> Answer<Vec<GridInfo>> {
    whole(async move {
        node.change_grid(change).await?;
        Ok(grids(State(node)).await.0)
    })
    .await
}

async fn bans(State(node): Shared) -> Json<Vec<Ban>> {
    Json(node.grid.discovery().credentials().bans())
}

async fn ban(_: Admin, State(node): Shared, Json(request): Json<BanRequest>) -> Answer<Vec<Ban>> {
    whole(async move { node.ban(request).await }).await
}

async fn unban(_: Admin, State(node): Shared, Path(subject): Path<String>) -> Answer<Vec<Ban>> {
    whole(async move { node.unban(&subject).await }).await
}

async fn invite(_: Admin, State(node): Shared, Json(invite): Json<Invite>) -> Answer<Invitation> {
    Ok(Json(node.grid.invite(invite).await?))
}

async fn config(State(node): Shared) -> Json<Config> {
    Json(node.config.read().clone())
}

async fn set(_: Admin, State(node): Shared, Json(change): Json<Override>) -> Answer<SettingChanged> {
    Ok(Json(blocking(move || node.set(&change)).await?))
}
