//! The librqbit session, which starts on first use, and the torrents in it.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use librqbit::storage::StorageFactoryExt;
use librqbit::{
    AddTorrent, AddTorrentOptions, AddTorrentResponse, ConnectionOptions, ListenerOptions, ManagedTorrent,
    PeerConnectionOptions, Session, SessionOptions, TorrentStats,
};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use troc_cache::internal::{is_known_intact, open_unchecked};
use troc_cache::{Incoming, Store};
use troc_model::units::Size;
use troc_model::{BlobRef, Digest};

use super::metainfo::piece_bytes;
use super::storage::Storage;
use super::{EXPORT_TIME, Metainfo, announce, random_hex};
use crate::Policy;
use crate::meter::Meter;

/// An idle torrent costs a descriptor and some processor time, and seeding anew costs a read.
const IDLE_TIME: Duration = Duration::from_secs(60);
const MAX_SEEDS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// A seed that has sent nothing by then is probably behind a firewall.
const FIRST_BYTE_TIME: Duration = Duration::from_secs(5);
/// librqbit gives no notice of a lost seed, or of a torrent that has left.
const POLL_TIME: Duration = Duration::from_millis(25);
const LEAVING_POLLS: usize = 40;

/// A torrent, which leaves the session when this is dropped.
struct Torrent {
    session: Arc<Session>,
    handle: Arc<ManagedTorrent>,
    storage: Storage,
    runtime: tokio::runtime::Handle,
}

impl Drop for Torrent {
    fn drop(&mut self) {
        // The file may go to another protocol before librqbit has let go of it.
        *self.storage.0.sealed.write() = u64::MAX;
        let (session, id) = (self.session.clone(), self.handle.id());
        self.runtime.spawn(async move { session.delete(id.into(), false).await });
    }
}

struct Seed {
    torrent: Arc<OnceCell<Torrent>>,
    expires: Instant,
    /// How much it had uploaded when it was last looked at.
    moved: u64,
}

#[derive(Default)]
struct Running {
    /// Where to listen for peers, and for clients that look for one.
    addresses: Option<(SocketAddr, SocketAddr)>,
    session: Arc<OnceCell<Arc<Session>>>,
    tracker: Arc<OnceCell<(u16, AbortOnDropHandle<()>)>>,
    limits: (Size, Size),
}

pub(crate) struct Engine {
    store: Store,
    meter: Arc<Meter>,
    secret: String,
    is_allowed: AtomicBool,
    is_broken: AtomicBool,
    running: Mutex<Running>,
    metainfos: Mutex<LruCache<BlobRef, Arc<OnceCell<Metainfo>>>>,
    seeds: Mutex<LruCache<(BlobRef, Digest), Seed>>,
}

fn failure(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("BitTorrent: {error:#}"))
}

/// Why a download cannot go on. Waiting for librqbit to dial a seed again would take 10 s or more.
fn breakdown(stats: TorrentStats) -> Option<String> {
    let peers = stats.live.map(|live| live.snapshot.peer_stats);
    let is_alone = peers.is_some_and(|peers| peers.seen > 0 && peers.dead == peers.seen);
    stats.error.or_else(|| is_alone.then(|| "no seed can be reached".into()))
}

fn apply_limits(session: &Session, (up, down): (Size, Size)) {
    let limit = |rate: Size| NonZeroU32::new(rate.0.try_into().unwrap_or(u32::MAX));
    session.ratelimits.set_upload_bps(limit(up));
    session.ratelimits.set_download_bps(limit(down));
}

impl Engine {
    pub(crate) fn new(store: Store, meter: Arc<Meter>) -> Self {
        Self {
            store,
            meter,
            secret: random_hex(),
            is_allowed: AtomicBool::new(false),
            is_broken: AtomicBool::new(false),
            running: Mutex::default(),
            metainfos: Mutex::new(LruCache::sparse(MAX_SEEDS)),
            seeds: Mutex::new(LruCache::sparse(MAX_SEEDS)),
        }
    }

    pub(crate) fn set_addresses(&self, peers: SocketAddr, announce: SocketAddr) {
        self.running.lock().addresses = Some((peers, announce));
        self.is_broken.store(false, Relaxed);
    }

    pub(crate) fn set_policy(&self, policy: &Policy) {
        self.is_allowed.store(!policy.require_encryption, Relaxed);
        if policy.require_encryption {
            self.seeds.lock().clear();
        }
        let mut running = self.running.lock();
        running.limits = (policy.max_upload_rate, policy.max_download_rate);
        running.session.get().inspect(|session| apply_limits(session, running.limits));
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.is_allowed.load(Relaxed) && !self.is_broken.load(Relaxed)
    }

