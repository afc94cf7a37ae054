//! The routes for jobs. The other nodes of this site get all of [`routes`] too.

use aide::axum::routing::{get_with, post_with};
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use troc_client::internal::api::{
    ExplainQuery, Explained, JobStatus, JobsQuery, ResultsPage, ResultsQuery, SpecQuery, StatusQuery,
    Submission,
};
use troc_model::internal::Description;
use troc_model::{Digest, JobId};

use super::byte_stream::ByteStream;
use super::{Answer, ApiError, Connection, Routes, Shared, archive, summary, tasks, uninterrupted};
use crate::caller::Caller;
use crate::journal::jobs::Submitter;
use crate::services::jobs;

/// The job that `{job}` names. A layer around the routes has found it among the caller's jobs.
pub(super) type ResolvedJob = Extension<JobId>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/jobs", get_with(list, summary("List this node's jobs")))
        .api_route(
            "/jobs/{job}",
            get_with(status, summary("Get a job"))
                .delete_with(remove, summary("Forget a job that has ended")),
        )
        .api_route("/jobs/{job}/spec", get_with(spec, summary("Get a job's description")))
        .api_route("/jobs/{job}/results", get_with(results, summary("List a job's results")))
        .api_route(
            "/jobs/{job}/blobs/{digest}",
            get_with(blob, summary("Download a blob of a job's inputs or results")),
        )
        .api_route(
            "/jobs/{job}/archive",
            get_with(archive::download, summary("Download all results, as a tar file")),
        )
        .api_route(
            "/jobs/{job}/explain",
            get_with(explain, summary("Get the reasons why a job or task waits or failed")),
        )
        .api_route("/jobs/{job}/cancel", post_with(cancel, summary("Stop a job's tasks")))
        .api_route("/jobs/{job}/retry", post_with(retry, summary("Run again what failed or was canceled")))
        .merge(tasks::routes())
}

async fn list(
    State(services): Shared,
    caller: Caller,
    Query(query): Query<JobsQuery>,
) -> Answer<Vec<JobStatus>> {
    Ok(Json(services.job_queries.list(caller.restricted_to(), query).await?))
}

pub(super) async fn submit(
    services: Shared,
    connection: Connection,
    caller: Caller,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    accept(services, connection, submission, Submitter { user: caller.user, is_from_here: caller.is_admin })
        .await
}

/// Makes this node a job's owner. Only the node's own user may name blobs that were not uploaded over the
/// connection.
pub(super) async fn accept(
    State(services): Shared,
    connection: Connection,
    submission: Submission,
    submitter: Submitter,
) -> Answer<JobStatus> {
    if !submitter.is_from_here {
        let inputs = submission.inputs.iter().map(|(_, input)| input.clone()).collect();
        connection.check_uploaded(services.cache.store(), inputs).await?;
    }
    uninterrupted(async move {
        // The connection holds the uploads until the job holds them.
        let _uploads = connection;
        services.jobs.submit(submission, submitter).await
    })
    .await
}

async fn status(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<StatusQuery>,
) -> Answer<JobStatus> {
    let queries = &services.job_queries;
    Ok(Json(if query.wait { queries.wait_for_status(id).await? } else { queries.status(id).await? }))
}

async fn remove(State(services): Shared, Extension(id): ResolvedJob) -> Answer<JobStatus> {
    uninterrupted(async move { services.jobs.remove(id).await }).await
}

async fn spec(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<SpecQuery>,
) -> Answer<Description> {
    let description = services.job_queries.description(id).await?;
    Ok(Json(if query.options { description } else { description.spec.into() }))
}

async fn results(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Query(query): Query<ResultsQuery>,
) -> Answer<ResultsPage> {
    Ok(Json(services.job_queries.results(id, query).await?))
}

async fn blob(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Path((_, digest)): Path<(String, Digest)>,
) -> Result<ByteStream, ApiError> {
    let (reader, size) = services.job_queries.blob(id, digest).await?;
    Ok(ByteStream::sized(reader, size))
}

async fn explain(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<ExplainQuery>,
) -> Answer<Explained> {
    let has_pools = !services.pools.statuses().is_empty();
    Ok(Json(jobs::explain(&services.job_queries, id, query.task, has_pools).await?))
}

async fn cancel(State(services): Shared, Extension(id): ResolvedJob) -> Answer<JobStatus> {
    uninterrupted(async move {
        services.jobs.cancel(id).await?;
        services.job_queries.status(id).await
    })
    .await
}

async fn retry(State(services): Shared, Extension(id): ResolvedJob) -> Answer<JobStatus> {
    uninterrupted(async move {
        let record = services.jobs.retry(id).await?;
        Ok(services.job_queries.status_of(record).await)
    })
    .await
}
