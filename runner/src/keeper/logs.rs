//! Carries what a task prints to the files of its cell, up to its limit.
//!
//! The task holds only pipes. With the files themselves it could go over the limit, and
//! `echo > /dev/stderr` would erase what it had printed.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};

use rustix::buffer::spare_capacity;
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::cell::LOGS;
use crate::isolation::NOBODY;
use crate::orders::{End, Excess};

const CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Logs<'a> {
    cell: &'a File,
    /// The keeper holds the writing ends too, which spares it waking when the task closes them.
    pub(super) pipes: [(PipeReader, PipeWriter); 2],
    files: [Option<File>; 2],
    bytes_left: u64,
    buffer: Vec<u8>,
}

impl<'a> Logs<'a> {
    pub(super) fn new(cell: &'a File, max_bytes: u64, as_nobody: bool) -> io::Result<Self> {
        let pipes = [io::pipe()?, io::pipe()?];
        for (reader, _) in &pipes {
            rustix::fs::fcntl_setfl(reader, OFlags::NONBLOCK)?;
            if as_nobody {
                // Only its owner can open a pipe again, as `/dev/stdout`.
                rustix::fs::fchown(reader, Some(Uid::from_raw(NOBODY)), Some(Gid::from_raw(NOBODY)))?;
            }
        }
        let buffer = Vec::with_capacity(CHUNK_BYTES);
        Ok(Self { cell, pipes, files: [None, None], bytes_left: max_bytes, buffer })
    }

    /// Moves one chunk of stdout (0) or stderr (1), and says whether there was any.
    pub(super) fn carry(&mut self, stream: usize) -> Result<bool, End> {
        let unheard = |error: io::Error| End::Unheard(error.to_string());
        self.buffer.clear();
        let read = match rustix::io::read(&self.pipes[stream].0, spare_capacity(&mut self.buffer)) {
            Ok(0) | Err(Errno::AGAIN) => return Ok(false),
            read => read.map_err(|errno| unheard(errno.into()))?,
        };
        let kept = self.bytes_left.min(read as u64);
        self.bytes_left -= kept;
        let file = match &mut self.files[stream] {
            Some(file) => file,
            unopened => {
                let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let opened = rustix::fs::openat(self.cell, LOGS[stream], flags, Mode::empty());
                unopened.insert(opened.map_err(|errno| unheard(errno.into()))?.into())
            }
        };
        file.write_all(&self.buffer[..kept as usize]).map_err(unheard)?;
        if kept < read as u64 { Err(End::Over(Excess::Output)) } else { Ok(true) }
    }

    /// Once the task is gone.
    pub(super) fn drain(&mut self) -> Result<(), End> {
        for stream in 0..LOGS.len() {
            while self.carry(stream)? {}
        }
        Ok(())
    }
}
