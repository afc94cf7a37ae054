//! Passing a blob on to a client while it is still being fetched.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use axum::extract::{Path, State};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use troc_cache::{BlobReader, Store};
use troc_model::Digest;

use super::byte_stream::ByteStream;
use super::{ApiError, Connection, Shared};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const CHUNK_BYTES: usize = 256 << 10;
/// The client keeps a copy of its own, so the node's copy is dropped from memory in steps of this size.
const PAGE_OUT_BYTES: u64 = 32 << 20;

/// Fetches a file, and streams it to the client as it arrives. The last chunk is sent only once the whole
/// file is verified. If the file is wrong, the connection breaks.
pub(super) async fn download(
    State(services): Shared,
    connection: Connection,
    Path(digest): Path<Digest>,
) -> Result<ByteStream, ApiError> {
    // A blob that is still arriving may belong to another user's job,
    // so only an administrator may read it early.
    let may_read_early = connection.caller.is_admin;
    let data = services.data.clone();
    let mut obtaining = AbortOnDropHandle::new(tokio::spawn(async move {
        let (_, pins) = data.obtain(digest).await?;
        connection.obtained.lock().push(pins);
        anyhow::Ok(())
    }));
    let store = services.cache.store().clone();
    let reader = loop {
        if let Ok(obtained) = tokio::time::timeout(POLL_INTERVAL, &mut obtaining).await {
            obtained??;
            return Ok(ByteStream::of_blob(&services.cache, services.cache.find(digest)?).await?);
        }
        if may_read_early && let Some(reader) = services.data.arriving(digest) {
            break reader;
        }
    };
    let (chunks, stream) = ByteStream::channel(Some(reader.size()));
    let passing_on = async move {
        tokio::select! {
            last_chunk = send_all_but_last(store, digest, reader, obtaining, &chunks) => {
                _ = chunks.send(last_chunk).await;
            }
            () = chunks.closed() => {}
        }
    };
    // The reads block, so they get a thread of their own.
    tokio::task::spawn_blocking(|| Handle::current().block_on(passing_on));
    Ok(stream)
}

/// Sends each chunk as it arrives. The last chunk is returned instead, once the blob has been verified.
async fn send_all_but_last(
    store: Store,
    digest: Digest,
    mut reader: BlobReader,
    obtaining: AbortOnDropHandle<Result<()>>,
    chunks: &mpsc::Sender<Result<Bytes>>,
) -> Result<Bytes> {
    let mut offset = 0;
    let mut paged_out = 0;
    loop {
        let chunk = reader.read_at(offset, CHUNK_BYTES).await?;
        offset += chunk.len() as u64;
        if offset == reader.size() {
            obtaining.await??;
            let blob = store.levels(|levels| levels.find(digest)).context("it was evicted")?;
            ensure!(reader.is_same_file(&store.reader(blob)?)?, "the first source sent wrong bytes");
            return Ok(chunk);
        }
        chunks.send(Ok(chunk)).await.ok().context("the client has gone")?;
        if offset >= paged_out + 2 * PAGE_OUT_BYTES {
            paged_out += PAGE_OUT_BYTES;
            if let Some(bytes) = NonZeroU64::new(paged_out) {
                reader.page_out(bytes);
            }
        }
    }
}
