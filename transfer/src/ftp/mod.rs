//! FTPS between nodes: read-only, passive, binary, with no listing.

mod client;
mod logins;
mod passive;
mod server;
mod session;

pub(crate) use client::{Pool, connect_data};
pub(crate) use server::Server;

use serde::{Deserialize, Serialize};
use troc_model::Digest;

/// A node that adds this to a file's name gets the file as [blocks](crate::blocks), which may be compressed.
const BLOCKS_SUFFIX: &str = ".blocks";

/// How to fetch a blob. It travels over an authenticated stream, which is what pins the certificate.
#[derive(Serialize, Deserialize)]
pub(crate) struct Login {
    port: u16,
    user: String,
    password: String,
    certificate: Digest,
}
