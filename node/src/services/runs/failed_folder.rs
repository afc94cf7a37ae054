//! Stores what a failed task has left in its folder, for `--keep-failed`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::Result;
use troc_cache::internal::MovingSink;
use troc_cache::{Sink, TreeBuilder};
use troc_model::Content;
use troc_model::internal::Task;
use troc_model::units::Size;
use troc_runner::Workspace;
use troc_runner::internal::files_left;

const MAX_SIZE: Size = Size::mib(100);
const MAX_FILES: usize = 10_000;

/// The files of a task's folder that come back.
pub(super) struct FailedFolder {
    base: PathBuf,
    files: BTreeSet<PathBuf>,
    /// A note for the task's stderr, if some files stay behind.
    pub(super) note: Option<String>,
}

impl FailedFolder {
    /// Chooses the files that are no read-only inputs, the smallest first. There is no folder if the task has
    /// removed it. This blocks.
    pub(super) fn choose(workspace: &Workspace, task: &Task) -> Option<Self> {
        let is_read_only = |index: &usize| !task.writable_inputs.contains(&task.inputs[*index].0);
        let (base, mut left) =
            files_left(workspace, &Vec::from_iter((0..task.inputs.len()).filter(is_read_only))).ok()?;
        left.retain(|(path, _)| File::open(base.join(path)).is_ok());
        left.sort_by_key(|&(_, size)| size);
        let mut total = 0;
        let fits = |&&(_, size): &&(PathBuf, u64)| {
            total = size.saturating_add(total);
            total <= MAX_SIZE.0
        };
        let kept = left.iter().take(MAX_FILES).take_while(fits).count();
        let note = left[kept..].last().map(|(largest, size)| {
            format!(
                "--keep-failed brings back at most {MAX_SIZE} in {MAX_FILES} files, and leaves out {}, of which {} is \
                 the largest, with {}",
                left.len() - kept, largest.display(), Size(*size)
            )
        });
        Some(Self { files: left.into_iter().take(kept).map(|(path, _)| path).collect(), base, note })
    }

    /// Gives the encoded tree, which has the folder as its one output. This blocks.
    pub(super) fn store(&self, sink: &mut MovingSink) -> Result<Content> {
        let in_tree = |path: &Path| PathBuf::from_iter(Path::new("0").iter().chain(path));
        let mut tree = TreeBuilder::new(sink);
        tree.add_empty(Path::new(""), &self.base)?;
        let folders = self.files.iter().flat_map(|file| file.ancestors().skip(1)).chain([Path::new("")]);
        for folder in BTreeSet::from_iter(folders) {
            tree.add_empty(&in_tree(folder), &self.base.join(folder))?;
        }
        for file in &self.files {
            tree.add(&in_tree(file), &self.base.join(file))?;
        }
        let (_, encoded) = tree.finish()?;
        Ok(sink.put_content(Cursor::new(encoded))?)
    }
}
