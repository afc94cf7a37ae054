//! The routes by which a client stores a job's files. What it stores lasts as long as its connection, and for at
//! least a quarter of an hour, or as long as a job or published data needs it.

use std::collections::BTreeSet;
use std::io;

use aide::axum::routing::post_with;
use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use futures::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use troc_cache::Hold;
use troc_client::internal::api::{MAX_BATCH_BYTES, split_batch};
use troc_model::BlobRef;

use super::{Answer, Connection, ConnectionState, Routes, Services, Shared, summary};
use crate::caller::Caller;
use crate::failure::refused;

pub(super) fn routes() -> Routes {
    let batch_summary = "Store several blobs, each after its length in four big-endian bytes";
    let batch = post_with(upload_batch, |operation| operation.summary(batch_summary));
    Routes::new().api_route("/uploads/batch", batch).layer(DefaultBodyLimit::max(MAX_BATCH_BYTES)).api_route(
        "/uploads/reuse",
        post_with(reuse, summary("Have those of these blobs that are stored count as uploaded")),
    )
}

pub(super) async fn upload(
    State(services): Shared,
    connection: Connection,
    caller: Caller,
    body: Body,
) -> Answer<BlobRef> {
    let bytes = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let (blob, hold) = services.cache.put(bytes).await?;
    keep_uploaded(&services, &connection, &caller, hold);
    Ok(Json(blob))
}

async fn upload_batch(
    State(services): Shared,
    connection: Connection,
    caller: Caller,
    body: Bytes,
) -> Answer<Vec<BlobRef>> {
    let contents = split_batch(&body).map_err(refused)?.into_iter().map(|bytes| body.slice_ref(bytes));
    let (blobs, hold) = services.cache.put_all(contents.collect()).await?;
    keep_uploaded(&services, &connection, &caller, hold);
    Ok(Json(blobs))
}

/// The node's own user may reuse any blob, as that user may read the whole cache.
async fn reuse(
    services: Shared,
    connection: Connection,
    caller: Caller,
    blobs: Json<BTreeSet<BlobRef>>,
) -> Answer<BTreeSet<BlobRef>> {
    if caller.is_admin {
        keep(services, connection, caller, blobs.0).await
    } else {
        reuse_of_own_jobs(services, connection, caller, blobs).await
    }
}

/// Knowing a digest grants nothing, so this reuses only the inputs of the jobs that the caller may see.
pub(super) async fn reuse_of_own_jobs(
    services: Shared,
    connection: Connection,
    caller: Caller,
    Json(mut blobs): Json<BTreeSet<BlobRef>>,
) -> Answer<BTreeSet<BlobRef>> {
    let listing = || services.job_queries.input_blobs(caller.restricted_to());
    let own = connection.inputs_of_own_jobs.get_or_try_init(listing).await?;
    blobs.retain(|blob| own.contains(blob));
    keep(services, connection, caller, blobs).await
}

async fn keep(
    State(services): Shared,
    connection: Connection,
    caller: Caller,
    blobs: BTreeSet<BlobRef>,
) -> Answer<BTreeSet<BlobRef>> {
    let hold = services.cache.hold_intact(blobs).await?;
    let kept = hold.blobs().clone();
    keep_uploaded(&services, &connection, &caller, hold);
    Ok(Json(kept))
}

pub(super) fn keep_uploaded(services: &Services, connection: &ConnectionState, caller: &Caller, hold: Hold) {
    if connection.shares_uploads {
        services.uploads.add(&caller.user, hold.blobs().iter().copied());
    }
    connection.keep_uploaded(hold);
}
