//! Fixed-size identifiers. People see them in hex; the binary codec sees their bytes.

use serde::{Deserialize, Serialize};

/// Text that is not an id of the expected kind.
#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not {kind}: expected {digits} hexadecimal digits")]
pub struct ParseIdError {
    pub(crate) text: String,
    pub(crate) kind: &'static str,
    pub(crate) digits: usize,
}

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident, $len:literal, $kind:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);

        /// A precision, as in `{:.8}`, shortens it.
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&data_encoding::HEXLOWER.encode(&self.0))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{self:.12}")
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::ids::ParseIdError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok();
                bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| {
                    $crate::ids::ParseIdError { text: text.into(), kind: $kind, digits: 2 * $len }
                })
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    serde::Serialize::serialize(&self.0, serializer)
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    let text: String = serde::Deserialize::deserialize(deserializer)?;
                    text.parse().map_err(serde::de::Error::custom)
                } else {
                    serde::Deserialize::deserialize(deserializer).map(Self)
                }
            }
        }
    };
}
pub(crate) use hex_id;

hex_id!(
    /// A node's Ed25519 public key.
    NodeId, 32, "a node id"
);
hex_id!(
    /// A site's Ed25519 public key.
    SiteId, 32, "a site id"
);
hex_id!(
    /// The hash of a grid's charter.
    GridId, 32, "a grid id"
);
hex_id!(
    /// Names a job. Its owner picks it at random.
    JobId, 6, "a job id"
);

/// Who may have a blob from the node that holds it. Knowing a digest grants nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// Every node of the holder's own site.
    Site,
    /// Every member of a grid.
    Grid(GridId),
    /// The nodes that run a job of this site which uses the blob.
    Jobs(SiteId),
}
