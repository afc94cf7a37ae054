//! The FTP server's sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use libunftp::ServerBuilder;
use libunftp::options::{Binder, FtpsRequired};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use troc_cache::BlobReader;
use troc_model::{BlobRef, Digest, NodeId};

use super::backend::Backend;
use super::logins::Logins;
use super::{Login, tls};
use crate::Ports;
use crate::manager::Inner;
use crate::torrent::{EXPORT_TIME, random_hex};

const MAX_SESSIONS: usize = 512;
const GRANT_TIME: Duration = Duration::from_secs(30);
/// Longer than clients keep an idle connection.
const IDLE_SECONDS: u64 = 60;

pub(crate) struct Server {
    pub(crate) logins: Logins,
    tls: Arc<rustls::ServerConfig>,
    certificate: Digest,
    listening: Mutex<Option<(u16, JoinHandle<()>)>>,
}

impl Server {
    pub(crate) fn new() -> io::Result<Self> {
        let (tls, certificate) = tls::server_config()?;
        Ok(Self { logins: Logins::default(), tls, certificate, listening: Mutex::default() })
    }

    pub(crate) fn listen(inner: &Arc<Inner>, ports: Ports) -> io::Result<()> {
        let _context = inner.runtime.enter();
        let port = ports.ftp.local_addr()?.port();
        ports.ftp.set_nonblocking(true)?;
        let accepting = tokio::spawn(accept(inner.clone(), TcpListener::from_std(ports.ftp)?, ports.passive));
        *inner.ftp_server.listening.lock() = Some((port, accepting));
        Ok(())
    }

    pub(crate) async fn stop(&self) {
        self.logins.clear();
        let listening = self.listening.lock().take();
        if let Some((_, accepting)) = listening {
            accepting.abort();
            _ = accepting.await;
        }
    }

    fn port(&self) -> io::Result<u16> {
        self.listening
            .lock()
            .as_ref()
            .map(|(port, _)| *port)
            .ok_or_else(|| io::Error::other("FTP is not listening"))
    }

    /// Lets a node fetch a blob once, soon, if the server is listening.
    pub(crate) fn admit(&self, node: NodeId, blob: BlobRef, reader: BlobReader) -> io::Result<Option<Login>> {
        let Ok(port) = self.port() else { return Ok(None) };
        let user = node.to_string();
        let password = self.logins.grant(&user, true, blob, reader, GRANT_TIME)?;
        Ok(Some(Login { port, user, password, certificate: self.certificate }))
    }

    pub(crate) fn export(&self, blob: BlobRef, reader: BlobReader, ip: IpAddr) -> io::Result<String> {
        let (user, address) = (format!("export-{:.8}", random_hex()), SocketAddr::new(ip, self.port()?));
        let password = self.logins.grant(&user, false, blob, reader, EXPORT_TIME)?;
        Ok(format!("ftp://{user}:{password}@{address}/{}", blob.digest))
    }
}

/// libunftp's own listener leaves Nagle's algorithm on, which adds 40 ms to every command.
async fn accept(inner: Arc<Inner>, listener: TcpListener, passive: RangeInclusive<u16>) {
    let sessions = Arc::new(Semaphore::new(MAX_SESSIONS));
    let binder = NextPort(Arc::default());
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an FTP connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Ok(permit) = sessions.clone().try_acquire_owned() else { continue };
        let session = session(Backend(inner.clone()), stream, binder.clone(), passive.clone());
        tokio::spawn(async move {
            if let Err(error) = session.await {
                tracing::debug!(%error, "an FTP session failed");
            }
            drop(permit);
        });
    }
}

async fn session(
    backend: Backend,
    stream: TcpStream,
    binder: NextPort,
    passive: RangeInclusive<u16>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let required =
        if backend.0.policy.read().require_encryption { FtpsRequired::All } else { FtpsRequired::None };
    let (tls, shared) = (backend.0.ftp_server.tls.clone(), Arc::new(backend.clone()));
    let server = ServerBuilder::with_user_detail_provider(Box::new(move || backend.clone()), shared.clone())
        .authenticator(shared)
        .greeting("troc")
        .ftps_manual::<&str>(tls)
        .ftps_required(required, required)
        .idle_session_timeout(IDLE_SECONDS)
        .passive_ports(passive)
        .binder(binder)
        .build();
    server.map_err(io::Error::other)?.service(stream).await.map_err(io::Error::other)
}

/// Hands out passive ports in turn, and waits for one if all are taken. A port is taken only from
/// `PASV` until the client connects, so a few serve a crowd.
#[derive(Clone, Debug)]
struct NextPort(Arc<AtomicUsize>);

#[async_trait::async_trait]
impl Binder for NextPort {
    async fn bind(&mut self, ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<TcpSocket> {
        const ROUNDS: usize = 100;
        for _ in 0..ROUNDS {
            for _ in ports.clone() {
                let port = ports.start() + (self.0.fetch_add(1, Ordering::Relaxed) % ports.len()) as u16;
                let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.set_nodelay(true)?;
                // Two sockets can bind one port, and libunftp ends the session of the one that then cannot listen.
                if socket.bind(SocketAddr::new(ip, port)).is_ok() && rustix::net::listen(&socket, 1).is_ok() {
                    return Ok(socket);
                }
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(io::ErrorKind::AddrInUse.into())
    }
}
