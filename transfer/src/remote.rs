//! Inputs from FTP and HTTP servers outside the grid.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use reqwest::StatusCode;
use rustls_platform_verifier::ConfigVerifierExt;
use suppaftp::tokio::{AsyncRustlsConnector, AsyncRustlsFtpStream};
use suppaftp::types::FileType;
use suppaftp::{FtpError, Mode};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use troc_model::RemoteUrl;
use url::Url;

use crate::ftp::connect_data;
use crate::meter::unless_stalled;

/// The port on which FTPS starts with TLS. On any other it starts in clear and upgrades.
const IMPLICIT_FTPS_PORT: u16 = 990;

/// Downloads a whole file, or fails. No error repeats the address's login.
pub async fn fetch_url(url: &RemoteUrl, out: &mut (impl Write + Send), patience: Duration) -> io::Result<()> {
    let fetched = match url.with_login().scheme() {
        "ftp" | "ftps" => fetch_ftp(url.with_login(), out, patience).await,
        _ => fetch_http(url.with_login(), out, patience).await,
    };
    fetched.map_err(|error| io::Error::new(error.kind(), format!("cannot fetch {url}: {error}")))
}

async fn copy(mut data: impl AsyncRead + Unpin, out: &mut impl Write, patience: Duration) -> io::Result<u64> {
    let (mut buffer, mut copied) = (vec![0; 256 << 10], 0);
    loop {
        match unless_stalled(patience, data.read(&mut buffer)).await? {
            0 => return Ok(copied),
            read => {
                out.write_all(&buffer[..read])?;
                copied += read as u64;
            }
        }
    }
}

fn http_error(error: reqwest::Error) -> io::Error {
    io::Error::other(format!("{:#}", anyhow::Error::from(error.without_url())))
}

async fn fetch_http(url: &Url, out: &mut impl Write, patience: Duration) -> io::Result<()> {
    let client = reqwest::Client::builder()
        .user_agent(concat!("troc/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(http_error)?;
    let request = async { client.get(url.clone()).send().await.map_err(http_error) };
    let response = unless_stalled(patience, request).await?;
    // The body of any other answer, such as a redirection that leads nowhere, is not the file.
    if !matches!(response.status(), StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION) {
        return Err(io::Error::other(format!("the server answered {}", response.status())));
    }
    // hyper fails a body that ends before its announced length or last chunk.
    let body = response.bytes_stream().map_err(http_error);
    copy(tokio_util::io::StreamReader::new(body), out, patience).await.map(drop)
}

fn decoded(part: &str) -> io::Result<String> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) if !text.contains(char::is_control) => Ok(text.into()),
        // A line end would start another command.
        _ => Err(io::Error::other("it holds a control character, or is not UTF-8")),
    }
}

fn ftp_error(error: FtpError) -> io::Error {
    io::Error::other(error.to_string().trim().replace(char::is_control, " "))
}

async fn connect_ftp(url: &Url) -> io::Result<AsyncRustlsFtpStream> {
    let is_secure = url.scheme() == "ftps";
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port().unwrap_or(if is_secure { IMPLICIT_FTPS_PORT } else { 21 });
    let socket = TcpStream::connect((host, port)).await?;
    let is_ipv6 = socket.peer_addr()?.is_ipv6();
    let tls = || {
        let config = rustls::ClientConfig::with_platform_verifier().map_err(io::Error::other)?;
        io::Result::Ok(AsyncRustlsConnector::from(tokio_rustls::TlsConnector::from(Arc::new(config))))
    };
    let control = match (is_secure, port) {
        (true, IMPLICIT_FTPS_PORT) => {
            AsyncRustlsFtpStream::connect_secure_implicit_with_stream(socket, tls()?, host).await
        }
        _ => AsyncRustlsFtpStream::connect_with_stream(socket).await,
    };
    let mut control = control.map_err(ftp_error)?;
    if is_secure && port != IMPLICIT_FTPS_PORT {
        control = control.into_secure(tls()?, host).await.map_err(ftp_error)?;
    }
    // Data comes from the host that the user named, whatever address the server gives.
    control.set_passive_nat_workaround(true);
    control.set_mode(if is_ipv6 { Mode::ExtendedPassive } else { Mode::Passive });
    let (user, password) = match url.username() {
        "" => ("anonymous".into(), "troc@".into()),
        user => (decoded(user)?, decoded(url.password().unwrap_or_default())?),
    };
    // A server may quote the password that it refuses.
    control.login(user, password).await.map_err(|error| match error {
        FtpError::UnexpectedResponse(response) => {
            io::Error::other(format!("the server refused the login (reply {})", response.status.code()))
        }
        other => ftp_error(other),
    })?;
    if is_secure && port == IMPLICIT_FTPS_PORT {
        for command in ["PBSZ 0", "PROT P"] {
            control.custom_command(command, &[suppaftp::Status::CommandOk]).await.map_err(ftp_error)?;
        }
    }
    control.transfer_type(FileType::Binary).await.map_err(ftp_error)?;
    Ok(control.passive_stream_builder(connect_data))
}

async fn fetch_ftp(url: &Url, out: &mut impl Write, patience: Duration) -> io::Result<()> {
    // As in RFC 1738, the path starts at the folder of the login.
    let path = decoded(url.path().strip_prefix('/').unwrap_or_default())?;
    let start = async {
        let mut control = connect_ftp(url).await?;
        let size = control.size(&path).await.ok();
        Ok((control.retr_as_stream(&path).await.map_err(ftp_error)?, size, control))
    };
    let (mut data, size, _control) = unless_stalled(patience, start).await?;
    let copied = copy(&mut data, out, patience).await?;
    unless_stalled(patience, async { data.finish().await.map_err(ftp_error) }).await?;
    match size {
        Some(size) if size as u64 != copied => {
            Err(io::Error::other(format!("the server sent {copied} of {size} bytes")))
        }
        _ => Ok(()),
    }
}
