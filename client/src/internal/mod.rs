//! What troc's own crates use. It may change in any release.

pub mod api;
mod error;

pub use self::error::{Error, Result};
