//! Damaging the files in a node's cache.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;

/// Truncates the file, changes four of its bytes, or deletes it, and says which. It gives `None` if the node has
/// removed the file meanwhile.
pub(super) fn damage(path: &Path, rng: &mut Rng) -> Result<Option<&'static str>> {
    match try_to_damage(path, rng) {
        Ok(deed) => Ok(Some(deed)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot damage {}", path.display())),
    }
}

fn try_to_damage(path: &Path, rng: &mut Rng) -> io::Result<&'static str> {
    let file = File::options().read(true).write(true).open(path)?;
    let mut bytes = [0; 4];
    let last_offset = file.metadata()?.len().checked_sub(bytes.len() as u64);
    match (rng.u8(..3), last_offset.map(|last| rng.u64(..=last))) {
        (0, Some(offset)) => file.set_len(offset).map(|()| "truncated"),
        (1, Some(offset)) => {
            file.read_exact_at(&mut bytes, offset)?;
            file.write_all_at(&bytes.map(|byte| !byte), offset).map(|()| "changed")
        }
        _ => fs::remove_file(path).map(|()| "deleted"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_file_is_damaged_in_each_of_three_ways_and_never_left_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut deeds) = (folder.path().join("blob"), BTreeSet::new());
        for seed in 0..30 {
            fs::write(&path, "0123456789").unwrap();
            deeds.extend(damage(&path, &mut Rng::with_seed(seed)).unwrap());
            assert_ne!(fs::read(&path).unwrap_or_default(), b"0123456789");
        }
        assert_eq!(Vec::from_iter(deeds), ["changed", "deleted", "truncated"]);
        assert_eq!(damage(&folder.path().join("gone"), &mut Rng::with_seed(0)).unwrap(), None);
    }
}
