//! What a node must not forget, in SQLite. One thread runs every query, and commits together all
//! that queued up during the last commit.

pub(crate) mod accounts;
pub(crate) mod checkpoints;
pub(crate) mod handed;
pub(crate) mod jobs;
pub(crate) mod pools;
pub(crate) mod published;
pub(crate) mod results;

use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use rusqlite::{Connection, Params, Row};
use tokio::sync::{mpsc, oneshot};
use troc_model::BlobRef;

const VERSION: i64 = 1;
const MAX_GROUP: usize = 256;
/// A flush costs a good part of a short task. So after this many writes close together, the thread lingers
/// after each, and the next ones share a flush.
const BUSY_STREAK: u32 = 32;
const LINGER: Duration = Duration::from_millis(5);

/// Takes what became of the commit.
type Reply = Box<dyn FnOnce(&Result<()>) + Send>;
type Query = Box<dyn FnOnce(&Connection) -> Reply + Send>;

pub(crate) struct Journal {
    queries: mpsc::Sender<Query>,
    /// Greater at each start.
    pub(crate) incarnation: u64,
}

impl Journal {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (db, incarnation) = connect(path).with_context(|| format!("cannot open {}", path.display()))?;
        let (queries, queue) = mpsc::channel(MAX_GROUP);
        std::thread::Builder::new().name("journal".into()).spawn(move || serve(&db, queue))?;
        Ok(Self { queries, incarnation })
    }

    /// Runs some statements, all or none, and answers once their effect is on disk.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        statements: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let query: Query = Box::new(move |db| {
            let result = atomically(db, statements);
            Box::new(move |committed| {
                let committed =
                    committed.as_ref().map_err(|error| anyhow!("cannot write the journal: {error}"));
                _ = reply.send(result.and_then(|value| committed.map(|()| value)));
            })
        });
        _ = self.queries.send(query).await;
        answer.await.context("cannot write the journal; is the disk full?")?
    }
}

fn serve(db: &Connection, mut queue: mpsc::Receiver<Query>) {
    let (mut group, mut streak, mut rested) = (Vec::new(), 0, Instant::now());
    while queue.blocking_recv_many(&mut group, MAX_GROUP) > 0 {
        let (size, waited, changes) = (group.len(), rested.elapsed(), db.total_changes());
        commit(db, std::mem::take(&mut group));
        if db.total_changes() > changes {
            let was_in_vain = streak >= BUSY_STREAK && size == 1;
            streak = if waited > LINGER || was_in_vain { 0 } else { BUSY_STREAK.min(streak + 1) };
            if streak == BUSY_STREAK && queue.len() < MAX_GROUP / 2 {
                std::thread::sleep(LINGER);
            }
            rested = Instant::now();
        }
    }
}

fn commit(db: &Connection, group: Vec<Query>) {
    let mut replies = Vec::new();
    let committed = (|| {
        let transaction = db.unchecked_transaction()?;
        // A full disk ends the transaction, and what follows must not run outside it.
        replies.extend(group.into_iter().take_while(|_| !db.is_autocommit()).map(|query| query(db)));
        Ok(transaction.commit()?)
    })();
    replies.into_iter().for_each(|reply| reply(&committed));
}

fn connect(path: &Path) -> Result<(Connection, u64)> {
    let db = Connection::open(path)?;
    let version: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > VERSION {
        bail!("a newer troc wrote it (format {version}; this one reads {VERSION}), so upgrade troc");
    }
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    db.set_prepared_statement_cache_capacity(64);
    let incarnation: i64 = atomically(&db, |db| {
        if version == 0 {
            db.execute_batch(include_str!("schema.sql"))?;
        }
        // With the date as a floor, peers also take a node whose journal was restored for a newer one.
        let next = "UPDATE starts SET incarnation = max(incarnation + 1, ?) RETURNING incarnation";
        Ok(db.query_row(next, [now_ms()], |row| row.get(0))?)
    })?;
    Ok((db, incarnation as u64))
}

fn atomically<T>(db: &Connection, statements: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    execute(db, "SAVEPOINT query", [])?;
    let result = statements(db);
    if result.is_err() && execute(db, "ROLLBACK TO query", []).is_err() {
        return result;
    }
    execute(db, "RELEASE query", [])?;
    result
}

/// Gives the number of rows changed.
fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

fn rows<T, C: FromIterator<T>>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<C> {
    db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

fn parsed<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(row: &Row, column: &str) -> Result<T> {
    Ok(row.get_ref(column)?.as_str()?.parse()?)
}

fn json<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

fn number(row: &Row, column: &str) -> Result<u64> {
    Ok(row.get::<_, i64>(column)?.try_into()?)
}

/// SQLite's numbers are signed.
fn signed(number: u64) -> i64 {
    number.min(i64::MAX as u64) as i64
}

fn blob(row: &Row) -> Result<BlobRef> {
    Ok(BlobRef { digest: parsed(row, "digest")?, size: number(row, "size")? })
}

pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// Every blob that the node owns, once for each hold on it.
pub(crate) fn owned_blobs(db: &Connection) -> Result<Vec<BlobRef>> {
    rows(db, "SELECT digest, size FROM holds UNION ALL SELECT digest, size FROM published", [], blob)
}
