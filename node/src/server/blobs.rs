//! The routes for blobs and the cache.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::header::CONTENT_LENGTH;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use troc_cache::{HoldingSink, Level, Listing, Sink};
use troc_model::{BlobRef, Digest, Input};

use super::{Answer, ApiError, Connection, Shared};
use crate::api::{CachedBlob, Fetch, Freed, Verified};
use crate::daemon::{Node, blocking};
use crate::failure::refused;

const CHUNK_BYTES: u64 = 512 << 10;

pub(super) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/blobs", get(list).post(upload))
        .route("/blobs/{digest}", get(download))
        .route("/fetches", post(fetch))
        .route("/cache/verify", post(verify))
        .route("/cache/prune", post(prune))
        .route("/cache/clear", post(clear))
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

pub(super) async fn download(State(node): Shared, Path(digest): Path<Digest>) -> Result<Response, ApiError> {
    let blob = node.store.levels(|levels| levels.find(digest));
    let blob = blob.ok_or_else(|| refused(format!("blob {digest} is not in the cache")))?;
    Ok(([(CONTENT_LENGTH, blob.size)], body(&node, blob)?).into_response())
}

/// The node's own user may read any blob, so the job serves only to find its owner.
pub(super) async fn download_of_job(
    node: Shared,
    Path((_, digest)): Path<(String, Digest)>,
) -> Result<Response, ApiError> {
    download(node, Path(digest)).await
}

pub(super) fn body(node: &Node, blob: BlobRef) -> io::Result<Body> {
    let (mut file, (chunks, mut queue)) = (node.store.open_blob(blob)?, tokio::sync::mpsc::channel(4));
    tokio::task::spawn_blocking(move || {
        for offset in (0..blob.size).step_by(CHUNK_BYTES as usize) {
            let mut chunk = vec![0; CHUNK_BYTES.min(blob.size - offset) as usize];
            let read = io::Read::read_exact(&mut file, &mut chunk).map(|()| Bytes::from(chunk));
            if chunks.blocking_send(read).is_err() {
                break;
            }
        }
    });
    Ok(Body::from_stream(futures::stream::poll_fn(move |context| queue.poll_recv(context))))
}

fn listings(node: &Node) -> Vec<Listing> {
    node.store.levels(|levels| levels.list().collect())
}

async fn list(State(node): Shared) -> Json<Vec<CachedBlob>> {
    let describe = |Listing { blob, level, owned }| {
        let level = match level {
            Level::Known => "known",
            Level::Supplying => "supplying",
            Level::Working => "working",
        };
        CachedBlob { digest: blob.digest, size: blob.size, level: level.into(), owned }
    };
    Json(listings(&node).into_iter().map(describe).collect())
}

async fn verify(State(node): Shared) -> Answer<Verified> {
    let verified = blocking(move || {
        let all = listings(&node);
        let damaged = all.iter().filter(|listing| !node.store.verify(listing.blob));
        Ok(Verified {
            checked: all.len() as u64,
            damaged: damaged.map(|listing| listing.blob.digest).collect(),
        })
    });
    Ok(Json(verified.await?))
}

async fn prune(State(node): Shared) -> Answer<Freed> {
    let used = |node: &Node| node.store.levels(|levels| levels.usage().owned + levels.usage().copies);
    let before = used(&node);
    node.expire_jobs().await;
    let expired = before.saturating_sub(used(&node));
    Ok(Json(Freed { freed_bytes: expired + blocking(move || Ok(node.store.trim_partials(0)?)).await? }))
}

async fn clear(State(node): Shared) -> Answer<Freed> {
    let evicted = blocking(move || Ok(node.store.clear())).await?;
    Ok(Json(Freed { freed_bytes: evicted.iter().map(|blob| blob.size).sum() }))
}
