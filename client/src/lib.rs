//! The types of a troc node's HTTP API, and a client of it.
//!
//! This crate offers nothing to other programs yet. Troc's command line and dashboard use its hidden module,
//! which may change in any release.

#[doc(hidden)]
pub mod internal;
