//! A node's place in its grids: identity, membership, Kademlia, and channels and streams to members.
//!
//! Everything here moves bytes between members, and knows nothing of what they mean. Membership is
//! checked above the transport, when two nodes open their channel. Until then the other end gets
//! no answer from Kademlia and no stream.

mod address;
mod bans;
mod book;
mod census;
mod chain;
mod channel;
mod credentials;
mod gate;
#[cfg(test)]
mod golden;
mod greeting;
mod handle;
#[cfg(test)]
mod hostile;
mod join;
mod key;
mod limits;
mod masters;
mod nat;
mod streams;
mod swarm;
mod tags;
mod token;

pub use address::Address;
pub use bans::Ban;
pub use book::{Contact, Member};
pub use chain::{Pass, Rental};
pub use credentials::{Credentials, Role};
pub use handle::{Discovery, Inbox, Settings, StartError};
pub use join::{JoinError, join};
pub use key::Key;
pub use limits::Limits;
pub use nat::{NetworkSettings, Reachability, Relaying};
pub use streams::Stream;
pub use token::{Token, TokenError};
