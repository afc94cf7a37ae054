//! What a task of a pipeline has made, and when two files or folders count as the same. All of this blocks.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;

use anyhow::Result;
use troc_cache::{Hold, HoldingSink, Restorer, Sink, Store};
use troc_model::internal::{MadeFile, plain_path};
use troc_model::{Content, Digest, Entry, EntryKind, Input, Output, Stamp, Text, Tree, codec};

/// Equal for two snapshots with the same names, bytes and executability, however they are packed and whatever their
/// times.
pub(super) fn identity_of(restorer: &mut Restorer<Store>, input: &Input) -> Result<Digest> {
    match input {
        Input::File { content, stamp } => identity_of_file(restorer, *stamp, content),
        Input::Folder { tree, .. } => {
            let mut identities = BTreeMap::new();
            for Entry { path, kind } in restorer.tree(tree)?.entries() {
                let identity = match kind {
                    EntryKind::File(stamp, content) => identity_of_file(restorer, *stamp, content)?,
                    EntryKind::Folder(_) => Digest::of(b"folder"),
                    EntryKind::Link(target) => Digest::of(&codec::encode(&("link", target))),
                };
                identities.insert(path.clone(), identity);
            }
            Ok(Digest::of(&codec::encode(&("folder", identities))))
        }
    }
}

fn identity_of_file(restorer: &mut Restorer<Store>, stamp: Stamp, content: &Content) -> Result<Digest> {
    let digest = if let Content::Blob(blob) = content {
        blob.digest
    } else {
        let mut bytes = Vec::new();
        restorer.write(content, &mut bytes)?;
        Digest::of(&bytes)
    };
    Ok(Digest::of(&codec::encode(&("file", stamp.mode & 0o100 != 0, digest))))
}

/// Splits the tree of a task's `outputs` into the files and folders that other tasks can read. The listing of each
/// folder becomes a blob of `hold`.
pub(super) fn of_outputs(
    store: &Store,
    outputs: &[Output],
    tree: &Tree,
    hold: &mut Hold,
) -> Result<Vec<MadeFile>> {
    let matchers =
        outputs.iter().map(Output::matcher).collect::<Result<Vec<_>, _>>().map_err(anyhow::Error::msg)?;
    // The entries under each output or match of a glob, with their paths inside that.
    let mut entries_by_path = BTreeMap::<(usize, &Path), Vec<Entry>>::new();
    for entry in tree.entries() {
        let Some((index, inside)) = Output::locate(outputs, entry.path.as_path()) else { continue };
        let top = match &matchers[index] {
            Some(glob) => inside.ancestors().filter(|folder| glob.matches(folder)).last(),
            None => Some(Path::new("")),
        };
        if let Some(top) = top {
            let path = Text::from(inside.strip_prefix(top)?);
            entries_by_path.entry((index, top)).or_default().push(Entry { path, kind: entry.kind.clone() });
        }
    }
    let mut restorer = Restorer::new(store);
    let mut files = Vec::new();
    for ((index, top), entries) in entries_by_path {
        let input = match &entries[0].kind {
            EntryKind::File(stamp, content) => Input::File { content: content.clone(), stamp: *stamp },
            EntryKind::Link(_) => continue,
            EntryKind::Folder(_) => {
                let folder = Tree::new(entries)?;
                let listing = HoldingSink(hold).put(Cursor::new(folder.encode()))?;
                Input::Folder { tree: Content::Blob(listing), bytes: folder.bytes() }
            }
        };
        let path = plain_path(&Text::from(outputs[index].join(top).as_path()));
        files.push(MadeFile {
            path,
            identity: identity_of(&mut restorer, &input)?,
            input,
            is_temporary: false,
        });
    }
    Ok(files)
}
