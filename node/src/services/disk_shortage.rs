//! Telling whether an error was caused by a lack of disk.

use std::io::{self, ErrorKind};

use troc_cache::internal::NoDisk;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DiskShortage {
    /// Nothing was written, as the disk has no room for it.
    Foreseen(NoDisk),
    /// A write has failed, or was given up, as the disk filled meanwhile.
    WhileWriting,
}

impl DiskShortage {
    pub(super) fn behind(error: &anyhow::Error) -> Option<Self> {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        let cause =
            causes.find(|cause| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))?;
        let foreseen = cause.get_ref().and_then(|inner| inner.downcast_ref::<NoDisk>());
        Some(foreseen.map_or(Self::WhileWriting, |&lack| Self::Foreseen(lack)))
    }

    /// The room that was asked for, or zero if that is not known.
    pub(super) fn needed_bytes(self) -> u64 {
        match self {
            Self::Foreseen(lack) => lack.needed_bytes,
            Self::WhileWriting => 0,
        }
    }
}
