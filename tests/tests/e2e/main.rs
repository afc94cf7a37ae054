//! The real binary, used as people use it. Every node listens on 127.0.0.1.
#![cfg(test)]

mod cache;
mod data;
mod favours;
mod files;
mod grid;
mod harness;
mod jobs;
mod other_programs;
mod owners;
mod public;
mod recovery;
mod refusals;
mod scheduling;
mod several_grids;
mod sweeps;
mod transfers;
