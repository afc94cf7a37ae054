//! The routes for the data network.

use aide::axum::routing::{get_with, post_with};
use axum::Json;
use axum::extract::{Path, State};
use troc_model::{Digest, Input};

use super::{Answer, ApiError, Connection, Routes, Shared, arriving, says, whole};
use crate::api::{Export, ExportedUrl, HolderInfo, Publication, Published, Pushed};
use crate::caller::Caller;
use crate::failure::Failure;
use crate::journal::published;

pub(super) fn routes() -> Routes {
    let download = "Fetch a file, and download it as it arrives. If it proves wrong, the connection breaks";
    Routes::new()
        .api_route("/data", post_with(publish, says("Offer an uploaded file or folder")))
        .api_route(
            "/data/{digest}",
            get_with(arriving::download, says(download)).delete_with(withdraw, says("Stop offering it")),
        )
        .api_route(
            "/data/{digest}/get",
            post_with(obtain, says("Keep it in the cache while the connection lasts")),
        )
        .api_route("/data/{digest}/holders", get_with(holders, says("List the nodes that have it")))
        .api_route("/data/{digest}/push", post_with(push, says("Have the site's nodes fetch it")))
        .api_route("/data/{digest}/ftp-url", post_with(ftp_url, says("Get an address for any FTP client")))
        .api_route(
            "/data/{digest}/torrent",
            post_with(torrent, says("Get a torrent for any BitTorrent client")),
        )
}

async fn publish(
    State(node): Shared,
    kept: Connection,
    caller: Caller,
    Json(publication): Json<Publication>,
) -> Answer<Published> {
    if !caller.is_admin {
        kept.check_uploaded(&node, vec![publication.input.clone()]).await?;
    }
    whole(async move { node.publish(publication, caller.user).await }).await
}

async fn withdraw(State(node): Shared, caller: Caller, Path(digest): Path<Digest>) -> Answer<()> {
    if let Some(user) = caller.only()
        && !node.journal.call(move |db| published::is_of(db, digest, &user)).await?
    {
        return Err(Failure::Forbidden(format!("you did not put {digest} on this node")).into());
    }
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
