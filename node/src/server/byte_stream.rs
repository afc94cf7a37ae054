//! Answers that are bytes of any length.

use std::io::{self, Read, Write};

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc;
use troc_model::BlobRef;

use crate::services::data::Cache;

const CHUNK_BYTES: usize = 512 << 10;
/// How many chunks may wait for a slow client.
const QUEUED_CHUNKS: usize = 4;

pub(super) struct ByteStream {
    pub(super) body: Body,
    size: Option<u64>,
}

impl ByteStream {
    /// The stream has the chunks that are given to the sender.
    /// An error in place of a chunk breaks the connection.
    pub(super) fn channel(size: Option<u64>) -> (mpsc::Sender<Result<Bytes>>, Self) {
        let (sender, mut chunks) = mpsc::channel(QUEUED_CHUNKS);
        let body = Body::from_stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)));
        (sender, Self { body, size })
    }

    /// Runs `write` on a thread of its own. An error breaks the connection.
    pub(super) fn written_by(write: impl FnOnce(&mut ChunkWriter) -> Result<()> + Send + 'static) -> Self {
        let (sender, stream) = Self::channel(None);
        let mut writer = ChunkWriter(sender.clone());
        let writing = tokio::task::spawn_blocking(move || write(&mut writer));
        tokio::spawn(async move {
            // A panic must break the connection too, or the client would mistake the bytes so far for the
            // whole answer.
            if let Err(error) = writing.await.unwrap_or_else(|panic| Err(panic.into())) {
                _ = sender.send(Err(error)).await;
            }
        });
        stream
    }

    pub(super) fn read_from(mut source: impl Read + Send + 'static) -> Self {
        Self::written_by(move |writer| {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                if source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
                    return Ok(());
                }
                writer.send(chunk)?;
            }
        })
    }

    pub(super) fn sized(source: impl Read + Send + 'static, size: u64) -> Self {
        Self { size: Some(size), ..Self::read_from(source) }
    }

    pub(super) async fn of_blob(cache: &Cache, blob: BlobRef) -> Result<Self> {
        Ok(Self::sized(cache.read(blob).await?, blob.size))
    }
}

/// Sends each write to the client as one chunk.
pub(super) struct ChunkWriter(mpsc::Sender<Result<Bytes>>);

impl ChunkWriter {
    fn send(&self, chunk: Vec<u8>) -> io::Result<()> {
        self.0.blocking_send(Ok(chunk.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes.into())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl IntoResponse for ByteStream {
    fn into_response(self) -> Response {
        let length = self.size.map(|size| [(CONTENT_LENGTH, size)]);
        (length, [(CONTENT_TYPE, "application/octet-stream")], self.body).into_response()
    }
}

impl OperationOutput for ByteStream {
    type Inner = Self;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        Bytes::inferred_responses(context, operation)
    }
}
