//! The routes for jobs. The other nodes of this site get all of [`routes`] too.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use troc_model::JobSpec;

use super::{Answer, Shared, whole};
use crate::api::{ExplainQuery, Explained, JobStatus, ResultsPage, ResultsQuery, StatusQuery, Submission};
use crate::daemon::Node;
use crate::journal::jobs;

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/jobs", get(list))
        .route("/jobs/{job}", get(status).delete(remove))
        .route("/jobs/{job}/spec", get(spec))
        .route("/jobs/{job}/results", get(results))
        .route("/jobs/{job}/explain", get(explain))
        .route("/jobs/{job}/cancel", post(cancel))
        .route("/jobs/{job}/retry", post(retry))
}

async fn list(State(node): Shared) -> Answer<Vec<JobStatus>> {
    Ok(Json(node.jobs().await?))
}

pub(super) async fn submit(State(node): Shared, Json(submission): Json<Submission>) -> Answer<JobStatus> {
    whole(async move { node.submit(submission, true).await }).await
}

async fn status(
    State(node): Shared,
    Path(job): Path<String>,
    query: Query<StatusQuery>,
) -> Answer<JobStatus> {
    Ok(Json(if query.wait { node.wait_for_job(&job).await? } else { node.job(&job).await? }))
}

async fn remove(State(node): Shared, Path(job): Path<String>) -> Answer<JobStatus> {
    whole(async move { node.remove_job(&job).await }).await
}

async fn spec(State(node): Shared, Path(job): Path<String>) -> Answer<JobSpec> {
    Ok(Json(node.journal.call(move |db| jobs::spec(db, jobs::find(db, &job)?.id)).await?))
}

async fn results(
    State(node): Shared,
    Path(job): Path<String>,
    query: Query<ResultsQuery>,
) -> Answer<ResultsPage> {
    Ok(Json(node.results(&job, query.0).await?))
}

async fn explain(
    State(node): Shared,
    Path(job): Path<String>,
    query: Query<ExplainQuery>,
) -> Answer<Explained> {
    Ok(Json(node.explain(&job, query.task).await?))
}

async fn cancel(State(node): Shared, Path(job): Path<String>) -> Answer<JobStatus> {
    whole(async move { node.cancel(&job).await }).await
}

async fn retry(State(node): Shared, Path(job): Path<String>) -> Answer<JobStatus> {
    whole(async move { node.retry(&job).await }).await
}
