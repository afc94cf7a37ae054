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
use crate::paced::Pace;
use crate::progress::History;
use crate::sends::Sends;
use crate::swarm::{Door, Hub};
use crate::totals::Totals;
use crate::tracker::Trackers;
use crate::wire::{Request, Wire};
use crate::{Counters, Finished, Policy, Ports, Progress, ftp, tls, torrent};

/// How many requests a node serves at once.
const MAX_REQUESTS: usize = 4096;
const MAX_REQUESTS_PER_NODE: usize = 256;
/// How long a node that has sent wrong bytes is avoided.
pub(crate) const SHUN_TIME: Duration = Duration::from_secs(300);
/// How long a node whose data ports cannot be reached is spoken to by stream without trying them.
pub(crate) const WALLED_TIME: Duration = Duration::from_secs(60);
/// How long a node that has not answered is passed over as a source.
const SILENT_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Inner {
    pub(crate) store: Store,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) runtime: Handle,
    pub(crate) policy: RwLock<Policy>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) shares: Mutex<HashMap<ShareId, ShareState>>,
    pub(crate) downloads: Mutex<HashMap<BlobRef, Download>>,
    pub(crate) history: History,
    pub(crate) totals: Totals,
    pub(crate) turns: Turns,
    /// The latest transfers to this node, or under its direction, that have ended without their blob.
    pub(crate) broken_transfers: History,
    pub(crate) sends: Sends,
    pub(crate) download_permits: Semaphore,
    pub(crate) request_permits: Arc<Semaphore>,
    contacts: Mutex<LruCache<NodeId, Arc<Contact>>>,
    /// Nodes that sent wrong bytes.
    pub(crate) shunned: Avoided,
    /// Nodes whose data ports cannot be reached.
    pub(crate) walled: Avoided,
    /// Nodes to which a stream could not be opened within the last [`SILENT_TIME`].
    pub(crate) silent: Avoided,
    /// The keys under which each blob is announced.
    pub(crate) announced: Mutex<HashMap<BlobRef, Vec<Digest>>>,
    pub(crate) trackers: Trackers,
    pub(crate) ftp_server: ftp::Server,
    pub(crate) ftp_pool: ftp::Pool,
    pub(crate) torrents: torrent::Engine,
    pub(crate) hub: Hub,
    pub(crate) door: Door,
}

/// What all dealings with one other node share.
pub(crate) struct Contact {
    /// So that no one node takes all the requests that this node serves.
    pub(crate) requests: Arc<Semaphore>,
    pub(crate) pace: Arc<Pace>,
    /// Held while a link to the node is being made.
    pub(crate) linking: tokio::sync::Mutex<()>,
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

    fn remove(&self, node: NodeId) {
        self.0.lock().pop(&node);
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.0.lock().peek(&node).is_some_and(|until| Instant::now() < *until)
    }
}

/// A cheap handle to a node's data manager.
#[derive(Clone)]
pub struct DataManager(pub(crate) Arc<Inner>);

/// Gives a function that charges bytes to both of a manager's rate limits, for a node that has received them and passed
/// them on. The function gives the time before which no more should move.
pub fn rate_limit_for_relaying(manager: &DataManager) -> impl Fn(usize) -> Option<Instant> + use<> {
    let meter = manager.0.meter.clone();
    move |bytes| meter.up.charge(bytes).max(meter.down.charge(bytes))
}

impl DataManager {
    /// Makes a data manager, which serves nothing by FTP or BitTorrent until it [listens](Self::listen).
    ///
    /// All its work runs on this runtime. It reads and writes files there, so control traffic
    /// belongs on another.
    pub fn new(store: Store, network: Arc<dyn Network>, policy: Policy, runtime: Handle) -> io::Result<Self> {
        let meter = Arc::new(Meter::default());
        let tls = tls::certify()?;
        let manager = Self(Arc::new(Inner {
            ftp_server: ftp::Server::new(tls.clone()),
            door: Door::new(tls),
            hub: Hub::default(),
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
            totals: Totals::default(),
            turns: Turns::default(),
            broken_transfers: History::default(),
            sends: Sends::default(),
            download_permits: Semaphore::new(MAX_DOWNLOADS),
            request_permits: Arc::new(Semaphore::new(MAX_REQUESTS)),
            contacts: Mutex::new(LruCache::sparse(NonZeroUsize::new(MAX_REQUESTS).expect("not zero"))),
            shunned: Avoided::new(),
            walled: Avoided::new(),
            silent: Avoided::new(),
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
        self.0.door.set_address(ports.swarm);
        ftp::Server::listen(&self.0, ports)?;
        self.announce_all();
        Ok(())
    }

    /// Frees the ports, and ends every login and torrent.
    pub async fn stop_listening(&self) {
        self.0.ftp_server.stop().await;
        self.0.torrents.stop().await;
        self.0.door.close().await;
        self.0.hub.close_links();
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

    pub(crate) fn contact(&self, node: NodeId) -> Arc<Contact> {
        let new = || {
            let requests = Arc::new(Semaphore::new(MAX_REQUESTS_PER_NODE));
            Arc::new(Contact { requests, pace: Arc::default(), linking: tokio::sync::Mutex::default() })
        };
        self.contacts.lock().get_or_insert(node, new).clone()
    }

    /// Opens a stream for one request.
    pub(crate) async fn open_wire(&self, node: NodeId) -> io::Result<(Peer, Wire)> {
        let (peer, stream) =
            self.network.open(node).await.inspect_err(|_| self.silent.add(node, SILENT_TIME))?;
        self.silent.remove(node);
        Ok((peer, Wire::new(stream, self.stall_timeout())))
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &Request,
    ) -> io::Result<(Peer, T)> {
        let (peer, mut wire) = self.open_wire(node).await?;
        Ok((peer, wire.request(request).await?))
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
                Some(blob) => {
                    self.hub.forget(blob);
                    self.stop_announcing(blob).await;
                }
                None => self.ftp_pool.drop_idle(),
            }
            self.ftp_server.logins.prune(gone);
            self.torrents.prune();
        }
    }
}
