//! Writing tasks' outputs to the caller's disk.
//!
//! The node that ran a task chose what is in the tree of its outputs, and that node is not trusted. So only
//! paths that the job names as outputs are written, and never through a link. A file gets its name only once
//! it is whole.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use troc_cache::{Restorer, Source};
use troc_model::{Content, EntryKind, Output, Stamp, TaskNumber};

use super::output_links::ReturnedLinks;
use super::paths::{normalize_path, with_task_suffix};
use super::{Error, Result};

/// What to do if a file exists where an output is to be written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExistingFile {
    Refuse,
    Replace,
    Keep,
}

/// Which task has returned a path.
#[derive(Clone, Copy)]
enum ReturnedBy {
    OneTask(TaskNumber),
    /// Nothing is at the path itself. Each task's file has the task's number as a suffix.
    SeveralTasks,
}

/// Writes the outputs of one job's tasks. [`finish`](Self::finish) must be called after the last task. It may be
/// called after each, if no two tasks write into one folder.
pub(super) struct OutputWriter<'a, S> {
    restorer: Restorer<'a, S>,
    existing: ExistingFile,
    returned: HashMap<PathBuf, ReturnedBy>,
    /// The returned paths that were not written, because what is there already is kept.
    kept: Vec<PathBuf>,
    /// Links are made at the end, so that no task's output is written through another task's link.
    pending_links: BTreeMap<PathBuf, EntryKind>,
    /// New folders get their mode and time at the end, because later tasks may write into them.
    new_folders: Vec<(PathBuf, Stamp)>,
    /// The links that have been made, and how many of the new folders have their mode and time.
    made_links: Vec<PathBuf>,
    stamped_folders: usize,
    first_shared_path: Option<PathBuf>,
}

impl<'a, S: Source> OutputWriter<'a, S> {
    pub(super) fn new(source: &'a S, existing: ExistingFile) -> Self {
        Self {
            restorer: Restorer::new(source),
            existing,
            returned: HashMap::new(),
            kept: Vec::new(),
            pending_links: BTreeMap::new(),
            new_folders: Vec::new(),
            made_links: Vec::new(),
            stamped_folders: 0,
            first_shared_path: None,
        }
    }

    /// The first path that several tasks have returned.
    pub(super) fn first_shared_path(&self) -> Option<&Path> {
        self.first_shared_path.as_deref()
    }

    /// The links that [`finish`](Self::finish) has made, to be checked.
    pub(super) fn returned_links(&self) -> ReturnedLinks {
        let links = self.made_links.clone();
        if links.is_empty() {
            return ReturnedLinks::default();
        }
        let folders = self.new_folders.iter().map(|(path, _)| path);
        let returned = self.returned.keys().chain(&self.kept).chain(folders).cloned().collect();
        ReturnedLinks { links, returned }
    }

    /// Writes what a task returned. `outputs` says where each output goes,
    /// and `tree` is from the task's report.
    pub(super) fn write_outputs(
        &mut self,
        task: TaskNumber,
        outputs: &[Output],
        tree: &Content,
    ) -> Result<()> {
        let matchers: Vec<_> =
            outputs.iter().map(Output::matcher).collect::<Result<_, _>>().map_err(Error::NotWritten)?;
        let tree = self.restorer.tree(tree)?;
        // The first entry is the tree's root, which is no output.
        for entry in tree.entries().iter().skip(1) {
            let Some((index, inside)) = Output::locate(outputs, entry.path.as_path()) else {
                return Err(Error::NotWritten(
                    "its node returned an output that the job does not have".into(),
                ));
            };
            let output = &outputs[index];
            let path = normalize_path(&output.join(inside));
            if inside.as_os_str().is_empty() {
                fs::create_dir_all(output.folder()).map_err(|cause| cannot_make(output.folder(), cause))?;
            }
            if let Some(glob) = &matchers[index] {
                let is_in_match = inside.ancestors().any(|path| glob.matches(path));
                if !is_in_match && matches!(entry.kind, EntryKind::Folder(_)) {
                    // The folder may lead to a match, and is made when that match is written.
                    continue;
                }
                if !is_in_match {
                    let path = path.display();
                    return Err(Error::NotWritten(format!(
                        "its node returned {path}, which does not match -o {output}"
                    )));
                }
                self.make_parent_folders(output, inside)?;
            }
            match entry.kind {
                EntryKind::Folder(stamp) => self.make_folder(path, Some(stamp))?,
                _ => self.write_file_or_link(task, path, &entry.kind)?,
            }
        }
        Ok(())
    }

