//! One attempt at one blob: following a tracker's directions until all bytes are there.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::watch;
use tokio::time::Instant;
use troc_cache::{BlobReader, Incoming};
use troc_model::{BlobRef, NodeId, Scope};

use crate::access::Claim;
use crate::crowd::{Direction, Route, Way};
use crate::guide::Guide;
use crate::manager::{Inner, WALLED_TIME};
use crate::meter::unless_stalled;
use crate::network::Peer;
use crate::paced::paced;
use crate::progress::bytes_per_second;
use crate::wire::{Ask, Request, Update, Wire};
use crate::{FetchError, Progress, Protocol};

/// A smaller blob is over before pacing or compressing it would matter, so a stream carries it plainly.
const WORTH_PACING_BYTES: u64 = 16 << 10;

/// A download, as those who relay from it or watch it see it.
pub(crate) struct Download {
    pub(crate) scope: Option<Scope>,
    pub(crate) reader: BlobReader,
    received: watch::Receiver<u64>,
    sources: Vec<NodeId>,
    protocol: Option<Protocol>,
    /// When it got its first source, and how much it had then.
    start: Option<(Instant, u64)>,
    /// Whether all bytes have arrived and matched the digest.
    is_verified: bool,
}

impl Download {
    /// How many bytes have arrived, with those past a gap.
    pub(crate) fn received(&self) -> u64 {
        *self.received.borrow()
    }

    /// How long the download has had a source.
    pub(crate) fn time(&self) -> Duration {
        self.start.map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    pub(crate) fn is_by_bittorrent(&self) -> bool {
        self.protocol == Some(Protocol::Bittorrent)
    }

    pub(crate) fn progress(&self, BlobRef { digest, size }: BlobRef, to: NodeId) -> Progress {
        let received = self.received();
        let rate =
            |(since, had): (Instant, u64)| bytes_per_second(received.saturating_sub(had), since.elapsed());
        let (from, bytes_per_second) = (self.sources.clone(), self.start.map_or(0, rate));
        Progress { digest, size, received, to, from, protocol: self.protocol, bytes_per_second }
    }
}

/// Lists a download for as long as it lives.
pub(crate) struct Listed<'a>(&'a Inner, BlobRef);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        let Self(inner, blob) = *self;
        let download = inner.downloads.lock().remove(&blob);
        if let Some(download) = download.filter(|download| !download.is_verified) {
            inner.broken_transfers.add(download.progress(blob, inner.network.identity().node));
        }
    }
}

