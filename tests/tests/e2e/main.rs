//! The real binary, used as people use it. Every node listens on loopback, or in a network namespace
//! with no route out.
#![cfg(test)]

mod api;
mod borrowed;
mod cache;
mod client;
mod dashboard;
mod data;
mod disks;
mod downloads;
mod examples;
mod favours;
mod files;
mod grid;
mod harness;
mod homes;
mod imitated_machines;
mod inheritance;
mod input_options;
mod job_files;
mod jobs;
mod links;
mod logs;
mod manual;
mod nat;
mod openapi;
mod other_programs;
mod owners;
mod pools;
mod public;
mod recovery;
mod refusals;
mod released_home;
mod restarts;
mod results_folder;
mod sandbox;
mod scheduling;
mod service;
mod several_grids;
mod signals;
mod slurm;
mod sweeps;
mod terminal;
mod transfers;
mod tree;
mod twins;
