//! Bytes that move between nodes, or that a node downloads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId};

/// How bytes move between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// FTPS.
    Ftp,
    /// BitTorrent.
    Bittorrent,
    /// A libp2p stream.
    Stream,
}

display_as_in_json!(Protocol);

/// The bytes of blobs that one protocol has moved since the node started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// The bytes sent to other nodes.
    pub sent: u64,
    /// The bytes received from other nodes.
    pub received: u64,
}

/// A node's traffic by each protocol.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Counters {
    pub ftp: Traffic,
    pub bittorrent: Traffic,
    pub stream: Traffic,
    /// How many downloads were thrown away because they did not match their digest.
    pub rejected: u64,
}

/// A blob that is on its way to a node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub digest: Digest,
    pub size: u64,
    /// How many bytes have arrived.
    pub received: u64,
    /// The node that receives the blob.
    pub to: NodeId,
    /// The nodes that send the blob. There are none while the receiver waits for its turn.
    pub from: Vec<NodeId>,
    /// The protocol, once the transfer has a source. If the receiver is another node, this is the protocol
    /// that it was told to use: a node that cannot reach an FTP port uses a stream instead.
    pub protocol: Option<Protocol>,
    /// The mean rate since the transfer got its first source.
    pub bytes_per_second: u64,
}

/// An input that the node is downloading from a URL.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FetchProgress {
    pub url: String,
    /// How many bytes have arrived.
    pub received: u64,
}
