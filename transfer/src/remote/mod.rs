//! Inputs from FTP and HTTP servers outside the grid.

mod attempt;
mod ftp;
mod http;
mod retries;

use std::io::{self, Write};
use std::time::Duration;

use troc_model::RemoteUrl;
use troc_model::units::Span;

use self::attempt::{Fault, PartialFile};
pub use self::http::Proxies;
use self::retries::{LONGEST_PAUSE, Retries};

/// How to download from an address.
pub struct DownloadOptions {
    /// How long an attempt may make no progress.
    pub patience: Duration,
    /// The pause before the second attempt. It doubles while attempts get no further.
    pub first_pause: Duration,
    /// With `None`, the proxies are those that this process's variables name.
    pub proxies: Option<Proxies>,
}

/// Why a download was given up. No text repeats the address's login.
#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    /// The request is wrong, as when the server has no such file or refuses the login.
    #[error("{0}")]
    Refused(String),
    /// The network, the server or this machine has failed.
    #[error("{0}")]
    Failed(String),
}

/// Downloads a whole file in one attempt, or fails. No error repeats the address's login.
pub async fn fetch_url(url: &RemoteUrl, out: &mut (impl Write + Send), patience: Duration) -> io::Result<()> {
    attempt(url, &mut PartialFile::new(out), patience, None).await.map_err(|fault| {
        let error = io::Error::from(fault);
        io::Error::new(error.kind(), format!("cannot fetch {url}: {error}"))
    })
}

/// Downloads a whole file, and tries again after a fault that may pass.
///
/// An attempt goes on from where the last one stopped if the server shows that the file is unchanged.
/// Otherwise it starts over, with a new writer from `new_writer`. The writer that is returned has the file.
pub async fn download<W: Write>(
    url: &RemoteUrl,
    mut new_writer: impl FnMut() -> io::Result<W>,
    options: &DownloadOptions,
) -> Result<W, DownloadError> {
    let describe = |cause: &dyn std::fmt::Display| format!("cannot fetch {url}: {cause}");
    let mut new_file =
        || new_writer().map(PartialFile::new).map_err(|error| DownloadError::Failed(describe(&error)));
    let mut file = new_file()?;
    let mut retries = Retries::new(options.first_pause);
    loop {
        let (error, retry_after) =
            match attempt(url, &mut file, options.patience, options.proxies.as_ref()).await {
                Ok(()) => return Ok(file.writer),
                Err(Fault::Refused(reason)) => return Err(DownloadError::Refused(describe(&reason))),
                Err(Fault::Lasting(error)) => return Err(DownloadError::Failed(describe(&error))),
                Err(Fault::Passing(error)) => (error, Duration::ZERO),
                Err(Fault::Busy(error, retry_after)) => (error, retry_after),
                // Only an attempt that resumes ends so, and the next one does not resume.
                Err(Fault::CannotResume) => {
                    file = new_file()?;
                    continue;
                }
            };
        if retry_after > LONGEST_PAUSE {
            let cause =
                format!("{error}, and asks to be left alone for {}", Span::secs(retry_after.as_secs()));
            return Err(DownloadError::Failed(describe(&cause)));
        }
        let Some(pause) = retries.pause_after_failure(file.received) else {
            let cause = format!("{error} (gave up after {} attempts)", retries.attempts());
            return Err(DownloadError::Failed(describe(&cause)));
        };
        tracing::info!(%url, %error, received = file.received, "a download failed, and will be tried again");
        tokio::time::sleep(pause.max(retry_after)).await;
    }
}

async fn attempt(
    url: &RemoteUrl,
    file: &mut PartialFile<impl Write>,
    patience: Duration,
    proxies: Option<&Proxies>,
) -> Result<(), Fault> {
    if file.is_begun() && file.version.is_none() {
        return Err(Fault::CannotResume);
    }
    match url.with_login().scheme() {
        "ftp" | "ftps" => ftp::fetch(url.with_login(), file, patience).await,
        _ => http::fetch(url.with_login(), file, patience, proxies).await,
    }
}
