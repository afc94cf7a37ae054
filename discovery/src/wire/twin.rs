//! The messages by which a node learns that a twin runs with its key.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, Text, codec};

/// One incarnation that has greeted the sender with the receiver's key. It may be the receiver's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub(crate) incarnation: u64,
    pub(crate) name: String,
    pub(crate) sockets: Vec<SocketAddr>,
    /// How long ago the incarnation was last known to run.
    pub(crate) age: Duration,
    /// Whether the sender has proof that the incarnation ran at the same time as another.
    pub(crate) has_twin: bool,
}

/// What two twins tell each other when they meet.
#[derive(Serialize, Deserialize)]
pub(crate) struct TwinIntroduction {
    pub(crate) incarnation: u64,
    pub(crate) name: String,
    pub(crate) port: u16,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TwinRequest {
    pub(crate) introduction: TwinIntroduction,
    /// The signature of [`Self::statement`] by the key that the twins share.
    pub(crate) signature: Text,
}

impl TwinRequest {
    /// What a node signs to prove that the throwaway id with which it has dialed is its own.
    pub(crate) fn statement(throwaway_id: NodeId) -> Vec<u8> {
        codec::encode(&("troc twin 1", throwaway_id))
    }
}
