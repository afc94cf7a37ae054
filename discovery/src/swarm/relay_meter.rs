//! Counting the bytes that this node relays, and holding them to its limits.
//!
//! libp2p's relay copies a circuit's bytes between two streams, and has no hook for counting them. So every
//! connection's streams are wrapped here. Those of a circuit are told from the others by the protocol that this node
//! itself names on them, which a peer cannot disguise.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite};
use libp2p::core::ConnectedPoint;
use libp2p::core::muxing::{StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox};
use libp2p::relay::{HOP_PROTOCOL_NAME, STOP_PROTOCOL_NAME};
use libp2p::{PeerId, StreamProtocol};
use tokio::time::{Instant, Sleep};
use troc_model::NodeId;

use crate::key;
use crate::peers::SharedPeerTable;

/// Every protocol that a node speaks starts with one of these.
const PROTOCOL_PREFIXES: [&str; 2] = ["/troc/", "/libp2p/"];

/// Gives the function that wraps each new connection of a transport.
pub(super) fn metered<M>(
    peers: SharedPeerTable,
) -> impl Fn((PeerId, M), ConnectedPoint) -> (PeerId, MeteredConnection) + Clone + Unpin
where
    M: StreamMuxer<Substream: Send + 'static, Error: Send + Sync + 'static> + Send + 'static,
{
    move |(peer, muxer), _| {
        let inner = StreamMuxerBox::new(muxer);
        (peer, MeteredConnection { inner, node: key::node_id(peer), peers: peers.clone() })
    }
}

pub(super) struct MeteredConnection {
    inner: StreamMuxerBox,
    node: Option<NodeId>,
    peers: SharedPeerTable,
}

impl MeteredConnection {
    fn wrap(&self, inner: SubstreamBox, end: End) -> MeteredStream {
        let meter = self.node.map(|node| Meter {
            end,
            node,
            peers: self.peers.clone(),
            is_circuit: false,
            pause: None,
        });
        MeteredStream { inner, meter }
    }
}

impl StreamMuxer for MeteredConnection {
    type Substream = MeteredStream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_inbound_unpin(cx).map_ok(|stream| self.wrap(stream, End::Source))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_outbound_unpin(cx).map_ok(|stream| self.wrap(stream, End::Destination))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.poll_close_unpin(cx)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.inner.poll_unpin(cx)
    }
}

/// Which end of a circuit a stream leads to, if it is a circuit's.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// The node that has asked for the circuit, on a stream that it has opened.
    Source,
    /// The node to which this relay has opened a stream.
    Destination,
}

impl End {
    fn protocol(self) -> StreamProtocol {
        match self {
            Self::Source => HOP_PROTOCOL_NAME,
            Self::Destination => STOP_PROTOCOL_NAME,
        }
    }
}

struct Meter {
    end: End,
    node: NodeId,
    peers: SharedPeerTable,
    /// This is false until the stream's protocol is known.
    is_circuit: bool,
    /// No byte moves until this is over.
    pause: Option<Pin<Box<Sleep>>>,
}

impl Meter {
    fn count(&mut self, bytes: usize) {
        let mut peers = self.peers.lock();
        // Each byte passes both ends of its circuit, and counts only once for the relay as a whole.
        let for_rate = if self.end == End::Destination { peers.relay_traffic.add(bytes) } else { None };
        let until = for_rate.max(peers.spend_relayed_bytes(self.node, bytes));
        self.pause = until
            .filter(|&until| until > Instant::now())
            .map(|until| Box::pin(tokio::time::sleep_until(until)));
    }
}

pub(super) struct MeteredStream {
    inner: SubstreamBox,
    /// It is dropped once the stream is known to be no circuit's.
    meter: Option<Meter>,
}

impl MeteredStream {
    /// Looks for the stream's protocol in bytes that this node is about to write.
    fn learn_protocol(&mut self, bytes: &[u8]) {
        let Some(meter) = self.meter.as_mut().filter(|meter| !meter.is_circuit) else { return };
        let text = String::from_utf8_lossy(bytes);
        if text.contains(meter.end.protocol().as_ref()) {
            meter.is_circuit = true;
        } else if PROTOCOL_PREFIXES.iter().any(|prefix| text.contains(prefix)) {
            self.meter = None;
        }
    }

    /// Reads or writes, within the limits if the stream is a circuit's.
    fn poll_move(
        &mut self,
        cx: &mut Context<'_>,
        move_bytes: impl FnOnce(Pin<&mut SubstreamBox>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let Some(meter) = self.meter.as_mut().filter(|meter| meter.is_circuit) else {
            return move_bytes(Pin::new(&mut self.inner), cx);
        };
        if let Some(pause) = &mut meter.pause {
            ready!(pause.as_mut().poll(cx));
        }
        let bytes = ready!(move_bytes(Pin::new(&mut self.inner), cx))?;
        meter.count(bytes);
        Poll::Ready(Ok(bytes))
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_move(cx, |inner, cx| inner.poll_read(cx, buffer))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.learn_protocol(bytes);
        self.poll_move(cx, |inner, cx| inner.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}
