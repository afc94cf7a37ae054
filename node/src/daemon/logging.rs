//! Where a node's log goes.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracing::subscriber::set_global_default;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::config::LogFormat;
use crate::failure::refused;

/// A larger log is renamed to `node.log.1`, which replaces the log before it.
const MAX_LOG_BYTES: u64 = 10 << 20;

/// Logs to the file if there is one, and otherwise to stderr.
pub(super) fn start(format: LogFormat, file: Option<PathBuf>) -> Result<()> {
    let filter = std::env::var("TROC_LOG").unwrap_or_else(|_| "troc=info".into());
    let filter = EnvFilter::try_new(filter).map_err(|error| refused(format!("TROC_LOG: {error}")))?;
    let colours = file.is_none()
        && io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    let writer = match file {
        Some(path) => {
            let file =
                LogFile::open(path.clone()).with_context(|| format!("cannot write {}", path.display()))?;
            BoxMakeWriter::new(std::sync::Mutex::new(file))
        }
        None => BoxMakeWriter::new(io::stderr),
    };
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(colours).with_writer(writer);
    // A lost terminal or a full disk must not stop the node.
    let log = log.log_internal_errors(false);
    // Unlike `init`, this never forwards the `log` crate, through which suppaftp traces passwords.
    match format {
        LogFormat::Text => Ok(set_global_default(log.finish())?),
        LogFormat::Json => Ok(set_global_default(log.json().finish())?),
    }
}

struct LogFile {
    path: PathBuf,
    file: File,
}

impl LogFile {
    fn open(path: PathBuf) -> io::Result<Self> {
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        // A panic's message goes to stderr, and must be kept in the log too.
        rustix::stdio::dup2_stderr(&file)?;
        Ok(Self { path, file })
    }
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() > MAX_LOG_BYTES {
            fs::rename(&self.path, self.path.with_extension("log.1"))?;
            *self = Self::open(self.path.clone())?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
