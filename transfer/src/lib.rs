//! The data manager: it chooses a protocol for each blob, fetches it, and serves it to others.
//!
//! A receiver asks a holder, usually the blob's origin, where to fetch from. That holder's [`crowd`] of
//! receivers answers with a route to one source, or sends the receiver into a [`swarm`]. The bytes then move by
//! FTPS, by BitTorrent or, if neither port can be reached, over a stream of the [`Network`]. Each is checked
//! against its digest before anything uses it.

mod access;
mod activity;
mod attempts;
mod blocks;
mod clock;
mod crowd;
mod download;
mod fetch;
mod ftp;
mod guide;
mod manager;
mod mesh;
mod meter;
mod network;
mod paced;
mod packing;
mod policy;
mod ports;
mod progress;
mod recovery;
mod remote;
mod reports;
mod roster;
mod sends;
mod serve;
mod sharing;
mod swarm;
mod tls;
mod torrent;
mod totals;
mod tracker;
mod wire;

pub use access::{Share, ShareId};
pub use fetch::FetchError;
pub use manager::DataManager;
pub use meter::{Counters, Protocol, Traffic};
pub use network::{Duplex, Identity, Network, Peer};
pub use policy::{Offer, Policy, Prefer, ShareMode};
pub use ports::{PORT_COUNT, PortError, Ports};
pub use progress::{Finished, Progress};
pub use remote::fetch_url;
pub use sharing::Holder;

/// What troc's own crates share, such as the decisions that the simulator runs too. Other programs must not
/// rely on it.
#[doc(hidden)]
pub mod internal {
    pub use crate::access::{Readers, SharedBlobs, share_sets};
    pub use crate::activity::Activity;
    pub use crate::attempts::{Attempts, MAX_DOWNLOADS, downloads_at_once};
    pub use crate::crowd::{Crowd, Direction, Receiver, Route, SeatId, SwarmWish, Terms, Way, Wishes};
    pub use crate::fetch::{Supply, SupplyError, stage_and_pin};
    pub use crate::manager::rate_limit_for_relaying;
    pub use crate::mesh::{
        Action, Distance, Layout, LinkId, MAX_NEIGHBOURS, MESH_TICK, Mesh, Message, PieceSet, Probe,
        TorrentId, swarm_patience,
    };
    pub use crate::recovery::recover;
    pub use crate::remote::{DownloadError, DownloadOptions, Proxies, download};
    pub use crate::reports::{LastReport, REPORT_EVERY};
    pub use crate::totals::{BlobClass, BlobTotal, end_of_band, take_totals};
}
