//! What a task has printed while it still runs. Its owner asks its supplier, over a stream.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use troc_discovery::{Member, Stream};
use troc_model::{NodeId, codec};
use troc_runner::Workspace;
use troc_scheduler::RunId;

use super::{Node, blocking};
use crate::api::{Log, LogQuery};
use crate::failure::unreachable;

const MAX_REQUEST_BYTES: u64 = 256;
const MAX_ANSWER_BYTES: u64 = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// How many requests are answered at once. The rest wait.
const MAX_ANSWERING: usize = 16;

#[derive(Serialize, Deserialize)]
struct Request {
    run: RunId,
    log: Log,
    offset: u64,
    limit: u64,
}

/// The stdout and stderr of the runs here, by their owners.
#[derive(Default)]
pub(super) struct LiveLogs(Mutex<HashMap<(NodeId, RunId), [PathBuf; 2]>>);

/// Drop it before its workspace, whose files the next task gets.
pub(super) struct Watched<'a>(&'a LiveLogs, (NodeId, RunId));

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl LiveLogs {
    pub(super) fn watch(&self, owner: NodeId, run: RunId, workspace: &Workspace) -> Watched<'_> {
        self.0.lock().insert((owner, run), [workspace.stdout_path(), workspace.stderr_path()]);
        Watched(self, (owner, run))
    }

    /// A run that has not started, or has ended, gives nothing.
    fn read(&self, owner: NodeId, Request { run, log, offset, limit }: Request) -> io::Result<Vec<u8>> {
        let (runs, mut bytes) = (self.0.lock(), Vec::new());
        if let Some(paths) = runs.get(&(owner, run)) {
            let mut file = File::open(&paths[log as usize])?;
            file.seek(SeekFrom::Start(offset.min(file.metadata()?.len())))?;
            file.take(limit.min(MAX_ANSWER_BYTES)).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }
}

async fn read_all(stream: &mut (impl AsyncRead + Unpin), most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(most).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

async fn write_all(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.shutdown().await
}

impl Node {
    pub(super) async fn live_log(
        self: &Arc<Self>,
        (run, supplier): (RunId, NodeId),
        log: Log,
        LogQuery { offset, limit, .. }: LogQuery,
    ) -> Result<Vec<u8>> {
        let limit = limit.unwrap_or(u64::MAX).min(MAX_ANSWER_BYTES);
        let (node, request) = (self.clone(), Request { run, log, offset, limit });
        if supplier == self.grid.id {
            return blocking(move || Ok(node.live_logs.read(supplier, request)?)).await;
        }
        let asked = timeout(PATIENCE, async {
            let mut stream = self.grid.discovery().open_for_logs(supplier).await?;
            write_all(&mut stream, &codec::encode(&request)).await?;
            read_all(&mut stream, limit).await
        });
        let answer = async { asked.await? }.await;
        answer.map_err(|error| unreachable(format!("cannot ask {}: {error}", self.names(supplier).0)))
    }

    pub(super) async fn serve_logs(self: Arc<Self>, mut streams: mpsc::Receiver<(Member, Stream)>) {
        let answer = |(member, mut stream): (Member, Stream)| {
            let node = self.clone();
            let answered = timeout(PATIENCE, async move {
                let request = codec::decode(&read_all(&mut stream, MAX_REQUEST_BYTES).await?)?;
                let reader = node.clone();
                let bytes = blocking(move || Ok(reader.live_logs.read(member.id, request)?)).await?;
                node.grid.discovery().spend(member.id, bytes.len() as u64)?;
                anyhow::Ok(write_all(&mut stream, &bytes).await?)
            });
            async { _ = answered.await }
        };
        let requests = futures::stream::poll_fn(|context| streams.poll_recv(context));
        futures::StreamExt::for_each_concurrent(requests, MAX_ANSWERING, answer).await;
    }
}
