//! The data manager's state, and its life cycle.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use troc_cache::Store;
use troc_cache::internal::Turns;
use troc_model::{BlobRef, Digest, NodeId};

use crate::access::{ShareId, ShareState};
use crate::attempts::MAX_DOWNLOADS;
use crate::download::Download;
use crate::meter::Meter;
use crate::network::{Network, Peer};
use crate::progress::History;
use crate::tracker::Trackers;
use crate::wire::{Request, Wire};
use crate::{Counters, Finished, Policy, Ports, Progress, ftp, torrent};

/// How many requests a node serves at once.
const MAX_REQUESTS: usize = 4096;

pub(crate) struct Inner {
    pub(crate) store: Store,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) runtime: Handle,
    pub(crate) policy: RwLock<Policy>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) shares: Mutex<HashMap<ShareId, ShareState>>,
    pub(crate) downloads: Mutex<HashMap<BlobRef, Download>>,
    pub(crate) history: History,
    pub(crate) turns: Turns,
    pub(crate) download_permits: Semaphore,
    pub(crate) request_permits: Arc<Semaphore>,
    /// So that no one node takes all of those.
    pub(crate) node_permits: Mutex<LruCache<NodeId, Arc<Semaphore>>>,
    /// Nodes that sent wrong bytes.
    pub(crate) shunned: Avoided,
    /// Nodes whose FTP port cannot be reached.
    pub(crate) walled: Avoided,
    /// The keys under which each blob is announced.
    pub(crate) announced: Mutex<HashMap<BlobRef, Vec<Digest>>>,
    pub(crate) trackers: Trackers,
    pub(crate) ftp_server: ftp::Server,
    pub(crate) ftp_pool: ftp::Pool,
    pub(crate) torrents: torrent::Engine,
}

/// Nodes to keep away from for a while.
pub(crate) struct Avoided(Mutex<LruCache<NodeId, Instant>>);

impl Avoided {
    fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(NonZeroUsize::new(4096).expect("not zero"))))
    }

    pub(crate) fn add(&self, node: NodeId, time: Duration) {
        self.0.lock().put(node, Instant::now() + time);
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.0.lock().peek(&node).is_some_and(|until| Instant::now() < *until)
    }
}

/// A cheap handle to a node's data manager.
#[derive(Clone)]
pub struct DataManager(pub(crate) Arc<Inner>);

impl DataManager {
    /// Makes a data manager, which serves nothing by FTP or BitTorrent until it [listens](Self::listen).
    ///
    /// All its work runs on this runtime. It reads and writes files there, so control traffic
    /// belongs on another.
    pub fn new(store: Store, network: Arc<dyn Network>, policy: Policy, runtime: Handle) -> io::Result<Self> {
        let meter = Arc::new(Meter::default());
        let manager = Self(Arc::new(Inner {
            ftp_server: ftp::Server::new()?,
            ftp_pool: ftp::Pool::default(),
            torrents: torrent::Engine::new(store.clone(), meter.clone()),
            store,
            network,
            runtime,
            policy: RwLock::default(),
            meter,
            shares: Mutex::default(),
            downloads: Mutex::default(),
            history: History::default(),
            turns: Turns::default(),
            download_permits: Semaphore::new(MAX_DOWNLOADS),
            request_permits: Arc::new(Semaphore::new(MAX_REQUESTS)),
            node_permits: Mutex::new(LruCache::sparse(NonZeroUsize::new(MAX_REQUESTS).expect("not zero"))),
            shunned: Avoided::new(),
            walled: Avoided::new(),
            announced: Mutex::default(),
            trackers: Trackers::default(),
        }));
        manager.set_policy(policy);
        manager.0.runtime.spawn(manager.0.clone().keep_tidy());
        Ok(manager)
    }

    /// Serves on these ports, and announces what this node holds.
    pub async fn listen(&self, ports: Ports) -> io::Result<()> {
        self.0.torrents.set_addresses(ports.torrent, ports.announce);
        ftp::Server::listen(&self.0, ports)?;
        self.announce_all();
        Ok(())
    }

    /// Frees the ports, and ends every login and torrent.
    pub async fn stop_listening(&self) {
        self.0.ftp_server.stop().await;
        self.0.torrents.stop().await;
        self.0.announced.lock().clear();
    }

    /// Applies a policy, also to transfers under way where it can.
    pub fn set_policy(&self, policy: Policy) {
        self.0.meter.up.set_limit(policy.max_upload_rate.0);
        self.0.meter.down.set_limit(policy.max_download_rate.0);
        self.0.torrents.set_policy(&policy);
        *self.0.policy.write() = policy;
    }

    /// The bytes moved so far.
    pub fn counters(&self) -> Counters {
        self.0.meter.counters()
    }

    /// The transfers to this node, and those to others that it directs.
    pub fn transfers(&self) -> Vec<Progress> {
        let own = self.0.network.identity().node;
        let mut transfers = self.0.trackers.progress();
        transfers
            .extend(self.0.downloads.lock().iter().map(|(blob, download)| download.progress(*blob, own)));
        transfers
    }

    /// The latest hundred of those that have finished, the newest first.
    pub fn finished_transfers(&self) -> Vec<Finished> {
        self.0.history.list()
    }

    /// Runs work on the data runtime for as long as the caller waits for it.
    pub(crate) async fn run<T, F>(&self, work: impl FnOnce(Arc<Inner>) -> F) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        match AbortOnDropHandle::new(self.0.runtime.spawn(work(self.0.clone()))).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and so is the caller's.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Inner {
    pub(crate) fn stall_timeout(&self) -> Duration {
        self.policy.read().stall_timeout.0
    }

    /// Sends a request, and gives the answer and the stream for what follows it.
    pub(crate) async fn begin<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &Request,
    ) -> io::Result<(Peer, T, Wire)> {
        let (peer, stream) = self.network.open(node).await?;
        let mut wire = Wire::new(stream, self.stall_timeout());
        wire.send(request).await?;
        Ok((peer, wire.reply().await?, wire))
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &Request,
    ) -> io::Result<(Peer, T)> {
        self.begin(node, request).await.map(|(peer, answer, _)| (peer, answer))
    }

    /// Takes evicted blobs out of their swarms, and ends what has been idle.
    async fn keep_tidy(self: Arc<Self>) {
        let mut dropped = self.store.watch_dropped();
        let mut ticks = tokio::time::interval(Duration::from_secs(10));
        loop {
            let gone = tokio::select! {
                _ = ticks.tick() => None,
                blob = dropped.recv() => match blob {
                    Ok(blob) => Some(blob),
                    Err(RecvError::Lagged(_)) => None,
                    Err(RecvError::Closed) => return,
                },
            };
            match gone {
                Some(blob) => self.stop_announcing(blob).await,
                None => self.ftp_pool.drop_idle(),
            }
            self.ftp_server.logins.prune(gone);
            self.torrents.prune();
        }
    }
}
