//! Jobs on their way from a browser. That uploads over many connections, so a draft keeps the files
//! in place of one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::{Extension, Json};
use parking_lot::Mutex;
use serde::Deserialize;
use troc_model::units::Size;
use troc_model::{BlobRef, Content, Entry, EntryKind, Input, Stamp, Text, Tree};

use super::client::{Client, Refusal};
use super::form::{Form, MAX_FILES};
use super::routes::{Answer, Shared};
use crate::api::{JobStatus, Submission};

/// Of one user.
const MAX_DRAFTS: usize = 8;
const MAX_DRAFT_BYTES: Size = Size::mib(64 << 10);
/// A draft that nothing is sent to for so long has lost its page.
const IDLE_TIME: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Drafts(Mutex<HashMap<u32, Arc<Draft>>>);

struct Draft {
    client: Client,
    usage: Mutex<Usage>,
}

struct Usage {
    files: usize,
    bytes: u64,
    at: Instant,
}

impl Drafts {
    fn find(&self, id: u32, client: &Client) -> Result<Arc<Draft>, Refusal> {
        let draft = self.0.lock().get(&id).filter(|draft| draft.client.caller == client.caller).cloned();
        draft.ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "the uploaded files have expired; submit again")
        })
    }

    async fn expire(&self, id: u32) {
        // A request that is under way has a clone.
        let is_used =
            |draft: &Arc<Draft>| Arc::strong_count(draft) > 1 || draft.usage.lock().at.elapsed() < IDLE_TIME;
        while self.0.lock().get(&id).is_some_and(is_used) {
            tokio::time::sleep(IDLE_TIME / 10).await;
        }
        self.remove(id).await;
    }

    /// Letting go of its blobs deletes files.
    async fn remove(&self, id: u32) {
        let draft = self.0.lock().remove(&id);
        _ = tokio::task::spawn_blocking(|| drop(draft)).await;
    }
}

pub(super) async fn begin(State(node): Shared, client: Extension<Client>) -> Answer<u32> {
    let mut drafts = node.dashboard.drafts.0.lock();
    if drafts.values().filter(|draft| draft.client.caller == client.caller).count() >= MAX_DRAFTS {
        let reason = format!("{MAX_DRAFTS} jobs of yours are being uploaded already; wait for one of them");
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
    }
    let id =
        std::iter::repeat_with(|| fastrand::u32(..)).find(|id| !drafts.contains_key(id)).unwrap_or_default();
    let usage = Usage { files: 0, bytes: 0, at: Instant::now() };
    drafts.insert(id, Arc::new(Draft { client: client.another(), usage: usage.into() }));
    drop(drafts);
    tokio::spawn(async move { node.dashboard.drafts.expire(id).await });
    Ok(Json(id))
}

pub(super) async fn abandon(
    State(node): Shared,
    client: Extension<Client>,
    Path(id): Path<u32>,
) -> Answer<()> {
    node.dashboard.drafts.find(id, &client)?;
    node.dashboard.drafts.remove(id).await;
    Ok(Json(()))
}

pub(super) async fn upload(
    State(node): Shared,
    client: Extension<Client>,
    Path(id): Path<u32>,
    body: Body,
) -> Answer<BlobRef> {
    let draft = node.dashboard.drafts.find(id, &client)?;
    let size = body.size_hint().exact();
    let size =
        size.ok_or_else(|| Refusal::new(StatusCode::LENGTH_REQUIRED, "an upload needs a Content-Length"))?;
    {
        let mut usage = draft.usage.lock();
        (usage.files, usage.bytes) = (usage.files + 1, usage.bytes.saturating_add(size));
        if usage.files > MAX_FILES || usage.bytes > MAX_DRAFT_BYTES.0 {
            let limit =
                format!("a browser can send at most {MAX_FILES} files and {MAX_DRAFT_BYTES} with a job");
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                limit + "; submit more with `troc run -i`",
            ));
        }
    }
    let stored = draft.client.call(Method::POST, "/blobs", body).await;
    draft.usage.lock().at = Instant::now();
    stored.map(Json)
}

