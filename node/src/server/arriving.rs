//! Passing a blob on to a client while it is still being fetched.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use troc_cache::BlobReader;
use troc_model::Digest;

use super::octets::Octets;
use super::{ApiError, Connection, Shared, blobs};
use crate::daemon::Node;

const LOOK_EVERY: Duration = Duration::from_millis(5);
const CHUNK_BYTES: usize = 256 << 10;
/// The client keeps a copy of its own, so no more than about twice this of the node's stays in memory.
const PAGE_OUT_BYTES: u64 = 32 << 20;

/// The last bytes are sent only once all are verified. If they are wrong, the connection breaks.
pub(super) async fn download(
    State(node): Shared,
    kept: Connection,
    Path(digest): Path<Digest>,
) -> Result<Octets, ApiError> {
    // What is arriving may be for a job, and so not for every user.
    let (fetcher, may_watch) = (node.clone(), kept.caller.is_admin);
    let mut obtaining = AbortOnDropHandle::new(tokio::spawn(async move {
        let (_, pins) = fetcher.obtain(digest).await?;
        kept.obtained.lock().push(pins);
        anyhow::Ok(())
    }));
    let reader = loop {
        if let Ok(obtained) = tokio::time::timeout(LOOK_EVERY, &mut obtaining).await {
            obtained??;
            return Ok(blobs::read(&node, blobs::find(&node, digest)?)?);
        }
        if let Some(reader) = node.data.arriving(digest).filter(|reader| may_watch && reader.size() > 0) {
            break reader;
        }
    };
    let (size, (chunks, mut queue)) = (reader.size(), mpsc::channel(4));
    let work = async move {
        tokio::select! {
            passed = pass_on(node, digest, reader, obtaining, &chunks) => drop(chunks.send(passed).await),
            () = chunks.closed() => {}
        }
    };
    tokio::task::spawn_blocking(|| tokio::runtime::Handle::current().block_on(work));
    let body = Body::from_stream(futures::stream::poll_fn(move |context| queue.poll_recv(context)));
    Ok(Octets { body, size: Some(size) })
}

/// Sends all chunks but the last, and gives that one.
async fn pass_on(
    node: Arc<Node>,
    digest: Digest,
    mut reader: BlobReader,
    obtaining: AbortOnDropHandle<Result<()>>,
    chunks: &mpsc::Sender<Result<Bytes>>,
) -> Result<Bytes> {
    let (mut offset, mut paged_out) = (0, 0);
    loop {
        let chunk = reader.read_at(offset, CHUNK_BYTES).await?;
        offset += chunk.len() as u64;
        if offset == reader.size() {
            obtaining.await??;
            let blob = node.store.levels(|levels| levels.find(digest)).context("it was evicted")?;
            ensure!(reader.is_same_file(&node.store.reader(blob)?)?, "the first source sent wrong bytes");
            return Ok(chunk);
        }
        chunks.send(Ok(chunk)).await.ok().context("the client has gone")?;
        if offset >= paged_out + 2 * PAGE_OUT_BYTES {
            paged_out += PAGE_OUT_BYTES;
            NonZeroU64::new(paged_out).inspect(|&bytes| reader.page_out(bytes));
        }
    }
}
