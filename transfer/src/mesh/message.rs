//! What meshes say to each other, and what a mesh asks of its node.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::Digest;

/// Names a connection to another node. The mesh's caller chooses it.
pub type LinkId = u64;

/// Names one swarm of one blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TorrentId(pub Digest);

/// What a node says to a neighbour about one torrent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// All the pieces that are not to be offered to this node. A neighbour's first message is one of these,
    /// and a later one replaces all that was said before.
    Bitfield(Vec<u8>),
    /// Further pieces that are not to be offered.
    Unwanted(Vec<u32>),
    /// This node has room to send one of these pieces, and would rather send the first. Each offer is answered,
    /// in order, by `Request`, `Decline` or `Busy`.
    Offer(Vec<u32>),
    /// Takes this piece of an offer.
    Request(u32),
    /// This node wants no piece of an offer.
    Decline,
    /// This node has no room for an offer, nor for others until it says `Ready`.
    Busy,
    /// This node has room again.
    Ready,
    /// A requested piece has arrived, and has been verified.
    Have(u32),
    /// This node has every piece.
    Complete,
    /// The two nodes are no longer neighbours in this torrent.
    Leave,
}

/// What a node says to measure a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    /// Asks for a `Pong`. It also says how long this node takes at best to send a piece.
    Ping(Option<Duration>),
    /// Answers a `Ping` at once.
    Pong,
}

/// Whether something slow lies between two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distance {
    /// The round trip is short, and only the two nodes' own links limit the rate.
    Near,
    /// The round trip is long, or a link between the two is much slower than their own.
    Far,
}

/// What a mesh asks its node to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send a message.
    Send(LinkId, TorrentId, Message),
    /// Send a probe, in order with the messages.
    Probe(LinkId, Probe),
    /// Send the bytes of this piece.
    Upload(LinkId, TorrentId, u32),
    /// End the link, and then call `remove_link`. That stops the pieces that are still on their way over it.
    Close(LinkId),
    /// Tell the torrent's tracker how far a neighbour is, or with `None` that it is a neighbour no longer.
    Report(LinkId, TorrentId, Option<Distance>),
}