    /// Makes the folders between a glob's base and one of its matches, the outermost first.
    fn make_parent_folders(&mut self, glob: &Output, inside: &Path) -> Result<()> {
        let parents: Vec<&Path> =
            inside.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()).collect();
        for parent in parents.into_iter().rev() {
            self.make_folder(normalize_path(&glob.join(parent)), None)?;
        }
        Ok(())
    }

    fn make_folder(&mut self, path: PathBuf, stamp: Option<Stamp>) -> Result<()> {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => Ok(()),
            Ok(_) => Err(Error::NotWritten(format!(
                "{} is a file or a link here, and a folder in the output; move it away",
                path.display()
            ))),
            Err(_) => {
                fs::create_dir(&path).map_err(|cause| cannot_make(&path, cause))?;
                if let Some(stamp) = stamp {
                    self.new_folders.push((path, stamp));
                }
                Ok(())
            }
        }
    }

    fn write_file_or_link(&mut self, task: TaskNumber, path: PathBuf, kind: &EntryKind) -> Result<()> {
        match self.returned.get(&path).copied() {
            // Two outputs of this task overlap, and the file is written already.
            Some(ReturnedBy::OneTask(earlier)) if earlier == task => Ok(()),
            Some(ReturnedBy::OneTask(earlier)) => {
                self.add_task_suffix(&path, earlier)?;
                self.write_file_or_link(task, with_task_suffix(&path, task), kind)
            }
            Some(ReturnedBy::SeveralTasks) => {
                self.write_file_or_link(task, with_task_suffix(&path, task), kind)
            }
            None if self.existing == ExistingFile::Keep && path.symlink_metadata().is_ok() => {
                self.kept.push(path);
                Ok(())
            }
            None => {
                if matches!(kind, EntryKind::Link(_)) {
                    self.pending_links.insert(path.clone(), kind.clone());
                } else {
                    self.write_atomically(&path, kind)?;
                }
                self.returned.insert(path, ReturnedBy::OneTask(task));
                Ok(())
            }
        }
    }

    /// Renames the file that `task` returned, because a second task has returned the same path.
    fn add_task_suffix(&mut self, path: &Path, task: TaskNumber) -> Result<()> {
        let mut new_path = with_task_suffix(path, task);
        while self.returned.contains_key(&new_path) {
            new_path = with_task_suffix(&new_path, task);
        }
        if let Some(link) = self.pending_links.remove(path) {
            self.pending_links.insert(new_path.clone(), link);
        } else {
            self.rename(path, &new_path)?;
        }
        self.returned.insert(path.into(), ReturnedBy::SeveralTasks);
        self.returned.insert(new_path, ReturnedBy::OneTask(task));
        if self.first_shared_path.is_none() {
            self.first_shared_path = Some(path.into());
        }
        Ok(())
    }

    /// Writes a file or a link whole, or not at all.
    pub(super) fn write_atomically(&mut self, path: &Path, kind: &EntryKind) -> Result<()> {
        let temporary = path.with_file_name(format!(".troc-{:016x}", fastrand::u64(..)));
        let written = match self.restorer.create(&temporary, kind) {
            Ok(()) => self.rename(&temporary, path),
            Err(error) => Err(Error::cannot_write(path, error.cause)),
        };
        if written.is_err() {
            _ = fs::remove_file(&temporary);
        }
        written
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        if self.existing != ExistingFile::Replace && to.symlink_metadata().is_ok() {
            return Err(Error::NotWritten(format!(
                "{} exists already; --overwrite replaces it",
                to.display()
            )));
        }
        fs::rename(from, to).map_err(|cause| Error::cannot_write(to, cause))
    }

    /// Makes the links so far, and gives the new folders their modes and times. Gives all that went wrong.
    pub(super) fn finish(&mut self) -> Vec<Error> {
        let mut errors = Vec::new();
        for (path, link) in std::mem::take(&mut self.pending_links) {
            errors.extend(self.write_atomically(&path, &link).err());
            self.made_links.push(path);
        }
        let first = std::mem::replace(&mut self.stamped_folders, self.new_folders.len());
        for (path, stamp) in self.new_folders[first..].iter().rev() {
            if let Err(error) = Restorer::<S>::stamp(path, *stamp) {
                errors.push(Error::NotWritten(error.to_string()));
            }
        }
        errors
    }
}

fn cannot_make(folder: &Path, cause: std::io::Error) -> Error {
    Error::not_written(format_args!("cannot make {}", folder.display()), cause)
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};

    use troc_model::{BlobRef, Entry, Text, Tree};

    use super::*;

    const STAMP: Stamp = Stamp { mode: 0o755, modified_ns: 0 };

    struct NoBlobs;

    impl Source for NoBlobs {
        fn copy_to(&self, _: BlobRef, _: &mut impl Write) -> io::Result<()> {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    fn tree(entries: &[(&str, EntryKind)]) -> Content {
        let root = ("", EntryKind::Folder(STAMP));
        let entries = [root].into_iter().chain(entries.iter().cloned());
        let tree = Tree::new(entries.map(|(path, kind)| Entry { path: path.into(), kind }).collect());
        Content::Inline(Text(tree.unwrap().encode()))
    }

    fn file() -> EntryKind {
        EntryKind::File(STAMP, Content::Inline("x".into()))
    }

    #[test]
    fn a_file_that_does_not_match_the_users_glob_is_not_written() {
        let folder = tempfile::tempdir().unwrap();
        let glob = [Output::Glob { base: folder.path().into(), pattern: "*.txt".into() }];
        let mut writer = OutputWriter::new(&NoBlobs, ExistingFile::Replace);
        for stray in ["0/.bashrc", "1"] {
            let returned = tree(&[("0", EntryKind::Folder(STAMP)), (stray, file())]);
            assert!(
                writer
                    .write_outputs(1, &glob, &returned)
                    .unwrap_err()
                    .to_string()
                    .starts_with("its node returned")
            );
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn nothing_is_written_through_a_link_that_a_task_returned() {
        let folder = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        let at = |name: &str| [Output::Path(folder.path().join(name).as_path().into())];
        let link = tree(&[("0", EntryKind::Link(outside.path().into()))]);
        let mut writer = OutputWriter::new(&NoBlobs, ExistingFile::Replace);
        writer.write_outputs(1, &at("a"), &link).unwrap();
        writer.write_outputs(2, &at("a/x"), &tree(&[("0", file())])).unwrap();
        writer.write_outputs(3, &at("b"), &link).unwrap();
        assert_eq!(writer.finish().len(), 1);

        let later = tree(&[("0", EntryKind::Folder(STAMP)), ("0/x", file())]);
        OutputWriter::new(&NoBlobs, ExistingFile::Replace).write_outputs(1, &at("b"), &later).unwrap_err();
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}
