//! The routes for blobs and the cache.

use aide::axum::routing::{get_with, post_with};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use std::time::Duration;
use troc_client::internal::api::{BlobsQuery, CachedBlob, Fetch, Freed, Verified};
use troc_model::{Digest, Input};

use super::byte_stream::ByteStream;
use super::rights::Admin;
use super::{Answer, ApiError, Connection, Routes, Shared, summary, uploads};
use crate::services::data::not_cached;

pub(super) fn routes() -> Routes {
    let upload_summary =
        "Store the body, for a job or for /data to name within 15 minutes or over this connection";
    Routes::new()
        .api_route(
            "/blobs",
            get_with(list, summary("List the cache"))
                .post_with(uploads::upload, |operation| operation.summary(upload_summary).input::<Bytes>()),
        )
        .api_route("/blobs/{digest}", get_with(download, summary("Download a blob")))
        .api_route("/fetches", post_with(fetch, summary("Store what is at an address, as for an upload")))
        .api_route(
            "/cache/verify",
            post_with(verify, summary("Read every blob, and drop those that are damaged")),
        )
        .api_route(
            "/cache/prune",
            post_with(prune, summary("Drop interrupted downloads, old jobs and unclaimed blobs")),
        )
        .api_route("/cache/clear", post_with(clear, summary("Drop every copy that may be evicted")))
}

async fn fetch(State(services): Shared, connection: Connection, Json(request): Json<Fetch>) -> Answer<Input> {
    let (input, hold) = services.fetches.fetch(request).await?;
    uploads::keep_uploaded(&services, &connection, &connection.caller, hold);
    Ok(Json(input))
}

/// Downloads a blob from the cache. A user who does not administer the node may download only the published
/// data that this connection has had the node fetch.
async fn download(
    State(services): Shared,
    connection: Connection,
    Path(digest): Path<Digest>,
) -> Result<ByteStream, ApiError> {
    let blob = services.cache.find(digest)?;
    if !connection.caller.is_admin && !connection.obtained.lock().iter().any(|pins| pins.contains(blob)) {
        return Err(not_cached(digest).into());
    }
    Ok(ByteStream::of_blob(&services.cache, blob).await?)
}

async fn list(_: Admin, State(services): Shared, Query(query): Query<BlobsQuery>) -> Answer<Vec<CachedBlob>> {
    let mut blobs = services.cache.list(query);
    let mut names =
        services.stored_files.names(blobs.iter().map(|blob| blob.digest).collect(), None, None).await?;
    for blob in &mut blobs {
        blob.name = names.remove(&blob.digest).unwrap_or_default();
    }
    Ok(Json(blobs))
}

async fn verify(_: Admin, State(services): Shared) -> Answer<Verified> {
    Ok(Json(services.cache.verify().await?))
}

async fn prune(_: Admin, State(services): Shared) -> Answer<Freed> {
    let used_before = services.cache.used_bytes();
    services.jobs.forget_old().await;
    services.uploads.drop_older_than(Duration::ZERO);
    services.cache.drop_unclaimed(services.home.clone()).await?;
    let freed_by_jobs = used_before.saturating_sub(services.cache.used_bytes());
    Ok(Json(Freed { freed_bytes: freed_by_jobs + services.cache.drop_interrupted_downloads().await? }))
}

async fn clear(_: Admin, State(services): Shared) -> Answer<Freed> {
    Ok(Json(Freed { freed_bytes: services.cache.drop_copies().await? }))
}
