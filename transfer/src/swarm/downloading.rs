//! Filling a download from a swarm.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use troc_cache::Incoming;
use troc_cache::internal::open_arriving;

use super::Description;
use super::torrent::{Arrival, Fault, Report, Target, Torrent};
use crate::access::Claim;
use crate::crowd::Direction;
use crate::guide::Guide;
use crate::manager::Inner;
use crate::mesh::{MAX_NEIGHBOURS, TorrentId, swarm_patience};
use crate::wire::Update;
use crate::{FetchError, Protocol};

const MAX_UNSENT_REPORTS: usize = 1024;
/// How often a download that gets no piece checks whether it has stalled.
const STALL_CHECK: Duration = Duration::from_millis(250);

/// A download's place in its swarm. Dropping it leaves the swarm, unless the blob is whole and can be seeded.
struct Entered<'a> {
    inner: &'a Arc<Inner>,
    id: TorrentId,
    torrent: Arc<Torrent>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // No piece may be written from now on, as the next attempt may fill the file by another protocol.
        *self.arrival().target.write() = None;
        self.inner.hub.change(|state, now| {
            if !state.is_whole(self.id) {
                state.remove_torrent(self.id, now);
            }
        });
    }
}

impl Inner {
    /// Fills a download from the swarm that its tracker is about to describe. If bytes that had arrived before
    /// turn out to be wrong, this ends early without an error, and the check of the digest then deletes them.
    pub(crate) async fn download_from_swarm(
        self: &Arc<Self>,
        incoming: &mut Incoming,
        claim: Claim,
        guide: &mut Guide<'_>,
    ) -> Result<(), FetchError> {
        let blob = incoming.blob();
        let unavailable = |reason: &str| FetchError::Unavailable(blob.digest, reason.into());
        let description: Description =
            guide.receive().await.ok_or_else(|| unavailable("its tracker has gone"))?;
        let layout =
            description.layout(blob).ok_or_else(|| unavailable("its tracker's hashes do not fit it"))?;
        let id = description.torrent_id(blob);
        let torrent = Torrent { blob, layout, file: open_arriving(&self.store, blob)?, arrival: None };
        let finding = tokio::task::spawn_blocking(move || {
            let have = torrent.find_pieces(&description);
            (torrent, description, have)
        });
        let (mut torrent, description, have) =
            guide.keep_alive_during(finding).await.map_err(io::Error::other)?;
        if !layout.pieces_within(incoming.received()).all(|piece| have.contains(piece)) {
            return Ok(());
        }
        let (reports, unsent_reports) = mpsc::channel(MAX_UNSENT_REPORTS);
        torrent.arrival = Some(Arrival {
            claim,
            description,
            target: RwLock::new(Some(Target { file: incoming.file(), sealed: incoming.received() })),
            liars: Mutex::default(),
            reports,
            has_moved: AtomicBool::new(false),
            fault: Mutex::default(),
            on_change: Notify::new(),
        });
        let entered = Entered { inner: self, id, torrent: Arc::new(torrent) };
        self.hub.change(|state, now| {
            state.add_torrent(id, entered.torrent.clone(), have, now);
            self.keep_ticking(state);
        });
        guide.tell(Update::EnteredSwarm).await;
        entered.fill(incoming, guide, unsent_reports).await
    }
}

impl Entered<'_> {
    fn arrival(&self) -> &Arrival {
        self.torrent.arrival.as_ref().expect("a download has an arrival")
    }

    /// If the tracker goes away, the download goes on with the neighbours that it has.
    async fn fill(
        &self,
        incoming: &mut Incoming,
        guide: &mut Guide<'_>,
        mut reports: mpsc::Receiver<Report>,
    ) -> Result<(), FetchError> {
        let (Self { inner, id, torrent }, arrival) = (self, self.arrival());
        let (received, watched) = watch::channel(incoming.received());
        guide.watch(watched.clone());
        inner.note_swarm(incoming, watched);
        let patience = swarm_patience(inner.stall_timeout(), torrent.layout);
        let (mut meetings, mut moved_at) = (JoinSet::new(), Instant::now());
        let reason = loop {
            let has_neighbours = self.advance(incoming, &received).await?;
            match arrival.fault.lock().take() {
                Some(Fault::Disk(error)) => return Err(FetchError::Disk(error)),
                Some(Fault::WrongStart) => return Ok(()),
                None if incoming.received() == torrent.blob.size => return Ok(()),
                None => {}
            }
            while meetings.try_join_next().is_some() {}
            if arrival.has_moved.swap(false, Relaxed) {
                moved_at = Instant::now();
            } else if moved_at.elapsed() > patience {
                break format!("no progress for {patience:?}");
            } else if !guide.is_there() && !has_neighbours {
                break "no source is left".into();
            }
            tokio::select! {
                direction = guide.next_direction(), if guide.is_there() => match direction {
                    Some(Direction::Meet(node)) if meetings.len() < 2 * MAX_NEIGHBOURS => {
                        meetings.spawn(Arc::clone(inner).meet(node, *id, torrent.blob, arrival.claim));
                    }
                    Some(Direction::Part(node)) => inner.hub.change(|state, now| {
                        let links = Vec::from_iter(state.neighbours(*id).filter(|&(neighbour, _)| neighbour == node));
                        links.into_iter().for_each(|(_, link)| state.mesh.part(link, *id, now));
                    }),
                    Some(Direction::NoSource) => break "no source is left".into(),
                    _ => {}
                },
                Some((node, distance)) = reports.recv() => guide.tell(Update::Neighbour(node, distance)).await,
                () = arrival.on_change.notified() => {}
                () = tokio::time::sleep(STALL_CHECK) => {}
            }
        };
        Err(FetchError::Unavailable(torrent.blob.digest, format!("BitTorrent: {reason}")))
    }

    /// Passes the pieces before the first gap to the blob's digest and its readers, and updates the
    /// download's progress. Gives whether the torrent has any neighbour.
    async fn advance(&self, incoming: &mut Incoming, received: &watch::Sender<u64>) -> io::Result<bool> {
        let layout = self.torrent.layout;
        let (end, bytes, neighbours) = self.inner.hub.change(|state, _| {
            let have = state.mesh.pieces(self.id);
            let end = have.map_or(0, |have| have.leading_bytes(layout));
            (
                end,
                have.map_or(0, |have| have.bytes(layout)),
                Vec::from_iter(state.neighbours(self.id).map(|(node, _)| node)),
            )
        });
        if !neighbours.is_empty() {
            self.inner.note_way(incoming, &neighbours, Protocol::Bittorrent);
        }
        received.send_replace(bytes.max(incoming.received()));
        if end > incoming.received() {
            self.arrival().target.write().iter_mut().for_each(|target| target.sealed = end);
            incoming.advance_to(end).await?;
        }
        Ok(!neighbours.is_empty())
    }
}
