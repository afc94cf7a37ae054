//! Finds the host's paths that a task names. Where mounting every entry of a folder would cost too much,
//! only the named entries are mounted.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::protocol::TaskSpec;

/// The bytes at which a path may start or end inside a script, an option or a list of paths.
const SEPARATORS: &[u8] = b" :=;\n'\"";

/// Lists the absolute paths in a task's command and environment, and those that it names with `--use`.
pub(super) fn find(task: &TaskSpec) -> Vec<&Path> {
    let words = task.argv.iter().chain(task.env.iter().map(|(_, value)| value)).chain(&task.uses);
    // A whole word counts too, because a path may contain a separator.
    let parts = words.flat_map(|word| word.split(|byte| SEPARATORS.contains(byte)).chain([&**word]));
    parts.filter(|part| part.starts_with(b"/")).map(|part| OsStr::from_bytes(part).as_ref()).collect()
}

/// Lists the entries of `folder` that the named paths lead to or through.
pub(super) fn entries_of(folder: &Path, named_paths: &[&Path]) -> impl Iterator<Item = OsString> {
    let names = named_paths.iter().filter_map(move |path| path.strip_prefix(folder).ok()?.iter().next());
    names.filter(|name| *name != "..").map(OsString::from)
}
