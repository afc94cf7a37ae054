//! The routes of `troc data`, for files and folders that are published without a job.

use aide::axum::routing::{get_with, post_with};
use axum::Json;
use axum::extract::{Path, State};
use troc_client::internal::api::{Export, ExportedUrl, HolderInfo, Publication, Published, Pushed};
use troc_model::{Digest, Input};

use super::named_blobs::NamedBlobs;
use super::{Answer, ApiError, Connection, Routes, Shared, arriving, summary, uninterrupted};
use crate::caller::Caller;

pub(super) fn routes() -> Routes {
    let download_summary =
        "Fetch a file, and download it as it arrives. If it proves wrong, the connection breaks";
    Routes::new()
        .api_route("/data", post_with(publish, summary("Offer an uploaded file or folder")))
        .api_route(
            "/data/{digest}",
            get_with(arriving::download, summary(download_summary))
                .delete_with(withdraw, summary("Stop offering it")),
        )
        .api_route(
            "/data/{digest}/get",
            post_with(obtain, summary("Keep it in the cache while the connection lasts")),
        )
        .api_route("/data/{digest}/holders", get_with(holders, summary("List the nodes that have it")))
        .api_route("/data/{digest}/push", post_with(push, summary("Have the site's nodes fetch it")))
        .api_route("/data/{digest}/ftp-url", post_with(ftp_url, summary("Get an address for any FTP client")))
        .api_route(
            "/data/{digest}/torrent",
            post_with(torrent, summary("Get a torrent for any BitTorrent client")),
        )
}

async fn publish(
    State(services): Shared,
    connection: Connection,
    caller: Caller,
    Json(publication): Json<Publication>,
) -> Answer<Published> {
    let blobs = NamedBlobs::of_input(&publication.input)
        .list_checked(&services, &connection, &caller.user, caller.is_admin)
        .await?;
    uninterrupted(async move {
        let quota = services.settings.current().quotas.of_user(&caller.user).stored;
        let published = services.data.publish(publication, caller.user.clone(), quota).await?;
        services.uploads.remove(&caller.user, blobs);
        Ok(published)
    })
    .await
}

async fn withdraw(State(services): Shared, caller: Caller, Path(digest): Path<Digest>) -> Answer<()> {
    uninterrupted(async move { services.data.withdraw(digest, &caller).await }).await
}

async fn obtain(
    State(services): Shared,
    connection: Connection,
    Path(digest): Path<Digest>,
) -> Answer<Input> {
    let (input, pins) = services.data.obtain(digest).await?;
    connection.obtained.lock().push(pins);
    Ok(Json(input))
}

async fn holders(State(services): Shared, Path(digest): Path<Digest>) -> Json<Vec<HolderInfo>> {
    Json(services.data.holders(digest).await)
}

async fn push(State(services): Shared, Path(digest): Path<Digest>) -> Answer<Vec<Pushed>> {
    Ok(Json(services.data.push(digest).await?))
}

async fn ftp_url(
    State(services): Shared,
    Path(digest): Path<Digest>,
    Json(export): Json<Export>,
) -> Answer<ExportedUrl> {
    Ok(Json(ExportedUrl { url: services.data.export_url(digest, export).await? }))
}

async fn torrent(
    State(services): Shared,
    Path(digest): Path<Digest>,
    Json(export): Json<Export>,
) -> Result<Vec<u8>, ApiError> {
    Ok(services.data.export_torrent(digest, export).await?)
}
