//! The ports on which the FTP server waits for data connections.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::meter::unless_stalled;

/// How long a client has to connect to the port that it was given.
const CONNECT_TIME: Duration = Duration::from_secs(15);
/// While all ports are taken, they are tried this many times, with this pause between the rounds.
const BIND_ROUNDS: usize = 100;
const BIND_PAUSE: Duration = Duration::from_millis(20);

/// Hands out ports in turn. A port is taken only until its client connects, so a few serve a crowd.
pub(super) struct PassivePorts {
    range: RangeInclusive<u16>,
    next: AtomicUsize,
}

/// A data connection that a client is about to make, or has made. Dropping it frees the port.
pub(super) struct ExpectedConnection {
    pub(super) port: u16,
    accepting: AbortOnDropHandle<io::Result<TcpStream>>,
}

impl PassivePorts {
    pub(super) fn new(range: RangeInclusive<u16>) -> Self {
        Self { range, next: AtomicUsize::new(0) }
    }

    /// Listens on a port of `local`, for one connection from `client`.
    pub(super) async fn open(&self, local: IpAddr, client: IpAddr) -> io::Result<ExpectedConnection> {
        let listener = self.bind(local).await?;
        let port = listener.local_addr()?.port();
        let accepting = tokio::spawn(unless_stalled(CONNECT_TIME, accept_from(listener, client)));
        Ok(ExpectedConnection { port, accepting: AbortOnDropHandle::new(accepting) })
    }

    async fn bind(&self, ip: IpAddr) -> io::Result<TcpListener> {
        for _ in 0..BIND_ROUNDS {
            for _ in self.range.clone() {
                let turn = self.next.fetch_add(1, Ordering::Relaxed) % self.range.len();
                let address = SocketAddr::new(ip, self.range.start() + turn as u16);
                if let Ok(listener) = TcpListener::bind(address).await {
                    return Ok(listener);
                }
            }
            tokio::time::sleep(BIND_PAUSE).await;
        }
        Err(io::ErrorKind::AddrInUse.into())
    }
}

/// Drops connections from other machines, which would get a blob without having logged in.
async fn accept_from(listener: TcpListener, client: IpAddr) -> io::Result<TcpStream> {
    loop {
        let (stream, peer) = listener.accept().await?;
        if peer.ip() == client {
            stream.set_nodelay(true)?;
            return Ok(stream);
        }
    }
}

impl ExpectedConnection {
    pub(super) async fn connected(self) -> io::Result<TcpStream> {
        self.accepting.await?
    }
}
