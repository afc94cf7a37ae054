//! What users may do with the cache: store blobs, list them, check them and free their room.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use axum::body::Bytes;
use troc_cache::internal::is_unpacked_tree;
use troc_cache::{Hold, HoldingSink, Listing, Sink, Store};
use troc_client::internal::api::{
    BlobsQuery, CacheLevels, CacheUsage, CachedBlob, FileName, Level, Limit, Tally, Verified,
};
use troc_model::{BlobRef, Content, Digest};

use super::unclaimed;
use crate::blocking::blocking;
use crate::failure::{refused, unknown};
use crate::home::Home;

const DEFAULT_PAGE_SIZE: u32 = 1000;

#[derive(Clone)]
pub(crate) struct Cache {
    store: Store,
}

impl Cache {
    pub(crate) fn new(store: Store) -> Self {
        Self { store }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Reads a whole blob, once it has passed its check.
    pub(crate) async fn read(&self, blob: BlobRef) -> Result<Box<dyn Read + Send>> {
        let store = self.store.clone();
        blocking(move || Ok(store.read(&Content::Blob(blob), 0)?)).await
    }

    /// Stores a blob, which stays for as long as the hold.
    pub(crate) async fn put(&self, bytes: impl Read + Send + 'static) -> Result<(BlobRef, Hold)> {
        let store = self.store.clone();
        blocking(move || {
            let mut hold = store.hold([]);
            let blob = HoldingSink(&mut hold).put(bytes).context("cannot write to the cache")?;
            Ok((blob, hold))
        })
        .await
    }

    /// Stores several blobs, which stay for as long as the hold.
    pub(crate) async fn put_all(&self, contents: Vec<Bytes>) -> Result<(Vec<BlobRef>, Hold)> {
        let store = self.store.clone();
        blocking(move || {
            let blobs: Vec<BlobRef> = contents.iter().map(|bytes| BlobRef::of(bytes)).collect();
            let mut hold = store.hold(blobs.iter().copied());
            for (&blob, bytes) in blobs.iter().zip(contents) {
                if store.open_blob(blob).is_err() {
                    let mut writer = store.writer()?;
                    writer
                        .write_all(&bytes)
                        .and_then(|()| writer.finish(&mut hold))
                        .context("cannot write to the cache")?;
                }
            }
            Ok((blobs, hold))
        })
        .await
    }

    /// Holds each of `blobs` that the cache has undamaged.
    pub(crate) async fn hold_intact(&self, blobs: BTreeSet<BlobRef>) -> Result<Hold> {
        let store = self.store.clone();
        blocking(move || {
            // No blob may be evicted between its check and its hold.
            let all = store.hold(blobs);
            Ok(store.hold(all.blobs().iter().copied().filter(|&blob| store.open_blob(blob).is_ok())))
        })
        .await
    }

    pub(crate) fn find(&self, digest: Digest) -> Result<BlobRef> {
        self.store.levels(|levels| levels.find(digest)).ok_or_else(|| not_cached(digest))
    }

    pub(crate) fn list(&self, query: BlobsQuery) -> Vec<CachedBlob> {
        let is_wanted = |blob: &CachedBlob| query.level.is_none_or(|level| level == blob.level);
        let limit = Limit::or(query.limit, DEFAULT_PAGE_SIZE);
        let mut listed: Vec<CachedBlob> = self.store.levels(|levels| {
            levels.list_after(query.after).map(describe).filter(is_wanted).take(limit).collect()
        });
        for entry in &mut listed {
            entry.unpacked =
                is_unpacked_tree(&self.store, BlobRef { digest: entry.digest, size: entry.size });
        }
        listed
    }

    pub(crate) fn usage(&self) -> CacheUsage {
        self.store.levels(|levels| {
            let tally = |level| {
                let (blobs, bytes) = levels.tally(level);
                Tally { blobs, bytes }
            };
            let usage = levels.usage();
            CacheUsage {
                owned_bytes: usage.owned,
                copied_bytes: usage.copies,
                pinned_bytes: usage.pinned,
                max_bytes: levels.limits().max_bytes,
                levels: CacheLevels {
                    known: tally(troc_cache::Level::Known),
                    supplying: tally(troc_cache::Level::Supplying),
                    working: tally(troc_cache::Level::Working),
                },
            }
        })
    }

    /// The size of all blobs, whether they are owned or copies.
    pub(crate) fn used_bytes(&self) -> u64 {
        let usage = self.store.levels(|levels| levels.usage());
        usage.owned + usage.copies
    }

    /// Reads every blob, and drops the damaged blobs.
    pub(crate) async fn verify(&self) -> Result<Verified> {
        let store = self.store.clone();
        blocking(move || {
            let blobs: Vec<BlobRef> =
                store.levels(|levels| levels.list().map(|listing| listing.blob).collect());
            let mut damaged = Vec::new();
            for &blob in &blobs {
                if !store.verify(blob) {
                    damaged.push(blob.digest);
                }
            }
            Ok(Verified { checked: blobs.len() as u64, damaged })
        })
        .await
    }

    /// Gives up the blobs that are kept because the journal may have lost them.
    pub(crate) async fn drop_unclaimed(&self, home: Home) -> Result<()> {
        let store = self.store.clone();
        blocking(move || unclaimed::release(&home, &store)).await?;
        troc_cache::internal::until_deleted(&self.store).await;
        Ok(())
    }

    /// Gives the number of bytes freed.
    pub(crate) async fn drop_interrupted_downloads(&self) -> Result<u64> {
        let store = self.store.clone();
        blocking(move || Ok(store.trim_partials(0)?)).await
    }

    /// Drops every copy that may be evicted, and gives the number of bytes freed.
    pub(crate) async fn drop_copies(&self) -> Result<u64> {
        let store = self.store.clone();
        blocking(move || Ok(store.clear().iter().map(|blob| blob.size).sum())).await
    }
}

fn describe(listing: Listing) -> CachedBlob {
    let level = match listing.level {
        troc_cache::Level::Known => Level::Known,
        troc_cache::Level::Supplying => Level::Supplying,
        troc_cache::Level::Working => Level::Working,
    };
    CachedBlob {
        digest: listing.blob.digest,
        size: listing.blob.size,
        level,
        owned: listing.owned,
        unpacked: false,
        name: FileName::default(),
    }
}

/// Holds blobs that a client says it has uploaded, and makes them durable. This blocks.
pub(crate) fn hold_uploaded(store: &Store, blobs: impl IntoIterator<Item = BlobRef>) -> Result<Hold> {
    let hold = store.hold(blobs);
    for &blob in hold.blobs() {
        if !store.levels(|levels| levels.contains(blob)) {
            return Err(not_uploaded(blob));
        }
    }
    store.flush(hold.blobs()).context("cannot write to the cache")?;
    Ok(hold)
}

pub(crate) fn not_cached(digest: Digest) -> anyhow::Error {
    unknown(format!("blob {digest} is not in the cache"))
}

pub(crate) fn not_uploaded(blob: BlobRef) -> anyhow::Error {
    refused(format!("blob {} was not uploaded, or too long ago", blob.digest))
}
