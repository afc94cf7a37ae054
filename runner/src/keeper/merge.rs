//! Makes the root that a task with absolute paths sees.
//!
//! That root is a folder of the task's own. It holds the task's inputs and outputs, and the folders that
//! lead to them. Whatever else the host has in those folders is mounted beside them, so the system's
//! programs still run, and nothing is created on the host.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::mount_bind_recursive;

use super::mounts;
use crate::cell::STANDING;
use crate::layout::{ABSOLUTE, Layout, MOUNTED, PlacedOutput};

/// Each entry costs a mount, so a fuller folder shows only the entries that the task names.
const MAX_SHOWN: usize = 256;
/// Programs need what is under these without naming it.
const ALWAYS_SHOWN: [&str; 8] = ["/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"];

/// Returns the root, ready to be entered.
/// `named` are the host's paths that appear in the task's command and environment.
pub(super) fn make_root(top: &Path, layout: &Layout, named: &[&Path]) -> io::Result<PathBuf> {
    let root = top.join(ABSOLUTE);
    mount_bind_recursive(&root, &root)?;
    for name in STANDING {
        let to = root.join(MOUNTED).join(name);
        fs::create_dir_all(&to)?;
        mount_bind_recursive(top.join(name), to)?;
    }
    for folder in merged_folders(layout) {
        let host = Path::new("/").join(folder.strip_prefix(ABSOLUTE).map_err(io::Error::other)?);
        let Ok(real) = host.canonicalize() else { continue };
        // A link such as `/dev/fd` leads to what the keeper has open.
        if real.starts_with("/proc") || real.starts_with(Path::new("/").join(MOUNTED)) {
            continue;
        }
        for name in shown_names(&host, &real, named) {
            let (from, place) = (real.join(&name), folder.join(&name));
            let to = top.join(&place);
            let Ok(found) = from.symlink_metadata() else { continue };
            let is_output = |output| claims(output, &place, found.is_dir());
            if to.symlink_metadata().is_ok() || layout.outputs.iter().any(is_output) {
                continue;
            }
            if found.is_symlink() {
                let Ok(target) = from.read_link() else { continue };
                std::os::unix::fs::symlink(if real == host { target } else { real.join(target) }, to)?;
                continue;
            }
            mounts::make_point(&to, found.is_dir())?;
            mounts::show(&from, &to, found.is_file())?;
        }
    }
    Ok(root)
}

/// The path at which a task with a root of its own finds a place.
pub(super) fn seen_at(place: &Path) -> PathBuf {
    let root = Path::new("/");
    place.strip_prefix(ABSOLUTE).map_or_else(|_| root.join(MOUNTED).join(place), |rest| root.join(rest))
}

/// The folders that lead to inputs and outputs, without being part of one.
fn merged_folders(layout: &Layout) -> BTreeSet<&Path> {
    let inputs = || layout.inputs.iter().flatten().map(|input| input.place.as_path());
    let paths = layout.outputs.iter().filter(|output| output.glob.is_none());
    let private: HashSet<&Path> = inputs().chain(paths.map(|output| output.place.as_path())).collect();
    let is_private = |place: &Path| {
        let mut globs = layout.outputs.iter().filter_map(|output| output.glob.as_ref());
        private.contains(place) || globs.any(|glob| glob.matches(place))
    };
    let ends = inputs().chain(layout.outputs.iter().map(PlacedOutput::folder));
    let mut folders: BTreeSet<&Path> =
        ends.chain(layout.detours.iter().map(PathBuf::as_path)).flat_map(Path::ancestors).collect();
    folders.retain(|folder| folder.starts_with(ABSOLUTE) && !folder.ancestors().any(is_private));
    folders
}

/// Whether the task may create an output at or in a place, which then must not be the host's.
fn claims(output: &PlacedOutput, place: &Path, is_folder: bool) -> bool {
    match &output.glob {
        Some(glob) => glob.matches(place) || (is_folder && glob.reaches_into(place)),
        None => output.place == place,
    }
}

fn shown_names(host: &Path, real: &Path, named: &[&Path]) -> BTreeSet<OsString> {
    let is_system = host.parent().is_none() || ALWAYS_SHOWN.iter().any(|system| host.starts_with(system));
    let limit = if is_system { usize::MAX } else { MAX_SHOWN + 1 };
    let entries = real.read_dir().into_iter().flatten().flatten();
    let mut names: BTreeSet<_> = entries.take(limit).map(|entry| entry.file_name()).collect();
    if names.len() == limit {
        names.clear();
    }
    let first_names = named.iter().filter_map(|path| path.strip_prefix(host).ok()?.iter().next());
    names.extend(first_names.filter(|name| *name != "..").map(OsString::from));
    names
}
