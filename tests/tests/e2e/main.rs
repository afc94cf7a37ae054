//! The real binary, used as people use it. Every node listens on loopback, or in a network namespace
//! with no route out.
#![cfg(test)]

mod cache;
mod dashboard;
mod data;
mod favours;
mod files;
mod grid;
mod harness;
mod jobs;
mod nat;
mod other_programs;
mod owners;
mod public;
mod recovery;
mod refusals;
mod sandbox;
mod scheduling;
mod several_grids;
mod sweeps;
mod transfers;
