//! A folder of many small files to send.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use troc_model::Digest;

use crate::sample;

const FILES_PER_SUBFOLDER: u32 = 100;

/// Each file's path within the folder, and its digest.
pub(super) struct Folder(Vec<(PathBuf, Digest)>);

impl Folder {
    pub(super) fn write(root: &Path, files: u32, size: u64) -> Result<Self> {
        let write = |number: u32| {
            let subfolder = PathBuf::from(format!("d{}", number / FILES_PER_SUBFOLDER));
            fs::create_dir_all(root.join(&subfolder))?;
            let path = subfolder.join(format!("f{number}"));
            let digest = sample::write(&root.join(&path), size, number.into())?;
            Ok((path, digest))
        };
        (0..files).map(write).collect::<Result<_>>().map(Self)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().map(|(path, _)| path)
    }

    pub(super) fn verify(&self, copy: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(path, digest)| sample::verify(&copy.join(path), *digest))
    }
}
