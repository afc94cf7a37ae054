//! One attempt at a download by FTP or FTPS. It resumes with `REST`, if `SIZE` and `MDTM` are unchanged.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustix::net::sockopt;
use rustls_platform_verifier::ConfigVerifierExt;
use suppaftp::tokio::{AsyncRustlsConnector, AsyncRustlsFtpStream, AsyncRustlsStream, TransferStream};
use suppaftp::types::FileType;
use suppaftp::{FtpError, FtpResult, Mode, Status};
use tokio::net::TcpStream;
use url::Url;

use super::attempt::{Fault, PartialFile, Version};
use crate::ftp::connect_data;
use crate::meter::unless_stalled;

/// The port on which FTPS starts with TLS. On any other it starts in clear and upgrades.
const IMPLICIT_FTPS_PORT: u16 = 990;
/// The control connection is silent during a transfer, and a NAT or firewall forgets a silent connection.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(30);
/// How long to wait for the server's confirmation of a transfer, if all announced bytes have arrived.
const CONFIRMATION_TIME: Duration = Duration::from_secs(2);

pub(super) async fn fetch(
    url: &Url,
    file: &mut PartialFile<impl Write>,
    patience: Duration,
) -> Result<(), Fault> {
    // As in RFC 1738, the path starts at the folder of the login.
    let path = decoded(url.path().strip_prefix('/').unwrap_or_default())?;
    let mut control = within(patience, connect(url)).await?;
    let (size, version) = within(patience, inspect(&mut control, &path)).await?;
    let is_resumed = file.is_begun();
    if !is_resumed {
        file.size = size;
        file.version = version;
    } else if size != file.size || version != file.version {
        return Err(Fault::CannotResume);
    } else if file.has_announced_size() {
        return Ok(());
    }

    let mut data = match within(patience, retrieve(&mut control, &path, file.received)).await {
        Err(Fault::Refused(_)) if is_resumed => return Err(Fault::CannotResume),
        started => started?,
    };
    let ended = match file.append(&mut data, patience).await {
        Ok(()) => {
            let wait = if file.has_announced_size() { patience.min(CONFIRMATION_TIME) } else { patience };
            unless_stalled(wait, async { data.finish().await.map_err(describe) }).await
        }
        Err(Fault::Passing(error)) => Err(error),
        Err(fault) => return Err(fault),
    };
    // The announced size shows that a file is whole, also if the server's confirmation is lost.
    if file.has_announced_size() && !is_resumed {
        return Ok(());
    }
    ended?;
    file.check_size()?;
    // The file may have been replaced between the first look at it and the start of the transfer.
    if is_resumed
        && within(patience, inspect(&mut control, &path)).await? != (file.size, file.version.clone())
    {
        return Err(Fault::CannotResume);
    }
    Ok(())
}

async fn within<T>(patience: Duration, step: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    unless_stalled(patience, async { Ok(step.await) }).await?
}

async fn connect(url: &Url) -> Result<AsyncRustlsFtpStream, Fault> {
    let (user, password) = match url.username() {
        "" => ("anonymous".into(), "troc@".into()),
        user => (decoded(user)?, decoded(url.password().unwrap_or_default())?),
    };
    let is_secure = url.scheme() == "ftps";
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port().unwrap_or(if is_secure { IMPLICIT_FTPS_PORT } else { 21 });
    let is_implicit = is_secure && port == IMPLICIT_FTPS_PORT;
    let socket = TcpStream::connect((host, port)).await?;
    keep_alive(&socket)?;
    let is_ipv6 = socket.peer_addr()?.is_ipv6();
    let mut control = if is_implicit {
        AsyncRustlsFtpStream::connect_secure_implicit_with_stream(socket, tls_connector()?, host).await?
    } else {
        AsyncRustlsFtpStream::connect_with_stream(socket).await?
    };
    if is_secure && !is_implicit {
        control = control.into_secure(tls_connector()?, host).await?;
    }
    // Data comes from the host that the user named, whatever address the server gives.
    control.set_passive_nat_workaround(true);
    control.set_mode(if is_ipv6 { Mode::ExtendedPassive } else { Mode::Passive });
    control.login(user, password).await.map_err(login_fault)?;
    if is_implicit {
        for command in ["PBSZ 0", "PROT P"] {
            control.custom_command(command, &[Status::CommandOk]).await?;
        }
    }
    control.transfer_type(FileType::Binary).await?;
    Ok(control.passive_stream_builder(connect_data))
}

/// Uses TCP's keep-alives, because many servers do not answer a `NOOP` during a transfer.
fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(socket, KEEP_ALIVE_PERIOD)?;
    sockopt::set_tcp_keepintvl(socket, KEEP_ALIVE_PERIOD)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

fn tls_connector() -> Result<AsyncRustlsConnector, Fault> {
    let config = rustls::ClientConfig::with_platform_verifier();
    let config = config.map_err(|error| Fault::Lasting(io::Error::other(error)))?;
    Ok(tokio_rustls::TlsConnector::from(Arc::new(config)).into())
}

/// Asks for a file's size and version. A server need not tell either.
async fn inspect(
    control: &mut AsyncRustlsFtpStream,
    path: &str,
) -> Result<(Option<u64>, Option<Version>), Fault> {
    let size = if_supported(control.size(path).await)?;
    let modified = if_supported(control.mdtm(path).await)?;
    Ok((size.map(|size| size as u64), modified.map(|time| Version::Modified(time.to_string()))))
}

fn if_supported<T>(answer: FtpResult<T>) -> Result<Option<T>, Fault> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(FtpError::UnexpectedResponse(_) | FtpError::BadResponse) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

async fn retrieve(
    control: &mut AsyncRustlsFtpStream,
    path: &str,
    offset: u64,
) -> Result<TransferStream<AsyncRustlsStream>, Fault> {
    control.resume_transfer(offset as usize).await?;
    Ok(control.retr_as_stream(path).await?)
}

fn decoded(part: &str) -> Result<String, Fault> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) if !text.contains(char::is_control) => Ok(text.into()),
        // A line end would start another command.
        _ => Err(Fault::Refused("it holds a control character, or is not UTF-8".into())),
    }
}

/// A reply of 500 or above refuses for good. One in the 400s refuses only for the moment.
fn is_final_refusal(status: Status) -> bool {
    status.code() >= 500
}

/// Leaves out the server's words, which may quote the password.
fn login_fault(error: FtpError) -> Fault {
    let FtpError::UnexpectedResponse(response) = error else { return error.into() };
    let reason = format!("the server refused the login (reply {})", response.status.code());
    if is_final_refusal(response.status) {
        Fault::Refused(reason)
    } else {
        Fault::Passing(io::Error::other(reason))
    }
}

impl From<FtpError> for Fault {
    fn from(error: FtpError) -> Self {
        match &error {
            FtpError::UnexpectedResponse(response) if is_final_refusal(response.status) => {
                Self::Refused(describe(error).to_string())
            }
            _ => Self::Passing(describe(error)),
        }
    }
}

fn describe(error: FtpError) -> io::Error {
    io::Error::other(error.to_string().trim().replace(char::is_control, " "))
}
