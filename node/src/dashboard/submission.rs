//! Making a submission from the page's form and the files that the browser has uploaded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Cursor;
use std::path::Path;

use serde::Deserialize;
use troc_client::internal::Client;
use troc_client::internal::api::{JobStatus, Submission};
use troc_model::internal::Description;
use troc_model::{BlobRef, Content, Entry, EntryKind, Input, Stamp, Text, Tree, TreeError};

use super::form::Form;
use super::refusal::Refusal;

/// A browser does not send a file's mode, so a file gets one of these two. Folders are executable.
const PLAIN_MODE: u32 = 0o644;
const EXECUTABLE_MODE: u32 = 0o755;

/// What the page sends once all of a job's files are uploaded.
#[derive(Deserialize)]
pub(super) struct CompletedForm {
    form: Form,
    uploads: Vec<Upload>,
    /// Stays the same when the page sends the form again because the answer was lost, so that only one job is made.
    key: Option<String>,
}

/// A file that the browser has uploaded.
#[derive(Deserialize)]
struct Upload {
    path: String,
    blob: BlobRef,
    /// Where the file is in the blob, if that is a pack of the small files of a folder.
    part: Option<Part>,
    executable: bool,
    modified_ms: i64,
}

#[derive(Clone, Copy, Deserialize)]
struct Part {
    offset: u64,
    size: u64,
}

impl Upload {
    fn content(&self) -> Content {
        self.part.map_or(Content::Blob(self.blob), |Part { offset, size }| Content::Packed {
            pack: self.blob,
            offset,
            size,
        })
    }

    fn stamp(&self) -> Stamp {
        let mode = if self.executable { EXECUTABLE_MODE } else { PLAIN_MODE };
        Stamp { mode, modified_ns: self.modified_ms.saturating_mul(1_000_000) }
    }

    fn as_input(&self) -> Input {
        Input::File { content: self.content(), stamp: self.stamp() }
    }
}

/// The uploaded files of one folder, each with its path inside the folder.
type FolderFiles<'a> = Vec<(&'a str, &'a Upload)>;

impl CompletedForm {
    /// Submits the job. The client must use the connection over which the files were uploaded.
    pub(super) fn submit(&self, client: &Client) -> Result<JobStatus, Refusal> {
        let plan = self.form.check(client)?.plan;
        let mut snapshots = BTreeMap::new();
        if let Some(earlier) = self.form.earlier_job() {
            snapshots.extend(client.job_inputs(earlier)?);
        }
        snapshots.extend(self.inputs(client)?);
        let mut inputs = Vec::new();
        for path in plan.sharing().map_err(Refusal::bad_request)?.into_keys() {
            let Some(snapshot) = snapshots.remove(&path) else {
                return Err(Refusal::bad_request(format!("a task needs the input `{path}`; add that file")));
            };
            inputs.push((path, snapshot));
        }
        let mut spec = Description::of(&plan);
        spec.options.key.clone_from(&self.key);
        Ok(client.create_job(&Submission { spec, inputs, later_steps: Vec::new() })?)
    }

    /// Groups the uploads into files and folders, and uploads each folder's tree.
    fn inputs(&self, client: &Client) -> Result<BTreeMap<Text, Input>, Refusal> {
        let uploads: HashMap<&str, &Upload> =
            self.uploads.iter().map(|upload| (&*upload.path, upload)).collect();
        let find_upload = |path: &str| {
            uploads
                .get(path)
                .copied()
                .ok_or_else(|| Refusal::bad_request(format!("`{path}` was not uploaded")))
        };
        let mut inputs = BTreeMap::new();
        for path in self.form.swept_files() {
            inputs.insert(Text::from(path.as_str()), find_upload(path)?.as_input());
        }
        let mut folders = BTreeMap::<&str, FolderFiles>::new();
        for path in self.form.shared_files() {
            let upload = find_upload(path)?;
            if let Some((folder, inside)) = path.split_once('/') {
                folders.entry(folder).or_default().push((inside, upload));
            } else {
                inputs.insert(Text::from(path.as_str()), upload.as_input());
            }
        }
        for (folder, files) in folders {
            let tree =
                folder_tree(&files).map_err(|error| Refusal::bad_request(format!("`{folder}`: {error}")))?;
            let name = Text::from(folder);
            if inputs.contains_key(&name) {
                return Err(Refusal::bad_request(format!(
                    "`{folder}` is the name of both a file and a folder"
                )));
            }
            let blob = client.upload_blob(Cursor::new(tree.encode()))?;
            inputs.insert(name, Input::Folder { tree: Content::Blob(blob), bytes: tree.bytes() });
        }
        Ok(inputs)
    }
}

/// Makes the tree of a folder. A browser sends no times for folders, so they get the time of the newest file.
fn folder_tree(files: &FolderFiles) -> Result<Tree, TreeError> {
    let modified_ns = files.iter().map(|(_, upload)| upload.stamp().modified_ns).max().unwrap_or_default();
    let folder_stamp = Stamp { mode: EXECUTABLE_MODE, modified_ns };
    let folders: BTreeSet<&Path> =
        files.iter().flat_map(|(path, _)| Path::new(path).ancestors().skip(1)).collect();
    let mut entries = Vec::new();
    for path in folders {
        entries.push(Entry { path: path.into(), kind: EntryKind::Folder(folder_stamp) });
    }
    for &(path, upload) in files {
        entries.push(Entry { path: path.into(), kind: EntryKind::File(upload.stamp(), upload.content()) });
    }
    Tree::new(entries)
}
