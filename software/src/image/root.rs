//! An image's root file system, as a list in memory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use troc_cache::internal::{Contents, Item, ItemKind, Origin};
use troc_model::internal::bundle::MAX_BUNDLE_BYTES;
use troc_model::units::Size;
use troc_model::{MAX_TREE_ENTRIES, TreeError};

const MAX_LINKS_FOLLOWED: usize = 40;
const MAX_PATH_BYTES: usize = 4000;
const MAX_NAME_BYTES: usize = 255;
const COPY_BUFFER_BYTES: usize = 256 << 10;

/// Every path here is relative to the image's root.
pub(super) struct Root<'a> {
    contents: Contents,
    /// The temporary file that has the bytes of all files, also of those that a later layer has removed.
    spool: Arc<File>,
    spooled_bytes: u64,
    buffer: Vec<u8>,
    on_read: &'a mut dyn FnMut(u64) -> io::Result<()>,
}

impl<'a> Root<'a> {
    pub(super) fn new(scratch: &Path, on_read: &'a mut dyn FnMut(u64) -> io::Result<()>) -> Result<Self> {
        Ok(Self {
            contents: [(PathBuf::new(), Item::PARENT_FOLDER)].into(),
            spool: temporary_file(scratch)?.into(),
            spooled_bytes: 0,
            buffer: vec![0; COPY_BUFFER_BYTES],
            on_read,
        })
    }

    pub(super) fn into_contents(self) -> Contents {
        self.contents
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Item> {
        self.contents.get(path)
    }

    /// Keeps the bytes of a file that has this size.
    pub(super) fn keep_bytes(&mut self, source: impl Read, size: u64) -> Result<Origin> {
        let offset = self.spooled_bytes;
        self.spooled_bytes = offset.saturating_add(size);
        ensure!(
            self.spooled_bytes <= MAX_BUNDLE_BYTES,
            "unpacked, it takes more than the limit of {}",
            Size(MAX_BUNDLE_BYTES)
        );
        let mut source = source.take(size);
        while let length @ 1.. = source.read(&mut self.buffer)? {
            (&*self.spool).write_all(&self.buffer[..length]).context("cannot write a temporary file")?;
            (self.on_read)(length as u64)?;
        }
        ensure!(source.limit() == 0, "it ends in the middle of a file");
        Ok(Origin::Spool { file: self.spool.clone(), offset, size })
    }

    /// Gives the place of a path. Links on the way are followed as if the image's root were `/`, but not a link at
    /// the path's end.
    pub(super) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        ensure!(path.as_os_str().len() <= MAX_PATH_BYTES, "a path is longer than {MAX_PATH_BYTES} bytes");
        let mut rest = without_dots(path);
        let Some(name) = rest.file_name().map(PathBuf::from) else { return Ok(rest) };
        rest.pop();
        let mut place = PathBuf::new();
        let mut links_followed = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Ok(place.join(name)) };
            let mut after = components.as_path().to_owned();
            step(&mut place, component);
            if let Some(Item { kind: ItemKind::Link(target), .. }) = self.contents.get(&place) {
                links_followed += 1;
                ensure!(links_followed <= MAX_LINKS_FOLLOWED, "the links on the way there loop");
                place.pop();
                after = target.as_path().join(after);
            }
            rest = after;
        }
    }

    /// Puts an item at a [place](Self::resolve), with any folders that are missing. It replaces what is there,
    /// except that a folder keeps its entries if the item is a folder too.
    pub(super) fn insert(&mut self, place: &Path, item: Item) -> Result<()> {
        ensure!(self.contents.len() < MAX_TREE_ENTRIES, TreeError::TooLarge);
        let is_too_long =
            place.as_os_str().len() > MAX_PATH_BYTES || place.iter().any(|name| name.len() > MAX_NAME_BYTES);
        ensure!(!is_too_long, "its path or its name is too long");
        for parent in place.ancestors().skip(1) {
            match self.contents.get(parent) {
                Some(Item { kind: ItemKind::Folder, .. }) => break,
                Some(_) => bail!("{} is not a folder", parent.display()),
                None => self.contents.insert(parent.into(), Item::PARENT_FOLDER),
            };
        }
        match &item.kind {
            ItemKind::Folder => {}
            _ if place.as_os_str().is_empty() => bail!("the root is not a folder"),
            ItemKind::Link(target)
                if target.is_empty() || target.len() > MAX_PATH_BYTES || target.contains(&0) =>
            {
                bail!("it is a link that no file system could hold")
            }
            _ => self.remove_under(place, |_| false),
        }
        self.contents.insert(place.into(), item);
        Ok(())
    }

    /// Removes what is at a place and under it, apart from the paths that are to stay.
    pub(super) fn remove_under(&mut self, place: &Path, stays: impl Fn(&Path) -> bool) {
        let under = self
            .contents
            .range(place.to_owned()..)
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(place));
        for path in under.filter(|path| !stays(path)).cloned().collect::<Vec<_>>() {
            self.contents.remove(&path);
        }
    }
}

pub(super) fn temporary_file(scratch: &Path) -> Result<File> {
    tempfile::tempfile_in(scratch)
        .with_context(|| format!("cannot make a temporary file in {}", scratch.display()))
}

/// Makes a path relative, and takes each `..` to undo the name before it. At the root, `..` does nothing.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut place = PathBuf::new();
    path.components().for_each(|component| step(&mut place, component));
    place
}

fn step(place: &mut PathBuf, component: Component) {
    match component {
        Component::Normal(name) => place.push(name),
        Component::RootDir => place.clear(),
        Component::ParentDir => {
            place.pop();
        }
        Component::CurDir | Component::Prefix(_) => {}
    }
}
