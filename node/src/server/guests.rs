//! The routes for the tasks that other sites run on this node.

use aide::axum::routing::{get_with, post_with};
use axum::Json;
use axum::extract::{Path, State};
use troc_client::internal::api::Guest;

use super::rights::Admin;
use super::{Answer, Routes, Shared, summary};

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/guests", get_with(list, summary("List what other sites run here, and have run lately")))
        .api_route("/guests/{guest}/stop", post_with(stop, summary("Hand a guest back to its owner")))
}

/// A partner's commands are not for every user of a system service to read.
async fn list(_: Admin, State(services): Shared) -> Json<Vec<Guest>> {
    Json(services.guests.list().await)
}

async fn stop(_: Admin, State(services): Shared, Path(id): Path<u64>) -> Answer<Guest> {
    Ok(Json(services.guests.stop(id).await?))
}
