//! The routes for blobs, the cache, and data that is shared without a job.

use std::collections::BTreeSet;
use std::io::{Cursor, Read, Write};

use troc_model::{BlobRef, Digest, Input, Text};

use super::all_pages;
use crate::internal::api::{
    BlobsQuery, CachedBlob, Export, ExportedUrl, Fetch, Freed, HolderInfo, Limit, Proxies, Publication,
    Published, Pushed, Verified, join_batch,
};
use crate::internal::client::query_string;
use crate::internal::{Client, Error, Result};

impl Client {
    /// Stores a blob at the node. It lasts as long as this client, unless a job or a publication uses it.
    pub fn upload_blob(&self, source: impl Read + Send + 'static) -> Result<BlobRef> {
        self.post_stream("/v1/blobs", source)
    }

    /// Stores several small blobs, as [`upload_blob`](Self::upload_blob) does.
    pub fn upload_batch(&self, blobs: Vec<Vec<u8>>) -> Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        if self.has_upload_routes()? {
            return self.post_bytes::<Vec<BlobRef>>("/v1/uploads/batch", join_batch(&blobs)).map(drop);
        }
        blobs.into_iter().try_for_each(|bytes| self.upload_blob(Cursor::new(bytes)).map(drop))
    }

    /// A node of the first release lacks these routes. It is asked with an empty batch, because it closes the
    /// connection after a request whose body it does not read.
    fn has_upload_routes(&self) -> Result<bool> {
        if let Some(&has) = self.has_upload_routes.get() {
            return Ok(has);
        }
        let has = match self.post_bytes::<Vec<BlobRef>>("/v1/uploads/batch", Vec::new()) {
            Err(Error::NotFound(_)) => false,
            answer => answer.map(|_| true)?,
        };
        Ok(*self.has_upload_routes.get_or_init(|| has))
    }

    /// Gives each of `blobs` that the node still has. Those now count as uploaded by this client.
    pub fn reuse_blobs(&self, blobs: &[BlobRef]) -> Result<BTreeSet<BlobRef>> {
        if blobs.is_empty() || !self.has_upload_routes()? {
            return Ok(BTreeSet::new());
        }
        self.post("/v1/uploads/reuse", &blobs)
    }

    /// Makes the node download a file, through this process's proxies if it has any. It then lasts as an upload does.
    pub fn fetch_url(&self, url: Text) -> Result<Input> {
        self.post("/v1/fetches", &Fetch { url, proxies: own_proxies() })
    }

    /// Writes a blob from the node's cache.
    pub fn download_blob(&self, digest: Digest, out: &mut dyn Write) -> Result<()> {
        self.get_into(&format!("/v1/blobs/{digest}"), out)
    }

    /// Lists one page of the blobs in the cache.
    pub fn blobs(&self, query: BlobsQuery) -> Result<Vec<CachedBlob>> {
        self.get(&format!("/v1/blobs{}", query_string(&query)?))
    }

    /// Lists all blobs in the cache.
    pub fn all_blobs(&self) -> Result<Vec<CachedBlob>> {
        all_pages(|last: Option<&CachedBlob>| {
            self.blobs(BlobsQuery {
                after: last.map(|blob| blob.digest),
                limit: Some(Limit::LARGEST),
                level: None,
            })
        })
    }

    /// Makes the node read every blob, and drop those that are damaged.
    pub fn verify_cache(&self) -> Result<Verified> {
        self.post("/v1/cache/verify", &())
    }

    /// Drops interrupted downloads and old jobs.
    pub fn prune_cache(&self) -> Result<Freed> {
        self.post("/v1/cache/prune", &())
    }

    /// Drops every copy that may be evicted.
    pub fn clear_cache(&self) -> Result<Freed> {
        self.post("/v1/cache/clear", &())
    }

    /// Offers an uploaded file or folder to other nodes.
    pub fn publish(&self, publication: &Publication) -> Result<Published> {
        self.post("/v1/data", publication)
    }

    /// Stops offering a published file or folder from this node.
    pub fn withdraw(&self, digest: Digest) -> Result<()> {
        self.delete(&format!("/v1/data/{digest}"))
    }

    /// Makes the node fetch a published file or folder, and keep it for as long as this client lasts.
    pub fn obtain(&self, digest: Digest) -> Result<Input> {
        self.post(&format!("/v1/data/{digest}/get"), &())
    }

    /// Writes a published file while the node is still fetching it. If the bytes turn out not to match the
    /// digest, the node breaks the connection, and this client cannot be used any more.
    pub fn download_data(&self, digest: Digest, out: &mut dyn Write) -> Result<()> {
        self.get_into(&format!("/v1/data/{digest}"), out)
    }

    /// Lists the live nodes that have a published file or folder.
    pub fn holders(&self, digest: Digest) -> Result<Vec<HolderInfo>> {
        self.get(&format!("/v1/data/{digest}/holders"))
    }

    /// Makes every other node of the site fetch a published file or folder.
    pub fn push(&self, digest: Digest) -> Result<Vec<Pushed>> {
        self.post(&format!("/v1/data/{digest}/push"), &())
    }

    /// Gets an address from which any FTP client can download a published file.
    pub fn export_ftp_url(&self, digest: Digest, export: &Export) -> Result<ExportedUrl> {
        self.post(&format!("/v1/data/{digest}/ftp-url"), export)
    }

    /// Gets a torrent with which any BitTorrent client can download a published file.
    pub fn export_torrent(&self, digest: Digest, export: &Export) -> Result<Vec<u8>> {
        let mut torrent = Vec::new();
        self.post_into(&format!("/v1/data/{digest}/torrent"), export, &mut torrent)?;
        Ok(torrent)
    }
}

/// The proxies that this process's variables name, in lower or upper case.
fn own_proxies() -> Option<Proxies> {
    let variable = |name: &str| {
        let value_of = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        value_of(name).or_else(|| value_of(&name.to_uppercase()))
    };
    let proxies = Proxies {
        http: variable("http_proxy").or_else(|| variable("all_proxy")),
        https: variable("https_proxy").or_else(|| variable("all_proxy")),
        no_proxy: variable("no_proxy"),
    };
    (proxies != Proxies::default()).then_some(proxies)
}
