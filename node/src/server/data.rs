//! The routes for the data network.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use troc_model::{Digest, Input};

use super::{Answer, ApiError, Connection, Shared, arriving, whole};
use crate::api::{Export, ExportedUrl, HolderInfo, Publication, Published, Pushed};
use crate::daemon::Node;

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/data", post(publish))
        .route("/data/{digest}", get(arriving::download).delete(withdraw))
        .route("/data/{digest}/get", post(obtain))
        .route("/data/{digest}/holders", get(holders))
        .route("/data/{digest}/push", post(push))
        .route("/data/{digest}/ftp-url", post(ftp_url))
        .route("/data/{digest}/torrent", post(torrent))
}

async fn publish(State(node): Shared, Json(publication): Json<Publication>) -> Answer<Published> {
    whole(async move { node.publish(publication).await }).await
}

async fn withdraw(State(node): Shared, Path(digest): Path<Digest>) -> Answer<()> {
    whole(async move { node.withdraw(digest).await }).await
}

async fn obtain(State(node): Shared, kept: Connection, Path(digest): Path<Digest>) -> Answer<Input> {
    let (input, pins) = node.obtain(digest).await?;
    kept.obtained.lock().push(pins);
    Ok(Json(input))
}

async fn holders(State(node): Shared, Path(digest): Path<Digest>) -> Json<Vec<HolderInfo>> {
    Json(node.holders(digest).await)
}

async fn push(State(node): Shared, Path(digest): Path<Digest>) -> Answer<Vec<Pushed>> {
    Ok(Json(node.push(digest).await?))
}

async fn ftp_url(
    State(node): Shared,
    Path(digest): Path<Digest>,
    Json(export): Json<Export>,
) -> Answer<ExportedUrl> {
    Ok(Json(ExportedUrl { url: node.export_url(digest, export).await? }))
}

async fn torrent(
    State(node): Shared,
    Path(digest): Path<Digest>,
    Json(export): Json<Export>,
) -> Result<Vec<u8>, ApiError> {
    Ok(node.export_torrent(digest, export).await?)
}
