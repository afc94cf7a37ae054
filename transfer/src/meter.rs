//! Counting bytes, and holding them to a rate.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// How bytes move between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// How many downloads were thrown away because they did not match their digest.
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
        const MOST: u64 = 256 << 10;
        match self.bytes_per_second.load(Relaxed) {
            0 => MOST as usize,
            limit => (limit / 20).clamp(1, MOST) as usize,
        }
    }

    /// Counts bytes, and gives the time before which no more should move.
    pub(crate) fn count(&self, protocol: Protocol, bytes: usize) -> Option<Instant> {
        // Timers fire late, and this lets a transfer make up for it.
        const SLACK: Duration = Duration::from_millis(20);
        self.bytes[protocol as usize].fetch_add(bytes as u64, Relaxed);
        let limit = Some(self.bytes_per_second.load(Relaxed)).filter(|&limit| limit > 0)?;
        let (mut free_at, earliest) = (self.free_at.lock(), Instant::now() - SLACK);
        let start = free_at.map_or(earliest, |free_at| free_at.max(earliest));
        Some(*free_at.insert(start + Duration::from_secs_f64(bytes as f64 / limit as f64)))
    }

    /// Counts bytes, and waits as long as the limit demands.
    pub(crate) async fn pass(&self, protocol: Protocol, bytes: usize) {
        if let Some(free_at) = self.count(protocol, bytes) {
            tokio::time::sleep_until(free_at).await;
        }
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
