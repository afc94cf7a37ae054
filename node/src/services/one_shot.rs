//! Streams that carry one request and one answer, each of which ends where its sender closes its half.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use troc_discovery::Stream;

pub(super) async fn read_to_end(
    stream: &mut (impl AsyncRead + Unpin),
    max_bytes: u64,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(max_bytes).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

pub(super) async fn write_and_close(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.shutdown().await
}
