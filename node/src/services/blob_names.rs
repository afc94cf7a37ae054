//! Finds the job and the file that a blob belongs to, for the blobs that tasks have lately read or made.
//!
//! Noting a blob must be cheap, because the scheduler's task does it. So a folder's listing is read only when a name is
//! asked for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use troc_cache::{Restorer, Store};
use troc_model::internal::{Report, Task};
use troc_model::{BlobRef, Content, Digest, EntryKind, Input, JobId, NodeId, Output, TaskNumber, Text, Tree};

/// How many inputs, results and logs are remembered.
const MAX_NOTES: usize = 2048;
/// The files of a folder get no names if its listing is larger than this.
const MAX_LISTING_BYTES: u64 = 4 << 20;

/// The job that some blobs belong to.
#[derive(Clone, Serialize)]
pub(crate) struct JobOfBlobs {
    pub(crate) job: JobId,
    /// The job's owner, unless that is this node.
    pub(crate) owner: Option<NodeId>,
    /// The user who submitted the job. Only the job's owner knows that.
    #[serde(skip)]
    pub(crate) user: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct BlobName {
    pub(super) digest: Digest,
    #[serde(flatten)]
    pub(super) job: JobOfBlobs,
    /// The task that has made the blob, unless it is an input.
    pub(super) task: Option<TaskNumber>,
    /// The file's path, or else what the blob is, such as `stdout`.
    pub(super) file: String,
}

struct Note {
    job: JobOfBlobs,
    task: Option<TaskNumber>,
    files: Files,
}

/// One input or result of a task, which may consist of several blobs.
#[derive(PartialEq, Eq)]
pub(super) enum Files {
    File(Text, BlobRef),
    /// A folder's path, and its encoded tree.
    Folder(Text, Content),
    Software(Input),
    /// A task's outputs, and the encoded tree in which they return.
    Outputs(Vec<Output>, Content),
}

impl Files {
    /// Gives `None` for a file whose bytes are not in a blob of their own.
    pub(super) fn of_input(path: &Text, input: &Input) -> Option<Self> {
        match input {
            Input::File { content: Content::Blob(blob), .. } => Some(Self::File(path.clone(), *blob)),
            Input::Folder { tree, .. } => Some(Self::Folder(path.clone(), tree.clone())),
            Input::File { .. } => None,
        }
    }

    /// `outputs` are those that the task was to bring back.
    pub(super) fn of_result(report: &Report, outputs: &[Output]) -> Vec<Self> {
        let logs = [("stdout", &report.stdout), ("stderr", &report.stderr)];
        let mut files = Vec::from_iter(
            logs.iter().filter_map(|(name, log)| Some(Self::File((*name).into(), log.blob()?))),
        );
        if let Some(tree) = report.returned_files() {
            let is_failed_folder = report.failed_folder.as_ref() == Some(tree);
            let outputs = if is_failed_folder { vec![Output::Path(".".into())] } else { outputs.to_vec() };
            files.push(Self::Outputs(outputs, tree.clone()));
        }
        files
    }
}

#[derive(Clone)]
pub(crate) struct BlobNames {
    /// The newest first.
    notes: Arc<Mutex<VecDeque<Arc<Note>>>>,
    store: Store,
}

impl BlobNames {
    pub(crate) fn new(store: Store) -> Self {
        Self { notes: Arc::default(), store }
    }

    pub(super) fn note_inputs(&self, job: &JobOfBlobs, task: &Task) {
        for files in
            task.inputs.iter().take(MAX_NOTES / 2).filter_map(|(path, input)| Files::of_input(path, input))
        {
            self.note(job, None, files);
        }
        for bundle in task.software.all_bundles() {
            self.note(job, None, Files::Software(bundle.clone()));
        }
    }

    /// `outputs` are those that the task was to bring back.
    pub(super) fn note_result(
        &self,
        job: &JobOfBlobs,
        task: TaskNumber,
        report: &Report,
        outputs: &[Output],
    ) {
        for files in Files::of_result(report, outputs) {
            self.note(job, Some(task), files);
        }
    }

    fn note(&self, job: &JobOfBlobs, task: Option<TaskNumber>, files: Files) {
        let mut notes = self.notes.lock();
        notes.truncate(MAX_NOTES - 1);
        notes.push_front(Arc::new(Note { job: job.clone(), task, files }));
    }

    /// Names as many of the `wanted` blobs as are known. If `user` is given, only that user's jobs count. This blocks.
    pub(crate) fn find(&self, mut wanted: BTreeSet<Digest>, user: Option<&str>) -> Vec<BlobName> {
        let mut notes: Vec<Arc<Note>> = self.notes.lock().iter().cloned().collect();
        notes.retain(|note| user.is_none() || note.job.user.as_deref() == user);
        let mut found = Vec::new();
        // Many tasks read the same folders.
        let mut opened: Vec<&Files> = Vec::new();
        for note in &notes {
            if wanted.is_empty() {
                break;
            }
            if matches!(note.files, Files::Folder(..) | Files::Software(_)) {
                if opened.contains(&&note.files) {
                    continue;
                }
                opened.push(&note.files);
            }
            for (blob, file) in self.names_in(&note.files) {
                if wanted.remove(&blob.digest) {
                    found.push(BlobName {
                        digest: blob.digest,
                        job: note.job.clone(),
                        task: note.task,
                        file,
                    });
                }
            }
        }
        found
    }

    pub(super) fn names_in(&self, files: &Files) -> BTreeMap<BlobRef, String> {
        match files {
            Files::File(path, blob) => [(*blob, path.to_string())].into(),
            Files::Folder(folder, tree) => self.names_in_tree(tree, &folder.to_string(), |path| {
                Some(folder.as_path().join(path.as_path()).display().to_string())
            }),
            Files::Software(bundle) => {
                let blobs = Restorer::new(&self.store).blobs(bundle).unwrap_or_default();
                let with_listing = blobs.into_iter().chain(bundle.content().blob());
                with_listing.map(|blob| (blob, "software".to_string())).collect()
            }
            Files::Outputs(outputs, tree) => self.names_in_tree(tree, "the outputs", |path| {
                let (index, inside) = Output::locate(outputs, path.as_path())?;
                let path = outputs[index].join(inside);
                Some(path.strip_prefix(".").unwrap_or(&path).display().to_string())
            }),
        }
    }

    /// `whole` names the tree, and `name_of` names a file by its path in the tree.
    fn names_in_tree(
        &self,
        encoded: &Content,
        whole: &str,
        name_of: impl Fn(&Text) -> Option<String>,
    ) -> BTreeMap<BlobRef, String> {
        let mut names = BTreeMap::new();
        names.extend(encoded.blob().map(|blob| (blob, format!("the listing of {whole}"))));
        let is_readable = encoded.size() <= MAX_LISTING_BYTES;
        let tree = is_readable.then(|| Restorer::new(&self.store).tree(encoded).ok()).flatten();
        for entry in tree.iter().flat_map(Tree::entries) {
            match &entry.kind {
                EntryKind::File(_, Content::Blob(blob)) => {
                    names.extend(name_of(&entry.path).map(|name| (*blob, name)));
                }
                EntryKind::File(_, Content::Packed { pack, .. }) => {
                    names.entry(*pack).or_insert_with(|| format!("small files of {whole}"));
                }
                _ => {}
            }
        }
        names
    }
}
