//! A data manager with a cache and a runtime of its own, so that it can be killed.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::runtime::Runtime;
use troc_cache::{Hold, HoldingSink, Limits, Pins, Restorer, Sink, Store};
use troc_model::units::Size;
use troc_model::{BlobRef, Content, Input, NodeId, Scope, SiteId, Stamp};
use troc_transfer::{Counters, DataManager, FetchError, Peer, Policy, Ports, Share, ShareId};

use crate::grid::{Grid, LOOPBACK, Link};

pub(crate) const MIB: u64 = 1 << 20;
const CACHE: Limits = Limits { max_bytes: 10 * MIB, max_files: 1000 };
const DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) site: SiteId,
    pub(crate) store: Store,
    pub(crate) data: DataManager,
    grid: Grid,
    folder: Arc<TempDir>,
    runtime: Option<Runtime>,
}

/// What an owner keeps while its job runs.
pub(crate) struct Job {
    pub(crate) inputs: Vec<Input>,
    pub(crate) share: Share,
    pub(crate) id: ShareId,
    owner: (NodeId, SiteId),
    _hold: Hold,
}

impl Grid {
    pub(crate) async fn node(&self, policy: &Policy) -> Node {
        self.node_of(SiteId([1; 32]), policy).await
    }

    pub(crate) async fn nodes<const N: usize>(&self, policy: &Policy) -> [Node; N] {
        let nodes = futures::future::join_all([(); N].map(|()| self.node(policy))).await;
        nodes.try_into().ok().unwrap()
    }

    pub(crate) async fn node_of(&self, site: SiteId, policy: &Policy) -> Node {
        let number = {
            let mut state = self.0.lock();
            state.started += 1;
            state.started
        };
        self.start(NodeId([number; 32]), site, TempDir::new().unwrap().into(), policy).await
    }

    async fn start(&self, id: NodeId, site: SiteId, folder: Arc<TempDir>, policy: &Policy) -> Node {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let (store, peer) =
            (Store::open(folder.path(), CACHE, []).unwrap(), Peer { node: id, site, ip: Some(LOOPBACK) });
        let link = Arc::new(Link(self.clone(), peer));
        let data = DataManager::new(store.clone(), link, policy.clone(), runtime.handle().clone()).unwrap();
        data.listen(Ports::bind((LOOPBACK, 0).into()).unwrap()).await.unwrap();
        self.0.lock().members.insert(id, (peer, data.clone()));
        Node { id, site, store, data, grid: self.clone(), folder, runtime: Some(runtime) }
    }
}

impl Node {
    /// Ends all its work and closes its sockets.
    pub(crate) async fn kill(&mut self) {
        self.grid.0.lock().members.remove(&self.id);
        let runtime = self.runtime.take();
        tokio::task::spawn_blocking(move || drop(runtime)).await.unwrap();
    }

    /// Kills it, if it lives, and starts it again on the same cache.
    pub(crate) async fn restart(mut self, policy: &Policy) -> Self {
        self.kill().await;
        // Unlike a killed process, the old cache goes on deleting the files that were released.
        troc_cache::internal::until_deleted(&self.store).await;
        self.grid.start(self.id, self.site, self.folder.clone(), policy).await
    }

    /// Moves it to a fixed range of ports, as a node in a real grid has.
    pub(crate) async fn listen_on_a_range(&self) {
        self.data.stop_listening().await;
        let free = || std::net::TcpListener::bind((LOOPBACK, 0)).unwrap().local_addr().unwrap();
        let ports = (0..100).find_map(|_| Ports::bind(free()).ok());
        self.data.listen(ports.unwrap()).await.unwrap();
    }

    fn store_file(&self, bytes: &[u8]) -> (BlobRef, Hold) {
        let mut hold = self.store.hold([]);
        (HoldingSink(&mut hold).put(Cursor::new(bytes.to_vec())).unwrap(), hold)
    }

    pub(crate) fn store_path(&self, path: &Path) -> (Input, Hold) {
        let mut hold = self.store.hold([]);
        (troc_cache::snapshot(path, &mut HoldingSink(&mut hold)).unwrap(), hold)
    }

    /// Does what `troc data put` does.
    pub(crate) async fn put(&self, bytes: &[u8], scope: Scope) -> BlobRef {
        let (blob, mut hold) = self.store_file(bytes);
        self.store.share(blob, scope).unwrap();
        hold.persist(&[blob]);
        self.data.announce(blob, scope).await;
        blob
    }

