//! Reading the blobs of files and folders from the node.

use std::io::{self, Write};

use troc_cache::Source;
use troc_model::{BlobRef, JobId};

use super::Client;

impl Client {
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
