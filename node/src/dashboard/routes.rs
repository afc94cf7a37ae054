//! The routes that the page may use: a part of the API, and some routes that only the page has.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{Method, Uri};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use troc_model::Digest;

use super::connection::ApiConnection;
use super::refusal::Refusal;
use super::tokens::Purpose;
use super::{Dashboard, admin, drafts, grid_state, outputs, preview, retry};

/// The size of the largest form, with its values and the names of its files.
const MAX_JSON_BYTES: usize = 32 << 20;

pub(super) type Shared = State<Arc<Dashboard>>;
pub(super) type Answer<T> = Result<Json<T>, Refusal>;

/// Each request brings its [`ApiConnection`] as an extension.
pub(super) fn router(dashboard: &Arc<Dashboard>) -> Router {
    Router::new()
        .route("/page/presence", get(presence))
        .route("/page/transfers", get(grid_state::transfers))
        .route("/page/blob-names", post(grid_state::name_blobs))
        .route("/page/paused", get(grid_state::paused_tasks))
        .route("/page/policy", get(grid_state::policy))
        .route("/page/downloads", post(issue_download_token))
        .route("/page/preview", post(preview::preview))
        .route("/page/drafts", post(drafts::begin))
        .route("/page/drafts/{draft}", delete(drafts::abandon))
        .route("/page/drafts/{draft}/blobs", post(drafts::upload))
        .route("/page/drafts/{draft}/batch", post(drafts::upload_batch))
        .route("/page/drafts/{draft}/job", post(drafts::submit))
        .route("/page/jobs/{job}/retry", post(retry::retry))
        .route("/page/jobs/{job}/tasks/{task}/outputs", get(outputs::list))
        .route("/page/jobs/{job}/tasks/{task}/outputs/{index}", get(outputs::download))
        .route("/admin/policy", post(admin::change_policy))
        .fallback(async |connection: Extension<ApiConnection>, request: Request| {
            connection.send(request).await
        })
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .with_state(dashboard.clone())
}

/// Whether the page's session may use a route. The page cannot change settings, invite, ban, stop the node,
/// or read a blob by its digest.
pub(super) fn is_for_page(method: &Method, path: &str) -> bool {
    let parts: Vec<&str> = path.split('/').skip(1).collect();
    matches!(
        (method.as_str(), &parts[..]),
        (_, ["page", ..])
            | ("GET", ["v1", "node" | "peers" | "tree" | "ledger" | "pools" | "guests" | "blobs" | "jobs"])
            | ("GET", ["v1", "site", "usage" | "transfers"] | ["v1", "config", "sources"])
            | ("GET" | "DELETE", ["v1", "jobs", _])
            | ("GET", ["v1", "jobs", _, "timeline" | "steps" | "explain" | "archive"])
            | ("GET", ["v1", "jobs", _, "batches" | "search" | "attempts" | "working-time"])
            | ("GET", ["v1", "jobs", _, "tasks", _] | ["v1", "jobs", _, "tasks", _, "stdout" | "stderr"])
            | ("POST", ["v1", "jobs", _, "cancel"])
    )
}

/// This answer never ends, so an open page counts as a client, and keeps an idle node from leaving.
async fn presence() -> Body {
    Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>())
}

async fn issue_download_token(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
    Json(target): Json<String>,
) -> Answer<Digest> {
    let uri = target.parse::<Uri>().ok().filter(|uri| is_for_page(&Method::GET, uri.path()));
    let uri = uri.ok_or_else(|| Refusal::bad_request(format!("the page cannot download {target}")))?;
    Ok(Json(dashboard.tokens.lock().issue(connection.0.caller, Purpose::Download(uri), Instant::now())?))
}
