//! A node's place in its grids: identity, membership, Kademlia, and channels and streams to members.
//!
//! This crate moves bytes between members, and knows nothing of what the bytes mean. Membership is
//! checked above the transport, when two nodes open their channel. Until then the other end gets
//! no answer from Kademlia and no stream.

mod address;

mod bans;
mod census;
mod certificates;
mod channel;
mod channel_table;
mod context;
mod credentials;
mod expulsion;
#[cfg(test)]
mod golden;
mod greeting;
mod handle;
#[cfg(test)]
mod hostile;
mod inbox;
#[doc(hidden)]
pub mod internal;
mod join;
mod key;
mod limits;
mod local_node;
mod masters;
mod membership_loops;
mod nat;
mod network_settings;
mod peers;
mod record_exchange;
mod records;
mod released;
mod standing;
mod start;
mod streams;
mod swarm;
mod tasks;
mod token;
mod twins;
mod undecodable;
mod wire;

pub use address::Address;
pub use bans::Ban;
pub use certificates::{Pass, Rental};
pub use credentials::{Credentials, Role};
pub use handle::Discovery;
pub use join::{JoinError, join};
pub use key::Key;
pub use limits::Limits;
pub use network_settings::NetworkSettings;
pub use peers::{Contact, Member, Reachability, Relaying};
pub use released::Inbox;
pub use start::{Settings, StartError};
pub use streams::Stream;
pub use token::{Token, TokenError};
