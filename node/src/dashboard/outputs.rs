//! The files that one task brought back.

use std::io::Read;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_LENGTH;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use troc_cache::Restorer;
use troc_model::{Content, Entry, EntryKind, JobId, Output, TaskNumber};

use super::client::{Client, Refusal};
use super::routes::{Answer, Shared};
use crate::api::TaskStatus;
use crate::blocking::blocking;
use crate::daemon::Node;

const FILES_LISTED: usize = 100;

#[derive(Serialize)]
pub(super) struct Listing {
    /// The first ones.
    files: Vec<File>,
    total: usize,
}

#[derive(Serialize)]
struct File {
    path: String,
    size: u64,
    #[serde(skip)]
    content: Content,
}

async fn listing(node: Arc<Node>, client: &Client, job: JobId, task: TaskNumber) -> Result<Listing, Refusal> {
    // The API answers only a user who may see the job.
    let status: TaskStatus =
        client.call(Method::GET, &format!("/jobs/{job}/tasks/{task}"), Body::empty()).await?;
    let tree = status.result.and_then(|result| result.report.outputs);
    let tree =
        tree.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, format!("task {task} has no outputs")))?;
    let outputs = node.plan(job).await?.outputs(task);
    let describe = move |entry: &Entry| {
        let EntryKind::File(_, content) = &entry.kind else { return None };
        let (index, inside) = Output::locate(&outputs, entry.path.as_path())?;
        let path = outputs[index].join(inside);
        let path = path.strip_prefix(".").unwrap_or(&path).display().to_string();
        Some(File { path, size: content.size(), content: content.clone() })
    };
    let listed = blocking(move || {
        let tree = Restorer::new(&node.store).tree(&tree)?;
        let mut all = tree.entries().iter().filter_map(describe);
        let files: Vec<File> = all.by_ref().take(FILES_LISTED).collect();
        Ok(Listing { total: files.len() + all.count(), files })
    });
    Ok(listed.await?)
}

pub(super) async fn list(
    State(node): Shared,
    client: Extension<Client>,
    Path((job, task)): Path<(JobId, TaskNumber)>,
) -> Answer<Listing> {
    listing(node, &client, job, task).await.map(Json)
}

pub(super) async fn download(
    State(node): Shared,
    client: Extension<Client>,
    Path((job, task, index)): Path<(JobId, TaskNumber, usize)>,
) -> Result<Response, Refusal> {
    let file = listing(node.clone(), &client, job, task).await?.files.into_iter().nth(index);
    let file =
        file.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, format!("task {task} has no file {index}")))?;
    Ok(([(CONTENT_LENGTH, file.size)], streamed(node.store.read(&file.content, 0)?)).into_response())
}

/// Reads a chunk whenever the client wants one, so that a slow client holds no thread.
fn streamed(reader: Box<dyn Read + Send>) -> Body {
    const CHUNK_BYTES: u64 = 256 << 10;
    Body::from_stream(futures::stream::try_unfold(reader, |mut reader| {
        blocking(move || {
            let mut chunk = Vec::new();
            Ok((reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0).then_some((chunk, reader)))
        })
    }))
}
