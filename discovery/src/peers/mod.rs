//! What a node knows of other nodes, and what they have shown it about its own addresses. This does no IO.

mod allowances;
mod connectivity;
mod member;
mod reachability;
mod relay_traffic;
mod table;

pub(crate) use allowances::{refund_bytes, spend_bytes, wait_for_message_allowance};
pub(crate) use connectivity::{Connection, ConnectionKind, Observation};
pub use member::{Contact, Member};
pub use reachability::{Reachability, Relaying};
pub use relay_traffic::RateLimit;
pub(crate) use table::{Membership, Peer, PeerTable, SharedPeerTable};
