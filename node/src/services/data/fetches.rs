//! Downloading the inputs that a job names by a URL.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use troc_cache::{BlobWriter, Hold, Store};
use troc_client::internal::api::{Fetch, FetchProgress, Proxies};
use troc_model::{Content, Input, RemoteUrl};
use troc_transfer::internal::{self as transfer, DownloadError, DownloadOptions};

use super::new_stamp;
use crate::blocking::blocking;
use crate::failure::refused;
use crate::services::settings::Settings;

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The downloads that are under way, each under a random key.
type InProgress = Arc<Mutex<BTreeMap<u64, FetchProgress>>>;

#[derive(Clone)]
pub(crate) struct Fetches {
    store: Store,
    settings: Settings,
    in_progress: InProgress,
}

impl Fetches {
    pub(crate) fn new(store: Store, settings: Settings) -> Self {
        Self { store, settings, in_progress: Arc::default() }
    }

    pub(crate) fn in_progress(&self) -> Vec<FetchProgress> {
        self.in_progress.lock().values().cloned().collect()
    }

    /// Downloads a file into the cache. Dropping the future abandons the download.
    pub(crate) async fn fetch(&self, request: Fetch) -> Result<(Input, Hold)> {
        let url = RemoteUrl::parse(&request.url).map_err(refused)?;
        let options = DownloadOptions {
            patience: self.settings.current().transfer.stall_timeout.0,
            first_pause: FIRST_RETRY_PAUSE,
            proxies: request.proxies.map(|Proxies { http, https, no_proxy }| transfer::Proxies {
                http,
                https,
                no_proxy,
            }),
        };
        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let fetches = self.clone();
        // A download hashes and writes as the bytes come, so it gets a thread of its own.
        blocking(move || fetches.download(&url, &options, &abandoned)).await
    }

    /// Downloads a file, and lists it as in progress meanwhile. This blocks.
    fn download(
        &self,
        url: &RemoteUrl,
        options: &DownloadOptions,
        abandoned: &CancellationToken,
    ) -> Result<(Input, Hold)> {
        let key = fastrand::u64(..);
        let new_writer = || {
            self.in_progress.lock().insert(key, FetchProgress { url: url.to_string(), received: 0 });
            Ok(ProgressWriter { in_progress: &self.in_progress, key, blob: self.store.writer()? })
        };
        let fetch = transfer::download(url, new_writer, options);
        let fetched = Handle::current().block_on(abandoned.run_until_cancelled(fetch));
        self.in_progress.lock().remove(&key);
        let writer = match fetched.context("abandoned")? {
            Err(DownloadError::Refused(reason)) => return Err(refused(reason)),
            fetched => fetched?,
        };
        let mut hold = self.store.hold([]);
        let content = Content::Blob(writer.blob.finish(&mut hold)?);
        Ok((Input::File { content, stamp: new_stamp() }, hold))
    }
}

/// Writes a blob, and counts its bytes for the node's status.
struct ProgressWriter<'a> {
    in_progress: &'a InProgress,
    key: u64,
    blob: BlobWriter,
}

impl Write for ProgressWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.blob.write(bytes)?;
        if let Some(progress) = self.in_progress.lock().get_mut(&self.key) {
            progress.received += written as u64;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.blob.flush()
    }
}
