//! A group of a sweep whose values travel as a blob, and not inside the job's description.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BlobRef;
use crate::list::List;

/// The values of one group of a sweep. That group is empty in the sweep itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongList {
    /// The index of the group, from 0.
    pub group: usize,
    /// The values, each followed by a line feed.
    pub blob: BlobRef,
    /// The same values. Whoever reads a description must load them before making a plan.
    #[serde(skip)]
    pub values: Option<Arc<List>>,
}

impl LongList {
    /// A shorter list goes into its job's description.
    pub const LEAST_VALUES: u64 = 1 << 16;

    /// Makes the group with this index of some values.
    pub fn new(group: usize, values: List) -> Self {
        Self { group, blob: BlobRef::of(values.as_bytes()), values: Some(Arc::new(values)) }
    }
}

/// A list's values, for a reader such as an upload that must own what it reads.
pub struct ListBytes(pub Arc<List>);

impl AsRef<[u8]> for ListBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
