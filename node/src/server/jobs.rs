//! The routes for jobs. The other nodes of this site get all of [`routes`] too.

use aide::axum::routing::get_with;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use troc_cache::Hold;
use troc_client::internal::api::{
    Dissenter, ExplainQuery, Explained, JobStatus, JobsQuery, ResultsPage, ResultsQuery, SpecQuery,
    StatusQuery, StreamQuery, StreamedResult, Submission, WorkingTime,
};
use troc_model::internal::Description;
use troc_model::{BlobRef, Digest, Input, JobId, Text};

use super::byte_stream::ByteStream;
use super::named_blobs::NamedBlobs;
use super::{
    Answer, ApiError, Connection, Routes, Shared, archive, batches, steering, summary, tasks, uninterrupted,
};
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
        .api_route("/jobs/{job}/inputs", get_with(inputs, summary("Get the snapshots of a job's inputs")))
        .api_route(
            "/jobs/{job}/working-time",
            get_with(working_time, summary("Get for how long any task of a job has run")),
        )
        .api_route(
            "/jobs/{job}/dissenters",
            get_with(dissenters, summary("List the nodes that were outvoted in a job")),
        )
        .api_route("/jobs/{job}/results", get_with(results, summary("List a job's results")))
        .api_route(
            "/jobs/{job}/results/stream",
            get_with(stream_results, summary("Get each result as a line of JSON, until the job has ended")),
        )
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
        .merge(batches::routes())
        .merge(steering::routes())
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

/// Makes this node a job's owner. Only the node's own user may name blobs that are not of the
/// caller's uploads or jobs.
pub(super) async fn accept(
    State(services): Shared,
    connection: Connection,
    submission: Submission,
    submitter: Submitter,
) -> Answer<JobStatus> {
    let user = submitter.user.clone();
    let blobs = NamedBlobs::of_submission(&submission)
        .list_checked(&services, &connection, &user, submitter.is_from_here)
        .await?;
    uninterrupted(async move {
        // The connection holds the uploads until the job holds them.
        let _uploads = connection;
        let job = services.jobs.submit(submission, submitter).await?;
        services.uploads.remove(&user, blobs);
        Ok(job)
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
    Ok(Json(services.job_queries.description(id, query.options).await?))
}

async fn inputs(State(services): Shared, Extension(id): ResolvedJob) -> Answer<Vec<(Text, Input)>> {
    Ok(Json(services.job_queries.inputs(id).await?))
}

async fn working_time(State(services): Shared, Extension(id): ResolvedJob) -> Answer<WorkingTime> {
    Ok(Json(services.job_queries.working_time(id).await?))
}

async fn dissenters(State(services): Shared, Extension(id): ResolvedJob) -> Answer<Vec<Dissenter>> {
    Ok(Json(services.job_queries.dissenters(id).await?))
}

async fn results(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Query(query): Query<ResultsQuery>,
) -> Answer<ResultsPage> {
    Ok(Json(services.job_queries.results(id, query).await?))
}

async fn stream_results(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<StreamQuery>,
) -> ByteStream {
    let (sender, stream) = ByteStream::channel(None);
    let (gives_answers, following) = (query.answers, services.jobs.follow(id));
    let mut query = ResultsQuery { after: query.after, wait: true, ..ResultsQuery::default() };
    services.watchdog.clone().spawn_connection("a stream of results", async move {
        let streaming = async {
            while !sender.is_closed() {
                let page = services.job_queries.results(id, query).await?;
                let mut lines = Vec::new();
                for result in page.results {
                    query.after = result.seq;
                    let outputs = result.report.outputs.as_ref().filter(|_| gives_answers);
                    let answer = services.job_queries.answer_in(outputs).await?;
                    serde_json::to_writer(&mut lines, &StreamedResult { result, answer })?;
                    lines.push(b'\n');
                }
                if !lines.is_empty() {
                    _ = sender.send(Ok(lines.into())).await;
                }
                if !page.more && page.job.state.has_ended() {
                    break;
                }
            }
            Ok(())
        };
        if let Err(error) = streaming.await {
            _ = sender.send(Err(error)).await;
        }
        drop(following);
    });
    stream
}

async fn blob(
    State(services): Shared,
    connection: Connection,
    Extension(id): ResolvedJob,
    Path((_, digest)): Path<(String, Digest)>,
) -> Result<ByteStream, ApiError> {
    let among = |hold: &Hold| {
        hold.blobs().range(BlobRef { digest, size: 0 }..).next().copied().filter(|blob| blob.digest == digest)
    };
    let temporary = connection
        .temporaries
        .lock()
        .as_ref()
        .filter(|(job, _)| *job == id)
        .and_then(|(_, hold)| among(hold));
    if let Some(blob) = temporary {
        return Ok(ByteStream::of_blob(&services.cache, blob).await?);
    }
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
