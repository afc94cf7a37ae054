//! The FTP server's sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use troc_cache::BlobReader;
use troc_model::{BlobRef, NodeId};

use super::Login;
use super::logins::{Client, Logins};
use super::passive::PassivePorts;
use super::session::Session;
use crate::Ports;
use crate::manager::Inner;
use crate::ports::next_connection;
use crate::tls::Certified;
use crate::torrent::{EXPORT_TIME, random_hex};

const MAX_SESSIONS: usize = 512;
const GRANT_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Server {
    pub(crate) logins: Logins,
    pub(super) tls: Certified,
    listening: Mutex<Option<(u16, JoinHandle<()>)>>,
}

impl Server {
    pub(crate) fn new(tls: Certified) -> Self {
        Self { logins: Logins::default(), tls, listening: Mutex::default() }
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
        let password = self.logins.grant(&user, Client::Node, blob, reader, GRANT_TIME)?;
        Ok(Some(Login { port, user, password, certificate: self.tls.certificate }))
    }

    pub(crate) fn export(&self, blob: BlobRef, reader: BlobReader, ip: IpAddr) -> io::Result<String> {
        let (user, address) = (format!("export-{:.8}", random_hex()), SocketAddr::new(ip, self.port()?));
        let password =
            self.logins.grant(&user, Client::Outsider { server_ip: ip }, blob, reader, EXPORT_TIME)?;
        Ok(format!("ftp://{user}:{password}@{address}/{}", blob.digest))
    }
}

async fn accept(inner: Arc<Inner>, listener: TcpListener, passive: RangeInclusive<u16>) {
    let sessions = Arc::new(Semaphore::new(MAX_SESSIONS));
    let ports = Arc::new(PassivePorts::new(passive));
    loop {
        let stream = next_connection(&listener, "FTP").await;
        let Ok(permit) = sessions.clone().try_acquire_owned() else { continue };
        let session = Session::new(inner.clone(), ports.clone(), stream);
        tokio::spawn(async move {
            if let Err(error) = async { session?.serve().await }.await {
                tracing::debug!(%error, "an FTP session failed");
            }
            drop(permit);
        });
    }
}
