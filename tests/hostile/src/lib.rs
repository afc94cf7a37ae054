//! Hostile input for the tests of decoders. A test binary that uses this counts its allocations.

mod input;
mod siege;

pub use input::{mutate, samples};
pub use siege::{besiege, besiege_type, peak_bytes};
