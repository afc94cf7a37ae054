//! The routes that drain or resume this node. Those under `/nodes/{node}` do the same for any node of the site, or get
//! its status.

use aide::axum::routing::{get_with, post_with};
use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Extension, Json};
use hyper::Method;
use serde::de::DeserializeOwned;
use troc_client::internal::api::{Drained, NodeStatus};
use troc_discovery::Member;
use troc_model::NodeId;
use troc_scheduler::internal::Service;

use super::rights::Admin;
use super::{Answer, Routes, Services, Shared, node, summary};
use crate::caller::Caller;
use crate::failure::{Failure, cannot_reach, refuse};
use crate::services::draining::Asker;
use crate::services::membership::check_may_act_on_site;
use crate::services::site_link::SiteLink;
use crate::services::site_records::{LiveSite, find_machine};

/// The last part of each route's path, with what it asks for and its summary.
const ACTIONS: [(&str, Service, &str); 3] = [
    ("drain", Service::Drained, "Hand tasks back, and take no more"),
    ("finish", Service::Finishing, "Let tasks end, and take no more"),
    ("resume", Service::Open, "Take tasks again"),
];

pub(super) fn routes() -> Routes {
    let mut routes = Routes::new()
        .api_route("/node/drain", get_with(state, summary("Get how far a drain is")))
        .api_route(
            "/nodes/{node}",
            get_with(status_of_named, summary("Get the status of a node of the site")),
        )
        .api_route("/nodes/{node}/drain", get_with(state_of_named, summary("Get how far its drain is")));
    for (action, service, text) in ACTIONS {
        let here = move |_: Admin, State(services): Shared| async move {
            set(&services, Asker::Local, service).await
        };
        let named = move |_: Admin, State(services): Shared, caller: Caller, Path(name): Path<String>| async move {
            set_at_named(&services, &caller, &name, action, service).await
        };
        routes = routes
            .api_route(&format!("/node/{action}"), post_with(here, summary(text)))
            .api_route(&format!("/nodes/{{node}}/{action}"), post_with(named, summary(text)));
    }
    routes
}

/// The routes that the other nodes of the site get.
pub(super) fn routes_for_site() -> Routes {
    let mut routes = Routes::new().route("/node", get(node::node_status)).route("/node/drain", get(state));
    for (action, service, _) in ACTIONS {
        let from_afar = move |_: Admin, State(services): Shared, Extension(sender): Extension<Member>| async move {
            if sender.rental.is_some() {
                return Err(Failure::Forbidden("a rented node cannot act on another".into()).into());
            }
            tracing::info!(
                by = sender.name,
                action,
                "another node of the site has changed whether this one takes tasks"
            );
            set(&services, Asker::OtherNode, service).await
        };
        routes = routes.route(&format!("/node/{action}"), post(from_afar));
    }
    routes
}

/// Drains or resumes this node. A drain that hands tasks back answers once checkpoints and results have reached their
/// owners.
async fn set(services: &Services, asker: Asker, service: Service) -> Answer<Drained> {
    Ok(Json(services.drains.set(asker, service).await?))
}

async fn state(State(services): Shared) -> Json<Drained> {
    Json(services.drains.state().await)
}

/// Finds a live node of the site by its name or id. Gives `None` for this node.
async fn find_other_node(services: &Services, typed: &str) -> Result<Option<NodeId>> {
    let site = LiveSite::find(&services.swarm).await;
    let machine = find_machine(typed, site.machines())?;
    let id = NodeId(machine.id.0);
    if id == services.swarm.own_id() {
        return Ok(None);
    }
    if !site.members.iter().any(|member| member.id == id) {
        let why = machine
            .excluded
            .unwrap_or_else(|| "it does not answer; `troc peers --all` says when it was last seen".into());
        return Err(cannot_reach(format!("cannot reach {}: {why}", machine.name)));
    }
    if site.is_too_old(id) {
        refuse!(
            "{} runs troc {}, which cannot be asked from afar; run this on that machine",
            machine.name,
            services.swarm.build_of(id).version
        );
    }
    Ok(Some(id))
}

async fn ask<T: DeserializeOwned>(
    services: &Services,
    caller: &Caller,
    node: NodeId,
    method: Method,
    path: &str,
) -> Answer<T> {
    let mut link = SiteLink::open(&services.swarm, node, caller).await?;
    Ok(Json(link.call(method, path, Body::empty()).await.with_context(|| link.node_name().to_string())?))
}

async fn set_at_named(
    services: &Services,
    caller: &Caller,
    name: &str,
    action: &str,
    service: Service,
) -> Answer<Drained> {
    let Some(node) = find_other_node(services, name).await? else {
        return set(services, Asker::Local, service).await;
    };
    check_may_act_on_site(&services.swarm.credentials())?;
    ask(services, caller, node, Method::POST, &format!("/node/{action}")).await
}

async fn state_of_named(services: Shared, caller: Caller, Path(name): Path<String>) -> Answer<Drained> {
    match find_other_node(&services, &name).await? {
        Some(node) => ask(&services, &caller, node, Method::GET, "/node/drain").await,
        None => Ok(state(services).await),
    }
}

async fn status_of_named(services: Shared, caller: Caller, Path(name): Path<String>) -> Answer<NodeStatus> {
    match find_other_node(&services, &name).await? {
        Some(node) => ask(&services, &caller, node, Method::GET, "/node").await,
        None => node::node_status(services, caller).await,
    }
}
