//! Finding the files that the globs among a job's inputs stand for, as a shell would find them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;

use troc_client::internal::printable;
use troc_model::internal::{Description, InputPattern, NamePattern};
use troc_model::{Plan, RemoteUrl, Text};

use crate::failure::{refuse, refused};

/// Records in a job what its globs match, and which inputs are left out for want of a value.
///
/// A path that exists stays as it is. So does a glob that matches nothing, as its task may yet be skipped.
pub(super) fn resolve(plan: Plan) -> Result<Plan> {
    let mut folders = Folders::default();
    let mut matches = BTreeMap::new();
    for input in InputPattern::all_of(&plan).map_err(refused)? {
        if matches.contains_key(input.key()) || is_one_file(&input.path) {
            continue;
        }
        // Without its value, a glob such as `{sample}*` would match everything.
        let paths = if input.lacks_values { Vec::new() } else { folders.find(input.key()) };
        if input.lacks_values || !paths.is_empty() {
            matches.insert(input.key().clone(), paths);
        }
    }
    if matches.is_empty() {
        return Ok(plan);
    }
    let mut description = Description::of(&plan);
    description.options.input_matches = matches.into_iter().collect();
    description.into_plan().map_err(refused)
}

/// Refuses a job that [`resolve`] has left with a glob that matches nothing.
pub(super) fn refuse_unmatched(plan: &Plan) -> Result<()> {
    for input in InputPattern::all_of(plan).map_err(refused)? {
        if !input.is_resolved_in(plan) && !is_one_file(&input.path) {
            let path = printable(&input.path);
            let is_unsupported = path.contains("[:") || path.contains('{');
            let hint = if is_unsupported {
                "; a glob has no braces or named classes, so give several -i"
            } else {
                ""
            };
            refuse!("no file matches the input {path}{hint}");
        }
    }
    Ok(())
}

pub(super) fn is_one_file(input: &Text) -> bool {
    RemoteUrl::is_url(input) || input.as_path().symlink_metadata().is_ok()
}

/// The sorted names in each folder that has been searched. A job may have a glob for each of a folder's many
/// files, so a folder is read only once.
#[derive(Default)]
pub(super) struct Folders(HashMap<PathBuf, BTreeSet<Text>>);

impl Folders {
    pub(super) fn find(&mut self, glob: &[u8]) -> Vec<Text> {
        let parts: Vec<&[u8]> = glob.split(|&byte| byte == b'/').filter(|part| !part.is_empty()).collect();
        let mut paths = vec![PathBuf::from(if glob.starts_with(b"/") { "/" } else { "" })];
        for (index, &part) in parts.iter().enumerate() {
            // At the end of a glob `**` is as good as `*`, because a folder is shipped whole.
            paths = if part == b"**" && index + 1 < parts.len() {
                paths.iter().flat_map(|folder| with_subfolders(folder)).collect()
            } else {
                let name = NamePattern::parse(part);
                paths.iter().flat_map(|folder| self.entries_matching(folder, &name)).collect()
            };
        }
        paths.retain(
            |path| if glob.ends_with(b"/") { path.is_dir() } else { path.symlink_metadata().is_ok() },
        );
        paths.iter().map(|path| path.as_path().into()).collect()
    }

    fn entries_matching(&mut self, folder: &Path, name: &NamePattern) -> Vec<PathBuf> {
        if !name.has_wildcard() {
            return vec![folder.join(name.start.as_path())];
        }
        let names = self.0.entry(folder.into()).or_insert_with(|| {
            let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
            entries.map(|entry| entry.file_name().into()).collect()
        });

        let candidates = names.range(name.start.clone()..).take_while(|found| found.starts_with(&name.start));
        let matches = candidates.filter(|found| name.matches(found));
        matches.map(|found| folder.join(found.as_path())).collect()
    }
}

/// Lists a folder and the folders at any depth under it, apart from hidden ones and links.
fn with_subfolders(folder: &Path) -> Vec<PathBuf> {
    let root = Path::new(".").join(folder);
    let is_searched = |entry: &walkdir::DirEntry| {
        entry.file_type().is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = walkdir::WalkDir::new(&root).min_depth(1).into_iter().filter_entry(is_searched).flatten();
    let subfolders = entries.filter_map(|entry| Some(folder.join(entry.path().strip_prefix(&root).ok()?)));
    std::iter::once(folder.to_owned()).chain(subfolders).collect()
}
