//! Moving files and folders between the caller's disk and the node, as blobs.

use std::io::{self, Read, Write};
use std::path::Path;

use troc_cache::internal::{Links, snapshot_with};
use troc_cache::{Sink, Source};
use troc_model::{BlobRef, Input, JobId};

use super::{Client, Error, Result};

impl Client {
    /// Uploads a file, or a folder with all that is in it. `on_read` is told each number of bytes read.
    pub fn upload_path(
        &self,
        path: &Path,
        links: Links,
        on_read: impl Fn(u64) + Clone + Send + 'static,
    ) -> Result<Input> {
        let mut uploader = Uploader { client: self, on_read };
        snapshot_with(path, links, &mut uploader).map_err(|error| match Error::from(error.cause) {
            cause @ (Error::Unreachable(_) | Error::Interrupted) => cause,
            cause => Error::Refused(format!("cannot store {}: {cause}", error.path.display())),
        })
    }

    /// The source from which a [`troc_cache::Restorer`] reads a job's inputs and results.
    pub fn job_blobs(&self, job: JobId) -> BlobSource<'_> {
        BlobSource { client: self, job: Some(job) }
    }

    /// The source from which a [`troc_cache::Restorer`] reads what is in the node's own cache.
    pub fn cached_blobs(&self) -> BlobSource<'_> {
        BlobSource { client: self, job: None }
    }
}

/// Downloads blobs through a client.
pub struct BlobSource<'a> {
    client: &'a Client,
    job: Option<JobId>,
}

impl Source for BlobSource<'_> {
    fn copy_to(&self, blob: BlobRef, out: &mut impl Write) -> io::Result<()> {
        match self.job {
            Some(job) => self.client.download_job_blob(job, blob.digest, out)?,
            None => self.client.download_blob(blob.digest, out)?,
        }
        Ok(())
    }
}

struct Uploader<'a, F> {
    client: &'a Client,
    on_read: F,
}

impl<F: Fn(u64) + Clone + Send + 'static> Sink for Uploader<'_, F> {
    fn put(&mut self, source: impl Read + Send + 'static) -> io::Result<BlobRef> {
        Ok(self.client.upload_blob(CountingReader { source, on_read: self.on_read.clone() })?)
    }
}

struct CountingReader<R, F> {
    source: R,
    on_read: F,
}

impl<R: Read, F: Fn(u64)> Read for CountingReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        (self.on_read)(length as u64);
        Ok(length)
    }
}
