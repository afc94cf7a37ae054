//! Real data managers on the loopback interface, joined by pipes in place of libp2p.
#![cfg(test)]

mod access;
mod crowds;
mod data;
mod faults;
mod flaky_ftp;
mod flaky_http;
mod ftp_server;
mod grid;
mod node;
mod remote;
mod staging;
mod swarms;
