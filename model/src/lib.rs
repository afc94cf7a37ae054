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
mod job;
mod needs;
mod output;
mod range_set;
mod remote;
mod request;
pub mod rules;
mod schemas;
mod sweep;
mod sweep_file;
mod task;
mod template;
mod text;
mod tree;
pub mod units;

pub use checkpoint::{Checkpoint, Checkpointing};
pub use classes::Classes;
pub use content::{BlobRef, Content, INLINE_BYTES, Input, Stamp};
pub use digest::{Digest, Hasher};
pub use ids::{GridId, JobId, NodeId, ParseIdError, Scope, SiteId};
pub use job::{Job, JobError, JobSpec, ListedTask, Plan};
pub use needs::{MAX_SLOTS, Needs};
pub use output::{Output, OutputMatcher};
pub use range_set::RangeSet;
pub use remote::RemoteUrl;
pub use request::Request;
pub use sweep::{Group, MAX_TASKS, Range, Sweep, SweepError, Table};
pub use sweep_file::{MAX_SWEEP_FILE_BYTES, SweepFileError, parse_list, parse_table, without_mark};
pub use task::{Outcome, Report, Task, TaskNumber};
pub use text::Text;
pub use tree::{Entry, EntryKind, MAX_TREE_BYTES, MAX_TREE_ENTRIES, Tree, TreeError};
