//! One client's conversation with the FTP server.
//!
//! It has the commands that downloading takes, from RFC 959, 2428 (`EPSV`), 3659 (`SIZE` and `REST`) and
//! 4217 (TLS). There is one folder, which cannot be listed, and a blob's file name is its digest.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use troc_cache::BlobReader;
use troc_model::{BlobRef, Digest};

use super::BLOCKS_SUFFIX;
use super::logins::Client;
use super::passive::{ExpectedConnection, PassivePorts};
use crate::manager::Inner;
use crate::meter::unless_stalled;
use crate::sends::ListedSend;
use crate::serve::Upload;
use crate::{Duplex, Protocol};

/// How long a client may be silent. That is longer than nodes keep an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(60);
const MAX_LINE_BYTES: u64 = 4096;
const FEATURES: &str =
    "211-Features\r\n AUTH TLS\r\n PBSZ\r\n PROT\r\n EPSV\r\n PASV\r\n REST STREAM\r\n SIZE\r\n211 End";
const NO_SUCH_FILE: &str = "550 No such file";

pub(super) struct Session {
    inner: Arc<Inner>,
    ports: Arc<PassivePorts>,
    control: BufReader<Box<dyn Duplex>>,
    local_ip: IpAddr,
    client_ip: IpAddr,
    is_control_encrypted: bool,
    is_data_encrypted: bool,
    /// The name from the last `USER`.
    user: String,
    /// Who the user is, once the password has been accepted.
    client: Option<Client>,
    /// Where the next download starts.
    offset: u64,
    data: Option<ExpectedConnection>,
}

impl Session {
    pub(super) fn new(inner: Arc<Inner>, ports: Arc<PassivePorts>, stream: TcpStream) -> io::Result<Self> {
        // Nagle's algorithm would add 40 ms to every command.
        stream.set_nodelay(true)?;
        Ok(Self {
            inner,
            ports,
            // A socket that takes both IPv6 and IPv4 shows IPv4 addresses in the form `::ffff:192.0.2.1`.
            local_ip: stream.local_addr()?.ip().to_canonical(),
            client_ip: stream.peer_addr()?.ip().to_canonical(),
            control: BufReader::new(Box::new(stream)),
            is_control_encrypted: false,
            is_data_encrypted: false,
            user: String::new(),
            client: None,
            offset: 0,
            data: None,
        })
    }

    /// Answers commands until the client leaves.
    pub(super) async fn serve(mut self) -> io::Result<()> {
        self.reply("220 troc").await?;
        while let Some(line) = self.read_line().await? {
            let (verb, argument) = line.split_once(' ').unwrap_or((&line, ""));
            match verb.to_ascii_uppercase().as_str() {
                "QUIT" => return self.reply("221 Goodbye").await,
                "AUTH" if argument.eq_ignore_ascii_case("TLS") && !self.is_control_encrypted => {
                    self.reply("234 Start TLS").await?;
                    // What is left in the buffer came in clear, and is dropped with it.
                    self.control = BufReader::new(encrypt(&self.inner, self.control.into_inner()).await?);
                    self.is_control_encrypted = true;
                }
                verb => {
                    let reply = self.answer(verb, argument).await?;
                    self.reply(&reply).await?;
                }
            }
        }
        Ok(())
    }

