//! The routes for the node itself: its status, stopping it, its pools and its dashboard.

use aide::axum::routing::{get_with, post_with};
use anyhow::Context;
use axum::Json;
use axum::extract::State;
use tokio::sync::oneshot;
use troc_client::internal::api::{Access, NodeStatus, PoolStatus, Stop};

use super::rights::Admin;
use super::{Answer, DashboardRequest, Routes, Services, Shared, status, summary};
use crate::caller::Caller;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/node", get_with(node_status, summary("Get the node's status")))
        .api_route("/node/stop", post_with(stop, summary("Stop the node")))
        .api_route(
            "/pools",
            get_with(pools, summary("List this node's pools, with their nodes and decisions")),
        )
        .api_route(
            "/dashboard",
            post_with(open_dashboard, summary("Get the dashboard's address, with a token")),
        )
        .api_route(
            "/dashboard/admin",
            post_with(open_dashboard_as_admin, summary("Get an address that also starts an admin session")),
        )
}

pub(super) async fn node_status(State(services): Shared, caller: Caller) -> Answer<NodeStatus> {
    let context = services.sensors.read_context().await;
    let mut status = status::gather(&services, context).await?;
    if !caller.is_admin {
        // The URL of an input may be a secret, and may be another user's.
        for fetch in &mut status.fetches {
            fetch.url = "an input".into();
        }
    }
    Ok(Json(status))
}

/// Answers whether the node is stopping.
async fn stop(_: Admin, State(services): Shared, Json(request): Json<Stop>) -> Json<bool> {
    let asking_clients = 1;
    if !request.if_idle {
        services.shutdown.request_for_good();
    } else if services.idleness.may_leave(asking_clients).await {
        services.shutdown.request();
    }
    Json(services.shutdown.is_requested())
}

async fn pools(State(services): Shared) -> Json<Vec<PoolStatus>> {
    Json(services.pools.statuses())
}

async fn open_dashboard(State(services): Shared, caller: Caller) -> Answer<Access> {
    request_access(&services, caller, false).await
}

async fn open_dashboard_as_admin(_: Admin, State(services): Shared, caller: Caller) -> Answer<Access> {
    request_access(&services, caller, true).await
}

async fn request_access(services: &Services, caller: Caller, is_for_admin: bool) -> Answer<Access> {
    let (reply, answer) = oneshot::channel();
    _ = services.dashboard.send(DashboardRequest { caller, is_for_admin, reply }).await;
    Ok(Json(answer.await.context("the node is stopping")??))
}
