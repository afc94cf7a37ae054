//! Answering other nodes.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use troc_cache::BlobReader;
use troc_model::{BlobRef, Digest, NodeId};

use crate::Protocol;
use crate::access::{Claim, Right, refusal};
use crate::manager::{DataManager, Inner};
use crate::network::{Duplex, Peer};
use crate::paced::paced;
use crate::sends::ListedSend;
use crate::tracker::Joining;
use crate::wire::{Ask, Request, Stat, Wire};

impl DataManager {
    /// Serves a stream that a member opened with [`Network::open`](crate::Network::open).
    pub fn serve(&self, peer: Peer, stream: Box<dyn Duplex>) {
        let permits = [self.0.contact(peer.node).requests.clone(), self.0.request_permits.clone()];
        let [Ok(own_permit), Ok(permit)] = permits.map(Semaphore::try_acquire_owned) else {
            return tracing::debug!(node = ?peer.node, "too many requests at once");
        };
        let inner = self.0.clone();
        self.0.runtime.spawn(async move {
            if let Err(error) = inner.serve_stream(peer, Wire::new(stream, inner.stall_timeout())).await {
                tracing::debug!(node = ?peer.node, %error, "a request ended early");
            }
            drop((own_permit, permit));
        });
    }
}

impl Inner {
    async fn serve_stream(self: &Arc<Self>, peer: Peer, mut wire: Wire) -> io::Result<()> {
        match wire.receive().await? {
            Request::Stat { digest, claim } => wire.answer(self.stat(peer, digest, claim)).await?,
            Request::Vouch { share, blob, node } => {
                wire.answer(async { self.admitted(share, blob, node).map(drop) }).await?;
            }
            Request::About { blob, claim, ask } => match self.authorise(peer, blob, claim, &ask).await {
                Ok(right) => return self.answer(peer, wire, (blob, claim, right), ask).await,
                Err(error) => wire.answer::<()>(async { Err(error) }).await?,
            },
            Request::Link => self.accept_link(peer, &mut wire).await?,
            Request::Lane { ticket, is_paced } => {
                return self.door.admit(ticket, self.lane_over(wire, peer.node, is_paced));
            }
        }
        wire.close().await
    }

    /// Checks a node's right to a blob, and counts the bytes that it asks for against its limit.
    async fn authorise(&self, peer: Peer, blob: BlobRef, claim: Claim, ask: &Ask) -> io::Result<Right> {
        let bytes = match *ask {
            Ask::Login | Ask::Seed(_) => blob.size,
            Ask::Read { offset } | Ask::ReadBlocks { offset } => blob.size.saturating_sub(offset),
            Ask::Join { .. } | Ask::JoinOrSwarm { .. } | Ask::Metainfo | Ask::Prefetch => 0,
        };
        let right = self.check(peer, blob, claim).await?;
        self.network.spend(peer.node, bytes).map(|()| right)
    }

    async fn answer(
        self: &Arc<Self>,
        peer: Peer,
        mut stream: Wire,
        asked: (BlobRef, Claim, Right),
        ask: Ask,
    ) -> io::Result<()> {
        let ((blob, claim, right), wire) = (asked, &mut stream);
        let whole = || if self.holds(blob, right) { Ok(()) } else { Err(refusal()) };
        let answered = match ask {
            Ask::Join { .. } | Ask::JoinOrSwarm { .. } if whole().is_err() => {
                wire.answer(async { whole() }).await
            }
            Ask::Join { wishes, received, holders } => {
                self.track(wire, asked, peer, Joining { wishes, swarm_wish: None, received, holders }).await
            }
            Ask::JoinOrSwarm { wishes, swarm_wish, received, holders } => {
                self.track(
                    wire,
                    asked,
                    peer,
                    Joining { wishes, swarm_wish: Some(swarm_wish), received, holders },
                )
                .await
            }
            Ask::ReadBlocks { offset } => match self.answer_with_reader(wire, blob, right).await? {
                Some(reader) => {
                    let mut paced = paced(stream, self.contact(peer.node).pace.clone());
                    let listed = self.list_send(blob, offset, Some(peer.node), Protocol::Stream);
                    return self.send_blocks(reader, offset, &mut paced, listed).await;
                }
                None => Ok(()),
            },
            Ask::Login => {
                wire.answer(async { self.ftp_server.admit(peer.node, blob, self.reader(blob, right)?) }).await
            }
            Ask::Read { offset } => self.stream_blob(wire, peer.node, blob, right, offset).await,
            Ask::Metainfo => {
                wire.answer(async {
                    whole()?;
                    self.torrents.metainfo(blob).await
                })
                .await
            }
            Ask::Seed(metainfo) => {
                wire.answer(async {
                    whole()?;
                    self.torrents.seed(blob, &metainfo, false).await
                })
                .await
            }
            Ask::Prefetch => wire.answer(self.prefetch(peer, blob, claim)).await,
        };
        answered.and(stream.close().await)
    }

    async fn stat(&self, peer: Peer, digest: Digest, claim: Claim) -> io::Result<Stat> {
        let blob = self.store.levels(|levels| levels.find(digest)).ok_or_else(refusal)?;
        match self.holds(blob, self.check(peer, blob, claim).await?) {
            true => Ok(Stat { size: blob.size, owned: self.store.levels(|levels| levels.owns(blob)) }),
            false => Err(refusal()),
        }
    }

    /// Tells the asker whether the blob can be read, and gives its reader if so.
    async fn answer_with_reader(
        &self,
        wire: &mut Wire,
        blob: BlobRef,
        right: Right,
    ) -> io::Result<Option<BlobReader>> {
        let mut reader = None;
        wire.answer(async { self.reader(blob, right).map(|opened| reader = Some(opened)) }).await?;
        Ok(reader)
    }

    async fn stream_blob(
        &self,
        wire: &mut Wire,
        to: NodeId,
        blob: BlobRef,
        right: Right,
        offset: u64,
    ) -> io::Result<()> {
        let Some(reader) = self.answer_with_reader(wire, blob, right).await? else { return Ok(()) };
        let listed = self.list_send(blob, offset, Some(to), Protocol::Stream);
        let mut upload = Upload::new(self, reader, offset, listed);
        while let Some(bytes) = upload.next().await? {
            wire.send_bytes(bytes).await?;
        }
        Ok(())
    }
}

/// A blob's bytes from an offset on, counted and at the permitted rate.
pub(crate) struct Upload<'a> {
    inner: &'a Inner,
    reader: BlobReader,
    offset: u64,
    listed: ListedSend<'a>,
}

impl<'a> Upload<'a> {
    pub(crate) fn new(inner: &'a Inner, reader: BlobReader, offset: u64, listed: ListedSend<'a>) -> Self {
        Self { inner, reader, offset, listed }
    }

    pub(crate) async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.listed.note_written(self.offset);
        let flow = &self.inner.meter.up;
        let bytes = self.reader.read_at(self.offset, flow.step_bytes()).await?;
        self.offset += bytes.len() as u64;
        flow.count(self.listed.protocol, bytes.len());
        flow.wait_for_limit(bytes.len()).await;
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }
}
