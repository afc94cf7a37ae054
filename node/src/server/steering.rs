//! The routes that change a job after its submission.

use aide::axum::routing::{get_with, post_with};
use axum::extract::State;
use axum::{Extension, Json};
use troc_client::internal::api::{ChangedTasks, ChosenTasks, JobStatus, Retry, Update};

use super::jobs::ResolvedJob;
use super::{Answer, Routes, Shared, summary, uninterrupted};

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/jobs/{job}/cancel", post_with(cancel, summary("Stop a job's tasks")))
        .api_route("/jobs/{job}/cancel-tasks", post_with(cancel_tasks, summary("Stop some of them")))
        .api_route(
            "/jobs/{job}/canceled",
            get_with(canceled, summary("List the tasks that get no result as they were canceled")),
        )
        .api_route("/jobs/{job}/retry", post_with(retry, summary("Run again what failed or was canceled")))
        .api_route(
            "/jobs/{job}/retry-tasks",
            post_with(retry_tasks, summary("The same, for some tasks or with other limits")),
        )
        .api_route(
            "/jobs/{job}/update",
            post_with(update, summary("Change a job's limits, priority or max_running")),
        )
        .api_route("/jobs/{job}/hold", post_with(set_held::<true>, summary("Start no further tasks")))
        .api_route("/jobs/{job}/release", post_with(set_held::<false>, summary("Let a held job go on")))
}

async fn cancel(State(services): Shared, Extension(id): ResolvedJob) -> Answer<JobStatus> {
    uninterrupted(async move {
        services.jobs.cancel(id).await?;
        services.job_queries.status(id).await
    })
    .await
}

async fn cancel_tasks(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Json(chosen): Json<ChosenTasks>,
) -> Answer<ChangedTasks> {
    uninterrupted(async move {
        let changed = services.jobs.cancel_tasks(id, &chosen.tasks).await?;
        Ok(ChangedTasks { job: services.job_queries.status(id).await?, changed })
    })
    .await
}

async fn canceled(State(services): Shared, Extension(id): ResolvedJob) -> Answer<ChosenTasks> {
    let canceled = services.job_queries.canceled_tasks(id).await?;
    Ok(Json(ChosenTasks { tasks: canceled.ranges().map(|range| [range.start, range.end - 1]).collect() }))
}

async fn retry(services: Shared, id: ResolvedJob) -> Answer<JobStatus> {
    Ok(Json(retry_tasks(services, id, Json(Retry::default())).await?.0.job))
}

async fn retry_tasks(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Json(retry): Json<Retry>,
) -> Answer<ChangedTasks> {
    uninterrupted(async move {
        let (record, changed) = services.jobs.retry(id, retry).await?;
        Ok(ChangedTasks { job: services.job_queries.status_of(record).await, changed })
    })
    .await
}

async fn update(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Json(update): Json<Update>,
) -> Answer<JobStatus> {
    uninterrupted(async move {
        services.jobs.update(id, update).await?;
        services.job_queries.status(id).await
    })
    .await
}

async fn set_held<const IS_HELD: bool>(
    State(services): Shared,
    Extension(id): ResolvedJob,
) -> Answer<JobStatus> {
    uninterrupted(async move {
        services.jobs.set_held(id, IS_HELD).await?;
        services.job_queries.status(id).await
    })
    .await
}
