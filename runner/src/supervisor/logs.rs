//! Stores what a task prints in its sandbox's log files, up to the task's limit.
//!
//! The task holds only pipes. If it held the files, it could go over the limit, and `echo > /dev/stderr`
//! would erase what it had printed.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use troc_model::{INLINE_BYTES, Text};

use crate::isolation::NOBODY;
use crate::layout::{STDERR_FILE, STDOUT_FILE};
use crate::protocol::{ExitReason, Limit};

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) struct Logs<'a> {
    sandbox_folder: &'a File,
    /// Indexed by [`Stream`].
    logs: [Log; 2],
    /// How much more the task may print, to both streams together.
    bytes_left: u64,
    buffer: Vec<u8>,
}

/// The pipe and the file of one stream.
struct Log {
    reader: PipeReader,
    /// The supervisor keeps the writing end open too, so that it is not woken when the task closes its own.
    writer: PipeWriter,
    file_name: &'static str,
    /// The file is opened when the task first prints.
    file: Option<File>,
    stored_bytes: u64,
    /// What the file holds, for as long as that is short.
    short_text: Option<Vec<u8>>,
}

impl Log {
    fn new(file_name: &'static str) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { reader, writer, file_name, file: None, stored_bytes: 0, short_text: Some(Vec::new()) })
    }
}

impl<'a> Logs<'a> {
    pub(super) fn new(sandbox_folder: &'a File, max_bytes: u64, as_nobody: bool) -> io::Result<Self> {
        let logs = [Log::new(STDOUT_FILE)?, Log::new(STDERR_FILE)?];
        for Log { reader, .. } in &logs {
            rustix::fs::fcntl_setfl(reader, OFlags::NONBLOCK)?;
            if as_nobody {
                // Only the owner of a pipe can open it again through `/dev/stdout`.
                rustix::fs::fchown(reader, Some(Uid::from_raw(NOBODY)), Some(Gid::from_raw(NOBODY)))?;
            }
        }
        Ok(Self { sandbox_folder, logs, bytes_left: max_bytes, buffer: Vec::with_capacity(CHUNK_BYTES) })
    }

    /// Begins the logs of a warm process's next task. The node has emptied the files.
    pub(super) fn restart(&mut self) {
        for log in &mut self.logs {
            self.bytes_left += std::mem::take(&mut log.stored_bytes);
            log.file = None;
            log.short_text = Some(Vec::new());
        }
    }

    /// How much more the task may print.
    pub(super) fn bytes_left(&self) -> u64 {
        self.bytes_left
    }

    pub(super) fn reader(&self, stream: Stream) -> &PipeReader {
        &self.logs[stream as usize].reader
    }

    pub(super) fn writer(&self, stream: Stream) -> &PipeWriter {
        &self.logs[stream as usize].writer
    }

    /// Moves one chunk from a stream's pipe to its file, and returns false if the pipe was empty.
    /// An error ends the task.
    pub(super) fn store_chunk(&mut self, stream: Stream) -> Result<bool, ExitReason> {
        let write_failed =
            |error: io::Error| ExitReason::Lost(format!("cannot store what it printed: {error}"));
        let log = &mut self.logs[stream as usize];
        self.buffer.clear();
        let read_bytes = match rustix::io::read(&log.reader, spare_capacity(&mut self.buffer)) {
            Ok(0) | Err(Errno::AGAIN) => return Ok(false),
            Ok(length) => length as u64,
            Err(errno) => return Err(write_failed(errno.into())),
        };
        let kept_bytes = self.bytes_left.min(read_bytes);
        self.bytes_left -= kept_bytes;
        let file = match &mut log.file {
            Some(file) => file,
            unopened => {
                let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let opened = rustix::fs::openat(self.sandbox_folder, log.file_name, flags, Mode::empty());
                unopened.insert(opened.map_err(|errno| write_failed(errno.into()))?.into())
            }
        };
        file.write_all(&self.buffer[..kept_bytes as usize]).map_err(write_failed)?;
        log.stored_bytes += kept_bytes;
        match &mut log.short_text {
            Some(text) if log.stored_bytes <= INLINE_BYTES => {
                text.extend(&self.buffer[..kept_bytes as usize])
            }
            _ => log.short_text = None,
        }
        if kept_bytes < read_bytes {
            return Err(ExitReason::OverLimit(Limit::PrintedBytes));
        }
        Ok(true)
    }

    /// Gives stdout and stderr, if both are short.
    pub(super) fn into_short_texts(self) -> Option<[Text; 2]> {
        let [stdout, stderr] = self.logs;
        Some([Text(stdout.short_text?), Text(stderr.short_text?)])
    }

    /// Stores what is left in the pipes, and checks that nothing else has cut or deleted the files. Call this
    /// once the task's processes are gone.
    pub(super) fn drain(&mut self) -> Result<(), ExitReason> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            while self.store_chunk(stream)? {}
            let Log { file_name, stored_bytes, .. } = self.logs[stream as usize];
            let found = rustix::fs::statat(self.sandbox_folder, file_name, AtFlags::SYMLINK_NOFOLLOW);
            if !found.is_ok_and(|found| found.st_size as u64 == stored_bytes) {
                return Err(ExitReason::Lost(format!(
                    "the file with its {file_name} was changed or deleted"
                )));
            }
        }
        Ok(())
    }
}
