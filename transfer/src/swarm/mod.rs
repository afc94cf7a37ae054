//! troc's own BitTorrent between its nodes: the connections, files and hashes around the pure [`Mesh`].
//!
//! Two nodes have one *link* for all their torrents. It has two *lanes*, so that messages never wait behind
//! pieces. Each lane is a TLS connection, or a libp2p stream where the port cannot be reached.
//!
//! [`Mesh`]: crate::mesh::Mesh

mod admission;
mod description;
mod door;
mod downloading;
mod frames;
mod hub;
mod lanes;
mod linking;
mod pieces;
mod records;
mod torrent;

pub(crate) use self::description::Description;
pub(crate) use self::door::{Door, Ticket};
pub(crate) use self::hub::Hub;
#[cfg(test)]
pub(crate) use self::linking::Invitation;
