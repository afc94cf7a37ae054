//! The libp2p swarm. One task owns it and never waits for anyone, and other tasks send that task commands.

mod driver;
mod handle;
mod kademlia;
mod nat_behaviour;
mod nat_driver;
mod provider_store;
mod relay_meter;
#[cfg(test)]
mod relay_tests;
mod setup;

pub(crate) use driver::Driver;
pub(crate) use handle::{Command, DialReply, NatCommand, SwarmHandle};
pub(crate) use setup::{build, listen};
