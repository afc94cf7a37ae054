//! Builds the root of a task that has inputs or outputs at absolute paths.
//!
//! That root is a folder of the task's own. It holds the task's inputs and outputs, and the folders that
//! lead to them. Whatever else the host has in those folders is mounted beside them. So the system's
//! programs still run, and nothing is created on the host.
//!
//! A *place* is a path relative to the task's folder.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::mount_bind_recursive;

use super::{mount_calls, named_paths};
use crate::layout::{ABSOLUTE_FOLDER, Layout, PlacedOutput, STANDARD_FOLDERS, TASK_FOLDER_MOUNT};

/// Each entry costs a mount, so a host's folder with more entries shows only those that the task names.
const MAX_ENTRIES: usize = 256;
/// These folders show all their entries, because programs need what is in them without naming it.
const SYSTEM_FOLDERS: [&str; 8] = ["/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"];

/// Builds the root, and returns its path. `named_paths` are the host's paths that the task names.
pub(super) fn build(task_folder: &Path, layout: &Layout, named_paths: &[&Path]) -> io::Result<PathBuf> {
    let root = task_folder.join(ABSOLUTE_FOLDER);
    // Only a mount can become a root.
    mount_bind_recursive(&root, &root)?;
    for name in STANDARD_FOLDERS {
        let mount_point = root.join(TASK_FOLDER_MOUNT).join(name);
        fs::create_dir_all(&mount_point)?;
        mount_bind_recursive(task_folder.join(name), mount_point)?;
    }
    for folder in folders_to_merge(layout) {
        add_host_entries(task_folder, folder, layout, named_paths)?;
    }
    Ok(root)
}

/// Returns the absolute path at which a task with a root of its own finds a place.
pub(super) fn path_for_task(place: &Path) -> PathBuf {
    match place.strip_prefix(ABSOLUTE_FOLDER) {
        Ok(path_in_root) => Path::new("/").join(path_in_root),
        Err(_) => Path::new("/").join(TASK_FOLDER_MOUNT).join(place),
    }
}

/// Lists the places of the folders that lead to absolute inputs and outputs, without being part of one.
fn folders_to_merge(layout: &Layout) -> BTreeSet<&Path> {
    let inputs = || layout.inputs.iter().flatten().map(|input| input.place.as_path());
    let plain_outputs = layout.outputs.iter().filter(|output| output.glob.is_none());
    let own_places: HashSet<&Path> =
        inputs().chain(plain_outputs.map(|output| output.place.as_path())).collect();
    let is_input_or_output = |place: &Path| {
        let mut globs = layout.outputs.iter().filter_map(|output| output.glob.as_ref());
        own_places.contains(place) || globs.any(|glob| glob.matches(place))
    };
    let output_folders = layout.outputs.iter().map(PlacedOutput::folder);
    let traversed_folders = layout.traversed_folders.iter().map(PathBuf::as_path);
    let mut folders: BTreeSet<&Path> =
        inputs().chain(output_folders).chain(traversed_folders).flat_map(Path::ancestors).collect();
    folders
        .retain(|folder| folder.starts_with(ABSOLUTE_FOLDER) && !folder.ancestors().any(is_input_or_output));
    folders
}

/// Adds to the folder at a place what the host has in its folder of the same absolute path.
fn add_host_entries(
    task_folder: &Path,
    folder: &Path,
    layout: &Layout,
    named_paths: &[&Path],
) -> io::Result<()> {
    let host_folder = Path::new("/").join(folder.strip_prefix(ABSOLUTE_FOLDER).map_err(io::Error::other)?);
    let Ok(canonical) = host_folder.canonicalize() else { return Ok(()) };
    // A link such as `/dev/fd` leads to what the supervisor has open, which the task must not get.
    if canonical.starts_with("/proc") || canonical.starts_with(Path::new("/").join(TASK_FOLDER_MOUNT)) {
        return Ok(());
    }
    for name in entries_to_show(&host_folder, &canonical, named_paths) {
        let source = canonical.join(&name);
        let place = folder.join(&name);
        let destination = task_folder.join(&place);
        let Ok(metadata) = source.symlink_metadata() else { continue };
        let is_reserved = |output| may_create_output_at(output, &place, metadata.is_dir());
        if destination.symlink_metadata().is_ok() || layout.outputs.iter().any(is_reserved) {
            continue;
        }
        if metadata.is_symlink() {
            let Ok(target) = source.read_link() else { continue };
            // A relative target starts from the folder in which the host's link really is.
            let target = if canonical == host_folder { target } else { canonical.join(target) };
            std::os::unix::fs::symlink(target, destination)?;
            continue;
        }
        mount_calls::create_mount_point(&destination, metadata.is_dir())?;
        match mount_bind_recursive(&source, &destination) {
            Ok(()) if metadata.is_file() => mount_calls::remount_read_only(&destination)?,
            // An entry that has gone, or that the node may not reach, is left empty.
            Ok(()) | Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// True if the task may create the output at or inside a place. Nothing of the host's may be mounted there.
fn may_create_output_at(output: &PlacedOutput, place: &Path, is_folder: bool) -> bool {
    match &output.glob {
        Some(glob) => glob.matches(place) || (is_folder && glob.may_match_inside(place)),
        None => output.place == place,
    }
}

/// Lists the entries of a host's folder that the task is to see. `canonical` is that folder's real path.
fn entries_to_show(host_folder: &Path, canonical: &Path, named_paths: &[&Path]) -> BTreeSet<OsString> {
    let is_root = host_folder.parent().is_none();
    let shows_all = is_root || SYSTEM_FOLDERS.iter().any(|system| host_folder.starts_with(system));
    let too_many = if shows_all { usize::MAX } else { MAX_ENTRIES + 1 };
    let entries = canonical.read_dir().into_iter().flatten().flatten();
    let mut names: BTreeSet<_> = entries.take(too_many).map(|entry| entry.file_name()).collect();
    if names.len() == too_many {
        names.clear();
    }
    names.extend(named_paths::entries_of(host_folder, named_paths));
    names
}
