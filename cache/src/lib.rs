//! The blob store of a node.
//!
//! [`Levels`] decides what stays and does no IO. [`Store`] keeps the files. [`TreeBuilder`] turns
//! folders into blobs, and [`Restorer`] turns them back. A [`Loan`] spares a large file the copy.

mod arrival;
mod bundle;
mod checks;
mod chores;
mod copy_room;
mod disk;
mod files;
mod guards;
#[doc(hidden)]
pub mod internal;
mod known_blobs;
mod levels;
mod loans;
mod mapped_files;
mod memo;
mod moving_sink;
mod reserving;
mod restore;
mod snapshot;
mod space;
mod store;
mod turns;
mod unpacked;
mod writer;

pub use arrival::{ArrivalError, BlobReader, Incoming};
pub use guards::{Hold, Pins};
pub use levels::{Level, Levels, Limits, Listing, Refusal, Usage};
pub use loans::Loan;
pub use restore::{Restorer, Source};
pub use snapshot::{PathError, Sink, TreeBuilder, snapshot};
pub use store::Store;
pub use writer::{BlobWriter, HoldingSink};
