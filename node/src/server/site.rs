//! The part of the API that the other nodes of this site get: this node's jobs, their blobs, its roles
//! and its pools.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Path, Request, State};
use axum::routing::{get, post};
use axum::{Extension, Json, middleware};
use percent_encoding::percent_decode;
use tokio::sync::mpsc;
use troc_discovery::{Member, Stream};

use super::{Answer, ApiError, Connection, Routes, Shared, blobs, link, pools, tree};
use crate::api::{JobStatus, Submission};
use crate::caller::Caller;
use crate::daemon::Node;
use crate::failure::refused;
use crate::journal::jobs;

pub(crate) async fn serve_site(node: Arc<Node>, mut streams: mpsc::Receiver<(Member, Stream)>) {
    let routes = super::jobs::routes()
        .route("/roles", get(tree::own_roles))
        .route("/handover", get(check_lasts).post(take))
        .route("/handover/blobs", post(blobs::upload))
        .merge(pools::site_routes())
        .route_layer(middleware::map_request_with_state(node.clone(), identify));
    let router = super::finish(Routes::new().nest("/v1", routes), &node);
    while let Some((member, stream)) = streams.recv().await {
        let router = router.clone().layer(Extension(member.clone()));
        let (served, watcher) = (super::connection(&router, stream, Caller::own()), node.clone());
        node.clients.spawn(async move {
            tokio::select! { () = served => {}, () = link::until_silent(&watcher, member.id) => {} }
        });
    }
}

/// Finds whom the other node asks for, and which of that user's jobs it means.
async fn identify(
    State(node): Shared,
    Path(mut names): Path<HashMap<String, String>>,
    mut request: Request,
) -> Result<Request, ApiError> {
    let named = request.headers().get(link::CALLER).context("the request names no user")?;
    let caller: Caller = serde_json::from_slice(&Vec::from_iter(percent_decode(named.as_bytes())))?;
    if let Some(job) = names.remove("job") {
        let user = caller.only();
        request
            .extensions_mut()
            .insert(node.journal.call(move |db| jobs::resolve(db, &job, user.as_deref())).await?);
    }
    request.extensions_mut().insert(caller);
    Ok(request)
}

/// A node that leaves when it is idle would take the results with it.
async fn check_lasts(State(node): Shared) -> Answer<()> {
    let status = node.status();
    if node.rental().is_some() {
        return Err(refused(format!("the node {} is rented, and may be released", status.name)).into());
    }
    if status.on_demand {
        let remedy = "start it there with `troc node --detach`";
        return Err(refused(format!("the node {} leaves when it is idle; {remedy}", status.name)).into());
    }
    Ok(Json(()))
}

async fn take(
    node: Shared,
    kept: Connection,
    caller: Caller,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    super::jobs::take(node, kept, submission, caller.user, false).await
}
