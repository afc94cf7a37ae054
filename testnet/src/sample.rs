//! Files to send, made from a seed. Most are noise, which neither compresses nor repeats.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use troc_model::{Digest, Hasher};

const CHUNK_BYTES: usize = 1 << 20;

/// Writes the file of this seed, and shows `inspect` each of its bytes.
fn write_noise(path: &Path, size: u64, seed: u64, mut inspect: impl FnMut(&[u8])) -> Result<()> {
    let mut write = || {
        let (mut file, mut noise) = (File::create(path)?, fastrand::Rng::with_seed(seed));
        let mut buffer = vec![0; size.min(CHUNK_BYTES as u64) as usize];
        for offset in (0..size).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(size - offset).min(CHUNK_BYTES as u64) as usize];
            noise.fill(chunk);
            inspect(chunk);
            file.write_all(chunk)?;
        }
        io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Gives the file's SHA-256.
pub(crate) fn write(path: &Path, size: u64, seed: u64) -> Result<Digest> {
    let mut hasher = Hasher::default();
    write_noise(path, size, seed, |chunk| hasher.update(chunk))?;
    Ok(hasher.finish())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Noise,
    /// Reads of random bases, which zstd shrinks between two and three times.
    Fastq,
}

impl Kind {
    /// Gives the file's SHA-256.
    pub(crate) fn write(self, path: &Path, size: u64) -> Result<Digest> {
        const READ_BASES: usize = 150;
        /// Most bases are read well, so the better scores are listed more often.
        const SCORES: &[u8] = b"IIIIIIIIFFFFB<7#";
        if self == Self::Noise {
            return write(path, size, 0);
        }
        let (mut file, mut hasher) = (io::BufWriter::new(File::create(path)?), Hasher::default());
        let (mut rng, mut left, mut number) = (fastrand::Rng::with_seed(0), size as usize, 0);
        while left > 0 {
            number += 1;
            let mut line = |letters: &[u8]| {
                String::from_iter((0..READ_BASES).map(|_| char::from(letters[rng.usize(..letters.len())])))
            };
            let read =
                format!("@run1.{number} length={READ_BASES}\n{}\n+\n{}\n", line(b"ACGT"), line(SCORES));
            let bytes = &read.as_bytes()[..left.min(read.len())];
            hasher.update(bytes);
            file.write_all(bytes)?;
            left -= bytes.len();
        }
        file.flush()?;
        Ok(hasher.finish())
    }
}

/// Gives the file's SHA-1, in hex.
pub(crate) fn write_with_sha1(path: &Path, size: u64, seed: u64) -> Result<String> {
    let mut hasher = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    write_noise(path, size, seed, |chunk| hasher.update(chunk))?;
    Ok(data_encoding::HEXLOWER.encode(hasher.finish().as_ref()))
}

pub(crate) fn verify(path: &Path, expected: Digest) -> Result<()> {
    let mut hasher = Hasher::default();
    let read = File::open(path).and_then(|mut file| io::copy(&mut file, &mut hasher));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(hasher.finish() == expected, "{} differs from the file that was sent", path.display());
    Ok(())
}

/// Writes out what the last step left in the page cache, so that the next is not charged for it.
pub(crate) fn settle(folder: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_sample_has_its_size_and_digests_and_differs_by_seed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, size) = (folder.path().join("a"), CHUNK_BYTES as u64 + 5);
        let sha1 = write_with_sha1(&path, size, 1).unwrap();
        assert_eq!(path.metadata().unwrap().len(), size);
        assert!(
            crate::process::output("sha1sum", Command::new("sha1sum").arg(&path)).unwrap().starts_with(&sha1)
        );

        let digest = write(&folder.path().join("same"), size, 1).unwrap();
        verify(&path, digest).unwrap();
        write(&path, size, 2).unwrap();
        assert!(verify(&path, digest).unwrap_err().to_string().contains("differs"));
    }
}
