//! The routes for a job's tasks.

use aide::axum::routing::get_with;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use troc_client::internal::api::{
    Attempt, AttemptsQuery, FoundTasks, Log, LogQuery, TaskSearch, TaskSetup, TaskStatus, TasksQuery,
    Timeline, TimelineQuery,
};
use troc_model::TaskNumber;

use super::byte_stream::ByteStream;
use super::jobs::ResolvedJob;
use super::{Answer, ApiError, Connection, Routes, Shared, summary};

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route(
            "/jobs/{job}/timeline",
            get_with(timeline, summary("List when and where tasks ran, and run")),
        )
        .api_route(
            "/jobs/{job}/attempts",
            get_with(attempts, summary("List the runs that gave no result, with their causes")),
        )
        .api_route("/jobs/{job}/tasks", get_with(list, summary("List a job's tasks")))
        .api_route("/jobs/{job}/search", get_with(search, summary("Find tasks by their values and state")))
        .api_route("/jobs/{job}/tasks/{task}", get_with(task, summary("Get a task")))
        .api_route(
            "/jobs/{job}/tasks/{task}/setup",
            get_with(setup, summary("Get all that a task's sandbox is made of")),
        )
        .api_route(
            "/jobs/{job}/tasks/{task}/{log}",
            get_with(log, summary("Get what a task has printed so far")),
        )
}

async fn timeline(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<TimelineQuery>,
) -> Answer<Timeline> {
    Ok(Json(services.job_queries.timeline(id, query.0).await?))
}

async fn task(
    State(services): Shared,
    connection: Connection,
    Extension(id): ResolvedJob,
    Path((_, task)): Path<(String, TaskNumber)>,
) -> Answer<TaskStatus> {
    let plan = connection.plan(&services.job_queries, id).await?;
    Ok(Json(services.job_queries.task(id, &plan, task).await?))
}

async fn log(
    State(services): Shared,
    Extension(id): ResolvedJob,
    Path((_, task, log)): Path<(String, TaskNumber, Log)>,
    query: Query<LogQuery>,
) -> Result<ByteStream, ApiError> {
    Ok(ByteStream::read_from(services.job_queries.log(id, task, log, query.0).await?))
}

async fn list(
    State(services): Shared,
    connection: Connection,
    Extension(id): ResolvedJob,
    query: Query<TasksQuery>,
) -> Answer<Vec<TaskStatus>> {
    let plan = connection.plan(&services.job_queries, id).await?;
    Ok(Json(services.job_queries.tasks(id, &plan, query.0).await?))
}

async fn search(
    State(services): Shared,
    connection: Connection,
    Extension(id): ResolvedJob,
    query: Query<TaskSearch>,
) -> Answer<FoundTasks> {
    let plan = connection.plan(&services.job_queries, id).await?;
    Ok(Json(services.job_queries.search_tasks(id, plan, query.0).await?))
}

async fn attempts(
    State(services): Shared,
    Extension(id): ResolvedJob,
    query: Query<AttemptsQuery>,
) -> Answer<Vec<Attempt>> {
    Ok(Json(services.job_queries.attempts(id, query.0).await?))
}

async fn setup(
    State(services): Shared,
    connection: Connection,
    Extension(id): ResolvedJob,
    Path((_, task)): Path<(String, TaskNumber)>,
) -> Answer<TaskSetup> {
    let plan = connection.plan(&services.job_queries, id).await?;
    let (setup, temporaries) = services.task_setups.gather(id, plan, task).await?;
    *connection.temporaries.lock() = Some((id, temporaries));
    Ok(Json(setup))
}
