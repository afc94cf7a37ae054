//! Writing tasks' outputs where they would be had the command run here.
//!
//! A supplier chose what is in the tree, so only what the user's own `-o` names is written, and
//! never through a link. A file gets its name only once it is whole.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use troc_cache::{Restorer, Source};
use troc_model::{Content, EntryKind, Output, Stamp, TaskNumber};

/// The one spelling of a path that has no `.` and no doubled `/`.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let tidied: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if tidied.as_os_str().is_empty() { ".".into() } else { tidied }
}

pub(super) fn suffixed(path: &Path, task: TaskNumber) -> PathBuf {
    let mut name = tidy(path).into_os_string();
    name.push(format!(".{task}"));
    name.into()
}

/// What becomes of a file that is in an output's way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Existing {
    Refuse,
    Replace,
    Keep,
}

pub(super) struct Landing<'a, S> {
    restorer: Restorer<'a, S>,
    existing: Existing,
    /// Which task's file is at each path. `None` marks a path that several tasks returned.
    landed: HashMap<PathBuf, Option<TaskNumber>>,
    /// Made last, so that no task's output can be led through another's link.
    links: BTreeMap<PathBuf, EntryKind>,
    /// Stamped last, as more may land in them.
    new_folders: Vec<(PathBuf, Stamp)>,
    /// The first path that several tasks returned.
    pub(super) shared: Option<PathBuf>,
}

impl<'a, S: Source> Landing<'a, S> {
    pub(super) fn new(source: &'a S, existing: Existing) -> Self {
        Self {
            restorer: Restorer::new(source),
            existing,
            landed: HashMap::new(),
            links: BTreeMap::new(),
            new_folders: Vec::new(),
            shared: None,
        }
    }

    pub(super) fn land(&mut self, task: TaskNumber, outputs: &[Output], tree: &Content) -> Result<()> {
        let matchers =
            outputs.iter().map(Output::matcher).collect::<Result<Vec<_>, _>>().map_err(anyhow::Error::msg)?;
        for entry in self.restorer.tree(tree)?.entries().iter().skip(1) {
            let Some((index, inside)) = Output::locate(outputs, entry.path.as_path()) else {
                bail!("its node returned an output that the job does not have");
            };
            let output = &outputs[index];
            let path = tidy(&output.join(inside));
            if inside.as_os_str().is_empty() {
                fs::create_dir_all(output.folder())
                    .with_context(|| format!("cannot make {}", output.folder().display()))?;
            }
            if let Some(matcher) = &matchers[index] {
                if !inside.ancestors().any(|path| matcher.matches(path)) {
                    match entry.kind {
                        EntryKind::Folder(_) => continue,
                        _ => bail!("its node returned {}, which does not match -o {output}", path.display()),
                    }
                }
                let parents: Vec<&Path> = inside.ancestors().skip(1).collect();
                for parent in parents.into_iter().rev().skip(1) {
                    self.folder(tidy(&output.join(parent)), None)?;
                }
            }
            match entry.kind {
                EntryKind::Folder(stamp) => self.folder(path, Some(stamp))?,
                _ => self.file(task, path, &entry.kind)?,
            }
        }
        Ok(())
    }

    fn folder(&mut self, path: PathBuf, stamp: Option<Stamp>) -> Result<()> {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                bail!("{} is a file or a link here, and a folder in the output; move it away", path.display())
            }
            Err(_) => {
                fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
                self.new_folders.extend(stamp.map(|stamp| (path, stamp)));
            }
        }
        Ok(())
    }

    fn file(&mut self, task: TaskNumber, path: PathBuf, kind: &EntryKind) -> Result<()> {
        match self.landed.get(&path) {
            // Two of the task's outputs overlap.
            Some(&Some(other)) if other == task => Ok(()),
            Some(&earlier) => {
                if let Some(other) = earlier {
                    self.give_suffix(&path, other)?;
                }
                self.file(task, suffixed(&path, task), kind)
            }
            None if self.existing == Existing::Keep && path.symlink_metadata().is_ok() => Ok(()),
            None => {
                match kind {
                    EntryKind::Link(_) => _ = self.links.insert(path.clone(), kind.clone()),
                    _ => self.create(&path, kind)?,
                }
                self.landed.insert(path, Some(task));
                Ok(())
            }
        }
    }

    fn give_suffix(&mut self, path: &Path, task: TaskNumber) -> Result<()> {
        let mut new = suffixed(path, task);
        while self.landed.contains_key(&new) {
            new = suffixed(&new, task);
        }
        match self.links.remove(path) {
            Some(link) => _ = self.links.insert(new.clone(), link),
            None => self.rename(path, &new)?,
        }
        self.landed.extend([(path.into(), None), (new, Some(task))]);
        self.shared.get_or_insert_with(|| path.into());
        Ok(())
    }

    /// Writes a file whole, or not at all.
    pub(super) fn create(&mut self, path: &Path, kind: &EntryKind) -> Result<()> {
        let draft = path.with_file_name(format!(".troc-{:016x}", fastrand::u64(..)));
        let created = self.restorer.create(&draft, kind).map_err(|error| error.cause);
        let created = created.with_context(|| format!("cannot write {}", path.display()));
        created.and_then(|()| self.rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        if self.existing != Existing::Replace && to.symlink_metadata().is_ok() {
            bail!("{} exists already; --overwrite replaces it", to.display());
        }
        fs::rename(from, to).with_context(|| format!("cannot write {}", to.display()))
    }

    /// Makes the links and stamps the folders. It gives what went wrong.
    pub(super) fn finish(mut self) -> Vec<anyhow::Error> {
        let links = std::mem::take(&mut self.links);
        let mut errors: Vec<_> =
            links.iter().filter_map(|(path, link)| self.create(path, link).err()).collect();
        let stamped = self.new_folders.iter().rev().map(|(path, stamp)| Restorer::<S>::stamp(path, *stamp));
        errors.extend(stamped.filter_map(Result::err).map(Into::into));
        errors
    }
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
    fn a_file_that_does_not_match_the_users_glob_does_not_land() {
        let folder = tempfile::tempdir().unwrap();
        let glob = [Output::Glob { base: folder.path().into(), pattern: "*.txt".into() }];
        let mut landing = Landing::new(&NoBlobs, Existing::Replace);
        for stray in ["0/.bashrc", "1"] {
            let returned = tree(&[("0", EntryKind::Folder(STAMP)), (stray, file())]);
            assert!(
                landing.land(1, &glob, &returned).unwrap_err().to_string().starts_with("its node returned")
            );
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn nothing_lands_through_a_link_that_a_task_returned() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let at = |name: &str| [Output::Path(folder.path().join(name).as_path().into())];
        let link = tree(&[("0", EntryKind::Link(outside.path().into()))]);
        let mut landing = Landing::new(&NoBlobs, Existing::Replace);
        landing.land(1, &at("a"), &link).unwrap();
        landing.land(2, &at("a/x"), &tree(&[("0", file())])).unwrap();
        landing.land(3, &at("b"), &link).unwrap();
        assert_eq!(landing.finish().len(), 1);

        let later = tree(&[("0", EntryKind::Folder(STAMP)), ("0/x", file())]);
        Landing::new(&NoBlobs, Existing::Replace).land(1, &at("b"), &later).unwrap_err();
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}
