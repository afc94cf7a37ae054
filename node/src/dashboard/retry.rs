//! Running tasks again with limits that are typed into the page.

use axum::extract::Path;
use axum::{Extension, Json};
use serde::Deserialize;
use troc_client::internal::api::{ChangedTasks, Retry};
use troc_model::{JobId, TaskNumber};

use super::connection::ApiConnection;
use super::fields::parse_limits;
use super::refusal::Refusal;
use super::routes::Answer;

/// A limit that is blank stays as it was.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetryForm {
    /// Without a task, all that have failed or were canceled run again.
    task: Option<TaskNumber>,
    cpus: String,
    memory: String,
    disk: String,
    time: String,
}

pub(super) async fn retry(
    connection: Extension<ApiConnection>,
    Path(job): Path<JobId>,
    Json(form): Json<RetryForm>,
) -> Answer<ChangedTasks> {
    let limits =
        parse_limits(&form.cpus, &form.memory, &form.disk, &form.time).map_err(Refusal::bad_request)?;
    let retry = Retry { tasks: form.task.map(|task| [task, task]).into_iter().collect(), limits };
    Ok(Json(connection.with_client(move |client| Ok(client.retry_tasks(job, &retry)?)).await?))
}
