//! The blobs that users have uploaded, and that no job or publication has taken yet.
//!
//! They outlast the connection that brought them, so a client may upload over one connection and submit over another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use troc_cache::{Hold, Store};
use troc_model::BlobRef;

const KEEP_TIME: Duration = Duration::from_secs(15 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// When a blob was uploaded, and what keeps it in the cache.
type Upload = (Instant, Hold);

#[derive(Clone)]
pub(crate) struct Uploads {
    by_user: Arc<Mutex<HashMap<String, HashMap<BlobRef, Upload>>>>,
    store: Store,
}

impl Uploads {
    pub(crate) fn new(store: Store) -> Self {
        Self { by_user: Arc::default(), store }
    }

    pub(crate) fn add(&self, user: &str, blobs: impl IntoIterator<Item = BlobRef>) {
        let new =
            Vec::from_iter(blobs.into_iter().map(|blob| (blob, (Instant::now(), self.store.hold([blob])))));
        self.by_user.lock().entry(user.into()).or_default().extend(new);
    }

    pub(crate) fn contains(&self, user: &str, blob: BlobRef) -> bool {
        self.by_user.lock().get(user).is_some_and(|uploads| uploads.contains_key(&blob))
    }

    /// Stops keeping blobs that something else keeps now.
    pub(crate) fn remove(&self, user: &str, blobs: impl IntoIterator<Item = BlobRef>) {
        if let Some(uploads) = self.by_user.lock().get_mut(user) {
            blobs.into_iter().for_each(|blob| drop(uploads.remove(&blob)));
        }
    }

    pub(crate) fn drop_older_than(&self, age: Duration) {
        self.by_user.lock().retain(|_, uploads| {
            uploads.retain(|_, (uploaded_at, _)| uploaded_at.elapsed() < age);
            !uploads.is_empty()
        });
    }

    pub(crate) async fn keep_dropping_old(self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.drop_older_than(KEEP_TIME);
        }
    }
}
