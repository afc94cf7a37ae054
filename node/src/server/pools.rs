//! The routes for pools, and both ends of what their managers and the site's other nodes ask each other.

use std::sync::Arc;

use aide::axum::routing::get_with;
use anyhow::Result;
use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Extension, Json};
use hyper::Method;
use troc_discovery::Member;
use troc_model::NodeId;
use troc_scheduler::pool::{Load, Orders, Report};

use super::link::Link;
use super::{Routes, Shared, forward, says};
use crate::api::PoolStatus;
use crate::caller::Caller;
use crate::daemon::Node;

pub(super) fn routes() -> Routes {
    Routes::new().api_route(
        "/pools",
        get_with(statuses, says("List this node's pools, with their nodes and decisions")),
    )
}

/// Each request needs the `Member` that it is from among its extensions.
pub(super) fn site_routes() -> Routes {
    Routes::new().route("/load", get(load)).route("/rental", post(hear))
}

async fn statuses(State(node): Shared) -> Json<Vec<PoolStatus>> {
    Json(node.pool_statuses())
}

async fn load(State(node): Shared) -> Json<Load> {
    Json(node.task_load())
}

async fn hear(
    State(node): Shared,
    Extension(from): Extension<Member>,
    Json(report): Json<Report>,
) -> Json<Orders> {
    Json(node.hear_rented(&from, report))
}

/// Those of the site's other nodes that answer. A rented node has no say in what is rented.
pub(crate) async fn site_loads(node: &Arc<Node>) -> Vec<(NodeId, Load)> {
    let answers = forward::ask_site(node, &Caller::own(), "/load").await.into_iter();
    let answers = answers.filter(|(member, _)| member.rental.is_none());
    answers.filter_map(|(member, load)| Some((member.id, load.ok()?))).collect()
}

/// A rented node's connection to its manager, which is opened anew after a failure.
pub(crate) struct ManagerLink {
    manager: NodeId,
    link: Option<Link>,
}

impl ManagerLink {
    pub(crate) fn new(manager: NodeId) -> Self {
        Self { manager, link: None }
    }

    pub(crate) async fn report(&mut self, node: &Arc<Node>, report: Report) -> Result<Orders> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => Link::open(node, self.manager, &Caller::own()).await?,
        };
        let orders = link.call(Method::POST, "/rental", Body::from(serde_json::to_vec(&report)?)).await?;
        self.link = Some(link);
        Ok(orders)
    }
}
