//! Drafts: jobs whose files a browser is still uploading.
//!
//! The API keeps an upload only as long as its connection, and a browser uploads over many connections. So
//! each draft has one connection to the API, and all of the draft's uploads are passed on through it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use parking_lot::Mutex;
use troc_client::internal::api::{JobStatus, split_batch};
use troc_model::units::Size;

use super::connection::ApiConnection;
use super::form::MAX_FILES;
use super::refusal::Refusal;
use super::routes::{Answer, Shared};
use super::submission::CompletedForm;
use crate::caller::Caller;

const MAX_DRAFTS_PER_USER: usize = 8;
const MAX_DRAFT_SIZE: Size = Size::mib(64 << 10);
/// A draft that gets no upload for this long is removed, because its page has probably been closed.
const MAX_IDLE_TIME: Duration = Duration::from_secs(120);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(12);

type DraftId = u32;

/// The drafts of all users.
#[derive(Default)]
pub(super) struct Drafts(Mutex<HashMap<DraftId, Arc<Draft>>>);

struct Draft {
    connection: ApiConnection,
    usage: Mutex<Usage>,
}

struct Usage {
    files: usize,
    bytes: u64,
    last_upload: Instant,
}

impl Draft {
    /// Passes some files on to a route of the API, unless the draft would grow too large.
    async fn pass_on(&self, route: &str, body: Body, files: usize, size: u64) -> Result<Response, Refusal> {
        self.count_upload(files, size)?;
        let request = Request::post(route).body(body)?;
        let answer = self.connection.send(request).await;
        self.usage.lock().last_upload = Instant::now();
        Ok(answer)
    }

    fn count_upload(&self, files: usize, size: u64) -> Result<(), Refusal> {
        let mut usage = self.usage.lock();
        usage.files += files;
        usage.bytes = usage.bytes.saturating_add(size);
        if usage.files > MAX_FILES || usage.bytes > MAX_DRAFT_SIZE.0 {
            let limit =
                format!("a browser can send at most {MAX_FILES} files and {MAX_DRAFT_SIZE} with a job");
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                limit + "; submit more with `troc run -i`",
            ));
        }
        Ok(())
    }

    fn is_in_use(self: &Arc<Self>) -> bool {
        let has_request_under_way = Arc::strong_count(self) > 1;
        has_request_under_way || self.usage.lock().last_upload.elapsed() < MAX_IDLE_TIME
    }
}

impl Drafts {
    fn add(&self, connection: ApiConnection) -> Result<DraftId, Refusal> {
        let mut drafts = self.0.lock();
        let of_this_user =
            drafts.values().filter(|draft| draft.connection.caller == connection.caller).count();
        if of_this_user >= MAX_DRAFTS_PER_USER {
            let reason = format!(
                "{MAX_DRAFTS_PER_USER} jobs of yours are being uploaded already; wait for one of them"
            );
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        let mut id = fastrand::u32(..);
        while drafts.contains_key(&id) {
            id = fastrand::u32(..);
        }
        let usage = Usage { files: 0, bytes: 0, last_upload: Instant::now() };
        drafts.insert(id, Arc::new(Draft { connection, usage: Mutex::new(usage) }));
        Ok(id)
    }

    /// Finds one of the caller's own drafts.
    fn find(&self, id: DraftId, caller: &Caller) -> Result<Arc<Draft>, Refusal> {
        let draft = self.0.lock().get(&id).filter(|draft| draft.connection.caller == *caller).cloned();
        draft.ok_or_else(|| Refusal::not_found("the uploaded files have expired; submit again"))
    }

    async fn remove_once_idle(&self, id: DraftId) {
        while self.0.lock().get(&id).is_some_and(Draft::is_in_use) {
            tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
        }
        self.remove(id).await;
    }

    async fn remove(&self, id: DraftId) {
        let draft = self.0.lock().remove(&id);
        // Dropping a draft deletes the files of its uploads, which blocks.
        _ = tokio::task::spawn_blocking(|| drop(draft)).await;
    }
}

pub(super) async fn begin(State(dashboard): Shared, connection: Extension<ApiConnection>) -> Answer<DraftId> {
    let id = dashboard.drafts.add(connection.open_another())?;
    tokio::spawn(async move { dashboard.drafts.remove_once_idle(id).await });
    Ok(Json(id))
}

pub(super) async fn abandon(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
    Path(id): Path<DraftId>,
) -> Answer<()> {
    dashboard.drafts.find(id, &connection.caller)?;
    dashboard.drafts.remove(id).await;
    Ok(Json(()))
}

/// Streams one file on to the API, and answers as the API does.
pub(super) async fn upload(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
    Path(id): Path<DraftId>,
    body: Body,
) -> Result<Response, Refusal> {
    let draft = dashboard.drafts.find(id, &connection.caller)?;
    let Some(size) = body.size_hint().exact() else {
        return Err(Refusal::new(StatusCode::LENGTH_REQUIRED, "an upload needs a Content-Length"));
    };
    draft.pass_on("/v1/blobs", body, 1, size).await
}

/// Passes a batch of small files on to the API, and answers as the API does.
pub(super) async fn upload_batch(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
    Path(id): Path<DraftId>,
    batch: Bytes,
) -> Result<Response, Refusal> {
    let draft = dashboard.drafts.find(id, &connection.caller)?;
    let files = split_batch(&batch).map_err(Refusal::bad_request)?.len();
    let size = batch.len() as u64;
    draft.pass_on("/v1/uploads/batch", batch.into(), files, size).await
}

pub(super) async fn submit(
    State(dashboard): Shared,
    connection: Extension<ApiConnection>,
    Path(id): Path<DraftId>,
    Json(form): Json<CompletedForm>,
) -> Answer<JobStatus> {
    let draft = dashboard.drafts.find(id, &connection.caller)?;
    Ok(Json(draft.connection.with_client(move |client| form.submit(client)).await?))
}
