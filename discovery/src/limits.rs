//! What a stranger may cost this node: a member with which it shares only public grids.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use troc_model::NodeId;
use troc_model::units::Size;

use crate::Discovery;
use crate::handle::Shared;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// The `[public]` settings, which hold for each stranger's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Messages and new streams a second. More must wait.
    pub max_messages: u32,
    /// Bytes an hour, both ways together. More are refused.
    pub max_bytes: Size,
    /// Slots at once.
    pub max_slots: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_messages: 2000, max_bytes: Size::mib(20 << 10), max_slots: 64 }
    }
}

impl Limits {
    /// Finds a setting that cannot work, and gives its key.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if self.max_messages < 10 {
            Err(("max_messages", "it must be at least 10, or leases would lapse".into()))
        } else if self.max_bytes < Size::mib(1) {
            Err(("max_bytes", "it must be at least 1MiB, as messages count too".into()))
        } else {
            Ok(())
        }
    }
}

/// When all that was used will have been earned back.
#[derive(Default)]
pub(crate) struct Allowance(Option<Instant>);

impl Allowance {
    /// When that would be, after using this share of what a period gives.
    fn after(&self, share: f64, period: Duration, now: Instant) -> Instant {
        self.0.map_or(now, |earned| earned.max(now)) + period.mul_f64(share.min(2.0))
    }
}

impl Discovery {
    /// Changes the limits.
    pub fn set_limits(&self, limits: Limits) {
        self.0.book.lock().limits = limits;
    }

    /// Counts bytes that are to move to or from a member, unless it is a stranger that may have no more.
    pub fn spend(&self, node: NodeId, bytes: u64) -> io::Result<()> {
        self.0.spend(node, bytes)
    }
}

impl Shared {
    pub(crate) fn spend(&self, node: NodeId, bytes: u64) -> io::Result<()> {
        let (mut book, now) = (self.book.lock(), Instant::now());
        let limit = book.limits.max_bytes;
        if book.member(node).is_some_and(|member| member.is_stranger) {
            let allowance = &mut book.page(node).bytes;
            let earned = allowance.after(bytes as f64 / limit.0 as f64, HOUR, now);
            if earned > now + HOUR {
                let bytes = Size(bytes);
                return Err(io::Error::other(format!(
                    "{bytes} more is past what {} allows a stranger in an hour ({limit}); raise public.max_bytes there",
                    self.name
                )));
            }
            allowance.0 = Some(earned);
        }
        Ok(())
    }

    /// Waits until a member may be heard again.
    pub(crate) async fn pace(&self, node: NodeId) {
        let earned = {
            let mut book = self.book.lock();
            if !book.member(node).is_some_and(|member| member.is_stranger) {
                return;
            }
            let share = 1.0 / f64::from(book.limits.max_messages);
            let allowance = &mut book.page(node).messages;
            *allowance.0.insert(allowance.after(share, SECOND, Instant::now()))
        };
        if let Some(wait) = earned.checked_duration_since(Instant::now() + SECOND) {
            tokio::time::sleep(wait).await;
        }
    }
}
