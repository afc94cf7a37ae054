//! What the page shows of the node and its site, and cannot get from the API.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId};
use troc_transfer::Policy;
use troc_transfer::internal::Activity;

use super::connection::ApiConnection;
use super::routes::{Answer, Shared};
use crate::services::blob_names::BlobName;
use crate::services::roster::Question;

pub(super) async fn transfers(State(dashboard): Shared) -> Json<Activity> {
    Json(Activity::of(&dashboard.transfers))
}

/// Says which job's file each blob is, as far as the node knows and the caller may see.
pub(super) async fn name_blobs(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
    Json(digests): Json<BTreeSet<Digest>>,
) -> Answer<Vec<BlobName>> {
    let user = connection.caller.restricted_to();
    let find = move || dashboard.blob_names.find(digests, user.as_deref());
    Ok(Json(tokio::task::spawn_blocking(find).await?))
}

#[derive(Serialize)]
pub(super) struct PausedTasks {
    node: NodeId,
    tasks: u32,
}

/// Lists how many tasks are paused on each other node of the site that says so.
pub(super) async fn paused_tasks(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
) -> Json<Vec<PausedTasks>> {
    let question = Question {
        path: "/paused",
        answer_from_status: |status| Some(status.paused),
        includes_rented_nodes: true,
    };
    let answers = dashboard.rosters.answers_to(question, &connection.caller).await;
    Json(answers.into_iter().map(|(node, tasks)| PausedTasks { node, tasks }).collect())
}

/// The transfer policy in force. The page gets none of the other settings.
pub(super) async fn policy(connection: Extension<ApiConnection>) -> Answer<Policy> {
    #[derive(Deserialize)]
    struct Settings {
        transfer: Policy,
    }
    Ok(Json(connection.with_client(|client| Ok(client.settings::<Settings>()?.transfer)).await?))
}
