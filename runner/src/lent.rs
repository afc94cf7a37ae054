//! Files of the node's that a task sees in place of copies.
//!
//! Each is mounted on an empty stand-in. A hard link would be cheaper, but `gzip` and others refuse a file
//! that has several.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::isolation::NOBODY;
use crate::keeper;
use crate::orders::Profile;

/// A mount namespace holds only so many mounts, and each slows the next.
pub(crate) const MAX_LENT: usize = 4096;

pub(crate) struct Lent {
    /// Relative to the node's home.
    pub(crate) source: PathBuf,
    pub(crate) place: PathBuf,
    /// Of the stand-in.
    inode: u64,
}

impl Lent {
    /// Creates the stand-in, unless the file cannot be mounted.
    pub(crate) fn new(
        source: &Path,
        stand_in: &Path,
        place: PathBuf,
        profile: &Profile,
    ) -> io::Result<Option<Self>> {
        let real = source.canonicalize()?;
        let Ok(source) = real.strip_prefix(profile.home.as_path()) else { return Ok(None) };
        let file = File::open(&real)?;
        let found = file.metadata()?;
        // A file that is open for writing cannot be executed.
        if found.mode() & 0o111 != 0 && !keeper::has_no_writer(&file) {
            return Ok(None);
        }
        if profile.isolation.as_nobody && found.uid() != NOBODY {
            std::os::unix::fs::fchown(&file, Some(NOBODY), Some(NOBODY))?;
        }
        let inode = File::create_new(stand_in)?.metadata()?.ino();
        Ok(Some(Self { source: source.into(), place, inode }))
    }
}

/// Turns stand-ins into copies where the task has moved their folder, which may now be an output.
pub(crate) fn fill_moved(top: &Path, home: &Path, lent: &[Lent]) -> io::Result<()> {
    let is_in_place = |lent: &Lent| {
        let path = top.join(&lent.place);
        path.symlink_metadata().is_ok_and(|found| found.ino() == lent.inode)
            && path.canonicalize().is_ok_and(|real| real == path)
    };
    let moved: HashMap<u64, &Lent> =
        lent.iter().filter(|lent| !is_in_place(lent)).map(|lent| (lent.inode, lent)).collect();
    if moved.is_empty() {
        return Ok(());
    }
    for entry in WalkDir::new(top) {
        let entry = entry?;
        let found = entry.metadata()?;
        if let Some(lent) = moved.get(&found.ino()).filter(|_| found.is_file()) {
            let mut source = File::open(home.join(&lent.source))?;
            let mut copy = File::options().write(true).open(entry.path())?;
            io::copy(&mut source, &mut copy)?;
            copy.set_modified(source.metadata()?.modified()?)?;
            copy.set_permissions(source.metadata()?.permissions())?;
        }
    }
    Ok(())
}
