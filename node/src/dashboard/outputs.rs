//! Listing and downloading the files that one task brought back.

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use troc_cache::Restorer;
use troc_client::internal::Client;
use troc_client::internal::api::TaskResult;
use troc_model::{Content, Entry, EntryKind, JobId, Output, Report, TaskNumber};

use super::connection::ApiConnection;
use super::refusal::Refusal;
use super::routes::Answer;

const MAX_FILES_LISTED: usize = 100;

#[derive(Serialize)]
pub(super) struct Listing {
    /// The task's first files, up to [`MAX_FILES_LISTED`].
    files: Vec<File>,
    /// How many files the task has in all.
    total: usize,
}

#[derive(Serialize)]
struct File {
    path: String,
    size: u64,
    #[serde(skip)]
    content: Content,
}

fn list_files(client: &Client, job: JobId, task: TaskNumber) -> Result<Listing, Refusal> {
    let (tree, outputs) = match client.task(job, task)?.result {
        Some(TaskResult { failed_folder: Some(tree), .. }) => (tree, vec![Output::Path(".".into())]),
        Some(TaskResult { report: Report { outputs: Some(tree), .. }, .. }) => {
            (tree, client.plan(&client.job(job)?)?.outputs(task))
        }
        _ => return Err(Refusal::not_found(format!("task {task} has no outputs"))),
    };
    let tree = Restorer::new(&client.job_blobs(job)).tree(&tree)?;
    let mut all = tree.entries().iter().filter_map(|entry| describe_file(&outputs, entry));
    let files: Vec<File> = all.by_ref().take(MAX_FILES_LISTED).collect();
    Ok(Listing { total: files.len() + all.count(), files })
}

/// Gives `None` for a folder, a link, or an entry that belongs to none of the task's outputs.
fn describe_file(outputs: &[Output], entry: &Entry) -> Option<File> {
    let EntryKind::File(_, content) = &entry.kind else { return None };
    let (index, inside) = Output::locate(outputs, entry.path.as_path())?;
    let path = outputs[index].join(inside);
    let path = path.strip_prefix(".").unwrap_or(&path).display().to_string();
    Some(File { path, size: content.size(), content: content.clone() })
}

pub(super) async fn list(
    connection: Extension<ApiConnection>,
    Path((job, task)): Path<(JobId, TaskNumber)>,
) -> Answer<Listing> {
    Ok(Json(connection.with_client(move |client| list_files(client, job, task)).await?))
}

/// Downloads the file that has this index in the task's listing.
pub(super) async fn download(
    connection: Extension<ApiConnection>,
    Path((job, task, index)): Path<(JobId, TaskNumber, usize)>,
) -> Result<Response, Refusal> {
    let listing = connection.with_client(move |client| list_files(client, job, task)).await?;
    let Some(file) = listing.files.into_iter().nth(index) else {
        return Err(Refusal::not_found(format!("task {task} has no file {index}")));
    };
    if let Content::Blob(blob) = file.content {
        // A file that is a whole blob may be huge, so the API's answer is streamed on as it is.
        let request = Request::get(format!("/v1/jobs/{job}/blobs/{}", blob.digest)).body(Body::empty())?;
        return Ok(connection.send(request).await);
    }
    let read_small_file = move |client: &Client| {
        let mut bytes = Vec::new();
        Restorer::new(&client.job_blobs(job)).write(&file.content, &mut bytes)?;
        Ok(bytes)
    };
    Ok(connection.with_client(read_small_file).await?.into_response())
}
