//! What a form would run.

use axum::{Extension, Json};
use serde::Serialize;
use troc_model::{TaskNumber, Text};

use super::connection::ApiConnection;
use super::form::{CheckedForm, Form};
use super::routes::Answer;

const TASKS_PREVIEWED: u64 = 4;

#[derive(Serialize)]
pub(super) struct Preview {
    /// How many tasks the job would have.
    tasks: u64,
    /// The names of the table's columns, if the job has one.
    columns: Vec<Text>,
    /// The job's first few tasks.
    first: Vec<PreviewedTask>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct PreviewedTask {
    task: TaskNumber,
    /// The program and its arguments.
    command: Vec<Text>,
    outputs: Vec<String>,
}

impl From<CheckedForm> for Preview {
    fn from(CheckedForm { plan, warnings }: CheckedForm) -> Self {
        let describe = |task| PreviewedTask {
            task,
            command: plan.argv(task),
            outputs: plan.outputs(task).iter().map(ToString::to_string).collect(),
        };
        Self {
            tasks: plan.tasks(),
            columns: plan.columns().into_iter().flatten().cloned().collect(),
            first: (1..=plan.tasks().min(TASKS_PREVIEWED)).map(describe).collect(),
            warnings,
        }
    }
}

/// Checks a form, and submits nothing.
pub(super) async fn preview(connection: Extension<ApiConnection>, Json(form): Json<Form>) -> Answer<Preview> {
    Ok(Json(connection.with_client(move |client| form.check(client).map(Preview::from)).await?))
}
