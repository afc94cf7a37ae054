//! The TCP connection under a lane's TLS, set up for many flows that share one link.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::net::sockopt::{set_tcp_congestion, tcp_congestion};
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// A record's type, version and length.
const HEADER_BYTES: usize = 5;
/// TLS refuses a record that claims to be longer, so there is no point in waiting for more.
const MAX_RECORD_BYTES: usize = 16_384 + 256;

/// Follows where TLS records begin and end.
#[derive(Default)]
struct RecordCursor {
    header: [u8; HEADER_BYTES],
    header_len: usize,
    /// What has yet to come of the current record.
    missing: usize,
}

impl RecordCursor {
    fn advance(&mut self, mut bytes: &[u8]) {
        while let Some(&first) = bytes.first() {
            let skipped = self.missing.min(bytes.len());
            self.missing -= skipped;
            if skipped == 0 {
                self.header[self.header_len] = first;
                self.header_len = (self.header_len + 1) % HEADER_BYTES;
                if let ([.., high, low], 0) = (self.header, self.header_len) {
                    self.missing = u16::from_be_bytes([high, low]).into();
                }
            }
            bytes = &bytes[skipped.max(1)..];
        }
    }
}

/// A connection that sends each TLS record apart from the next, and wakes its reader only for a whole one.
///
/// TCP would join records into packets of 64 KiB. A traffic shaper that cannot pass so much at once cuts
/// those into Ethernet frames, and every frame then costs a timer, an acknowledgement and a wake-up.
pub(super) struct RecordStream {
    stream: TcpStream,
    cursor: RecordCursor,
    /// How many bytes must have arrived before the kernel wakes the reader.
    wake_at_bytes: usize,
}

impl RecordStream {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        // Within a LAN, BBR keeps only a few packets on their way, and so crawls whenever the acknowledgements
        // wait behind the other node's own uploads. Linux lets every user choose Reno, but not always CUBIC.
        if tcp_congestion(&stream).is_ok_and(|name| name.starts_with("bbr")) {
            _ = set_tcp_congestion(&stream, "cubic").or_else(|_| set_tcp_congestion(&stream, "reno"));
        }
        Ok(Self { stream, cursor: RecordCursor::default(), wake_at_bytes: 1 })
    }
}

/// Sets `SO_RCVLOWAT`, which has no safe wrapper.
#[allow(unsafe_code)]
fn set_low_water_mark(stream: &TcpStream, bytes: usize) -> io::Result<()> {
    let (value, len) = (bytes as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the call only reads `len` bytes at `value`, which is that large.
    let result = unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            (&raw const value).cast(),
            len,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl AsyncRead for RecordStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.cursor.advance(&buffer.filled()[start..]);
        let wanted = self.cursor.missing.clamp(1, MAX_RECORD_BYTES);
        if polled.is_pending() && std::mem::replace(&mut self.wake_at_bytes, wanted) != wanted {
            // If that many bytes are there by now, this call wakes the reader itself.
            set_low_water_mark(&self.stream, wanted)?;
        }
        polled
    }
}

/// This takes no vectored writes, so TLS hands it one record at a time.
impl AsyncWrite for RecordStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, record: &[u8]) -> Poll<io::Result<usize>> {
        let stream = &self.stream;
        loop {
            ready!(stream.poll_write_ready(context))?;
            match stream.try_io(Interest::WRITABLE, || {
                Ok(send(stream, record, SendFlags::EOR | SendFlags::NOSIGNAL)?)
            }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn however_records_are_cut_the_cursor_knows_what_is_missing_of_the_last(
            lengths in prop::collection::vec(0_u16..600, 1..6),
            missing in 0_u16..600,
            chunk_bytes in 1_usize..700,
        ) {
            let record = |len: u16| [&[23, 3, 3][..], &len.to_be_bytes(), &vec![0xff; len.into()]].concat();
            let mut bytes: Vec<u8> = lengths.iter().flat_map(|&len| record(len)).collect();
            let missing = usize::from(missing.min(lengths[lengths.len() - 1]));
            bytes.truncate(bytes.len() - missing);
            let mut cursor = RecordCursor::default();
            bytes.chunks(chunk_bytes).for_each(|chunk| cursor.advance(chunk));
            prop_assert_eq!((cursor.missing, cursor.header_len), (missing, 0));
        }
    }
}
