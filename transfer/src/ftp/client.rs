//! Fetching from other nodes, over control connections that are kept for the next blob.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::time::Duration;

use parking_lot::Mutex;
use suppaftp::tokio::{
    AsyncRustlsConnector, AsyncRustlsFtpStream, AsyncRustlsStream, AsyncTlsConnector, TransferStream,
};
use suppaftp::types::FileType;
use suppaftp::{FtpError, FtpResult, Mode};
use tokio::net::TcpStream;
use tokio::time::Instant;
use troc_model::{BlobRef, Digest};

use super::{BLOCKS_SUFFIX, Login};
use crate::meter::unless_stalled;
use crate::tls;

/// A firewall that drops packets should not cost a whole stall time-out.
const CONNECT_TIME: Duration = Duration::from_secs(3);
const IDLE_TIME: Duration = Duration::from_secs(20);
const MAX_HANDSHAKE_PAUSE: Duration = Duration::from_millis(512);
const MAX_IDLE: usize = 64;

struct Connection {
    /// The certificate of the server, which is new at each of its starts.
    server: Digest,
    control: AsyncRustlsFtpStream,
    used: Instant,
}

/// A blob that is being sent.
pub(crate) struct Retrieval {
    pub(crate) data: TransferStream<AsyncRustlsStream>,
    connection: Connection,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Connection>>);

impl Pool {
    pub(crate) async fn retrieve(
        &self,
        ip: IpAddr,
        login: Login,
        blob: BlobRef,
        offset: u64,
        is_in_blocks: bool,
        patience: Duration,
    ) -> io::Result<Retrieval> {
        let idle = {
            let mut idle = self.0.lock();
            idle.iter()
                .rposition(|idle| idle.server == login.certificate)
                .map(|position| idle.remove(position))
        };
        let suffix = if is_in_blocks { BLOCKS_SUFFIX } else { "" };
        let start = |mut connection: Connection| async move {
            connection.control.resume_transfer(offset as usize).await?;
            let data = connection.control.retr_as_stream(format!("{}{suffix}", blob.digest)).await?;
            FtpResult::Ok(Retrieval { data, connection })
        };
        let retrieve = async {
            if let Some(idle) = idle
                && let Ok(retrieval) = start(idle).await
            {
                return Ok(retrieval);
            }
            async { start(connect(ip, &login).await?).await }.await.map_err(io::Error::other)
        };
        unless_stalled(patience, retrieve).await
    }

    /// Keeps the connection, but only after a clean end: after an error, a server may keep its offset.
    pub(crate) async fn finish(&self, Retrieval { mut data, mut connection }: Retrieval) {
        let end = async {
            tokio::io::copy(&mut data, &mut tokio::io::sink()).await?;
            data.finish().await.map_err(io::Error::other)
        };
        if unless_stalled(CONNECT_TIME, end).await.is_ok() {
            connection.used = Instant::now();
            let mut idle = self.0.lock();
            if idle.len() >= MAX_IDLE {
                idle.remove(0);
            }
            idle.push(connection);
        }
    }

    pub(crate) fn drop_idle(&self) {
        self.0.lock().retain(|connection| connection.used.elapsed() < IDLE_TIME);
    }
}

pub(crate) fn connect_data(
    address: SocketAddr,
) -> Pin<Box<dyn Future<Output = FtpResult<TcpStream>> + Send + Sync>> {
    Box::pin(async move {
        let stream = unless_stalled(CONNECT_TIME, TcpStream::connect(address)).await;
        stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(FtpError::ConnectionError)
    })
}

/// Starts its handshake after a pause.
#[derive(Debug)]
struct LateConnector(Duration, AsyncRustlsConnector);

#[async_trait::async_trait]
impl AsyncTlsConnector for LateConnector {
    type Stream = AsyncRustlsStream;

    async fn connect(&self, domain: &str, stream: TcpStream) -> FtpResult<AsyncRustlsStream> {
        tokio::time::sleep(self.0).await;
        self.1.connect(domain, stream).await
    }
}

/// A node of version 0.1.0 accepts `AUTH TLS` a moment before it switches, and takes a handshake that comes
/// sooner for a bad command. So the handshake waits, and longer after each failure.
async fn connect_securely(address: SocketAddr, certificate: Digest) -> FtpResult<AsyncRustlsFtpStream> {
    let mut pause = Duration::from_millis(1);
    loop {
        let plain = AsyncRustlsFtpStream::connect_with_stream(connect_data(address).await?).await?;
        let connector = tokio_rustls::TlsConnector::from(tls::client_config(certificate));
        match plain.into_secure(LateConnector(pause, connector.into()), tls::SERVER_NAME).await {
            Err(FtpError::SecureError(_)) if pause < MAX_HANDSHAKE_PAUSE => pause *= 8,
            secured => return secured,
        }
    }
}

async fn connect(ip: IpAddr, login: &Login) -> FtpResult<Connection> {
    let secured = connect_securely((ip, login.port).into(), login.certificate).await?;
    let mut control = secured.passive_stream_builder(connect_data);
    // The answer to EPSV has no address, so a server cannot send this node to a third party.
    control.set_mode(Mode::ExtendedPassive);
    control.login(&login.user, &login.password).await?;
    control.transfer_type(FileType::Binary).await?;
    Ok(Connection { server: login.certificate, control, used: Instant::now() })
}
