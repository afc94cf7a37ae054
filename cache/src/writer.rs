//! Storing bytes whose digest is not known yet.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;

use troc_model::{BlobRef, Hasher};

use crate::disk::{CHUNK_BYTES, Disk};
use crate::{Hold, Sink, Store};

/// Each time that a new blob has grown by this much, copies are evicted if the disk lacks room for it.
const STEP_BYTES: u64 = 4 << 20;

/// Hashes what is written to it. Unless it is finished, nothing is kept.
pub struct BlobWriter {
    store: Store,
    file: File,
    path: PathBuf,
    hasher: Hasher,
    size: u64,
}

impl Store {
    /// Starts a new blob.
    pub fn writer(&self) -> io::Result<BlobWriter> {
        let path = self.new_upload_path();
        Ok(BlobWriter {
            store: self.clone(),
            file: Disk::writable(&path)?,
            path,
            hasher: Hasher::default(),
            size: 0,
        })
    }
}

impl BlobWriter {
    /// Stores the blob, owned by this hold.
    pub fn finish(self, hold: &mut Hold) -> io::Result<BlobRef> {
        let blob = BlobRef { digest: self.hasher.clone().finish(), size: self.size };
        hold.add(blob);
        let evicted = hold.store.publish(self.file.try_clone()?, &self.path, blob, None)?;
        hold.store.delete_files(evicted);
        Ok(blob)
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.size + bytes.len() as u64) / STEP_BYTES > self.size / STEP_BYTES {
            self.store.give_way_to(STEP_BYTES.max(bytes.len() as u64));
        }
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for BlobWriter {
    fn drop(&mut self) {
        crate::disk::remove(&self.path);
    }
}

/// Stores what it is given, owned by a hold.
pub struct HoldingSink<'a>(pub &'a mut Hold);

impl Sink for HoldingSink<'_> {
    fn put(&mut self, source: impl Read + Send + 'static) -> io::Result<BlobRef> {
        let mut writer = self.0.store.writer()?;
        io::copy(&mut BufReader::with_capacity(CHUNK_BYTES, source), &mut writer)?;
        writer.finish(self.0)
    }
}