    /// Gives `None` if the client has gone, or its line is too long.
    async fn read_line(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        let mut limited = (&mut self.control).take(MAX_LINE_BYTES);
        unless_stalled(IDLE_TIME, limited.read_until(b'\n', &mut line)).await?;
        let Some(line) = line.strip_suffix(b"\n") else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(line).trim_end_matches('\r').into()))
    }

    async fn reply(&mut self, reply: &str) -> io::Result<()> {
        write_now(&mut self.control, format!("{reply}\r\n").as_bytes(), IDLE_TIME).await
    }

    /// Carries out a command, and gives its final reply.
    async fn answer(&mut self, verb: &str, argument: &str) -> io::Result<String> {
        let requires_encryption = self.inner.policy.read().require_encryption;
        let reply = match (verb, argument.to_ascii_uppercase().as_str()) {
            ("NOOP", _) => "200 OK",
            ("FEAT", _) => FEATURES,
            ("SYST", _) => "215 UNIX Type: L8",
            ("PBSZ", _) if self.is_control_encrypted => "200 PBSZ=0",
            ("PROT", level @ ("C" | "P")) if self.is_control_encrypted => {
                self.is_data_encrypted = level == "P";
                "200 OK"
            }
            ("AUTH" | "PBSZ" | "PROT", _) => "504 Use AUTH TLS once, and then PROT P or PROT C",
            ("USER" | "PASS", _) if requires_encryption && !self.is_control_encrypted => {
                "534 This node requires TLS"
            }
            ("USER", _) => {
                self.user = argument.into();
                self.client = None;
                "331 Give the password"
            }
            ("PASS", _) => {
                let logins = &self.inner.ftp_server.logins;
                self.client = logins.log_in(&self.user, argument, self.is_control_encrypted);
                if self.client.is_some() { "230 Logged in" } else { "530 Wrong or expired login" }
            }
            _ if self.client.is_none() => "530 Log in first",
            ("TYPE", _) => "200 Files are always sent in binary",
            ("MODE", "S") | ("STRU", "F") | ("EPSV", "ALL") => "200 OK",
            ("PWD", _) => "257 \"/\"",
            ("CWD", "/" | ".") => "250 OK",
            ("CWD", _) => "550 No such folder",
            ("SIZE", _) => match self.find(argument, false) {
                Some((blob, _)) => return Ok(format!("213 {}", blob.size)),
                None => NO_SUCH_FILE,
            },
            ("REST", _) => match argument.parse() {
                Ok(offset) => {
                    self.offset = offset;
                    "350 OK"
                }
                Err(_) => "501 That is not an offset",
            },
            ("PASV", _) => return Ok(self.enter_passive_mode().await),
            ("EPSV", _) => return Ok(self.open_data_port(|port| format!("229 Passive (|||{port}|)")).await),
            ("RETR", _) if requires_encryption && !self.is_data_encrypted => "521 This node requires PROT P",
            ("RETR", _) => self.retrieve(argument).await?,
            ("ABOR", _) => {
                self.data = None;
                "226 No transfer is under way"
            }
            _ => "502 This server only sends files, in passive mode",
        };
        Ok(reply.into())
    }

    fn find(&self, path: &str, fetches: bool) -> Option<(BlobRef, BlobReader)> {
        let digest: Digest = path.rsplit('/').next()?.parse().ok()?;
        self.inner.ftp_server.logins.find(&self.user, digest, fetches)
    }

    /// Answers `PASV`, whose reply names an IPv4 address. Behind a forwarded port, the socket's own address
    /// is of no use to the client, so the reply names the address of the export.
    async fn enter_passive_mode(&mut self) -> String {
        let ip = match self.client {
            Some(Client::Outsider { server_ip }) => server_ip.to_canonical(),
            _ => self.local_ip,
        };
        let IpAddr::V4(ip) = ip else { return "502 PASV cannot name an IPv6 address; use EPSV".into() };
        let host = ip.to_string().replace('.', ",");
        self.open_data_port(|port| format!("227 Passive ({host},{},{})", port / 256, port % 256)).await
    }

    async fn open_data_port(&mut self, reply_for_port: impl FnOnce(u16) -> String) -> String {
        self.data = None;
        match self.ports.open(self.local_ip, self.client_ip).await {
            Ok(data) => reply_for_port(self.data.insert(data).port),
            Err(_) => "425 No port is free".into(),
        }
    }

    async fn retrieve(&mut self, path: &str) -> io::Result<&'static str> {
        let offset = std::mem::take(&mut self.offset);
        let Some(data) = self.data.take() else { return Ok("425 Use PASV or EPSV first") };
        let in_blocks = path.strip_suffix(BLOCKS_SUFFIX);
        let Some((blob, reader)) = self.find(in_blocks.unwrap_or(path), true) else {
            return Ok(NO_SUCH_FILE);
        };
        self.reply("150 Sending").await?;
        // A node logs in under its id.
        let listed = self.inner.list_send(blob, offset, self.user.parse().ok(), Protocol::Ftp);
        match send_blob(
            &self.inner,
            data,
            self.is_data_encrypted,
            reader,
            offset,
            in_blocks.is_some(),
            listed,
        )
        .await
        {
            Ok(()) => Ok("226 Sent"),
            Err(error) => {
                tracing::debug!(%error, "an FTP transfer broke off");
                Ok("426 The transfer broke off")
            }
        }
    }
}

async fn send_blob(
    inner: &Inner,
    connection: ExpectedConnection,
    is_encrypted: bool,
    reader: BlobReader,
    offset: u64,
    is_in_blocks: bool,
    listed: ListedSend<'_>,
) -> io::Result<()> {
    let mut data: Box<dyn Duplex> = Box::new(connection.connected().await?);
    if is_encrypted {
        data = encrypt(inner, data).await?;
    }
    if is_in_blocks {
        inner.send_blocks(reader, offset, &mut data, listed).await?;
    } else {
        let mut upload = Upload::new(inner, reader, offset, listed);
        while let Some(bytes) = upload.next().await? {
            // The next bytes of a relayed blob may be a while, so these must not wait in a buffer.
            write_now(&mut data, &bytes, inner.stall_timeout()).await?;
        }
    }
    unless_stalled(inner.stall_timeout(), data.shutdown()).await
}

async fn encrypt(inner: &Inner, stream: Box<dyn Duplex>) -> io::Result<Box<dyn Duplex>> {
    Ok(Box::new(unless_stalled(inner.stall_timeout(), inner.ftp_server.tls.acceptor.accept(stream)).await?))
}

async fn write_now(stream: &mut impl Duplex, bytes: &[u8], patience: Duration) -> io::Result<()> {
    let write = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    unless_stalled(patience, write).await
}
