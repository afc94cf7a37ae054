//! The socket over which a warm process gets its tasks, and answers them. The process has it as its stdin.
//!
//! A task is one message of words, each of which ends in a NUL: the task's number, its attempt, and the names of its
//! files. The files' descriptors come with the message. An answer is its length in eight little-endian bytes, and then
//! its bytes.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::{Supervisor, disk_meter, mount_calls};
use crate::layout::ANSWER_FILE;
use crate::protocol::{ExitReason, Limit, Limits, PassedFile, WarmTask};

const LENGTH_BYTES: usize = size_of::<u64>();
const CHUNK_BYTES: usize = 256 << 10;
/// An answer up to this size is taken however little disk is free, as a task's last logs are.
const ALWAYS_TAKEN_BYTES: u64 = 1 << 20;

pub(super) struct WarmSocket<'a> {
    sandbox_folder: &'a File,
    can_mount: bool,
    limits: &'a Limits,
    own_end: UnixStream,
    /// The supervisor keeps this end open too, so that it is not woken when the process closes its own.
    process_end: UnixStream,
    /// What has come of the answer and is not stored yet.
    buffer: Vec<u8>,
    /// The answer's file and how many bytes it still lacks, once its length is known.
    answer: Option<(File, u64)>,
}

impl<'a> WarmSocket<'a> {
    pub(super) fn new(supervisor: &'a Supervisor, limits: &'a Limits) -> io::Result<Self> {
        let (own_end, process_end) = UnixStream::pair()?;
        let buffer = Vec::with_capacity(CHUNK_BYTES);
        let (sandbox_folder, can_mount) =
            (&supervisor.sandbox_folder, supervisor.spec.isolation.has_mount_namespace());
        Ok(Self { sandbox_folder, can_mount, limits, own_end, process_end, buffer, answer: None })
    }

    pub(super) fn own_end(&self) -> BorrowedFd<'_> {
        self.own_end.as_fd()
    }

    pub(super) fn process_end(&self) -> BorrowedFd<'_> {
        self.process_end.as_fd()
    }

    /// Sends the process a task. This never waits: a process that has read its last task has room for another.
    pub(super) fn send(&mut self, task: &WarmTask) -> io::Result<()> {
        self.buffer.clear();
        self.answer = None;
        let mut words = format!("{}\0{}\0", task.number, task.attempt).into_bytes();
        let mut opened = Vec::new();
        for (name, file) in &task.files {
            words.extend(name.iter().chain(&[0]));
            opened.push(self.open(file)?);
        }
        let descriptors = Vec::from_iter(opened.iter().map(OwnedFd::as_fd));
        let rights = SendAncillaryMessage::ScmRights(&descriptors);
        let mut space = vec![MaybeUninit::uninit(); rights.size()];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(rights);
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = rustix::net::sendmsg(&self.own_end, &[IoSlice::new(&words)], &mut control, flags)?;
        if sent < words.len() { Err(io::ErrorKind::WriteZero.into()) } else { Ok(()) }
    }

    fn open(&self, file: &PassedFile) -> io::Result<OwnedFd> {
        match file {
            PassedFile::Lent(path) if self.can_mount => {
                mount_calls::open_through_read_only_mount(path.as_path())
            }
            PassedFile::Lent(path) => Ok(File::open(path.as_path())?.into()),
            PassedFile::Copied(name) => {
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let opened = rustix::fs::openat(self.sandbox_folder, name.as_path(), flags, Mode::empty())?;
                rustix::fs::unlinkat(self.sandbox_folder, name.as_path(), AtFlags::empty())?;
                Ok(opened)
            }
        }
    }

    /// Stores the next part of the answer. An error ends the task. After the last part, the error is
    /// [`ExitReason::Answered`].
    pub(super) fn store_chunk(&mut self) -> Result<(), ExitReason> {
        let lost = |error: io::Error| ExitReason::Lost(format!("cannot store its answer: {error}"));
        match rustix::net::recv(&self.own_end, spare_capacity(&mut self.buffer), RecvFlags::DONTWAIT) {
            Ok((0, _)) => return Err(ExitReason::Unanswered),
            Ok(_) | Err(Errno::AGAIN) => {}
            Err(errno) => return Err(lost(errno.into())),
        }
        if self.answer.is_none() {
            let Some(length) = self.buffer.first_chunk().copied().map(u64::from_le_bytes) else {
                return Ok(());
            };
            self.buffer.drain(..LENGTH_BYTES);
            self.check_room_for(length)?;
            let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = rustix::fs::openat(self.sandbox_folder, ANSWER_FILE, flags, Mode::empty());
            self.answer = Some((file.map_err(|errno| lost(errno.into()))?.into(), length));
        }
        let Some((file, lacking_bytes)) = &mut self.answer else { return Ok(()) };
        let taken = (*lacking_bytes).min(self.buffer.len() as u64);
        file.write_all(&self.buffer[..taken as usize]).map_err(lost)?;
        self.buffer.clear();
        *lacking_bytes -= taken;
        match *lacking_bytes {
            0 => Err(ExitReason::Answered),
            rest => self.check_room_for(rest),
        }
    }

    fn check_room_for(&self, bytes: u64) -> Result<(), ExitReason> {
        if self.limits.disk_bytes.is_some_and(|limit| bytes > limit) {
            return Err(ExitReason::OverLimit(Limit::Disk));
        }
        let free_bytes = || disk_meter::free_bytes(rustix::fs::fstatvfs(self.sandbox_folder));
        if bytes > ALWAYS_TAKEN_BYTES
            && bytes > free_bytes().saturating_sub(self.limits.free_disk_floor_bytes)
        {
            return Err(ExitReason::OverLimit(Limit::FreeDisk));
        }
        Ok(())
    }
}
