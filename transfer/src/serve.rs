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
use crate::wire::{Ask, Request, Stat, Wire};

const MAX_REQUESTS_PER_NODE: usize = 256;

impl DataManager {
    /// Serves a stream that a member opened with [`Network::open`](crate::Network::open).
    pub fn serve(&self, peer: Peer, stream: Box<dyn Duplex>) {
        let permits = [self.0.permits_of(peer.node), self.0.request_permits.clone()];
        let [Ok(own_permit), Ok(permit)] = permits.map(Semaphore::try_acquire_owned) else {
            return tracing::debug!(node = ?peer.node, "too many requests at once");
        };
        let inner = self.0.clone();
        self.0.runtime.spawn(async move {
            let mut wire = Wire::new(stream, inner.stall_timeout());
            if let Err(error) = async { inner.answer(peer, &mut wire).await.and(wire.close().await) }.await {
                tracing::debug!(node = ?peer.node, %error, "a request ended early");
            }
            drop((own_permit, permit));
        });
    }
}

impl Inner {
    fn permits_of(&self, node: NodeId) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(MAX_REQUESTS_PER_NODE));
        self.node_permits.lock().get_or_insert(node, new).clone()
    }

    async fn answer(self: &Arc<Self>, peer: Peer, wire: &mut Wire) -> io::Result<()> {
        let (blob, claim, ask) = match wire.receive().await? {
            Request::Stat { digest, claim } => return wire.answer(self.stat(peer, digest, claim)).await,
            Request::Vouch { share, blob, node } => {
                return wire.answer(async { self.admitted(share, blob, node).map(drop) }).await;
            }
            Request::About { blob, claim, ask } => (blob, claim, ask),
        };
        let bytes = match ask {
            Ask::Login | Ask::Seed(_) => blob.size,
            Ask::Read { offset } => blob.size.saturating_sub(offset),
            Ask::Join { .. } | Ask::Metainfo | Ask::Prefetch => 0,
        };
        let checked = self.check(peer, blob, claim).await;
        let right = match checked.and_then(|right| self.network.spend(peer.node, bytes).map(|()| right)) {
            Ok(right) => right,
            Err(error) => return wire.answer::<()>(async { Err(error) }).await,
        };
        let whole = || if self.holds(blob, right) { Ok(()) } else { Err(refusal()) };
        match ask {
            Ask::Join { wishes, received, holders } if whole().is_ok() => {
                self.track(wire, (blob, claim, right), peer, wishes, received, holders).await
            }
            Ask::Join { .. } => wire.answer(async { whole() }).await,
            Ask::Login => {
                wire.answer(async { self.ftp_server.admit(peer.node, blob, self.reader(blob, right)?) }).await
            }
            Ask::Read { offset } => self.stream_blob(wire, blob, right, offset).await,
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
        }
    }

    async fn stat(&self, peer: Peer, digest: Digest, claim: Claim) -> io::Result<Stat> {
        let blob = self.store.levels(|levels| levels.find(digest)).ok_or_else(refusal)?;
        match self.holds(blob, self.check(peer, blob, claim).await?) {
            true => Ok(Stat { size: blob.size, owned: self.store.levels(|levels| levels.owns(blob)) }),
            false => Err(refusal()),
        }
    }

    async fn stream_blob(&self, wire: &mut Wire, blob: BlobRef, right: Right, offset: u64) -> io::Result<()> {
        let mut reader = None;
        wire.answer(async { self.reader(blob, right).map(|opened| reader = Some(opened)) }).await?;
        let Some(reader) = reader else { return Ok(()) };
        let mut upload = Upload::new(self, reader, offset, Protocol::Stream);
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
    protocol: Protocol,
}

impl<'a> Upload<'a> {
    pub(crate) fn new(inner: &'a Inner, reader: BlobReader, offset: u64, protocol: Protocol) -> Self {
        Self { inner, reader, offset, protocol }
    }

    pub(crate) async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let flow = &self.inner.meter.up;
        let bytes = self.reader.read_at(self.offset, flow.step_bytes()).await?;
        self.offset += bytes.len() as u64;
        flow.pass(self.protocol, bytes.len()).await;
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }
}
