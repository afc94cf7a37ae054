//! Answers that are bytes of any length.

use std::io::{self, Read, Write};

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 512 << 10;

pub(super) struct Octets {
    pub(super) body: Body,
    pub(super) size: Option<u64>,
}

impl Octets {
    /// Has a thread of its own write them. An error breaks the connection.
    pub(super) fn written_by(write: impl FnOnce(&mut Chunks) -> anyhow::Result<()> + Send + 'static) -> Self {
        let (chunks, mut queue) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            let mut chunks = Chunks(chunks);
            _ = write(&mut chunks).map_err(|error| chunks.0.blocking_send(Err(error)));
        });
        Self {
            body: Body::from_stream(futures::stream::poll_fn(move |context| queue.poll_recv(context))),
            size: None,
        }
    }

    pub(super) fn read_from(mut source: impl Read + Send + 'static) -> Self {
        Self::written_by(move |out| {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                if source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
                    return Ok(());
                }
                out.send(chunk)?;
            }
        })
    }
}

pub(super) struct Chunks(mpsc::Sender<anyhow::Result<Bytes>>);

impl Chunks {
    fn send(&self, chunk: Vec<u8>) -> io::Result<()> {
        self.0.blocking_send(Ok(chunk.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes.into()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl IntoResponse for Octets {
    fn into_response(self) -> Response {
        let length = self.size.map(|size| [(CONTENT_LENGTH, size)]);
        (length, [(CONTENT_TYPE, "application/octet-stream")], self.body).into_response()
    }
}

impl OperationOutput for Octets {
    type Inner = Self;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        Bytes::inferred_responses(context, operation)
    }
}
