//! The copy of the journal that is made before a migration.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::Connection;

/// For `journal.sqlite` in format 1, the backup is `journal.format-1.sqlite`.
pub(super) fn path_for(journal: &Path, format: usize) -> PathBuf {
    journal.with_extension(format!("format-{format}.sqlite"))
}

/// Copies the open journal into one file, which gets the name `backup` only once it is complete and on disk.
pub(super) fn write(db: &Connection, journal: &Path, backup: &Path) -> Result<()> {
    // The name is fixed, so that the next attempt removes what a killed node left.
    let partial = backup.with_extension("partial");
    remove_if_exists(&partial)?;
    if let Err(error) = copy_and_rename(db, journal, &partial, backup) {
        // The disk may be full, so give the room back.
        _ = fs::remove_file(&partial);
        return Err(error);
    }
    let folder = backup.parent().unwrap_or(Path::new("."));
    Ok(File::open(folder)?.sync_all()?)
}

fn copy_and_rename(db: &Connection, journal: &Path, partial: &Path, backup: &Path) -> Result<()> {
    let file = File::create_new(partial)?;
    file.set_permissions(journal.metadata()?.permissions())?;
    // Unlike a copy of the journal's file, `VACUUM INTO` includes the commits that are still in the
    // write-ahead log. The path is passed as bytes, because it need not be UTF-8.
    db.execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_bytes()])?;
    file.sync_all()?;
    Ok(fs::rename(partial, backup)?)
}

fn remove_if_exists(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
