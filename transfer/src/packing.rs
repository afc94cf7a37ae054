//! Compressing bytes for the wire, where that gets them across sooner.

use std::io;
use std::time::Instant;

/// The quickest of zstd's ordinary levels.
const LEVEL: i32 = 1;
/// How many bytes a second a core is taken to compress, until that has been measured.
const ASSUMED_SPEED: f64 = 300e6;
/// Compressing must be this much faster than the link, as the processor has other work too.
const HEADROOM: f64 = 1.5;
/// After a block that did not shrink, the next blocks are sent without a try. Their number doubles with each
/// such block, up to this.
const MOST_SKIPPED: u32 = 32;

/// Decides for one transfer which of its blocks to compress.
pub(crate) struct Packer {
    bytes_per_second: f64,
    /// How many blocks were to be skipped after the last one that did not shrink, and how many still are.
    skipped: u32,
    skips_left: u32,
}

impl Default for Packer {
    fn default() -> Self {
        Self { bytes_per_second: ASSUMED_SPEED, skipped: 0, skips_left: 0 }
    }
}

impl Packer {
    /// Compresses a block. Gives `None` if it is better sent plain: the link is too fast for the processor,
    /// or this block or a recent one has not shrunk by a tenth.
    pub(crate) fn pack(&mut self, block: &[u8], link_bytes_per_second: f64) -> Option<Vec<u8>> {
        if link_bytes_per_second * HEADROOM > self.bytes_per_second {
            // The speed may have been measured in a busy moment, so it creeps up until it is measured again.
            self.bytes_per_second =
                (self.bytes_per_second * 1.01).min(ASSUMED_SPEED).max(self.bytes_per_second);
            return None;
        } else if self.skips_left > 0 {
            self.skips_left -= 1;
            return None;
        }
        let started = Instant::now();
        let packed =
            zstd::bulk::compress(block, LEVEL).ok().filter(|packed| packed.len() < block.len() / 10 * 9);
        if packed.is_some() {
            let speed = block.len() as f64 / started.elapsed().as_secs_f64().max(1e-6);
            self.bytes_per_second = 0.9 * self.bytes_per_second + 0.1 * speed;
        }
        self.skipped = if packed.is_some() { 0 } else { (2 * self.skipped).clamp(1, MOST_SKIPPED) };
        self.skips_left = self.skipped;
        packed
    }
}

/// Restores a block. It fails if that would be larger than `most_bytes`.
pub(crate) fn unpack(packed: &[u8], most_bytes: usize) -> io::Result<Vec<u8>> {
    zstd::bulk::decompress(packed, most_bytes)
}

#[cfg(test)]
mod tests {
    use troc_hostile::fuzz_decoder;

    use super::*;

    const SLOW_LINK: f64 = 1e3;

    #[test]
    fn text_is_packed_for_a_slow_link_and_not_for_one_that_outruns_the_processor() {
        let text = b"ACGT".repeat(10_000);
        let packed = Packer::default().pack(&text, SLOW_LINK).unwrap();
        assert_eq!(unpack(&packed, text.len()).unwrap(), text);
        assert!(unpack(&packed, text.len() - 1).is_err());
        assert_eq!(Packer::default().pack(&text, 1e9), None);
    }

    #[test]
    fn packing_starts_again_soon_after_a_stretch_of_noise() {
        let (mut packer, mut noise) = (Packer::default(), vec![0; 4096]);
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!((0..200).all(|_| packer.pack(&noise, SLOW_LINK).is_none()));
        assert!((0..=MOST_SKIPPED).any(|_| packer.pack(&[0; 4096], SLOW_LINK).is_some()));
    }

    #[test]
    fn any_bytes_are_a_block_within_the_limit_or_an_error() {
        let valid = Packer::default().pack(&b"ACGT".repeat(1000), SLOW_LINK).unwrap();
        fuzz_decoder(&[valid], 4000, |bytes| {
            unpack(bytes, 4000).inspect(|block| assert!(block.len() <= 4000)).is_ok()
        });
    }
}
