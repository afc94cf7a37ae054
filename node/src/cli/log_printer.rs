//! Printing a task's log while it grows.

use std::io::{self, Write};

use troc_client::internal::api::Log;

/// A line with a prefix is broken once it is longer than this, so that little has to be buffered.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Passes one log of a task on to the same stream of this process. With a prefix, it prints only whole lines,
/// each starting with the prefix, so that the lines of several tasks do not mix.
pub(super) struct LogPrinter {
    log: Log,
    prefix: String,
    bytes_received: u64,
    unfinished_line: Vec<u8>,
}

impl LogPrinter {
    pub(super) fn new(log: Log, prefix: String) -> Self {
        Self { log, prefix, bytes_received: 0, unfinished_line: Vec::new() }
    }

    pub(super) fn log(&self) -> Log {
        self.log
    }

    pub(super) fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    /// Prints the buffered line, and ends it with a newline if it has none.
    pub(super) fn finish_line(&mut self) -> io::Result<()> {
        let line = std::mem::take(&mut self.unfinished_line);
        if line.is_empty() {
            return Ok(());
        }
        self.print(&[self.prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(&line), b"\n"].concat())
    }

    fn print(&self, bytes: &[u8]) -> io::Result<()> {
        match self.log {
            Log::Stdout => {
                io::stdout().write_all(bytes)?;
                io::stdout().flush()
            }
            Log::Stderr => io::stderr().write_all(bytes),
        }
    }
}

impl Write for LogPrinter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes_received += bytes.len() as u64;
        if self.prefix.is_empty() {
            self.print(bytes)?;
            return Ok(bytes.len());
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend(part);
            if part.ends_with(b"\n") || self.unfinished_line.len() > MAX_LINE_BYTES {
                self.finish_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
