//! The port at which other nodes open their lanes, and the tickets that let them in.
//!
//! A member asks for tickets over libp2p, which has proved who it is. The port only has to match a TLS
//! connection to its ticket, which comes as the info-hash of a BitTorrent handshake.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use librqbit_core::hash_id::Id20;
use librqbit_peer_protocol::Handshake;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use troc_model::Digest;

use super::records::RecordStream;
use crate::meter::unless_stalled;
use crate::network::Duplex;
use crate::ports::next_connection;
use crate::tls::{self, Certified};

const HANDSHAKE_BYTES: usize = 68;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;

/// Admits one lane, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ticket([u8; 20]);

type Expected = Mutex<HashMap<Ticket, oneshot::Sender<Box<dyn Duplex>>>>;

#[derive(Default)]
struct Port {
    /// This is `None` while the node does not listen.
    address: Option<SocketAddr>,
    /// The port is bound when it is first needed.
    accepting: Option<(u16, JoinHandle<()>)>,
}

pub(crate) struct Door {
    tls: Certified,
    port: Mutex<Port>,
    expected: Arc<Expected>,
}

impl Door {
    pub(crate) fn new(tls: Certified) -> Self {
        Self { tls, port: Mutex::default(), expected: Arc::default() }
    }

    pub(crate) fn set_address(&self, address: SocketAddr) {
        self.port.lock().address = Some(address);
    }

    /// Frees the port.
    pub(crate) async fn close(&self) {
        let port = std::mem::take(&mut *self.port.lock());
        if let Some((_, accepting)) = port.accepting {
            accepting.abort();
            _ = accepting.await;
        }
    }

    /// Starts to listen if need be. Gives the port and the digest of its certificate, unless this node cannot
    /// listen.
    pub(super) fn open(&self) -> Option<(u16, Digest)> {
        let mut port = self.port.lock();
        if port.accepting.is_none() {
            let started = self.start_accepting(port.address?);
            port.accepting =
                started.inspect_err(|error| tracing::debug!(%error, "cannot listen for swarms")).ok();
        }
        port.accepting.as_ref().map(|&(number, _)| (number, self.tls.certificate))
    }

    fn start_accepting(&self, address: SocketAddr) -> io::Result<(u16, JoinHandle<()>)> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let number = listener.local_addr()?.port();
        Ok((
            number,
            tokio::spawn(accept(TcpListener::from_std(listener)?, self.tls.clone(), self.expected.clone())),
        ))
    }

    /// Makes a ticket, and a receiver for the lane that will come with it. Dropping the receiver ends the
    /// ticket.
    pub(super) fn expect_lane(&self) -> (Ticket, oneshot::Receiver<Box<dyn Duplex>>) {
        let mut ticket = Ticket([0; 20]);
        aws_lc_rs::rand::fill(&mut ticket.0).expect("the system has randomness");
        let (sender, lane) = oneshot::channel();
        let mut expected = self.expected.lock();
        expected.retain(|_, sender| !sender.is_closed());
        expected.insert(ticket, sender);
        (ticket, lane)
    }

    /// Takes a lane that has come as a libp2p stream.
    pub(crate) fn admit(&self, ticket: Ticket, lane: Box<dyn Duplex>) -> io::Result<()> {
        admit(&self.expected, ticket, lane)
    }
}

fn admit(expected: &Expected, ticket: Ticket, lane: Box<dyn Duplex>) -> io::Result<()> {
    let sender = expected.lock().remove(&ticket);
    sender
        .and_then(|sender| sender.send(lane).ok())
        .ok_or_else(|| io::Error::other("no lane is expected with this ticket"))
}

async fn accept(listener: TcpListener, tls: Certified, expected: Arc<Expected>) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    loop {
        let stream = next_connection(&listener, "a swarm").await;
        let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
        let (acceptor, expected) = (tls.acceptor.clone(), expected.clone());
        let greet = async move {
            let stream = RecordStream::new(stream)?;
            let (mut lane, mut handshake) = (acceptor.accept(stream).await?, [0; HANDSHAKE_BYTES]);
            lane.read_exact(&mut handshake).await?;
            let (handshake, _) = Handshake::deserialize(&handshake).map_err(io::Error::other)?;
            admit(&expected, Ticket(handshake.info_hash.0), Box::new(lane))
        };
        tokio::spawn(async move {
            if let Err(error) = unless_stalled(HANDSHAKE_TIME, greet).await {
                tracing::debug!(%error, "refused a connection for a swarm");
            }
            drop(permit);
        });
    }
}

/// Opens a lane at another node's door, if that takes the connection within `connect_time`.
pub(super) async fn knock(
    address: SocketAddr,
    certificate: Digest,
    ticket: Ticket,
    connect_time: Duration,
) -> io::Result<Box<dyn Duplex>> {
    let stream = unless_stalled(connect_time, TcpStream::connect(address)).await?;
    let stream = RecordStream::new(stream)?;
    let mut handshake = [0; HANDSHAKE_BYTES];
    _ = Handshake::new(Id20::new(ticket.0), Id20::default()).serialize_unchecked_len(&mut handshake);
    let greet = async {
        let mut lane = tls::connect(stream, certificate).await?;
        lane.write_all(&handshake).await?;
        lane.flush().await?;
        Ok(Box::new(lane) as Box<dyn Duplex>)
    };
    unless_stalled(HANDSHAKE_TIME, greet).await
}
