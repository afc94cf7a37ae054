//! The part of the API that the other nodes of this site get: this node's jobs and their blobs, its roles
//! in the tree, its status and usage, draining it, and what the site's pools ask.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Path, Request, State};
use axum::routing::{get, post};
use axum::{Extension, Json, middleware};
use percent_encoding::percent_decode;
use tokio::sync::mpsc;
use troc_client::internal::api::{JobStatus, Submission};
use troc_discovery::{Member, Stream};
use troc_scheduler::pool::{Load, Orders, Report};

use super::{
    Answer, ApiError, Connection, Routes, Services, Shared, draining, jobs, settings, tree, uploads, usage,
};
use crate::caller::Caller;
use crate::failure::refused;
use crate::journal::jobs::Submitter;
use crate::services::site_link::{CALLER_HEADER, until_silent};

pub(crate) async fn serve_site(services: Arc<Services>, mut streams: mpsc::Receiver<(Member, Stream)>) {
    let routes = jobs::routes()
        .route("/roles", get(tree::own_roles))
        .route("/handover", get(check_can_own_jobs).post(take_over))
        .route("/handover/blobs", post(uploads::upload))
        .route("/handover/reuse", get(async || Json(())).post(uploads::reuse_of_own_jobs))
        .route("/usage", get(usage::own_runs))
        .route("/transfers", get(usage::own_transfers))
        .route("/config/sources", get(settings::sources))
        .merge(draining::routes_for_site())
        .route("/load", get(load))
        .route("/paused", get(paused_tasks))
        .route("/rental", post(answer_rented_node))
        .route_layer(middleware::map_request_with_state(services.clone(), identify_caller_and_job));
    let router = super::into_router(Routes::new().nest("/v1", routes), &services);
    while let Some((member, stream)) = streams.recv().await {
        let node = member.id;
        let serving = super::serve_connection(router.clone().layer(Extension(member)), stream, Caller::own());
        let swarm = services.swarm.clone();
        let connection = services.clients.track_future(async move {
            tokio::select! {
                () = serving => {}
                () = until_silent(&swarm, node) => {}
            }
        });
        services.watchdog.spawn_connection("a request from a node of the site", connection);
    }
}

/// Finds the user on whose behalf the other node asks, and which of that user's jobs it means.
async fn identify_caller_and_job(
    State(services): Shared,
    Path(mut parameters): Path<HashMap<String, String>>,
    mut request: Request,
) -> Result<Request, ApiError> {
    let header = request.headers().get(CALLER_HEADER).context("the request names no user")?;
    let caller: Caller = serde_json::from_slice(&Vec::from_iter(percent_decode(header.as_bytes())))?;
    if let Some(job) = parameters.remove("job") {
        let id = services.job_queries.resolve(job, caller.restricted_to()).await?;
        request.extensions_mut().insert(id);
    }
    request.extensions_mut().insert(caller);
    Ok(request)
}

/// Refuses to own a job if this node may leave by itself, because the job's results would go with it.
async fn check_can_own_jobs(State(services): Shared) -> Answer<()> {
    let name = services.swarm.own_name();
    if services.swarm.rental().is_some() {
        return Err(refused(format!("the node {name} is rented, and may be released")).into());
    }
    if services.idleness.is_on_demand {
        let remedy = "start it there with `troc node --detach`";
        return Err(refused(format!("the node {name} leaves when it is idle; {remedy}")).into());
    }
    Ok(Json(()))
}

async fn take_over(
    services: Shared,
    connection: Connection,
    caller: Caller,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    jobs::accept(services, connection, submission, Submitter { user: caller.user, is_from_here: false }).await
}

async fn load(State(services): Shared) -> Json<Load> {
    Json(services.scheduler.ask(|scheduler| scheduler.load()).await)
}

async fn paused_tasks(State(services): Shared) -> Json<u32> {
    Json(services.scheduler.ask(|scheduler| scheduler.paused()).await)
}

async fn answer_rented_node(
    State(services): Shared,
    Extension(sender): Extension<Member>,
    Json(report): Json<Report>,
) -> Json<Orders> {
    Json(services.pools.answer_report(&sender, report))
}
