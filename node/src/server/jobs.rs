//! The routes for jobs. The other nodes of this site get all of [`routes`] too.

use aide::axum::routing::{get_with, post_with};
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use troc_model::{Digest, JobId, JobSpec};

use super::octets::Octets;
use super::{Answer, ApiError, Connection, Routes, Shared, archive, blobs, says, tasks, whole};
use crate::api::{
    ExplainQuery, Explained, JobStatus, JobsQuery, ResultsPage, ResultsQuery, StatusQuery, Submission,
};
use crate::caller::Caller;
use crate::failure::unknown;
use crate::journal::jobs;

/// The job that `{job}` names. A layer around the routes has found it among the caller's.
pub(super) type Named = Extension<JobId>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/jobs", get_with(list, says("List this node's jobs")))
        .api_route(
            "/jobs/{job}",
            get_with(status, says("Get a job")).delete_with(remove, says("Forget a job that has ended")),
        )
        .api_route("/jobs/{job}/spec", get_with(spec, says("Get a job's description")))
        .api_route("/jobs/{job}/results", get_with(results, says("List a job's results")))
        .api_route(
            "/jobs/{job}/blobs/{digest}",
            get_with(blob, says("Download a blob of a job's inputs or results")),
        )
        .api_route(
            "/jobs/{job}/archive",
            get_with(archive::download, says("Download all results, as a tar file")),
        )
        .api_route(
            "/jobs/{job}/explain",
            get_with(explain, says("Get the reasons why a job or task waits or failed")),
        )
        .api_route("/jobs/{job}/cancel", post_with(cancel, says("Stop a job's tasks")))
        .api_route("/jobs/{job}/retry", post_with(retry, says("Run again what failed or was canceled")))
        .merge(tasks::routes())
}

async fn list(State(node): Shared, caller: Caller, Query(query): Query<JobsQuery>) -> Answer<Vec<JobStatus>> {
    Ok(Json(node.jobs(caller.only(), query).await?))
}

pub(super) async fn submit(
    node: Shared,
    kept: Connection,
    caller: Caller,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    take(node, kept, submission, caller.user, caller.is_admin).await
}

/// Only a job from here sees the host's files, and may name blobs that it did not upload.
pub(super) async fn take(
    State(node): Shared,
    kept: Connection,
    submission: Submission,
    user: String,
    is_from_here: bool,
) -> Answer<JobStatus> {
    if !is_from_here {
        kept.check_uploaded(&node, submission.inputs.iter().map(|(_, input)| input.clone()).collect())
            .await?;
    }
    whole(async move {
        let _kept = kept;
        node.submit(submission, user, is_from_here).await
    })
    .await
}

async fn status(State(node): Shared, Extension(id): Named, query: Query<StatusQuery>) -> Answer<JobStatus> {
    Ok(Json(if query.wait { node.wait_for_job(id).await? } else { node.job(id).await? }))
}

async fn remove(State(node): Shared, Extension(id): Named) -> Answer<JobStatus> {
    whole(async move { node.remove_job(id).await }).await
}

async fn spec(State(node): Shared, Extension(id): Named) -> Answer<JobSpec> {
    Ok(Json(node.journal.call(move |db| jobs::spec(db, id)).await?))
}

async fn results(
    State(node): Shared,
    Extension(id): Named,
    query: Query<ResultsQuery>,
) -> Answer<ResultsPage> {
    Ok(Json(node.results(id, query.0).await?))
}

async fn blob(
    State(node): Shared,
    Extension(id): Named,
    Path((_, digest)): Path<(String, Digest)>,
) -> Result<Octets, ApiError> {
    if !node.journal.call(move |db| jobs::has_blob(db, id, digest)).await? {
        return Err(unknown(format!("job {id} has no blob {digest}")).into());
    }
    Ok(blobs::read(&node, blobs::find(&node, digest)?)?)
}

async fn explain(State(node): Shared, Extension(id): Named, query: Query<ExplainQuery>) -> Answer<Explained> {
    Ok(Json(node.explain(id, query.task).await?))
}

async fn cancel(State(node): Shared, Extension(id): Named) -> Answer<JobStatus> {
    whole(async move { node.cancel(id).await }).await
}

async fn retry(State(node): Shared, Extension(id): Named) -> Answer<JobStatus> {
    whole(async move { node.retry(id).await }).await
}
