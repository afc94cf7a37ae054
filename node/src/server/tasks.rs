//! The routes for a job's tasks.

use aide::axum::routing::get_with;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use troc_model::TaskNumber;

use super::jobs::Named;
use super::octets::Octets;
use super::{Answer, ApiError, Connection, Routes, Shared, says};
use crate::api::{Log, LogQuery, TaskStatus, Timeline, TimelineQuery};

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/jobs/{job}/timeline", get_with(timeline, says("List when and where tasks ran, and run")))
        .api_route("/jobs/{job}/tasks/{task}", get_with(task, says("Get a task")))
        .api_route(
            "/jobs/{job}/tasks/{task}/{log}",
            get_with(log, says("Get what a task has printed so far")),
        )
}

async fn timeline(
    State(node): Shared,
    Extension(id): Named,
    query: Query<TimelineQuery>,
) -> Answer<Timeline> {
    Ok(Json(node.timeline(id, query.0).await?))
}

async fn task(
    State(node): Shared,
    kept: Connection,
    Extension(id): Named,
    Path((_, task)): Path<(String, TaskNumber)>,
) -> Answer<TaskStatus> {
    Ok(Json(node.task(id, &*kept.plan(&node, id).await?, task).await?))
}

async fn log(
    State(node): Shared,
    Extension(id): Named,
    Path((_, task, log)): Path<(String, TaskNumber, Log)>,
    query: Query<LogQuery>,
) -> Result<Octets, ApiError> {
    Ok(Octets::read_from(node.log(id, task, log, query.0).await?))
}
