//! The real binary, used as people use it. Every node listens on 127.0.0.1.
#![cfg(test)]

mod cache;
mod data;
mod files;
mod grid;
mod harness;
mod jobs;
mod other_programs;
mod owners;
mod refusals;
mod several_grids;
mod sweeps;
mod transfers;
