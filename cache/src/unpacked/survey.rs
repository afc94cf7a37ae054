//! Walking an unpacked tree, to sum up its state.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::disk::CHUNK_BYTES;

const OWNER_MAY_READ: u32 = 0o400;

/// The CRC-32 of the bytes of files that have just been written, by their paths. They need not be read back.
pub(super) type WrittenFiles = HashMap<PathBuf, u32>;

/// What reading a whole tree gives.
pub(super) struct Survey {
    pub(super) change_marks: u64,
    /// A checksum of the paths, modes and bytes. It guards against damage, and not against forgery.
    pub(super) checksum: u64,
}

/// A number that changes with any write in a tree. Finding it reads no file.
pub(super) fn change_marks(root: &Path) -> io::Result<u64> {
    let mut sum: u64 = 0;
    walk(root, |_, found| {
        sum = sum.wrapping_add(change_mark(found));
        Ok(())
    })?;
    Ok(sum)
}

pub(super) fn survey(root: &Path, written: &WrittenFiles) -> io::Result<Survey> {
    let mut survey = Survey { change_marks: 0, checksum: 0 };
    let mut buffer = vec![0; CHUNK_BYTES];
    walk(root, |path, found| {
        let mut crc = crc32fast::Hasher::new();
        crc.update(path.strip_prefix(root).map_err(io::Error::other)?.as_os_str().as_encoded_bytes());
        crc.update(&found.mode().to_le_bytes());
        if found.is_symlink() {
            crc.update(fs::read_link(path)?.as_os_str().as_encoded_bytes());
        } else if found.is_file() && found.len() > 0 && found.mode() & OWNER_MAY_READ != 0 {
            let of_bytes =
                written.get(path).map_or_else(|| crc_of_file(path, &mut buffer), |&crc| Ok(crc))?;
            crc.update(&of_bytes.to_le_bytes());
        }
        survey.change_marks = survey.change_marks.wrapping_add(change_mark(found));
        survey.checksum = survey.checksum.wrapping_add(crc.finalize().into());
        Ok(())
    })?;
    Ok(survey)
}

fn change_mark(found: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    (found.ino(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
    hasher.finish()
}

fn crc_of_file(path: &Path, buffer: &mut [u8]) -> io::Result<u32> {
    let mut file = File::open(path)?;
    let mut crc = crc32fast::Hasher::new();
    while let length @ 1.. = file.read(buffer)? {
        crc.update(&buffer[..length]);
    }
    Ok(crc.finalize())
}

/// Visits a folder and all that is in it. Each entry is looked up in its open folder, which takes half as long as
/// following its whole path, as `walkdir` would.
fn walk(root: &Path, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    visit(root, &root.symlink_metadata()?)?;
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, found) = (entry.path(), entry.metadata()?);
            visit(&path, &found)?;
            if found.is_dir() {
                folders.push(path);
            }
        }
    }
    Ok(())
}
