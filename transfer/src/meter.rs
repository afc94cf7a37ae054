//! Counting bytes, and holding them to a rate.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::BufMut;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;

/// The most bytes that move at once.
pub(crate) const MAX_STEP_BYTES: usize = 256 << 10;

/// How bytes move between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// FTPS.
    Ftp,
    /// BitTorrent.
    Bittorrent,
    /// A libp2p stream.
    Stream,
}

/// The bytes of blobs that one protocol has moved since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// To other nodes.
    pub sent: u64,
    /// From other nodes.
    pub received: u64,
}

/// A node's transfer counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counters {
    /// By FTP.
    pub ftp: Traffic,
    /// By BitTorrent.
    pub bittorrent: Traffic,
    /// By libp2p streams.
    pub stream: Traffic,
    /// How many downloads and pieces were thrown away because they did not match their digest.
    pub rejected: u64,
}

/// One direction of a node's traffic.
#[derive(Default)]
pub(crate) struct Flow {
    bytes: [AtomicU64; 3],
    bytes_per_second: AtomicU64,
    /// When the bytes counted so far will have been paid for.
    free_at: Mutex<Option<Instant>>,
}

impl Flow {
    pub(crate) fn set_limit(&self, bytes_per_second: u64) {
        self.bytes_per_second.store(bytes_per_second, Relaxed);
        *self.free_at.lock() = None;
    }

    /// How much to move at once, so that a limited transfer still shows steady progress.
    pub(crate) fn step_bytes(&self) -> usize {
        match self.bytes_per_second.load(Relaxed) {
            0 => MAX_STEP_BYTES,
            limit => (limit / 20).clamp(1, MAX_STEP_BYTES as u64) as usize,
        }
    }

    /// Counts bytes of a blob, at their size before any compression.
    pub(crate) fn count(&self, protocol: Protocol, bytes: usize) {
        self.bytes[protocol as usize].fetch_add(bytes as u64, Relaxed);
    }

    /// Charges bytes on the wire to the limit, and gives the time before which no more should move.
    pub(crate) fn charge(&self, bytes: usize) -> Option<Instant> {
        // Timers fire late, and this lets a transfer make up for it.
        const SLACK: Duration = Duration::from_millis(20);
        let limit = Some(self.bytes_per_second.load(Relaxed)).filter(|&limit| limit > 0)?;
        let (mut free_at, earliest) = (self.free_at.lock(), Instant::now() - SLACK);
        let start = free_at.map_or(earliest, |free_at| free_at.max(earliest));
        Some(*free_at.insert(start + Duration::from_secs_f64(bytes as f64 / limit as f64)))
    }

    /// Charges bytes on the wire, and waits as long as the limit demands.
    pub(crate) async fn wait_for_limit(&self, bytes: usize) {
        if let Some(free_at) = self.charge(bytes) {
            tokio::time::sleep_until(free_at).await;
        }
    }

    /// Appends exactly `len` bytes from a connection to a buffer, at the permitted rate. It calls `on_progress`
    /// after each read.
    pub(crate) async fn read(
        &self,
        from: &mut (impl AsyncRead + Unpin),
        mut len: usize,
        into: &mut Vec<u8>,
        patience: Duration,
        on_progress: impl Fn(),
    ) -> std::io::Result<()> {
        into.reserve_exact(len);
        while len > 0 {
            let mut room = (&mut *into).limit(len.min(self.step_bytes()));
            let bytes = unless_stalled(patience, from.read_buf(&mut room)).await?;
            if bytes == 0 {
                return Err(std::io::Error::other("the source stopped early"));
            }
            len -= bytes;
            on_progress();
            self.wait_for_limit(bytes).await;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) up: Flow,
    pub(crate) down: Flow,
    pub(crate) rejected: AtomicU64,
}

impl Meter {
    pub(crate) fn counters(&self) -> Counters {
        let traffic = |protocol: Protocol| Traffic {
            sent: self.up.bytes[protocol as usize].load(Relaxed),
            received: self.down.bytes[protocol as usize].load(Relaxed),
        };
        Counters {
            ftp: traffic(Protocol::Ftp),
            bittorrent: traffic(Protocol::Bittorrent),
            stream: traffic(Protocol::Stream),
            rejected: self.rejected.load(Relaxed),
        }
    }
}

/// Fails a step of a transfer that makes no progress.
pub(crate) async fn unless_stalled<T>(
    limit: Duration,
    step: impl Future<Output = std::io::Result<T>>,
) -> std::io::Result<T> {
    let stalled = || std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no progress for {limit:?}"));
    tokio::time::timeout(limit, step).await.unwrap_or_else(|_| Err(stalled()))
}