    /// Shares one file with these nodes.
    pub(crate) fn offer<'a>(&self, bytes: &[u8], readers: impl IntoIterator<Item = &'a Node>) -> Job {
        let (blob, hold) = self.store_file(bytes);
        let input =
            Input::File { content: Content::Blob(blob), stamp: Stamp { mode: 0o644, modified_ns: 0 } };
        self.offer_stored((input, hold), 1, readers)
    }

    pub(crate) fn offer_stored<'a>(
        &self,
        (input, hold): (Input, Hold),
        tasks: u64,
        readers: impl IntoIterator<Item = &'a Node>,
    ) -> Job {
        let id = ShareId::of(&input);
        let share = self.data.share(id, hold.blobs().iter().map(|&blob| (blob, tasks)).collect());
        readers.into_iter().for_each(|reader| share.set_reader(reader.id, true));
        Job { inputs: vec![input], share, id, owner: (self.id, self.site), _hold: hold }
    }

    pub(crate) async fn stage(&self, job: &Job) -> Result<Pins, FetchError> {
        in_time(self.data.stage(job.inputs.clone(), job.owner.0, job.owner.1, job.id)).await
    }

    /// Stages a file, and checks the bytes on disk.
    pub(crate) async fn stage_file(&self, job: &Job, bytes: &[u8]) {
        let _pins = self.stage(job).await.unwrap();
        self.assert_has(bytes);
    }

    pub(crate) fn assert_has(&self, bytes: &[u8]) {
        let mut stored = Vec::new();
        self.store.open_blob(BlobRef::of(bytes)).unwrap().read_to_end(&mut stored).unwrap();
        assert!(stored == bytes, "the cache holds other bytes");
    }

    pub(crate) fn assert_has_folder(&self, input: &Input, original: &Path) {
        let copy = TempDir::new().unwrap();
        Restorer::new(&self.store).input(copy.path(), input).unwrap();
        assert_eq!(&self.store_path(copy.path()).0, &self.store_path(original).0);
    }

    pub(crate) fn has(&self, bytes: &[u8]) -> bool {
        self.store.levels(|levels| levels.contains(BlobRef::of(bytes)))
    }

    /// Replaces a blob's file behind the cache's back, so that the node serves other bytes for it.
    pub(crate) fn falsify(&self, bytes: &[u8], with: &[u8]) {
        let path = self.folder.path().join(format!("blobs/{}", BlobRef::of(bytes).digest));
        fs::remove_file(&path).unwrap();
        fs::write(path, with).unwrap();
    }

    /// The bytes received by FTP, BitTorrent and stream.
    pub(crate) fn received(&self) -> [u64; 3] {
        let Counters { ftp, bittorrent, stream, .. } = self.data.counters();
        [ftp, bittorrent, stream].map(|traffic| traffic.received)
    }

    pub(crate) fn received_in_all(&self) -> u64 {
        self.received().iter().sum()
    }

    pub(crate) fn sent(&self) -> u64 {
        let Counters { ftp, bittorrent, stream, .. } = self.data.counters();
        ftp.sent + bittorrent.sent + stream.sent
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            self.grid.0.lock().members.remove(&self.id);
            runtime.shutdown_background();
        }
    }
}

/// The default policy, with uploads held to so many bytes a second.
pub(crate) fn sending_at(rate: u64) -> Policy {
    Policy { max_upload_rate: Size(rate), ..Policy::default() }
}

pub(crate) fn random_bytes(seed: u64, size: u64) -> Vec<u8> {
    let mut bytes = vec![0; size as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A folder with awkward names, many small files, a large one, and things that are empty.
pub(crate) fn sample_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let names = ["a b.txt", "50%.dat", "-x", "é", "new\nline"].map(String::from);
    for (seed, name) in (0..).zip(names.into_iter().chain((0..600).map(|number| number.to_string()))) {
        fs::write(folder.path().join(name), random_bytes(seed, 1000)).unwrap();
    }
    fs::write(folder.path().join("large"), random_bytes(0, MIB)).unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    fs::create_dir(folder.path().join("hollow")).unwrap();
    std::os::unix::fs::symlink("large", folder.path().join("link")).unwrap();
    folder
}

pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.expect("it never ended")
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