    pub(crate) async fn stop(&self) {
        self.seeds.lock().clear();
        let stopped = {
            let mut running = self.running.lock();
            let limits = running.limits;
            std::mem::replace(&mut *running, Running { limits, ..Running::default() })
        };
        if let Some(session) = stopped.session.get() {
            session.stop().await;
        }
    }

    async fn session(&self) -> io::Result<Arc<Session>> {
        if !self.is_allowed.load(Relaxed) {
            return Err(io::Error::other("plain BitTorrent is off, as transfer.require_encryption is on"));
        }
        let (cell, addresses) = {
            let running = self.running.lock();
            (running.session.clone(), running.addresses)
        };
        let (listen_addr, _) = addresses.ok_or_else(|| io::Error::other("BitTorrent is not listening"))?;
        let start = || async {
            // The default read time-out is shorter than the keep-alive.
            let peer_opts = PeerConnectionOptions {
                read_write_timeout: Some(Duration::from_secs(180)),
                ..Default::default()
            };
            let options = SessionOptions {
                dht: None,
                disable_trackers: true,
                disable_local_service_discovery: true,
                ipv4_only: listen_addr.is_ipv4(),
                listen: Some(ListenerOptions {
                    listen_addr,
                    ipv4_only: listen_addr.is_ipv4(),
                    ..Default::default()
                }),
                connect: Some(ConnectionOptions { peer_opts: Some(peer_opts), ..Default::default() }),
                ..Default::default()
            };
            // Every torrent brings its own storage, so the folder is never used.
            let session = Session::new_with_opts("/nonexistent".into(), options).await.map_err(failure);
            let session = session.inspect_err(|error| {
                tracing::warn!(%error, "cannot start BitTorrent; other protocols will be used");
                self.is_broken.store(true, Relaxed);
            })?;
            apply_limits(&session, self.running.lock().limits);
            Ok(session)
        };
        cell.get_or_try_init(start).await.cloned()
    }

    async fn add(
        &self,
        blob: BlobRef,
        metainfo: &Metainfo,
        storage: Storage,
        peers: Vec<SocketAddr>,
    ) -> io::Result<Torrent> {
        let (session, torrent) = (self.session().await?, metainfo.encode(blob, None)?);
        // A torrent that has just been dropped, as a download is before it is seeded, takes a moment to leave.
        for _ in 0..LEAVING_POLLS {
            let options = AddTorrentOptions {
                overwrite: true,
                disable_trackers: true,
                initial_peers: Some(peers.clone()),
                storage_factory: Some(storage.clone().boxed()),
                ..Default::default()
            };
            let added = session.add_torrent(AddTorrent::from_bytes(torrent.clone()), Some(options)).await;
            if let AddTorrentResponse::Added(_, handle) = added.map_err(failure)? {
                return Ok(Torrent { session, handle, storage, runtime: tokio::runtime::Handle::current() });
            }
            tokio::time::sleep(POLL_TIME).await;
        }
        Err(io::Error::other("the torrent is in use"))
    }

    /// The torrent by which this node directs a blob's transfer.
    pub(crate) async fn metainfo(&self, blob: BlobRef) -> io::Result<Metainfo> {
        self.session().await?;
        let cell = self.metainfos.lock().get_or_insert(blob, Arc::default).clone();
        let compute = || async {
            let file = open_unchecked(&self.store, blob)?;
            let salt = Digest::of(format!("{}{}", self.secret, blob.digest).as_bytes());
            tokio::task::spawn_blocking(move || Metainfo::of(blob, &file, salt)).await?
        };
        let is_trusted = cell.initialized() || is_known_intact(&self.store, blob);
        let metainfo = cell.get_or_try_init(compute).await.cloned();
        if !is_trusted {
            // The file may turn out to be damaged. Its torrent must not be used for the blob once that is mended.
            self.metainfos.lock().pop(&blob);
        }
        metainfo
    }

