//! Opening and accepting libp2p streams, and sending messages on them, each after its length.

use std::io;
use std::time::Duration;

use libp2p::{PeerId, StreamProtocol};
use libp2p_stream::{Control, OpenStreamError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};
use troc_model::codec::{self, DecodeError};

/// The largest greeting, request or answer. Its sender may not be a member.
pub(crate) const MAX_REQUEST_BYTES: usize = 512 << 10;
/// How long a node waits for a stream to open, and for each greeting, request or answer.
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const OPEN_ATTEMPTS: u64 = 8;
/// The byte by which a node says that it has accepted a stream.
const ACKNOWLEDGEMENT: u8 = 1;
/// The memory that a message is given before any of its bytes have arrived.
const FIRST_READ_BYTES: usize = 16 << 10;

/// A reliable, encrypted stream of bytes to a member.
pub type Stream = Compat<libp2p::Stream>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReceiveError {
    /// The stream broke, ended or stayed silent.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The message is too long, or is not of the expected type.
    #[error("{0}")]
    Undecodable(String),
}

impl From<DecodeError> for ReceiveError {
    fn from(error: DecodeError) -> Self {
        Self::Undecodable(error.to_string())
    }
}

impl From<ReceiveError> for io::Error {
    fn from(error: ReceiveError) -> Self {
        match error {
            ReceiveError::Io(error) => error,
            ReceiveError::Undecodable(cause) => Self::other(cause),
        }
    }
}

/// Opens a stream to a connected peer. libp2p drops a stream that arrives while the acceptor is
/// busy, so the acceptor acknowledges each stream, and one that is not acknowledged is opened again.
pub(crate) async fn open(control: &Control, peer: PeerId, protocol: StreamProtocol) -> io::Result<Stream> {
    within(HANDSHAKE_TIME, async {
        for failures in 0..OPEN_ATTEMPTS {
            let opened = control.clone().open_stream(peer, protocol.clone()).await;
            let mut stream = opened.map_err(io::Error::other)?.compat();
            if stream.read_u8().await.is_ok() {
                return Ok(stream);
            }
            let pause_ms = fastrand::u64(0..=failures * failures);
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        }
        Err(io::Error::other("it does not accept streams from this node"))
    })
    .await
}

/// Whether [`open`] failed because the peer did not agree to the protocol. libp2p also reports this
/// for a stream that the peer closed before it answered.
pub(crate) fn is_unsupported_protocol(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<OpenStreamError>());
    matches!(cause, Some(OpenStreamError::UnsupportedProtocol(_)))
}

/// Tells the peer that its stream has been accepted.
pub(crate) async fn acknowledge(stream: libp2p::Stream) -> io::Result<Stream> {
    let mut stream = stream.compat();
    stream.write_u8(ACKNOWLEDGEMENT).await?;
    stream.flush().await?;
    Ok(stream)
}

/// Gives up on an exchange with a peer after a time limit.
pub(crate) async fn within<T, E: From<io::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer").into()),
    }
}

/// Appends a message, after its length.
pub(crate) fn put_message(buffer: &mut Vec<u8>, message: &[u8]) {
    buffer.extend((message.len() as u32).to_be_bytes());
    buffer.extend(message);
}

pub(crate) async fn read_message(
    stream: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> Result<Vec<u8>, ReceiveError> {
    let len = stream.read_u32().await? as usize;
    if len > max_bytes {
        let cause = format!("a message of {len} bytes is over the limit of {max_bytes}");
        return Err(ReceiveError::Undecodable(cause));
    }
    // A length costs its sender nothing, so memory is taken only as the bytes arrive.
    let mut message = Vec::new();
    while message.len() < len {
        let start = message.len();
        let end = len.min((2 * start).max(FIRST_READ_BYTES));
        message.resize(end, 0);
        stream.read_exact(&mut message[start..]).await?;
    }
    Ok(message)
}

pub(crate) async fn send_bytes(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let mut buffer = Vec::new();
    put_message(&mut buffer, message);
    stream.write_all(&buffer).await?;
    stream.flush().await
}

/// Receives the bytes of a greeting, a request or an answer.
pub(crate) async fn receive_bytes(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>, ReceiveError> {
    within(HANDSHAKE_TIME, read_message(stream, MAX_REQUEST_BYTES)).await
}

pub(crate) async fn send(stream: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    send_bytes(stream, &codec::encode(value)).await
}

pub(crate) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<T, ReceiveError> {
    Ok(codec::decode(&receive_bytes(stream).await?)?)
}
