//! FTPS between nodes: read-only, passive, binary, with no listing.

mod client;
mod logins;
mod passive;
mod server;
mod session;
mod tls;

pub(crate) use client::{Pool, connect_data};
pub(crate) use server::Server;

use serde::{Deserialize, Serialize};
use troc_model::Digest;

/// How to fetch a blob. It travels over an authenticated stream, which is what pins the certificate.
#[derive(Serialize, Deserialize)]
pub(crate) struct Login {
    port: u16,
    user: String,
    password: String,
    certificate: Digest,
}
