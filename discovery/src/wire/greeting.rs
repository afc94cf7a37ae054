//! What a node says of itself when a channel opens, in each version of the channel.

use std::time::Duration;

use libp2p::StreamProtocol;
use serde::{Deserialize, Serialize};
use troc_model::codec::{self, DecodeError};
use troc_model::internal::Build;
use troc_model::internal::frames::{self, Kind};

use super::{AddressReport, Sighting};
use crate::bans::Bans;
use crate::certificates::{NodeChain, Pass};
use crate::records::Entries;

// The kinds of the greeting's frames. Any frame that a later version adds must be optional, because a
// node writes its greeting before it knows what the other understands.
const BUILD: Kind = Kind::new(1);
const HELLO: Kind = Kind::new(2);
const SIGHTINGS: Kind = Kind::new(3);
const RECORDS: Kind = Kind::new(4);

/// A node's proofs of membership, and its description of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) node_chain: NodeChain,
    pub(crate) passes: Vec<Pass>,
    /// Empty unless the receiver is of the sender's site.
    pub(crate) bans: Bans,
    pub(crate) name: String,
    pub(crate) slots: u32,
    /// A random number that differs for each start of the sender.
    pub(crate) incarnation: u64,
    pub(crate) uptime: Duration,
    pub(crate) address_report: AddressReport,
}

/// What a greeting says of the records of a site to which both nodes belong.
#[derive(Serialize, Deserialize)]
pub(crate) struct RecordsNote {
    pub(crate) checksum: u64,
    /// The entries that shut the receiver out, if any do. No member compares records with a node that is shut out, so
    /// such a node can learn them only here.
    pub(crate) excluding: Entries,
}

pub(crate) struct Greeting {
    pub(crate) build: Build,
    pub(crate) hello: Hello,
    /// The incarnations that the sender has seen with the receiver's key.
    pub(crate) sightings: Vec<Sighting>,
    pub(crate) records: Option<RecordsNote>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChannelVersion {
    /// The first release's channel. Its greeting has no build, so the sender counts as [`Build::FIRST`].
    One,
    Two,
}

impl ChannelVersion {
    /// The newest version that a build speaks. Every build also speaks [`Self::One`].
    pub(crate) fn newest_of(build: Build) -> Self {
        if build == Build::FIRST { Self::One } else { Self::Two }
    }

    pub(crate) fn protocol(self) -> StreamProtocol {
        match self {
            Self::One => super::CHANNEL_1,
            Self::Two => super::CHANNEL_2,
        }
    }
}

impl Greeting {
    pub(crate) fn encode(&self, version: ChannelVersion) -> Vec<u8> {
        match version {
            ChannelVersion::One => codec::encode(&self.hello),
            ChannelVersion::Two => {
                let mut frames = frames::Writer::default();
                frames.required(BUILD, &self.build).required(HELLO, &self.hello);
                if !self.sightings.is_empty() {
                    frames.optional(SIGHTINGS, &self.sightings);
                }
                if let Some(records) = &self.records {
                    frames.optional(RECORDS, records);
                }
                frames.finish()
            }
        }
    }

    pub(crate) fn decode(bytes: &[u8], version: ChannelVersion) -> Result<Self, DecodeError> {
        match version {
            ChannelVersion::One => Ok(Self {
                build: Build::FIRST,
                hello: codec::decode(bytes)?,
                sightings: Vec::new(),
                records: None,
            }),
            ChannelVersion::Two => frames::read(bytes, |frames| {
                Ok(Self {
                    build: frames.require(BUILD)?,
                    hello: frames.require(HELLO)?,
                    sightings: frames.take(SIGHTINGS)?.unwrap_or_default(),
                    records: frames.take(RECORDS)?,
                })
            }),
        }
    }
}
