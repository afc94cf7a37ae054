//! The cache, and files that are shared without a job.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, Input, NodeId, SiteId, Text};

use super::{FileName, Limit};

/// A request that the node download a file and store it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fetch {
    pub url: Text,
    /// The proxies for this download. Without this field, the variables of the node's process name them.
    #[serde(default)]
    pub proxies: Option<Proxies>,
}

/// The proxies for HTTP and HTTPS, in the form of the variables `http_proxy`, `https_proxy` and `no_proxy`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The hosts that are reached without a proxy, with commas between them.
    pub no_proxy: Option<String>,
}

/// A blob in the node's cache.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CachedBlob {
    pub digest: Digest,
    pub size: u64,
    pub level: Level,
    /// Whether a job or a publication of this node needs the blob.
    pub owned: bool,
    /// Whether this is no blob, but software or a folder that has been unpacked for tasks to mount.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unpacked: bool,
    #[serde(flatten)]
    pub name: FileName,
}

/// Why the cache has a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// This node owns the blob, and keeps it.
    Known,
    /// The blob is a copy, which may be evicted.
    Supplying,
    /// The blob is pinned, for a task or by a push.
    Working,
}

display_as_in_json!(Level);

/// How full the cache is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CacheUsage {
    pub owned_bytes: u64,
    pub copied_bytes: u64,
    pub pinned_bytes: u64,
    /// The room for copies.
    pub max_bytes: u64,
    pub levels: CacheLevels,
}

/// What the cache has at each level.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CacheLevels {
    pub known: Tally,
    pub supplying: Tally,
    pub working: Tally,
}

/// A number of blobs, and their total size.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub blobs: u64,
    pub bytes: u64,
}

/// Which page of the cache's blobs to list.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BlobsQuery {
    /// The last digest of the previous page.
    pub after: Option<Digest>,
    /// The most blobs to list, by default 1,000.
    pub limit: Option<Limit>,
    /// List only the blobs at this level.
    pub level: Option<Level>,
}

/// What came of checking every blob against its digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    /// How many blobs were read.
    pub checked: u64,
    /// The blobs that did not match, and were dropped.
    pub damaged: Vec<Digest>,
}

/// What came of tidying the cache.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Freed {
    pub freed_bytes: u64,
}

/// A request to offer a file or a folder to other nodes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Publication {
    /// The file or folder. Its blobs must have been uploaded over the same connection.
    pub input: Input,
    /// The grid whose members may have it. With no grid, only this site's nodes may.
    #[serde(default)]
    pub grid: Option<String>,
}

/// A file or a folder that the node now offers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Published {
    pub digest: Digest,
    pub size: u64,
}

/// A node that has a blob.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HolderInfo {
    pub id: NodeId,
    pub name: String,
    pub site: String,
    pub site_id: SiteId,
    pub size: u64,
    /// Whether the node keeps the blob as its own, and not as a copy.
    pub owned: bool,
}

/// What came of a push at one node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pushed {
    pub id: NodeId,
    pub name: String,
    /// Why the node did not get the data, if it did not.
    pub error: Option<String>,
}

/// A request to make data available to an FTP or BitTorrent client.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Export {
    /// The address by which such clients reach the node.
    pub address: Option<IpAddr>,
}

/// Where an FTP client can download the data.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExportedUrl {
    pub url: String,
}
