//! The one message from a keeper to the node.

use rustix::io::Errno;

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Exited(i32),
    Signaled(i32),
    NotIsolated(Errno),
    StepFailed(usize, Errno),
    NotLaunched(Errno),
}

impl Verdict {
    pub(crate) const BYTES: usize = size_of::<u64>();

    /// Fails only if the node is gone, and then nobody is left to tell.
    pub(super) fn send(self) {
        let (kind, index, value) = match self {
            Self::Exited(code) => (0, 0, code),
            Self::Signaled(signal) => (1, 0, signal),
            Self::NotIsolated(errno) => (2, 0, errno.raw_os_error()),
            Self::StepFailed(index, errno) => (3, index, errno.raw_os_error()),
            Self::NotLaunched(errno) => (4, 0, errno.raw_os_error()),
        };
        let packed = (index as u64) << 32 | kind << 16 | u64::from(value as u16);
        let _ = rustix::io::write(rustix::stdio::stdin(), &packed.to_ne_bytes());
    }

    pub(crate) fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let packed = u64::from_ne_bytes(bytes);
        let value = i32::from(packed as u16);
        let errno = || Errno::from_raw_os_error(value);
        match (packed >> 16) as u16 {
            0 => Self::Exited(value),
            1 => Self::Signaled(value),
            2 => Self::NotIsolated(errno()),
            3 => Self::StepFailed((packed >> 32) as usize, errno()),
            _ => Self::NotLaunched(errno()),
        }
    }
}
