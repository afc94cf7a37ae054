//! The routes for the node, its grid and its settings.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use troc_discovery::{Ban, Member};

use super::{Answer, Shared, whole};
use crate::api::{
    BanRequest, GridChange, GridInfo, Invitation, Invite, LedgerLine, NodeStatus, PeerInfo, SettingChanged,
    Stop,
};
use crate::config::{Config, Override};
use crate::daemon::{Node, blocking};
use crate::membership;

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/node", get(status))
        .route("/node/stop", post(stop))
        .route("/peers", get(peers))
        .route("/ledger", get(ledger))
        .route("/grids", get(grids).post(change_grid))
        .route("/bans", get(bans).post(ban))
        .route("/bans/{subject}", delete(unban))
        .route("/invitations", post(invite))
        .route("/config", get(config).post(set))
}

async fn status(State(node): Shared) -> Json<NodeStatus> {
    Json(node.status())
}

/// Answers whether the node is stopping.
async fn stop(State(node): Shared, Json(Stop { if_idle }): Json<Stop>) -> Json<bool> {
    if !if_idle {
        node.stop_for_good();
    } else if node.is_idle(1) {
        node.stop.cancel();
    }
    Json(node.stop.is_cancelled())
}

async fn peers(State(node): Shared) -> Json<Vec<PeerInfo>> {
    let (members, own) = (node.grid.members().await, node.grid.discovery().credentials());
    let info = |Member { id, name, site, site_name, grids, slots, address, .. }| PeerInfo {
        id,
        name,
        site: site_name,
        site_id: site,
        grids: membership::grid_names(&own, &grids),
        slots,
        address,
        relay: node.grid.discovery().relay_to(id).map(|relay| node.names(relay).0),
    };
    Json(members.into_iter().map(info).collect())
}

async fn ledger(State(node): Shared) -> Answer<Vec<LedgerLine>> {
    Ok(Json(node.ledger().await?))
}

async fn grids(State(node): Shared) -> Json<Vec<GridInfo>> {
    Json(membership::grids(&node.grid.discovery().credentials()))
}

async fn change_grid(State(node): Shared, Json(change): Json<GridChange>) -> Answer<Vec<GridInfo>> {
    whole(async move {
        node.change_grid(change).await?;
        Ok(grids(State(node)).await.0)
    })
    .await
}

async fn bans(State(node): Shared) -> Json<Vec<Ban>> {
    Json(node.grid.discovery().credentials().bans())
}

async fn ban(State(node): Shared, Json(request): Json<BanRequest>) -> Answer<Vec<Ban>> {
    whole(async move { node.ban(request).await }).await
}

async fn unban(State(node): Shared, Path(subject): Path<String>) -> Answer<Vec<Ban>> {
    whole(async move { node.unban(&subject).await }).await
}

async fn invite(State(node): Shared, Json(invite): Json<Invite>) -> Answer<Invitation> {
    Ok(Json(node.grid.invite(invite).await?))
}

async fn config(State(node): Shared) -> Json<Config> {
    Json(node.config.read().clone())
}

async fn set(State(node): Shared, Json(change): Json<Override>) -> Answer<SettingChanged> {
    Ok(Json(blocking(move || node.set(&change)).await?))
}
