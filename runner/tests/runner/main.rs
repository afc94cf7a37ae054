//! Real tasks in real folders.
#![cfg(test)]

mod bench;
mod namespaces;
mod paths;
mod processes;
