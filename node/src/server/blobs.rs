//! The routes for blobs and the cache.

use std::io;

use aide::axum::routing::{get_with, post_with};
use anyhow::{Context, Result};
use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use futures::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use troc_cache::{HoldingSink, Listing, Sink};
use troc_model::{BlobRef, Digest, Input};

use super::octets::Octets;
use super::rights::Admin;
use super::{Answer, ApiError, Connection, Routes, Shared, says};
use crate::api::{BlobsQuery, CachedBlob, Fetch, Freed, Level, Limit, Verified};
use crate::blocking::blocking;
use crate::daemon::Node;
use crate::failure::unknown;

pub(super) fn routes() -> Routes {
    let store = "Store the body, for as long as the connection lasts or a job or /data needs it";
    Routes::new()
        .api_route(
            "/blobs",
            get_with(list, says("List the cache")).post_with(upload, |it| it.summary(store).input::<Bytes>()),
        )
        .api_route("/blobs/{digest}", get_with(download, says("Download a blob")))
        .api_route("/fetches", post_with(fetch, says("Store what is at an address, as for an upload")))
        .api_route(
            "/cache/verify",
            post_with(verify, says("Read every blob, and drop those that are damaged")),
        )
        .api_route("/cache/prune", post_with(prune, says("Drop interrupted downloads and old jobs")))
        .api_route("/cache/clear", post_with(clear, says("Drop every copy that may be evicted")))
}

pub(super) async fn upload(State(node): Shared, kept: Connection, body: Body) -> Answer<BlobRef> {
    let source = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let stored = blocking(move || {
        let mut hold = node.store.hold([]);
        let blob = HoldingSink(&mut hold).put(source).context("cannot write to the cache")?;
        kept.uploaded.lock().push(hold);
        Ok(blob)
    });
    Ok(Json(stored.await?))
}

async fn fetch(State(node): Shared, kept: Connection, Json(Fetch { url }): Json<Fetch>) -> Answer<Input> {
    let (input, hold) = node.fetch(&url).await?;
    kept.uploaded.lock().push(hold);
    Ok(Json(input))
}

fn no_such(digest: Digest) -> anyhow::Error {
    unknown(format!("blob {digest} is not in the cache"))
}

pub(super) fn find(node: &Node, digest: Digest) -> Result<BlobRef> {
    node.store.levels(|levels| levels.find(digest)).ok_or_else(|| no_such(digest))
}

pub(super) fn read(node: &Node, blob: BlobRef) -> io::Result<Octets> {
    Ok(Octets { size: Some(blob.size), ..Octets::read_from(node.store.open_blob(blob)?) })
}

/// Other users get only what the data network has given them.
pub(super) async fn download(
    State(node): Shared,
    kept: Connection,
    Path(digest): Path<Digest>,
) -> Result<Octets, ApiError> {
    let blob = find(&node, digest)?;
    match kept.caller.is_admin || kept.obtained.lock().iter().any(|pins| pins.contains(blob)) {
        true => Ok(read(&node, blob)?),
        false => Err(no_such(digest).into()),
    }
}

async fn list(_: Admin, State(node): Shared, Query(query): Query<BlobsQuery>) -> Json<Vec<CachedBlob>> {
    let describe = |Listing { blob, level, owned }| {
        let level = match level {
            troc_cache::Level::Known => Level::Known,
            troc_cache::Level::Supplying => Level::Supplying,
            troc_cache::Level::Working => Level::Working,
        };
        CachedBlob { digest: blob.digest, size: blob.size, level, owned }
    };
    let is_wanted = |blob: &CachedBlob| query.level.is_none_or(|level| level == blob.level);
    Json(node.store.levels(|levels| {
        levels
            .list_after(query.after)
            .map(describe)
            .filter(is_wanted)
            .take(Limit::or(query.limit, 1000))
            .collect()
    }))
}

async fn verify(_: Admin, State(node): Shared) -> Answer<Verified> {
    let verified = blocking(move || {
        let all: Vec<Listing> = node.store.levels(|levels| levels.list().collect());
        let damaged = all.iter().filter(|listing| !node.store.verify(listing.blob));
        Ok(Verified {
            checked: all.len() as u64,
            damaged: damaged.map(|listing| listing.blob.digest).collect(),
        })
    });
    Ok(Json(verified.await?))
}

async fn prune(_: Admin, State(node): Shared) -> Answer<Freed> {
    let used = |node: &Node| node.store.levels(|levels| levels.usage().owned + levels.usage().copies);
    let before = used(&node);
    node.expire_jobs().await;
    let expired = before.saturating_sub(used(&node));
    Ok(Json(Freed { freed_bytes: expired + blocking(move || Ok(node.store.trim_partials(0)?)).await? }))
}

async fn clear(_: Admin, State(node): Shared) -> Answer<Freed> {
    let evicted = blocking(move || Ok(node.store.clear())).await?;
    Ok(Json(Freed { freed_bytes: evicted.iter().map(|blob| blob.size).sum() }))
}
