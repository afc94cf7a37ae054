//! The data ports, which follow a node's own port.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::net::TcpStream;

/// How many ports a node uses, its own first.
pub const PORT_COUNT: u16 = 20;

/// A data port cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} (for {purpose}): {cause}")]
pub struct PortError {
    address: SocketAddr,
    purpose: &'static str,
    cause: io::Error,
}

/// The data ports of a node, with the one for FTP already bound.
pub struct Ports {
    pub(crate) ftp: TcpListener,
    pub(crate) torrent: SocketAddr,
    /// For the tracker that exported torrents name.
    pub(crate) announce: SocketAddr,
    pub(crate) passive: RangeInclusive<u16>,
    /// For the links of swarms.
    pub(crate) swarm: SocketAddr,
}

impl Ports {
    /// Takes the ports that follow a node's. After port 0, each is a free one.
    pub fn bind(node: SocketAddr) -> Result<Self, PortError> {
        let nth = |offset: u16| {
            let port = if node.port() == 0 { 0 } else { node.port().saturating_add(offset) };
            SocketAddr::new(node.ip(), port)
        };
        let bind = |address, purpose| {
            TcpListener::bind(address).map_err(|cause| PortError { address, purpose, cause })
        };
        // BitTorrent starts on first use, but a clash is better found now.
        bind(nth(2), "BitTorrent")?;
        let ftp = bind(nth(1), "FTP")?;
        Ok(Self {
            ftp,
            torrent: nth(2),
            announce: nth(3),
            passive: nth(4).port()..=nth(PORT_COUNT - 2).port(),
            swarm: nth(PORT_COUNT - 1),
        })
    }
}

/// Waits for the next connection. An error, such as a lack of descriptors, may pass, so it only causes a pause.
pub(crate) async fn next_connection(listener: &tokio::net::TcpListener, purpose: &str) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection for {purpose}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
