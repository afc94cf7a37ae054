//! One attempt at one blob: following a tracker's routes until all bytes are there.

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
use crate::clock;
use crate::crowd::{Route, Way};
use crate::manager::Inner;
use crate::meter::unless_stalled;
use crate::network::Peer;
use crate::progress::bytes_per_second;
use crate::reports::{LastReport, REPORT_EVERY};
use crate::wire::{Ask, Direction, Request, Update, Wire};
use crate::{FetchError, Progress, Protocol};

/// How long a node whose FTP port cannot be reached is read by stream without trying.
const WALLED_TIME: Duration = Duration::from_secs(60);

/// A download, as those who relay from it or watch it see it.
pub(crate) struct Download {
    pub(crate) scope: Option<Scope>,
    pub(crate) reader: BlobReader,
    received: watch::Receiver<u64>,
    sources: Vec<NodeId>,
    protocol: Option<Protocol>,
    /// When it got its first source, and how much it had then.
    start: Option<(Instant, u64)>,
}

impl Download {
    pub(crate) fn progress(&self, BlobRef { digest, size }: BlobRef, to: NodeId) -> Progress {
        let received = *self.received.borrow();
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
        self.0.downloads.lock().remove(&self.1);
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
        };
        self.downloads.lock().insert(incoming.blob(), download);
        Listed(self, incoming.blob())
    }

    fn note_way(&self, incoming: &Incoming, sources: &[NodeId], protocol: Protocol) {
        if let Some(download) = self.downloads.lock().get_mut(&incoming.blob()) {
            (download.sources, download.protocol) = (sources.into(), Some(protocol));
            download.start.get_or_insert((Instant::now(), incoming.received()));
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
        let mut guide = Guide {
            wire: Some(wire),
            received: incoming.watch(),
            last_report: LastReport::new(clock::now()),
            heard: Instant::now(),
            patience: self.stall_timeout(),
        };
        let mut last_error = io::Error::other("no source is left");
        let mut next = None;
        loop {
            let Some(route) = next.take() else {
                next = guide.next_route().await;
                if next.is_none() {
                    return Err(FetchError::Unavailable(blob.digest, last_error.to_string()));
                }
                continue;
            };
            used.extend(&route.sources);
            self.note_way(incoming, &route.sources, route.way.protocol());
            tracing::debug!(digest = ?blob.digest, ?route, from = incoming.received(), "fetching");
            let result = tokio::select! {
                result = self.take(&route, incoming, claim, tracker) => result,
                Some(better) = guide.next_route() => {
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
        if route.way == Way::Ftp
            && !self.walled.contains(source)
            && let (Peer { ip: Some(ip), .. }, Some(login)) = self.ask(source, &about(Ask::Login)).await?
        {
            match self.ftp_pool.retrieve(ip, login, blob, incoming.received(), self.stall_timeout()).await {
                Ok(mut retrieval) => {
                    self.fill(incoming, &mut retrieval.data).await?;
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
        let (_, (), mut wire) =
            self.begin(source, &Request::About { blob, claim, ask: Ask::Read { offset } }).await?;
        while incoming.received() < blob.size {
            self.append(incoming, wire.receive_bytes().await?, Protocol::Stream).await?;
        }
        Ok(())
    }

    async fn fill(&self, incoming: &mut Incoming, data: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        while incoming.received() < incoming.blob().size {
            let step = self.meter.down.step_bytes();
            if buffer.capacity() < step / 4 + 1 {
                buffer.reserve(step);
            }
            let mut room = (&mut buffer).limit(step);
            unless_stalled(self.stall_timeout(), data.read_buf(&mut room)).await?;
            // All that is there already, and no more: waiting would delay every later link of a relay.
            while room.get_ref().len() < room.get_ref().capacity()
                && let Some(Ok(1..)) = data.read_buf(&mut room).now_or_never()
            {}
            self.append(incoming, buffer.split().freeze(), Protocol::Ftp).await?;
        }
        Ok(())
    }

    async fn append(&self, incoming: &mut Incoming, bytes: Bytes, protocol: Protocol) -> io::Result<()> {
        let (len, missing) = (bytes.len(), incoming.blob().size - incoming.received());
        if len == 0 || len as u64 > missing {
            return Err(io::Error::other(if len == 0 {
                "the source stopped early"
            } else {
                "the source sent too much"
            }));
        }
        incoming.append(bytes).await?;
        self.meter.down.pass(protocol, len).await;
        Ok(())
    }
}

/// Whether no other source could do better.
pub(crate) fn is_own_fault(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem | FileTooLarge)
}

/// The receiver's end of the stream to its tracker.
struct Guide<'a> {
    /// None once the tracker has gone or given up.
    wire: Option<&'a mut Wire>,
    received: watch::Receiver<u64>,
    last_report: LastReport,
    heard: Instant,
    patience: Duration,
}

impl Guide<'_> {
    async fn tell(&mut self, update: Update) {
        if let Some(wire) = &mut self.wire
            && wire.send(&update).await.is_err()
        {
            self.wire = None;
        }
    }

    /// Reports progress until the tracker has a new route.
    async fn next_route(&mut self) -> Option<Route> {
        loop {
            match tokio::time::timeout(REPORT_EVERY, self.wire.as_mut()?.receive()).await {
                Ok(Ok(Direction::Take(route))) => return Some(route),
                Ok(Ok(Direction::Continue)) => self.heard = Instant::now(),
                Err(_) if self.heard.elapsed() < self.patience => {
                    let received = *self.received.borrow();
                    if self.last_report.renew_if_due(received, clock::now()) {
                        self.tell(Update::Received(received)).await;
                    }
                }
                _ => self.wire = None,
            }
        }
    }
}
