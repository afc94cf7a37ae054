//! The shared vocabulary of troc: ids, digests, job descriptions and sweep expansion.
//!
//! Nothing here does IO or reads a clock.

mod checkpoint;
mod classes;
pub mod codec;
mod command;
mod content;
mod digest;
mod ids;
#[doc(hidden)]
pub mod internal;
mod job;
mod list;
mod output;
mod pipeline;
mod range_set;
mod released;
mod remote;
pub mod rules;
mod schemas;
mod sweep;
mod sweep_file;
mod template;
mod text;
mod tree;
pub mod units;

pub use checkpoint::{Checkpoint, Checkpointing};
pub use classes::Classes;
pub use content::{BlobRef, Content, INLINE_BYTES, Input, Stamp};
pub use digest::{Digest, Hasher};
pub use ids::{GridId, JobId, NodeId, ParseIdError, Scope, SiteId};
pub use internal::needs::MAX_SLOTS;
pub use internal::task::TaskNumber;
pub use job::{Job, JobError, JobSpec, ListedTask, Plan};
pub use output::{Output, OutputMatcher};
pub use range_set::RangeSet;
pub use released::{Needs, Outcome, Report, Request, Task};
pub use remote::RemoteUrl;
pub use sweep::{Group, MAX_TASKS, Range, Sweep, SweepError, Table};
pub use sweep_file::{MAX_SWEEP_FILE_BYTES, SweepFileError, parse_list, parse_table, without_mark};
pub use text::Text;
pub use tree::{Entry, EntryKind, MAX_TREE_BYTES, MAX_TREE_ENTRIES, Tree, TreeError};
