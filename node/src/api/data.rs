//! The cache, and the data network.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, Input, NodeId, SiteId, Text};

use super::Limit;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Fetch {
    pub(crate) url: Text,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct CachedBlob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) level: Level,
    pub(crate) owned: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    /// Kept, as this node owns it.
    Known,
    /// A copy that may be evicted.
    Supplying,
    /// Pinned, for a task or by a push.
    Working,
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct CacheLevels {
    pub(crate) known: Tally,
    pub(crate) supplying: Tally,
    pub(crate) working: Tally,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Tally {
    pub(crate) blobs: u64,
    pub(crate) bytes: u64,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct BlobsQuery {
    /// The last digest of the page before.
    pub(crate) after: Option<Digest>,
    /// By default 1,000.
    pub(crate) limit: Option<Limit>,
    pub(crate) level: Option<Level>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Verified {
    pub(crate) checked: u64,
    pub(crate) damaged: Vec<Digest>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Freed {
    pub(crate) freed_bytes: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Publication {
    /// Its blobs were uploaded over the same connection.
    pub(crate) input: Input,
    /// The grid whose members may have it. Without one, it is for this site.
    #[serde(default)]
    pub(crate) grid: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Published {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct HolderInfo {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) site: String,
    pub(crate) site_id: SiteId,
    pub(crate) size: u64,
    pub(crate) owned: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Pushed {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) error: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Export {
    /// The address by which clients reach the node.
    pub(crate) address: Option<IpAddr>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ExportedUrl {
    pub(crate) url: String,
}
