//! The journal: what a node must not forget, in SQLite. Each table's queries are in a module of their own.

pub(crate) mod accounts;
pub(crate) mod attempts;
pub(crate) mod batches;
pub(crate) mod checkpoints;
pub(crate) mod damage;
pub(crate) mod dated_usage;
pub(crate) mod disk_use;
pub(crate) mod handed;
pub(crate) mod holds;
pub(crate) mod jobs;
pub(crate) mod made;
mod mark;
mod migrations;
pub(crate) mod past_attempts;
pub(crate) mod pools;
pub(crate) mod published;
pub(crate) mod results;
pub(crate) mod reuse;
mod spare_room;
mod sql;
pub(crate) mod steering;
mod stored;
pub(crate) mod task_sets;
pub(crate) mod usage;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use rusqlite::Connection;
use troc_model::BlobRef;

pub(crate) use self::mark::Continuity;
use self::mark::{Mark, Position};
use self::sql::{blob, execute, json, number, optional, parsed, rows, signed};
use self::writer::Writer;

/// More than the number of different statements, so that each is compiled only once.
const CACHED_STATEMENTS: usize = 128;

/// A handle on the open journal. The journal closes when the last handle is dropped.
#[derive(Clone)]
pub(crate) struct Journal {
    writer: Writer,
    path: Arc<Path>,
    /// A number that is greater at each start of the node.
    pub(crate) incarnation: u64,
    pub(crate) continuity: Continuity,
}

impl Journal {
    /// Creates the journal if there is none, and migrates it if an older troc wrote it. The journal's position is
    /// written to the file at `mark_path` after each commit, so that a later start can notice lost commits.
    pub(crate) fn open(path: &Path, mark_path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let db = migrations::open(path)?;
            db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
            let continuity = Position::of(&db)?.compare_with_mark(mark_path);
            let incarnation = next_incarnation(&db)?;
            let writer = Writer::start(db, Mark::open(mark_path)?)?;
            Ok(Self { writer, path: path.into(), incarnation, continuity })
        };
        open()
            .map_err(|error| damage::explain(error.context(format!("cannot open {}", path.display())), path))
    }

    /// Makes a commit, so that the next start can find the journal whole. The caller must have dealt with its
    /// [`Continuity`] first.
    pub(crate) async fn renew_mark(&self) -> Result<()> {
        self.call(|db| Position::advance(db).map(drop)).await
    }

    /// Fails if the journal's file has been deleted while it is open, so that what is written would not last.
    pub(crate) fn check_file_exists(&self) -> Result<()> {
        anyhow::ensure!(
            self.path.exists(),
            "the journal {} has been deleted, so this node's jobs last only until it stops; collect their \
             results, and then start the node again",
            self.path.display()
        );
        Ok(())
    }

    /// Runs some statements, all or none, and answers once their effect is on disk. They run after those of all earlier
    /// calls, even if the future is first polled later.
    pub(crate) fn call<T, F>(&self, statements: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        let (answer, path) = (self.writer.call(statements), self.path.clone());
        async move { answer.await.map_err(|error| damage::explain(error, &path)) }
    }

    /// Resolves if the journal's thread ends, which only a panic causes. Every later call fails.
    pub(crate) async fn until_thread_ends(&self) {
        self.writer.until_thread_ends().await;
    }
}

/// Counts one more start of the node. The incarnation is at least the date in milliseconds, so peers see it
/// grow even after an older journal is restored.
fn next_incarnation(db: &Connection) -> Result<u64> {
    let sql = "UPDATE starts SET incarnation = max(incarnation + 1, ?) RETURNING incarnation";
    let incarnation: i64 = sql::atomically(db, |db| Ok(db.query_row(sql, [now_ms()], |row| row.get(0))?))?;
    Ok(incarnation as u64)
}

/// The date, in milliseconds since 1970.
pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// Lists the blobs that the node's jobs and published data keep, once for each row that keeps a blob.
pub(crate) fn owned_blobs(db: &Connection) -> Result<Vec<BlobRef>> {
    rows(db, "SELECT digest, size FROM holds UNION ALL SELECT digest, size FROM published", [], blob)
}
