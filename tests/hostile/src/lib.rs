//! What the tests of encodings share: hostile input for decoders, and golden bytes.
//!
//! A test binary that uses this crate counts its allocations.

mod fuzz;
pub mod golden;
mod input;

pub use fuzz::{fuzz_decoder, fuzz_type, peak_bytes};
pub use input::{mutate, samples};
