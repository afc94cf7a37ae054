//! A blob's bytes in order, as blocks that are each plain or compressed. FTP and streams both carry them.
//!
//! A block starts with its length in 4 bytes, of which the highest bit says that it is compressed.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use troc_cache::{BlobReader, Incoming};

use crate::Protocol;
use crate::manager::Inner;
use crate::meter::{MAX_STEP_BYTES, unless_stalled};
use crate::packing::{Packer, unpack};
use crate::sends::ListedSend;

const IS_PACKED: u32 = 1 << 31;
/// The first bytes only fill buffers, which says nothing of the link. So the time spent writing starts at
/// this, which keeps the first estimates of the link's rate low.
const FIRST_WRITING_TIME: Duration = Duration::from_millis(20);
/// The link's rate is that of about the last so many bytes.
const RATE_MEMORY_BYTES: usize = 8 << 20;

/// Reads a block's header, and gives the block's length and whether it is compressed.
fn parse_header(header: u32) -> io::Result<(usize, bool)> {
    let len = (header & !IS_PACKED) as usize;
    if len == 0 || len > MAX_STEP_BYTES {
        return Err(io::Error::other(format!("the source sent a block of {len} bytes")));
    }
    Ok((len, header & IS_PACKED != 0))
}

impl Inner {
    /// Sends a blob from an offset on, counted and at the permitted rate.
    pub(crate) async fn send_blocks(
        &self,
        mut reader: BlobReader,
        mut offset: u64,
        to: &mut (impl AsyncWrite + Unpin),
        listed: ListedSend<'_>,
    ) -> io::Result<()> {
        let mut packer = Packer::default();
        let (mut written_bytes, mut writing_time) = (0, FIRST_WRITING_TIME);
        while offset < reader.size() {
            let plain = reader.read_at(offset, self.meter.up.step_bytes()).await?;
            offset += plain.len() as u64;
            self.meter.up.count(listed.protocol, plain.len());
            let (block, flag) = match packer.pack(&plain, written_bytes as f64 / writing_time.as_secs_f64()) {
                Some(packed) => (Bytes::from(packed), IS_PACKED),
                None => (plain, 0),
            };
            let (started, len) = (Instant::now(), block.len());
            self.meter.up.wait_for_limit(len).await;
            let header = (len as u32 | flag).to_be_bytes();
            // The next bytes of a relayed blob may be a while, so these must not wait in a buffer.
            let write = async {
                to.write_all_buf(&mut Buf::chain(header.as_slice(), block)).await?;
                to.flush().await
            };
            unless_stalled(self.stall_timeout(), write).await?;
            listed.note_written(offset);
            written_bytes += len;
            writing_time += started.elapsed();
            if written_bytes > RATE_MEMORY_BYTES {
                written_bytes /= 2;
                writing_time /= 2;
            }
        }
        Ok(())
    }

    /// Fills a download with the blocks that [`send_blocks`](Self::send_blocks) sends.
    pub(crate) async fn receive_blocks(
        &self,
        incoming: &mut Incoming,
        from: &mut (impl AsyncRead + Unpin),
        protocol: Protocol,
    ) -> io::Result<()> {
        while incoming.received() < incoming.blob().size {
            let header = unless_stalled(self.stall_timeout(), from.read_u32()).await;
            match parse_header(header.map_err(name_early_end)?)? {
                (len, true) => {
                    let mut packed = Vec::new();
                    self.meter.down.read(from, len, &mut packed, self.stall_timeout(), || {}).await?;
                    self.append(incoming, unpack(&packed, MAX_STEP_BYTES)?.into(), protocol).await?;
                }
                (len, false) => self.receive_plain(incoming, from, len as u64, protocol).await?,
            }
        }
        Ok(())
    }
}

fn name_early_end(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the source stopped early"),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn no_header_asks_for_more_than_a_step(header: u32) {
            if let Ok((len, _)) = parse_header(header) {
                assert!((1..=MAX_STEP_BYTES).contains(&len));
            }
        }
    }

    #[test]
    fn the_highest_bit_of_a_header_says_that_its_block_is_packed() {
        assert_eq!(parse_header(0x8004_0000).unwrap(), (256 << 10, true));
        assert_eq!(parse_header(1).unwrap(), (1, false));
        assert!(parse_header(0x0004_0001).is_err() && parse_header(0x8000_0000).is_err());
    }
}