    /// Seeds a blob, and gives the port once it is ready: a dial that fails is not repeated for 10 s.
    pub(crate) async fn seed(&self, blob: BlobRef, metainfo: &Metainfo, is_export: bool) -> io::Result<u16> {
        let expires = Instant::now() + if is_export { EXPORT_TIME } else { IDLE_TIME };
        let cell = {
            let mut seeds = self.seeds.lock();
            let seed = seeds.get_or_insert_mut((blob, metainfo.salt), || Seed {
                torrent: Arc::default(),
                expires,
                moved: 0,
            });
            seed.expires = seed.expires.max(expires);
            seed.torrent.clone()
        };
        let start = || async {
            let storage =
                Storage::new(Arc::new(open_unchecked(&self.store, blob)?), self.meter.clone(), u64::MAX);
            let torrent = self.add(blob, metainfo, storage, Vec::new()).await?;
            torrent.handle.wait_until_initialized().await.map_err(failure)?;
            torrent.storage.0.is_uploading.store(true, Relaxed);
            if torrent.handle.stats().finished {
                Ok(torrent)
            } else {
                Err(io::Error::other("its copy does not match the torrent"))
            }
        };
        let address = cell.get_or_try_init(start).await?.session.listen_addr();
        address.map(|address| address.port()).ok_or_else(|| io::Error::other("BitTorrent is not listening"))
    }

    /// Seeds a blob for outside clients, and gives a torrent whose tracker is this node.
    pub(crate) async fn export(&self, blob: BlobRef, ip: IpAddr) -> io::Result<Vec<u8>> {
        let metainfo = self.metainfo(blob).await?;
        let torrent_port = self.seed(blob, &metainfo, true).await?;
        let (cell, addresses) = {
            let running = self.running.lock();
            (running.tracker.clone(), running.addresses)
        };
        let start = || async {
            let (_, address) = addresses.ok_or_else(|| io::Error::other("BitTorrent is not listening"))?;
            let listener = tokio::net::TcpListener::bind(address).await;
            let listener =
                listener.map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
            let port = listener.local_addr()?.port();
            io::Result::Ok((
                port,
                AbortOnDropHandle::new(tokio::spawn(announce::serve(listener, torrent_port))),
            ))
        };
        let tracker = SocketAddr::new(ip, cell.get_or_try_init(start).await?.0);
        metainfo.encode(blob, Some(&format!("http://{tracker}/announce")))
    }

    /// Fills a download from seeds. Pieces are handed on as soon as all before them are there.
    pub(crate) async fn download(
        &self,
        incoming: &mut Incoming,
        metainfo: &Metainfo,
        seeds: Vec<SocketAddr>,
        patience: Duration,
    ) -> io::Result<()> {
        if seeds.is_empty() {
            return Err(io::Error::other("no holder would seed it"));
        }
        let blob = incoming.blob();
        let storage = Storage::new(incoming.file(), self.meter.clone(), incoming.received());
        let torrent = self.add(blob, metainfo, storage, seeds).await?;
        torrent.handle.wait_until_initialized().await.map_err(failure)?;
        let (pieces, piece) = (&torrent.storage.0, piece_bytes(blob));
        let (mut completed, mut moved, mut moved_at) = (BTreeSet::new(), 0, Instant::now());
        loop {
            completed.extend(pieces.completed.lock().drain(..).map(u64::from));
            let (stats, mut end) = (torrent.handle.stats(), incoming.received());
            while completed.remove(&(end / piece)) {
                end = (end / piece + 1) * piece;
            }
            // Pieces that were in the file already are not reported one by one.
            end = if stats.finished { blob.size } else { end.min(blob.size) };
            *pieces.sealed.write() = end;
            incoming.advance_to(end).await?;
            if end == blob.size {
                return Ok(());
            }
            let before = std::mem::replace(&mut moved, pieces.moved.load(Relaxed));
            if moved != before {
                moved_at = Instant::now();
            }
            let limit = if moved == 0 { patience.min(FIRST_BYTE_TIME) } else { patience };
            let stall = || (moved_at.elapsed() > limit).then(|| format!("no progress for {limit:?}"));
            if let Some(reason) = breakdown(stats).or_else(stall) {
                return Err(io::Error::other(format!("BitTorrent: {reason}")));
            }
            _ = tokio::time::timeout(POLL_TIME, pieces.on_completed.notified()).await;
        }
    }

    /// Drops the torrents that are idle, or whose files have left the cache.
    pub(crate) fn prune(&self) {
        let now = Instant::now();
        self.seeds.lock().retain(|&(blob, _), seed| {
            let moved = seed.torrent.get().map_or(0, |torrent| torrent.storage.0.moved.load(Relaxed));
            if std::mem::replace(&mut seed.moved, moved) != moved {
                seed.expires = seed.expires.max(now + IDLE_TIME);
            }
            let is_deleted = seed.torrent.get().is_some_and(|torrent| torrent.storage.is_deleted());
            now < seed.expires && !is_deleted && self.store.levels(|levels| levels.contains(blob))
        });
    }
}