#[derive(Deserialize)]
pub(super) struct Completed {
    form: Form,
    uploads: Vec<Upload>,
}

#[derive(Deserialize)]
struct Upload {
    path: String,
    blob: BlobRef,
    executable: bool,
    modified_ms: i64,
}

impl Upload {
    fn stamp(&self) -> Stamp {
        let mode = if self.executable { 0o755 } else { 0o644 };
        Stamp { mode, modified_ns: self.modified_ms.saturating_mul(1_000_000) }
    }
}

pub(super) async fn submit(
    State(node): Shared,
    client: Extension<Client>,
    Path(id): Path<u32>,
    Json(completed): Json<Completed>,
) -> Answer<JobStatus> {
    let draft = node.dashboard.drafts.find(id, &client)?;
    let assembled = tokio::task::spawn_blocking(move || completed.assemble()).await?;
    let (submission, trees) = assembled.map_err(Refusal::bad_request)?;
    for tree in trees {
        draft.client.call::<BlobRef>(Method::POST, "/blobs", tree.into()).await?;
    }
    draft.client.call(Method::POST, "/jobs", serde_json::to_vec(&submission)?.into()).await.map(Json)
}

impl Completed {
    /// The submission, and the encoded trees of its folders, which have yet to be stored.
    fn assemble(&self) -> Result<(Submission, Vec<Vec<u8>>), String> {
        let (form, spec) = (&self.form, self.form.plan()?.to_spec());
        let uploads: HashMap<&str, &Upload> =
            self.uploads.iter().map(|upload| (&*upload.path, upload)).collect();
        let uploaded =
            |path: &str| uploads.get(path).copied().ok_or_else(|| format!("{path} was not uploaded"));
        let file =
            |upload: &Upload| Input::File { content: Content::Blob(upload.blob), stamp: upload.stamp() };
        let (mut inputs, mut folders) = (BTreeMap::new(), BTreeMap::<&str, Vec<_>>::new());
        for path in form.swept_files() {
            inputs.insert(Text::from(path.as_str()), file(uploaded(path)?));
        }
        for path in &form.shared {
            match path.split_once('/') {
                Some((folder, inside)) => folders.entry(folder).or_default().push((inside, uploaded(path)?)),
                None => _ = inputs.insert(path.as_str().into(), file(uploaded(path)?)),
            }
        }
        let mut trees = Vec::new();
        for (folder, files) in folders {
            let tree = tree(&files).map_err(|error| format!("{folder}: {error}"))?;
            let encoded = tree.encode();
            let input = Input::Folder { tree: Content::Blob(BlobRef::of(&encoded)), bytes: tree.bytes() };
            if inputs.insert(folder.into(), input).is_some() {
                return Err(format!("`{folder}` is the name of both a file and a folder"));
            }
            trees.push(encoded);
        }
        Ok((Submission { spec, inputs: inputs.into_iter().collect() }, trees))
    }
}

/// A browser tells nothing of folders, so they get the time of the newest file.
fn tree(files: &[(&str, &Upload)]) -> Result<Tree, troc_model::TreeError> {
    let modified_ns = files.iter().map(|(_, upload)| upload.stamp().modified_ns).max().unwrap_or_default();
    let folders: BTreeSet<_> =
        files.iter().flat_map(|(path, _)| FilePath::new(path).ancestors().skip(1)).collect();
    let folder = |path: &FilePath| Entry {
        path: path.into(),
        kind: EntryKind::Folder(Stamp { mode: 0o755, modified_ns }),
    };
    let file = |&(path, upload): &(&str, &Upload)| Entry {
        path: path.into(),
        kind: EntryKind::File(upload.stamp(), Content::Blob(upload.blob)),
    };
    Tree::new(folders.into_iter().map(folder).chain(files.iter().map(file)).collect())
}
