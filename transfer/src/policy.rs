//! The `[transfer]` settings, and how a file is offered under them.

use serde::{Deserialize, Serialize};
use troc_model::units::{Size, Span};

/// How an owner offers files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShareMode {
    /// By size and sharing.
    Heuristic,
    /// By FTP alone.
    Ftp,
    /// By BitTorrent alone.
    Bittorrent,
    /// By both.
    Both,
}

/// Which of the offers a receiver takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Prefer {
    /// A swarm where there are several receivers or holders, and otherwise FTP.
    Fastest,
    /// FTP.
    Ftp,
    /// BitTorrent.
    Bittorrent,
}

/// The protocols by which one file may be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Offer {
    /// FTP alone.
    Ftp,
    /// BitTorrent alone.
    Bittorrent,
    /// Either.
    Both,
}

impl std::fmt::Display for Offer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Ftp => "FTP",
            Self::Bittorrent => "BitTorrent",
            Self::Both => "FTP and BitTorrent",
        })
    }
}

/// The `[transfer]` settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// How this node offers files.
    pub share: ShareMode,
    /// Which offer this node takes.
    pub prefer: Prefer,
    /// Under this size, the heuristic offers FTP alone.
    pub small: Size,
    /// Over this size, it offers both.
    pub large: Size,
    /// In between, it offers both if so many tasks use the file.
    pub min_sharing: u64,
    /// Whether FTP may come from other nodes than the origin, and whether a crowd swarms without being asked to.
    pub relay: bool,
    /// Turns off plain FTP, and the plain BitTorrent of exports and released nodes.
    pub require_encryption: bool,
    /// How long a transfer may make no progress.
    pub stall_timeout: Span,
    /// Bytes a second that this node sends, or 0 for no limit.
    pub max_upload_rate: Size,
    /// Bytes a second that this node receives, or 0 for no limit.
    pub max_download_rate: Size,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            share: ShareMode::Heuristic,
            prefer: Prefer::Fastest,
            small: Size::mib(20),
            large: Size::mib(50),
            min_sharing: 10,
            relay: true,
            require_encryption: false,
            stall_timeout: Span::secs(20),
            max_upload_rate: Size(0),
            max_download_rate: Size(0),
        }
    }
}

impl Policy {
    /// Finds settings that contradict each other or cannot work, and gives the key to blame.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        // BitTorrent's limiter cannot pass a 16 KiB block at a rate below its size.
        let too_low = |rate: Size| (1..32 << 10).contains(&rate.0);
        let low = || "it must be at least 32KiB (a second), or 0 for no limit".to_string();
        if self.small > self.large {
            Err(("small", format!("it is above transfer.large ({})", self.large.exact())))
        } else if self.stall_timeout < Span::secs(1) {
            Err(("stall_timeout", "it must be at least 1s".into()))
        } else if too_low(self.max_upload_rate) {
            Err(("max_upload_rate", low()))
        } else if too_low(self.max_download_rate) {
            Err(("max_download_rate", low()))
        } else {
            Ok(())
        }
    }

    /// How a file of this size, used by so many tasks, is offered, and why.
    pub fn offer(&self, size: u64, sharing: u64) -> (Offer, String) {
        let Self { small, large, min_sharing, .. } = *self;
        let forced = |offer| (offer, "transfer.share says so".to_string());
        match self.share {
            ShareMode::Ftp => forced(Offer::Ftp),
            ShareMode::Bittorrent => forced(Offer::Bittorrent),
            ShareMode::Both => forced(Offer::Both),
            ShareMode::Heuristic if size < small.0 => {
                (Offer::Ftp, format!("under transfer.small ({})", small.exact()))
            }
            ShareMode::Heuristic if size > large.0 => {
                (Offer::Both, format!("over transfer.large ({})", large.exact()))
            }
            ShareMode::Heuristic if sharing >= min_sharing => {
                (Offer::Both, format!("used by at least transfer.min_sharing ({min_sharing}) tasks"))
            }
            ShareMode::Heuristic => {
                (Offer::Ftp, format!("used by fewer than transfer.min_sharing ({min_sharing}) tasks"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heuristic_goes_by_size_and_then_by_sharing() {
        const MIB: u64 = 1 << 20;
        for (size, sharing, offer) in [
            (20 * MIB - 1, 1000, Offer::Ftp),
            (20 * MIB, 10, Offer::Both),
            (30 * MIB, 9, Offer::Ftp),
            (50 * MIB, 9, Offer::Ftp),
            (50 * MIB + 1, 1, Offer::Both),
        ] {
            assert_eq!(Policy::default().offer(size, sharing).0, offer, "{size} bytes, {sharing} tasks");
        }
        assert_eq!(Policy { share: ShareMode::Both, ..Policy::default() }.offer(1, 1).0, Offer::Both);
        assert_eq!(
            Policy { require_encryption: true, ..Policy::default() }.offer(99 * MIB, 99).0,
            Offer::Both
        );
    }
}
