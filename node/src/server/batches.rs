//! The routes for the batches of an open job, and for the steps of a pipeline.

use aide::axum::routing::{get_with, post_with};
use axum::extract::{Query, State};
use axum::{Extension, Json};
use troc_client::internal::api::{AddedBatch, Addition, BatchesQuery, JobStatus, ListedBatch, StepStatus};
use troc_discovery::Member;

use super::jobs::ResolvedJob;
use super::named_blobs::NamedBlobs;
use super::{Answer, Connection, Routes, Shared, summary, uninterrupted};
use crate::caller::Caller;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route(
            "/jobs/{job}/batches",
            get_with(list, summary("List a job's batches"))
                .post_with(add, summary("Add batches of tasks to an open job")),
        )
        .api_route(
            "/jobs/{job}/close",
            post_with(close, summary("Let an open job end with the tasks that it has")),
        )
        .api_route(
            "/jobs/{job}/steps",
            get_with(steps, summary("List a job's steps, with what their tasks have used")),
        )
}

async fn list(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<BatchesQuery>,
) -> Answer<Vec<ListedBatch>> {
    Ok(Json(services.job_queries.batches(id, query.after).await?))
}

async fn add(
    State(services): Shared,
    connection: Connection,
    caller: Caller,
    other_node: Option<Extension<Member>>,
    Extension(id): ResolvedJob,
    Json(Addition { batches }): Json<Addition>,
) -> Answer<Vec<AddedBatch>> {
    let is_from_here = caller.is_admin && other_node.is_none();
    let blobs = NamedBlobs::of_addition(&batches, &services.jobs.repeated_inputs(id))
        .list_checked(&services, &connection, &caller.user, is_from_here)
        .await?;
    uninterrupted(async move {
        // The connection holds the uploads until the job holds them.
        let _uploads = connection;
        let added = services.jobs.add(id, batches, is_from_here).await?;
        services.uploads.remove(&caller.user, blobs);
        Ok(added)
    })
    .await
}

async fn close(State(services): Shared, Extension(id): ResolvedJob) -> Answer<JobStatus> {
    uninterrupted(async move {
        services.jobs.close(id).await?;
        services.job_queries.status(id).await
    })
    .await
}

async fn steps(State(services): Shared, Extension(id): ResolvedJob) -> Answer<Vec<StepStatus>> {
    Ok(Json(services.job_queries.steps(id).await?))
}
