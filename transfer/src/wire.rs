//! What data managers say to each other. Each stream starts with one [`Request`].
//!
//! A type here may gain a variant at its end, which is sent only to nodes that [know
//! it](crate::Network::knows_swarms).

#[cfg(test)]
mod golden;
#[cfg(test)]
mod hostile;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use troc_model::{BlobRef, Digest, NodeId, codec};

use crate::access::{Claim, ShareId};
use crate::crowd::{SwarmWish, Wishes};
use crate::mesh::Distance;
use crate::meter::unless_stalled;
use crate::network::Duplex;
use crate::reports::HEARTBEAT;
use crate::swarm::Ticket;
use crate::torrent::Metainfo;

const MAX_FRAME_BYTES: usize = 2 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Asks whether the other holds a blob. The answer is a [`Stat`].
    Stat { digest: Digest, claim: Claim },
    /// Asks the origin of a share whether a node may read a blob of it.
    Vouch { share: ShareId, blob: BlobRef, node: NodeId },
    /// Asks for something that needs a right to the blob.
    About { blob: BlobRef, claim: Claim, ask: Ask },
    /// Asks for a link, over which two nodes talk in all their swarms. The answer has a ticket for each of
    /// its two lanes.
    Link,
    /// Makes this stream a lane of a link. There is no answer.
    Lane { ticket: Ticket, is_paced: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Joins the blob's crowd. The answer is the key under which to announce a copy, if it is worth it. Then
    /// [`Update`]s go one way and [`Direction`](crate::crowd::Direction)s the other, until the stream closes.
    Join { wishes: Wishes, received: u64, holders: Vec<NodeId> },
    /// The answer is an FTP login that can fetch the blob, or none from a node that is not listening.
    Login,
    /// After the answer come the bytes from this offset on.
    Read { offset: u64 },
    /// The answer is the blob's [`Metainfo`].
    Metainfo,
    /// The answer is the port on which the torrent is seeded.
    Seed(Metainfo),
    /// Asks the other to fetch the blob from this node, and answers once it has.
    Prefetch,
    /// Like `Join`, from a receiver that can take part in a swarm.
    JoinOrSwarm { wishes: Wishes, swarm_wish: SwarmWish, received: u64, holders: Vec<NodeId> },
    /// Reads the blob from this offset on. After the answer, the stream is [paced](crate::paced) and carries
    /// [blocks](crate::blocks).
    ReadBlocks { offset: u64 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stat {
    pub(crate) size: u64,
    pub(crate) owned: bool,
}

/// From a receiver to its tracker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Update {
    Received(u64),
    /// The route with this serial does not work.
    Failed(u32),
    Corrupt,
    Done,
    /// The receiver is ready to be met in the swarm.
    EnteredSwarm,
    /// How far a neighbour is, or with `None` that it is lost.
    Neighbour(NodeId, Option<Distance>),
}

#[derive(Serialize, Deserialize)]
enum Reply<T> {
    Pending,
    Ready(Result<T, String>),
}

/// A stream of frames. Dropping a pending read loses nothing.
pub(crate) struct Wire {
    frames: Framed<Box<dyn Duplex>, LengthDelimitedCodec>,
    patience: Duration,
}

impl Wire {
    pub(crate) fn new(stream: Box<dyn Duplex>, patience: Duration) -> Self {
        let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
        Self { frames: Framed::new(stream, codec), patience }
    }

    pub(crate) async fn send_bytes(&mut self, bytes: Bytes) -> io::Result<()> {
        unless_stalled(self.patience, self.frames.send(bytes)).await
    }

    pub(crate) async fn receive_bytes(&mut self) -> io::Result<Bytes> {
        let closed = || Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other node went away"));
        let frame = unless_stalled(self.patience, async { self.frames.next().await.unwrap_or_else(closed) });
        Ok(frame.await?.freeze())
    }

    pub(crate) async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.send_bytes(codec::encode(value).into()).await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        codec::decode(&self.receive_bytes().await?).map_err(io::Error::other)
    }

    /// Sends what some work comes to, and meanwhile that it is still going on.
    pub(crate) async fn answer<T: Serialize>(
        &mut self,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<()> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(HEARTBEAT, &mut work).await {
                Ok(result) => {
                    return self.send(&Reply::Ready(result.map_err(|error| error.to_string()))).await;
                }
                Err(_) => self.send(&Reply::<T>::Pending).await?,
            }
        }
    }

    /// Sends a request, and waits for its [`answer`](Self::answer).
    pub(crate) async fn request<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        self.send(request).await?;
        loop {
            if let Reply::Ready(result) = self.receive().await? {
                let printable =
                    |reason: String| reason.chars().filter(|c| !c.is_control()).take(500).collect::<String>();
                return result.map_err(|reason| io::Error::other(printable(reason)));
            }
        }
    }

    pub(crate) fn into_frames(self) -> Framed<Box<dyn Duplex>, LengthDelimitedCodec> {
        self.frames
    }

    /// The stream's bytes after the frames that have been received.
    pub(crate) fn into_stream(self) -> Box<dyn Duplex> {
        let parts = self.frames.into_parts();
        let (reader, writer) = tokio::io::split(parts.io);
        Box::new(tokio::io::join(io::Cursor::new(parts.read_buf).chain(reader), writer))
    }

    /// Ends the stream so that all that was sent arrives.
    pub(crate) async fn close(mut self) -> io::Result<()> {
        unless_stalled(self.patience, SinkExt::<Bytes>::close(&mut self.frames)).await
    }
}
