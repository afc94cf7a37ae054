//! Getting the caller's files to the node, without reading or sending again what the node has already.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use troc_cache::Sink;
use troc_cache::internal::{FileVersion, KnownBlobs, Links, Memo, SMALL_BYTES, file_key, snapshot_with};
use troc_model::{BlobRef, Content, Digest, Input, Text};

use super::api::{MAX_BATCH_BLOBS, MAX_BATCH_BYTES};
use super::{Client, Error, Result};

/// Uploads files and folders over one client's connection.
pub struct Uploader<'a, F> {
    pub(super) client: &'a Client,
    /// The folder of the memos that say which blobs the files have become.
    pub(super) memo_folder: Option<&'a Path>,
    /// This is told each number of bytes that is sent.
    pub(super) on_sent: F,
}

impl Client {
    /// Makes an uploader. What it has read is remembered in `memo_folder`, and `on_sent` is told each number of bytes
    /// that it sends.
    pub fn uploader<'a, F>(&'a self, memo_folder: Option<&'a Path>, on_sent: F) -> Uploader<'a, F> {
        if let Some(folder) = memo_folder {
            Memo::remove_old(folder);
        }
        Uploader { client: self, memo_folder, on_sent }
    }
}

/// A file under [`SMALL_BYTES`], with its index among the paths to upload.
struct SmallFile<'a> {
    index: usize,
    path: &'a Path,
    version: FileVersion,
}

impl<'a, F: Fn(u64) + Clone + Send + 'static> Uploader<'a, F> {
    /// Uploads files, or folders with all that is in them. The inputs are in the order of the paths.
    pub fn upload(&mut self, paths: &[&Path], links: Links) -> Result<Vec<Input>> {
        let mut inputs = vec![None; paths.len()];
        let mut small_files = Vec::new();
        // The files that a job names one by one share a memo, as a job may have a million of them.
        let mut of_files = self.known_blobs_for_path("files", &std::env::current_dir().unwrap_or_default());
        for (index, &path) in paths.iter().enumerate() {
            let version =
                FileVersion::read(path, Links::Follow).map_err(|cause| cannot_store(path, cause))?;
            if !version.is_file() {
                let mut of_folder = self.known_blobs_for_path("folder", path);
                inputs[index] = Some(self.snapshot(path, links, &mut of_folder)?);
            } else if version.size() >= SMALL_BYTES {
                inputs[index] = Some(self.snapshot(path, links, &mut of_files)?);
            } else {
                small_files.push(SmallFile { index, path, version });
            }
        }
        for files in small_files.chunks(MAX_BATCH_BLOBS) {
            for (file, blob) in files.iter().zip(self.upload_small(files, &mut of_files.memo)?) {
                inputs[file.index] =
                    Some(Input::File { content: Content::Blob(blob), stamp: file.version.stamp() });
            }
        }
        Ok(inputs.into_iter().flatten().collect())
    }

    /// The blobs that were made earlier of something at a path. `kind` says what that is.
    pub(super) fn known_blobs_for_path(&self, kind: &str, path: &Path) -> BlobsAtNode<'a> {
        let path: PathBuf = std::path::absolute(path).unwrap_or_default().components().collect();
        self.known_blobs_for(&(kind, Text::from(path.as_path())))
    }

    pub(super) fn known_blobs_for(&self, subject: &impl serde::Serialize) -> BlobsAtNode<'a> {
        BlobsAtNode { client: self.client, memo: Memo::open(self.memo_folder, subject) }
    }

    fn snapshot(&mut self, path: &Path, links: Links, known: &mut BlobsAtNode) -> Result<Input> {
        snapshot_with(path, links, self, Some(known)).map_err(|error| cannot_store(&error.path, error.cause))
    }

    /// Gives each file's blob. This takes two requests, however many files there are.
    fn upload_small(&self, files: &[SmallFile], memo: &mut Memo) -> Result<Vec<BlobRef>> {
        let remembered = |file: &SmallFile| memo.get::<Vec<BlobRef>>(file_key(&file.version))?.pop();
        let mut blobs: Vec<Option<BlobRef>> = files.iter().map(remembered).collect();
        let reused = self.client.reuse_blobs(&Vec::from_iter(blobs.iter().flatten().copied()))?;
        let mut batch = Vec::new();
        for (file, blob) in files.iter().zip(&mut blobs) {
            if blob.is_some_and(|blob| reused.contains(&blob)) {
                continue;
            }
            let is_stable = file.version.wait_until_stable();
            let mut bytes = Vec::new();
            let read =
                fs::File::open(file.path).and_then(|opened| opened.take(SMALL_BYTES).read_to_end(&mut bytes));
            read.map_err(|cause| cannot_store(file.path, cause))?;
            if bytes.len() as u64 == SMALL_BYTES {
                // The file has grown, or is one of those in `/proc` whose size says nothing.
                let whole = fs::File::open(file.path).map_err(|cause| cannot_store(file.path, cause))?;
                *blob = Some(self.client.upload_blob(whole)?);
                continue;
            }
            let new = *blob.insert(BlobRef::of(&bytes));
            if is_stable && new.size == file.version.size() {
                memo.put(file_key(&file.version), &vec![new]);
            }
            (self.on_sent)(new.size);
            batch.push(bytes);
        }
        const { assert!(MAX_BATCH_BLOBS * (SMALL_BYTES as usize + 4) <= MAX_BATCH_BYTES) };
        self.client.upload_batch(batch).map_err(|cause| cannot_store(files[0].path, cause.into()))?;
        Ok(blobs.into_iter().flatten().collect())
    }
}

/// An interruption or a lost node is passed on as it is.
pub(super) fn cannot_store(what: &Path, cause: io::Error) -> Error {
    match Error::from(cause) {
        cause @ (Error::Unreachable(_) | Error::Interrupted) => cause,
        cause => Error::Refused(format!("cannot store {}: {cause}", what.display())),
    }
}

impl<F: Fn(u64) + Clone + Send + 'static> Sink for Uploader<'_, F> {
    fn put(&mut self, source: impl Read + Send + 'static) -> io::Result<BlobRef> {
        Ok(self.client.upload_blob(CountingReader { source, on_read: self.on_sent.clone() })?)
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

/// Recalls the blobs that the node still has. They then last as long as if this connection had uploaded them.
pub(super) struct BlobsAtNode<'a> {
    client: &'a Client,
    pub(super) memo: Memo,
}

impl KnownBlobs for BlobsAtNode<'_> {
    fn recall(&mut self, key: Digest) -> io::Result<Option<Vec<BlobRef>>> {
        let Some(blobs) = self.memo.get::<Vec<BlobRef>>(key) else { return Ok(None) };
        let reused = self.client.reuse_blobs(&blobs)?;
        Ok(blobs.iter().all(|blob| reused.contains(blob)).then_some(blobs))
    }

    fn remember(&mut self, key: Digest, blobs: Vec<BlobRef>) {
        self.memo.put(key, &blobs);
    }
}
