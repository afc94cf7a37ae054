//! Noticing that the journal has lost commits, as when its write-ahead log is deleted or a backup is restored.
//!
//! After each commit, the journal's position is written to the *mark*, a small file in the cache's folder. The
//! mark is not flushed, so it may be behind the journal. A mark that is ahead shows that commits were lost.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, Row};

/// Grows with each start of the node and with each commit.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Position {
    incarnation: i64,
    commits: i64,
}

/// How a journal that has just been opened relates to the last one that the node wrote.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Continuity {
    /// The journal has every commit.
    Whole,
    /// The journal lacks commits that were made.
    Behind,
    /// There is no mark of the journal's last start, as when version 0.1.0 ran then.
    Unknown,
}

impl Position {
    pub(super) fn of(db: &Connection) -> Result<Self> {
        Ok(db.query_row("SELECT incarnation, commits FROM starts", [], Self::read)?)
    }

    /// Counts the commit that is about to be made.
    pub(super) fn advance(db: &Connection) -> Result<Self> {
        let sql = "UPDATE starts SET commits = commits + 1 RETURNING incarnation, commits";
        Ok(db.prepare_cached(sql)?.query_row([], Self::read)?)
    }

    fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self { incarnation: row.get(0)?, commits: row.get(1)? })
    }

    pub(super) fn compare_with_mark(self, mark: &Path) -> Continuity {
        match read_mark(mark) {
            Some(marked) if self < marked => Continuity::Behind,
            Some(marked) if self.incarnation == marked.incarnation => Continuity::Whole,
            _ => Continuity::Unknown,
        }
    }
}

fn read_mark(path: &Path) -> Option<Position> {
    let text = fs::read_to_string(path).ok()?;
    let (incarnation, commits) = text.trim().split_once(' ')?;
    Some(Position { incarnation: incarnation.parse().ok()?, commits: commits.parse().ok()? })
}

/// The mark's open file.
pub(super) struct Mark(File);

impl Mark {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self(File::options().write(true).create(true).truncate(false).open(path)?))
    }

    /// Records a position. A failed write is ignored, because the mark may be behind the journal.
    pub(super) fn write(&self, Position { incarnation, commits }: Position) {
        // The length is fixed, so that each write replaces the last.
        _ = self.0.write_all_at(format!("{incarnation:020} {commits:020}\n").as_bytes(), 0);
    }
}