impl Inner {
    pub(crate) fn list(&self, incoming: &Incoming, scope: Option<Scope>) -> Listed<'_> {
        let download = Download {
            scope,
            reader: incoming.reader(),
            received: incoming.watch(),
            sources: Vec::new(),
            protocol: None,
            start: None,
            is_verified: false,
        };
        self.downloads.lock().insert(incoming.blob(), download);
        Listed(self, incoming.blob())
    }

    /// Has a download's progress count the pieces past its first gap too.
    pub(crate) fn note_swarm(&self, incoming: &Incoming, received: watch::Receiver<u64>) {
        if let Some(download) = self.downloads.lock().get_mut(&incoming.blob()) {
            download.received = received;
        }
    }

    pub(crate) fn note_verified(&self, blob: BlobRef) {
        if let Some(download) = self.downloads.lock().get_mut(&blob) {
            download.is_verified = true;
        }
    }

    pub(crate) fn note_way(&self, incoming: &Incoming, sources: &[NodeId], protocol: Protocol) {
        if let Some(download) = self.downloads.lock().get_mut(&incoming.blob()) {
            (download.sources, download.protocol) = (sources.into(), Some(protocol));
            let received = download.received();
            download.start.get_or_insert((Instant::now(), received));
        }
    }

    /// Fills a download from wherever the tracker says, and notes the sources in `used`. If the
    /// tracker goes away, the current route is followed to its end.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        incoming: &mut Incoming,
        claim: Claim,
        tracker: NodeId,
        wire: &mut Wire,
        used: &mut BTreeSet<NodeId>,
    ) -> Result<(), FetchError> {
        let blob = incoming.blob();
        let mut guide = Guide::new(wire, incoming.watch(), self.stall_timeout());
        let mut last_error = io::Error::other("no source is left");
        let mut next = None;
        loop {
            if next.is_none() {
                next = guide.next_direction().await;
            }
            let route = match next.take() {
                Some(Direction::Take(route)) => route,
                Some(Direction::EnterSwarm) => {
                    self.download_from_swarm(incoming, claim, &mut guide).await?;
                    if incoming.received() == blob.size {
                        // Every byte has matched the tracker's hashes, so a wrong digest would be its fault alone.
                        *used = [tracker].into();
                    }
                    return Ok(());
                }
                _ => return Err(FetchError::Unavailable(blob.digest, last_error.to_string())),
            };
            used.extend(&route.sources);
            self.note_way(incoming, &route.sources, route.way.protocol());
            tracing::debug!(digest = ?blob.digest, ?route, from = incoming.received(), "fetching");
            let result = tokio::select! {
                result = self.take(&route, incoming, claim, tracker) => result,
                Some(better @ (Direction::Take(_) | Direction::EnterSwarm)) = guide.next_direction() => {
                    next = Some(better);
                    continue;
                }
            };
            match result {
                Ok(()) => return Ok(()),
                Err(error) if is_own_fault(&error) => return Err(FetchError::Disk(error)),
                Err(error) => {
                    tracing::debug!(digest = ?blob.digest, ?route, %error, "a source failed");
                    guide.tell(Update::Failed(route.serial)).await;
                    last_error = error;
                }
            }
        }
    }

    async fn take(
        self: &Arc<Self>,
        route: &Route,
        incoming: &mut Incoming,
        claim: Claim,
        tracker: NodeId,
    ) -> io::Result<()> {
        let blob = incoming.blob();
        let about = |ask| Request::About { blob, claim, ask };
        let &source = route.sources.first().ok_or_else(|| io::Error::other("a route has no source"))?;
        if incoming.received() == blob.size {
            return Ok(());
        }
        // A tracker learns of a dead holder anew for each blob, and software has hundreds of blobs.
        if route.sources.iter().all(|&node| node != tracker && self.silent.contains(node)) {
            return Err(io::Error::other("it did not answer a moment ago"));
        }
        if route.way == Way::Torrent {
            let (_, metainfo) = self.ask(tracker, &about(Ask::Metainfo)).await?;
            let seed = about(Ask::Seed(Clone::clone(&metainfo)));
            let answers = futures::future::join_all(
                route.sources.iter().take(16).map(|&node| self.ask::<u16>(node, &seed)),
            );
            let answers = answers.await.into_iter().flatten();
            let seeds: Vec<_> = answers.filter_map(|(peer, port)| Some((peer.ip?, port).into())).collect();
            return self.torrents.download(incoming, &metainfo, seeds, self.stall_timeout()).await;
        }
        match route.way {
            Way::Ftp => self.read_by_ftp_or_stream(source, incoming, claim).await,
            _ => self.read_stream(source, incoming, claim).await,
        }
    }

    /// Reads by FTP, or by a libp2p stream if the source's FTP ports cannot be reached.
    pub(crate) async fn read_by_ftp_or_stream(
        &self,
        source: NodeId,
        incoming: &mut Incoming,
        claim: Claim,
    ) -> io::Result<()> {
        let blob = incoming.blob();
        if !self.walled.contains(source)
            && let (Peer { ip: Some(ip), .. }, Some(login)) =
                self.ask(source, &Request::About { blob, claim, ask: Ask::Login }).await?
        {
            let is_in_blocks = self.network.knows_swarms(source);
            match self
                .ftp_pool
                .retrieve(ip, login, blob, incoming.received(), is_in_blocks, self.stall_timeout())
                .await
            {
                Ok(mut retrieval) => {
                    self.note_way(incoming, &[source], Protocol::Ftp);
                    if is_in_blocks {
                        self.receive_blocks(incoming, &mut retrieval.data, Protocol::Ftp).await?;
                    } else {
                        let missing = blob.size - incoming.received();
                        self.receive_plain(incoming, &mut retrieval.data, missing, Protocol::Ftp).await?;
                    }
                    self.ftp_pool.finish(retrieval).await;
                    return Ok(());
                }
                Err(error) => {
                    tracing::info!(node = ?source, %error, "cannot reach a node's FTP ports; using a libp2p stream");
                    self.walled.add(source, WALLED_TIME);
                }
            }
        }
        self.read_stream(source, incoming, claim).await
    }

    pub(crate) async fn read_stream(
        &self,
        source: NodeId,
        incoming: &mut Incoming,
        claim: Claim,
    ) -> io::Result<()> {
        let (blob, offset) = (incoming.blob(), incoming.received());
        self.note_way(incoming, &[source], Protocol::Stream);
        let (_, mut wire) = self.open_wire(source).await?;
        if blob.size >= WORTH_PACING_BYTES && self.network.knows_swarms(source) {
            wire.request::<()>(&Request::About { blob, claim, ask: Ask::ReadBlocks { offset } }).await?;
            let mut stream = paced(wire, self.contact(source).pace.clone());
            return self.receive_blocks(incoming, &mut stream, Protocol::Stream).await;
        }
        wire.request::<()>(&Request::About { blob, claim, ask: Ask::Read { offset } }).await?;
        while incoming.received() < blob.size {
            let bytes = wire.receive_bytes().await?;
            let len = bytes.len();
            self.append(incoming, bytes, Protocol::Stream).await?;
            self.meter.down.wait_for_limit(len).await;
        }
        Ok(())
    }

    /// Adds the next `len` bytes of a connection to a download, each as soon as it has come.
    pub(crate) async fn receive_plain(
        &self,
        incoming: &mut Incoming,
        data: &mut (impl AsyncRead + Unpin),
        len: u64,
        protocol: Protocol,
    ) -> io::Result<()> {
        let (mut buffer, end) = (BytesMut::new(), incoming.received() + len);
        while incoming.received() < end {
            let step = (end - incoming.received()).min(self.meter.down.step_bytes() as u64) as usize;
            if buffer.capacity() < step / 4 + 1 {
                buffer.reserve(step);
            }
            let mut room = (&mut buffer).limit(step);
            unless_stalled(self.stall_timeout(), data.read_buf(&mut room)).await?;
            // All that is there already, and no more: waiting would delay every later link of a relay.
            while room.has_remaining_mut()
                && room.get_ref().len() < room.get_ref().capacity()
                && let Some(Ok(1..)) = data.read_buf(&mut room).now_or_never()
            {}
            let read = buffer.len();
            self.append(incoming, buffer.split().freeze(), protocol).await?;
            self.meter.down.wait_for_limit(read).await;
        }
        Ok(())
    }

    pub(crate) async fn append(
        &self,
        incoming: &mut Incoming,
        bytes: Bytes,
        protocol: Protocol,
    ) -> io::Result<()> {
        let (len, missing) = (bytes.len(), incoming.blob().size - incoming.received());
        if len == 0 || len as u64 > missing {
            return Err(io::Error::other(if len == 0 {
                "the source stopped early"
            } else {
                "the source sent too much"
            }));
        }
        incoming.append(bytes).await?;
        self.meter.down.count(protocol, len);
        Ok(())
    }
}

/// Whether no other source could do better.
pub(crate) fn is_own_fault(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem | FileTooLarge)
}
