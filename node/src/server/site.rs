//! The part of the API that the other nodes of this site get: this node's jobs, and their blobs.
//!
//! The cache also holds guests' data, so a digest alone neither fetches a blob nor makes it an input.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::mpsc;
use troc_cache::Restorer;
use troc_discovery::{Member, Stream};
use troc_model::{BlobRef, Digest};

use super::{Answer, ApiError, Connection, Shared, blobs, link, whole};
use crate::api::{JobStatus, Submission};
use crate::daemon::{Node, blocking};
use crate::failure::{refuse, refused};
use crate::journal::jobs;

pub(crate) async fn serve_site(node: Arc<Node>, mut streams: mpsc::Receiver<(Member, Stream)>) {
    let routes = super::jobs::routes()
        .route("/jobs/{job}/blobs/{digest}", get(download))
        .route("/handover", get(check_lasts).post(take))
        .route("/handover/blobs", post(blobs::upload));
    let router: Router = super::versioned(routes, &node);
    while let Some((member, stream)) = streams.recv().await {
        let (served, watcher) = (super::connection(&router, stream), node.clone());
        node.clients.spawn(async move {
            tokio::select! { () = served => {}, () = link::until_silent(&watcher, member.id) => {} }
        });
    }
}

async fn download(
    State(node): Shared,
    Path((job, digest)): Path<(String, Digest)>,
) -> Result<Response, ApiError> {
    let check = move |db: &_| match jobs::has_blob(db, jobs::find(db, &job)?.id, digest)? {
        true => Ok(()),
        false => refuse!("job {job} has no blob {digest}"),
    };
    node.journal.call(check).await?;
    blobs::download(State(node), Path(digest)).await
}

/// A node that leaves when it is idle would take the results with it.
async fn check_lasts(State(node): Shared) -> Answer<()> {
    let status = node.status();
    if status.on_demand {
        let remedy = "start it there with `troc node --detach`";
        return Err(refused(format!("the node {} leaves when it is idle; {remedy}", status.name)).into());
    }
    Ok(Json(()))
}

async fn take(
    State(node): Shared,
    kept: Connection,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    let store = node.store.clone();
    let checked = blocking(move || {
        let uploaded = kept.uploaded_blobs();
        let check = |blob: BlobRef| match uploaded.contains(&blob) {
            true => Ok(()),
            false => refuse!("blob {} was not uploaded over this connection", blob.digest),
        };
        for (_, input) in &submission.inputs {
            input.content().blob().map(check).transpose()?;
            Restorer::new(&store).blobs(input).map_err(refused)?.into_iter().try_for_each(check)?;
        }
        Ok((submission, kept))
    });
    let (submission, kept) = checked.await?;
    whole(async move {
        let _kept = kept;
        node.submit(submission, false).await
    })
    .await
}
