//! A [`Network`] made of pipes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::sync::mpsc;
use tokio_util::codec::{Framed, FramedRead, FramedWrite, LengthDelimitedCodec};
use troc_model::{Digest, GridId, NodeId, SiteId};
use troc_transfer::{DataManager, Duplex, Identity, Network, Peer};

pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub(crate) const GRID: GridId = GridId([7; 32]);

#[derive(Default)]
pub(crate) struct State {
    pub(crate) started: u8,
    pub(crate) members: BTreeMap<NodeId, (Peer, DataManager)>,
    providers: BTreeMap<Digest, BTreeSet<NodeId>>,
    /// For some nodes, a socket that refuses connections, whose port replaces those that they advertise.
    closed: BTreeMap<NodeId, TcpSocket>,
    /// Without this, all nodes speak to each other as the first release does.
    has_swarms: bool,
    /// How often a stream was to be opened to a node that is not there.
    pub(crate) failed_opens: usize,
    /// The nodes that speak so all the same.
    released: BTreeSet<NodeId>,
    /// Whether each frame takes a while to reach the node that a stream was opened to.
    has_slow_requests: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Grid(pub(crate) Arc<Mutex<State>>);

impl Grid {
    pub(crate) fn with_swarms() -> Self {
        Self(Arc::new(Mutex::new(State { has_swarms: true, ..State::default() })))
    }

    pub(crate) fn with_slow_requests() -> Self {
        Self(Arc::new(Mutex::new(State { has_slow_requests: true, ..State::default() })))
    }

    pub(crate) fn make_released(&self, node: NodeId) {
        self.0.lock().released.insert(node);
    }

    pub(crate) fn close_ports(&self, node: NodeId) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((LOOPBACK, 0).into()).unwrap();
        self.0.lock().closed.insert(node, socket);
    }

    pub(crate) fn announcements(&self, node: NodeId) -> usize {
        self.0.lock().providers.values().filter(|nodes| nodes.contains(&node)).count()
    }
}

/// One node's view of the grid.
pub(crate) struct Link(pub(crate) Grid, pub(crate) Peer);

#[async_trait::async_trait]
impl Network for Link {
    fn identity(&self) -> Identity {
        let Peer { node, site: site @ SiteId(secret), .. } = self.1;
        Identity { node, site, site_secret: Digest::of(&secret) }
    }

    fn shared_grids(&self, _: NodeId) -> Vec<GridId> {
        vec![GRID]
    }

    fn spend(&self, _: NodeId, _: u64) -> io::Result<()> {
        Ok(())
    }

    async fn open(&self, node: NodeId) -> io::Result<(Peer, Box<dyn Duplex>)> {
        let mut state = self.0.0.lock();
        state.failed_opens += usize::from(!state.members.contains_key(&node));
        let (peer, manager) =
            state.members.get(&node).ok_or_else(|| io::Error::other("it is not connected"))?;
        let (ours, theirs) = tokio::io::duplex(256 << 10);
        manager
            .serve(self.1, if state.has_slow_requests { reading_slowly(theirs) } else { Box::new(theirs) });
        Ok(match state.closed.get(&node) {
            Some(socket) => (*peer, advertising(socket.local_addr()?.port(), self.1.node, ours)),
            None => (*peer, Box::new(ours)),
        })
    }

    fn knows_swarms(&self, node: NodeId) -> bool {
        let state = self.0.0.lock();
        state.has_swarms && !state.released.contains(&node) && !state.released.contains(&self.1.node)
    }

    async fn provide(&self, key: Digest) {
        self.0.0.lock().providers.entry(key).or_default().insert(self.1.node);
    }

    async fn withdraw(&self, key: Digest) {
        self.0.0.lock().providers.entry(key).or_default().remove(&self.1.node);
    }

    async fn providers(&self, key: Digest) -> mpsc::Receiver<NodeId> {
        let (sender, receiver) = mpsc::channel(256);
        for &node in self.0.0.lock().providers.get(&key).into_iter().flatten() {
            sender.try_send(node).unwrap();
        }
        receiver
    }
}

/// Delays each frame that is read. Writing fails as soon as the other end has gone, while its last frames still arrive.
fn reading_slowly(stream: impl Duplex + 'static) -> Box<dyn Duplex> {
    let (reader, writer) = tokio::io::split(stream);
    let (delayed, relay) = tokio::io::duplex(256 << 10);
    let frames = FramedRead::new(reader, LengthDelimitedCodec::new()).and_then(async |frame| {
        tokio::time::sleep(Duration::from_millis(300)).await;
        Ok(frame.freeze())
    });
    tokio::spawn(frames.forward(FramedWrite::new(relay, LengthDelimitedCodec::new())));
    Box::new(tokio::io::join(delayed, writer))
}

/// Puts another port in the answers that start with one: a seed's, which holds nothing else, and an FTP
/// login, which goes on to name the asker.
fn advertising(port: u16, asker: NodeId, stream: impl Duplex + 'static) -> Box<dyn Duplex> {
    let (ours, middle) = tokio::io::duplex(256 << 10);
    let (to_asker, requests) = Framed::new(middle, LengthDelimitedCodec::new()).split();
    let (to_holder, answers) = Framed::new(stream, LengthDelimitedCodec::new()).split();
    let answers = answers.map_ok(move |mut frame| {
        match &mut frame[..] {
            [1, 0, 251, low, high] => [*low, *high] = port.to_le_bytes(),
            [1, 0, 1, 251, low, high, 64, rest @ ..] if rest.starts_with(asker.to_string().as_bytes()) => {
                [*low, *high] = port.to_le_bytes();
            }
            _ => {}
        }
        frame.freeze()
    });
    tokio::spawn(answers.forward(to_asker));
    tokio::spawn(requests.map_ok(|frame| frame.freeze()).forward(to_holder));
    Box::new(ours)
}
