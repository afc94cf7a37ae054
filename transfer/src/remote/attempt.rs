//! What an attempt at a download works on, and how it can fail, whatever the protocol.

use std::io::{self, Write};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::meter::unless_stalled;

const BUFFER_BYTES: usize = 256 << 10;

/// Why an attempt did not complete the file.
pub(super) enum Fault {
    /// The request is wrong.
    Refused(String),
    /// Another attempt would fail in the same way, as with a full disk or a bad certificate.
    Lasting(io::Error),
    /// The network or the server has failed, and may recover.
    Passing(io::Error),
    /// The server asks the client to come back after this time.
    Busy(io::Error, Duration),
    /// The bytes from earlier attempts are of no use, because the file may have changed, or the server sends
    /// it only from its start.
    CannotResume,
}

/// An error of a socket may pass.
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Passing(error)
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(reason) => Self::other(reason),
            Fault::Lasting(error) | Fault::Passing(error) | Fault::Busy(error, _) => error,
            Fault::CannotResume => Self::other("the download cannot be resumed"),
        }
    }
}

/// How a server tells one version of a file from another.
#[derive(Clone, PartialEq)]
pub(super) enum Version {
    /// HTTP's `ETag`.
    Tag(String),
    /// HTTP's `Last-Modified`, or the answer to FTP's `MDTM`.
    Modified(String),
}

/// The start of one version of a file.
pub(super) struct PartialFile<W> {
    pub(super) writer: W,
    pub(super) received: u64,
    /// The size of the whole file, if the server has given it.
    pub(super) size: Option<u64>,
    /// Without a version, the download cannot be resumed.
    pub(super) version: Option<Version>,
}

impl<W: Write> PartialFile<W> {
    pub(super) fn new(writer: W) -> Self {
        Self { writer, received: 0, size: None, version: None }
    }

    pub(super) fn is_begun(&self) -> bool {
        self.received > 0
    }

    /// True if the server has given the size, and exactly that much has arrived.
    pub(super) fn has_announced_size(&self) -> bool {
        self.size == Some(self.received)
    }

    /// Appends what a stream gives, up to its end.
    pub(super) async fn append(
        &mut self,
        mut data: impl AsyncRead + Unpin,
        patience: Duration,
    ) -> Result<(), Fault> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = unless_stalled(patience, data.read(&mut buffer)).await?;
            if length == 0 {
                return Ok(());
            }
            self.writer.write_all(&buffer[..length]).map_err(Fault::Lasting)?;
            self.received += length as u64;
        }
    }

    /// Fails if the server has given a size, and has sent less or more.
    pub(super) fn check_size(&mut self) -> Result<(), Fault> {
        let Some(size) = self.size.filter(|&size| size != self.received) else { return Ok(()) };
        if self.received > size {
            self.version = None;
        }
        Err(Fault::Passing(io::Error::other(format!("the server sent {} of {size} bytes", self.received))))
    }
}
