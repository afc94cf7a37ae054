//! Opening and accepting libp2p streams, and framing what is sent on them.

use std::io;
use std::time::Duration;

use libp2p::{PeerId, StreamProtocol};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};
use troc_model::codec;

// The encoding is not self-describing, so a change to a message needs a new id beside the old one.
pub(crate) const CHANNEL: StreamProtocol = StreamProtocol::new("/troc/channel/1");
pub(crate) const CENSUS: StreamProtocol = StreamProtocol::new("/troc/census/1");
pub(crate) const DATA: StreamProtocol = StreamProtocol::new("/troc/data/1");
pub(crate) const SITE: StreamProtocol = StreamProtocol::new("/troc/site/1");
pub(crate) const LOGS: StreamProtocol = StreamProtocol::new("/troc/logs/1");
pub(crate) const JOIN: StreamProtocol = StreamProtocol::new("/troc/join/1");
pub(crate) const KADEMLIA: StreamProtocol = StreamProtocol::new("/troc/kad/1");

/// The largest greeting or request, which may come from a stranger.
const MAX_VALUE_BYTES: usize = 512 << 10;
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// A reliable, encrypted stream of bytes to a member.
pub type Stream = Compat<libp2p::Stream>;

/// Opens a stream to a connected peer. libp2p drops a stream that arrives while the acceptor is
/// busy, so each is acknowledged, and opened again if it is not.
pub(crate) async fn open(
    control: &libp2p_stream::Control,
    peer: PeerId,
    protocol: StreamProtocol,
) -> io::Result<Stream> {
    const ATTEMPTS: u64 = 8;
    let attempt = || async {
        let mut stream =
            control.clone().open_stream(peer, protocol.clone()).await.map_err(io::Error::other)?.compat();
        io::Result::Ok(stream.read_u8().await.map(|_| stream))
    };
    within(HANDSHAKE_TIME, async {
        for failures in 0..ATTEMPTS {
            match attempt().await? {
                Ok(stream) => return Ok(stream),
                Err(_) => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(0..=failures * failures))).await
                }
            }
        }
        Err(io::Error::other("it does not accept streams from this node"))
    })
    .await
}

pub(crate) async fn acknowledge(stream: libp2p::Stream) -> io::Result<Stream> {
    let mut stream = stream.compat();
    stream.write_u8(1).await?;
    stream.flush().await?;
    Ok(stream)
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
}

pub(crate) fn put_frame(buffer: &mut Vec<u8>, frame: &[u8]) {
    buffer.extend((frame.len() as u32).to_be_bytes());
    buffer.extend(frame);
}

pub(crate) async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> io::Result<Vec<u8>> {
    let len = stream.read_u32().await? as usize;
    if len > max_bytes {
        return Err(io::Error::other(format!("a message of {len} bytes is over the limit of {max_bytes}")));
    }
    // A length costs its sender nothing, so memory is taken only as the bytes arrive.
    let mut frame = Vec::new();
    while frame.len() < len {
        let (start, end) = (frame.len(), len.min((2 * frame.len()).max(16 << 10)));
        frame.resize(end, 0);
        stream.read_exact(&mut frame[start..]).await?;
    }
    Ok(frame)
}

pub(crate) async fn send(stream: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    let mut buffer = Vec::new();
    put_frame(&mut buffer, &codec::encode(value));
    stream.write_all(&buffer).await?;
    stream.flush().await
}

pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    codec::decode(&within(HANDSHAKE_TIME, read_frame(stream, MAX_VALUE_BYTES)).await?)
        .map_err(io::Error::other)
}
