//! Builds the root of the full sandbox: a read-only folder in memory, in which the visible paths are mounted.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change,
};

use super::account_files::{self, AccountFiles};
use super::mount_calls::{self, mount_empty_folder, mount_read_only};
use super::or_cannot::OrCannot;
use super::{software_mounts, sys};
use crate::account::Account;
use crate::layout::{TASK_FOLDER_MOUNT, TMPDIR_FOLDER};
use crate::protocol::SandboxSpec;
use crate::visible_paths::{DEVICES, TEMP_FOLDERS, VisiblePath, path_in_sandbox, under};

/// The links that every sandbox has, each with its target.
const STANDARD_LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/var/tmp", "/tmp"),
];

/// Builds the root, and leaves the supervisor in it, with the node's home as its working folder. The task's
/// folder is mounted over the home, so no path leads to the home.
pub(super) fn build_and_enter(
    spec: &SandboxSpec,
    account: &Account,
    task_folder: &Path,
) -> Result<(), String> {
    // Any existing folder would do as the mount point of the new root.
    let root = task_folder.join(TMPDIR_FOLDER);
    mount_empty_folder(&root, MountFlags::empty()).or_cannot("mount a root")?;
    // Without this, mounting a folder that contains the new root would mount the root inside itself.
    mount_change(&root, MountPropagationFlags::UNBINDABLE).or_cannot("mount a root")?;

    let account_files = AccountFiles::new(account, spec);
    let mut visible = spec.visible_paths.list();
    visible.retain(|path| !account_files::PATHS.map(Path::new).contains(&path.listed.as_path()));
    mount_visible_paths(&root, &visible)?;
    for hidden in &spec.visible_paths.hidden {
        let path = under(&root, &path_in_sandbox(hidden.as_path()));
        if path.exists() {
            mount_empty_folder(&path, MountFlags::RDONLY).or_cannot(format_args!("hide {hidden}"))?;
        }
    }
    software_mounts::bring_into(&root, spec)?;
    let node_home = mount_own_folders(&root, spec.node_home.as_path(), task_folder)
        .or_cannot("mount the task's own folders")?;
    mount_proc(&root.join("proc"), spec.visible_paths.shows_gpus()).or_cannot("mount /proc")?;
    mount_change(&root, MountPropagationFlags::PRIVATE).or_cannot("mount a root")?;
    mount_calls::pivot_root(&root)?;

    // Links are made only after the pivot, when no link on the way can lead out to the host.
    for VisiblePath { listed, canonical } in &visible {
        if listed != canonical {
            try_create_link(listed, canonical);
        }
    }
    for (link, target) in STANDARD_LINKS {
        try_create_link(link.as_ref(), target.as_ref());
    }
    account_files.install().or_cannot("make /etc/passwd and /etc/group")?;
    software_mounts::arrange(&spec.software)?;
    sys::restrict_mount("/".as_ref(), MOUNT_ATTR_RDONLY, false).or_cannot("make the root read-only")?;
    rustix::process::fchdir(node_home).or_cannot("enter the node's home")
}

/// Mounts the visible paths and the devices in the new root.
fn mount_visible_paths(root: &Path, visible: &[VisiblePath]) -> Result<(), String> {
    let canonical_paths = visible.iter().map(|path| path.canonical.as_path());
    let paths: BTreeSet<&Path> = canonical_paths.chain(DEVICES.map(Path::new)).collect();
    for path in &paths {
        let is_inside_another = path.ancestors().skip(1).any(|outer| paths.contains(outer));
        if is_inside_another {
            continue;
        }
        match mount_read_only(path, &under(root, &path_in_sandbox(path))) {
            // A path that the node may not reach, or that has gone, is left out.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {}
            mounted => mounted.or_cannot(format_args!("mount {}", path.display()))?,
        }
    }
    Ok(())
}

/// Mounts `/proc` read-only, unless the sandbox has GPUs. NVIDIA's `cuInit` names its threads by writing to
/// `/proc/self/task/TID/comm`, and fails if it cannot. Even then, only the processes' own folders are
/// writable.
fn mount_proc(mount_point: &Path, has_gpus: bool) -> io::Result<()> {
    mount_bind("/proc", mount_point)?;
    if !has_gpus {
        return Ok(sys::restrict_mount(mount_point, MOUNT_ATTR_RDONLY, false)?);
    }
    for entry in mount_point.read_dir()? {
        let entry = entry?;
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if !is_process && !entry.file_type()?.is_symlink() {
            mount_bind(entry.path(), entry.path())?;
            sys::restrict_mount(&entry.path(), MOUNT_ATTR_RDONLY, false)?;
        }
    }
    Ok(())
}

/// Mounts `/dev/pts` and the task's folder in the new root. Returns the node's home, opened through
/// a read-only mount that the task's folder then covers.
fn mount_own_folders(root: &Path, node_home: &Path, task_folder: &Path) -> io::Result<File> {
    for folder in TEMP_FOLDERS.into_iter().chain(["/dev/pts", "/proc", TASK_FOLDER_MOUNT]) {
        fs::create_dir_all(under(root, folder.as_ref()))?;
    }
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount("devpts", root.join("dev/pts"), "devpts", flags, c"newinstance,ptmxmode=0666,max=64")?;
    let mount_point = root.join(TASK_FOLDER_MOUNT);
    mount_bind_recursive(node_home, &mount_point)?;
    sys::restrict_mount(&mount_point, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, true)?;
    let opened_home = File::open(&mount_point)?;
    mount_bind(task_folder, &mount_point)?;
    sys::restrict_mount(&mount_point, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, false)?;
    Ok(opened_home)
}

/// Creates a link in the sandbox, given the host's paths of the link and its target. Errors are ignored,
/// because the link may be there already, as part of a mounted folder.
fn try_create_link(link: &Path, target: &Path) {
    let link = path_in_sandbox(link);
    if let Some(parent) = link.parent() {
        let _ = fs::create_dir_all(parent);
    }
    // A link to `/tmp` or `/dev/shm` itself leads to the task's own folder, and not to the host's.
    let is_temp_folder = TEMP_FOLDERS.map(Path::new).contains(&target);
    let target = if is_temp_folder { target.into() } else { path_in_sandbox(target) };
    let _ = symlink(target, link);
}
