//! The thread that runs every query of the journal. The queries that queued up during one commit share the
//! next.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::mark::{Mark, Position};
use super::sql::atomically;

/// The most queries that share a commit.
const MAX_GROUP: usize = 256;
/// A flush to disk takes a good part of a short task's time. So after this many commits in quick succession,
/// the thread pauses after each commit, to let more queries share the next flush.
const COMMITS_BEFORE_PAUSING: u32 = 32;
const PAUSE: Duration = Duration::from_millis(5);

/// Answers a query's caller, given the result of the commit.
type Reply = Box<dyn FnOnce(&Result<()>) + Send>;
type Query = Box<dyn FnOnce(&Connection) -> Reply + Send>;

#[derive(Clone)]
pub(super) struct Writer {
    /// The queue has no bound. Most queries belong to a request or a run that waits for them. The others record what
    /// the scheduler has decided, such as the end of an attempt.
    queries: mpsc::UnboundedSender<Query>,
}

impl Writer {
    pub(super) fn start(db: Connection, mark: Mark) -> Result<Self> {
        let (queries, queue) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("journal".into()).spawn(move || serve(&db, &mark, queue))?;
        Ok(Self { queries })
    }

    pub(super) fn call<T, F>(&self, statements: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let query: Query = Box::new(move |db| {
            let result = atomically(db, statements);
            Box::new(move |committed| {
                let result = match committed {
                    Err(error) if result.is_ok() => Err(anyhow!("cannot write the journal: {error}")),
                    _ => result,
                };
                // The caller may have stopped waiting.
                _ = reply.send(result);
            })
        });
        let is_sent = self.queries.send(query).is_ok();
        async move {
            if !is_sent {
                return Err(anyhow!(
                    "cannot write the journal, because its thread has ended; restart the node"
                ));
            }
            answer.await.context("cannot write the journal; is the disk full?")?
        }
    }

    pub(super) async fn until_thread_ends(&self) {
        self.queries.closed().await;
    }
}

fn serve(db: &Connection, mark: &Mark, mut queue: mpsc::UnboundedReceiver<Query>) {
    let mut group = Vec::new();
    let mut quick_commits = 0;
    let mut last_write = Instant::now();
    while queue.blocking_recv_many(&mut group, MAX_GROUP) > 0 {
        let was_idle = last_write.elapsed() > PAUSE;
        let writers = run_group(db, mark, std::mem::take(&mut group));
        if writers == 0 {
            continue;
        }
        // A lone client that waits for each of its writes only loses by a pause.
        let pause_gained_nothing = quick_commits == COMMITS_BEFORE_PAUSING && writers == 1;
        if was_idle || pause_gained_nothing {
            quick_commits = 0;
        } else {
            quick_commits = COMMITS_BEFORE_PAUSING.min(quick_commits + 1);
        }
        if quick_commits == COMMITS_BEFORE_PAUSING && queue.len() < MAX_GROUP / 2 {
            std::thread::sleep(PAUSE);
        }
        last_write = Instant::now();
    }
}

/// Runs the queries in one transaction, and then answers their callers. Says how many of them have written.
fn run_group(db: &Connection, mark: &Mark, group: Vec<Query>) -> usize {
    let (mut replies, mut writers) = (Vec::new(), 0);
    let committed = commit(db, mark, group, &mut replies, &mut writers);
    for reply in replies {
        reply(&committed);
    }
    writers
}

fn commit(
    db: &Connection,
    mark: &Mark,
    group: Vec<Query>,
    replies: &mut Vec<Reply>,
    writers: &mut usize,
) -> Result<()> {
    let transaction = db.unchecked_transaction()?;
    for query in group {
        // A full disk ends the transaction. The remaining queries must not run outside it,
        // so they are dropped.
        if db.is_autocommit() {
            break;
        }
        let changes_before = db.total_changes();
        replies.push(query(db));
        *writers += usize::from(db.total_changes() != changes_before);
    }
    if db.is_autocommit() || *writers == 0 {
        return Ok(transaction.commit()?);
    }
    let position = Position::advance(db)?;
    transaction.commit()?;
    mark.write(position);
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_query_is_noticed_and_fails_later_calls() {
        let mark = Mark::open(tempfile::NamedTempFile::new().unwrap().path()).unwrap();
        let writer = Writer::start(Connection::open_in_memory().unwrap(), mark).unwrap();
        writer.call(|_| Ok(())).await.unwrap();
        assert_eq!(writer.until_thread_ends().now_or_never(), None);

        writer.call::<(), _>(|_| panic!("a bug in a query")).await.unwrap_err();
        tokio::time::timeout(Duration::from_secs(90), writer.until_thread_ends()).await.unwrap();
        let error = writer.call(|_| Ok(())).await.unwrap_err();
        assert!(error.to_string().contains("its thread has ended"), "{error}");
    }
}
