//! The real binary, as a user runs it.
#![cfg(test)]

mod grids;
mod measurements;
mod refusals;
mod soak;
mod terminal;
