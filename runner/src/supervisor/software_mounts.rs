//! Shows a task its image, its other software and the driver of its GPUs, in the full sandbox.
//!
//! Before the supervisor leaves the host's root, it mounts each unpacked tree under [`SOFTWARE_MOUNT`]. It
//! puts the trees' files at their paths only once it is in the new root, where no link in a tree can lead out
//! to the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::mount_bind;
use troc_model::internal::bundle::{MAX_MOUNTS, MOUNTS_FILE, SYSTEM_LIBRARIES_FOLDER};

use super::grafting::WritableRoot;
use super::loader_cache;
use super::mount_calls::{mount_read_only, remount_read_only};
use super::or_cannot::OrCannot;
use crate::folder;
use crate::layout::SOFTWARE_MOUNT;
use crate::protocol::SandboxSpec;
use crate::software::{SoftwareTrees, driver_folder};
use crate::visible_paths::under;

const IMAGE_FOLDER: &str = "image";
const LOADER_CACHE: &str = "etc/ld.so.cache";
/// No more is read of a bundle's list of mounts, of an image's list of accounts, or of a loader's cache.
const MAX_TEXT_BYTES: u64 = 4 << 20;

fn tree_folder(name: impl ToString) -> PathBuf {
    Path::new("/").join(SOFTWARE_MOUNT).join(name.to_string())
}

/// Mounts the trees and the driver's files in the new root. Call this in the host's root.
pub(super) fn bring_into(root: &Path, spec: &SandboxSpec) -> Result<(), String> {
    let SoftwareTrees { image, bundles } = &spec.software;
    let image = image.iter().map(|tree| (tree, tree_folder(IMAGE_FOLDER)));
    let bundles = bundles.iter().enumerate().map(|(index, tree)| (tree, tree_folder(index)));
    let driver = spec.driver_files.iter().map(|(name, file)| (file, driver_folder().join(name.as_path())));
    for (source, place) in image.chain(bundles).chain(driver) {
        mount_read_only(source.as_path(), &under(root, &place)).or_cannot(format_args!("mount {source}"))?;
    }
    Ok(())
}

/// Puts the files of the image and of the bundles at their paths. Call this in the new root, while that is writable.
/// It changes the working folder.
pub(super) fn arrange(software: &SoftwareTrees) -> Result<(), String> {
    let mut root = WritableRoot::new().or_cannot("look at the root")?;
    if software.image.is_some() {
        root.fill("/".as_ref(), &tree_folder(IMAGE_FOLDER)).or_cannot("mount its image")?;
    }
    for tree in (0..software.bundles.len()).map(tree_folder) {
        let list =
            read_file(&tree, MOUNTS_FILE.as_ref()).or_cannot("read the list of its software's paths")?;
        let paths: Vec<&[u8]> = list.split(|&byte| byte == 0).filter(|path| !path.is_empty()).collect();
        if paths.len() > MAX_MOUNTS {
            return Err(format!("its software lists over {MAX_MOUNTS} paths"));
        }
        for path in paths.into_iter().map(|path| Path::new(OsStr::from_bytes(path))) {
            let absolute = Path::new("/").join(path);
            let grafted = find_in(&tree, path).and_then(|source| root.graft(&source, &absolute));
            grafted.or_cannot(format_args!("put its software at {}", absolute.display()))?;
        }
    }
    add_system_libraries(&mut root).or_cannot("list its software's libraries for the loader")?;
    root.close().or_cannot("make its software's folders read-only")
}

/// Gives the root a loader's cache with the system libraries that the bundles have brought, if there are any.
fn add_system_libraries(root: &mut WritableRoot) -> io::Result<()> {
    let entries_of =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let libraries: Vec<PathBuf> =
        entries_of(SYSTEM_LIBRARIES_FOLDER.into()).flat_map(entries_of).take(MAX_MOUNTS).collect();
    if libraries.is_empty() {
        return Ok(());
    }
    let original = read_file("/".as_ref(), LOADER_CACHE.as_ref()).unwrap_or_default();
    let (source, place) = (tree_folder("loader-cache"), Path::new("/").join(LOADER_CACHE));
    std::fs::write(&source, loader_cache::with_libraries(&original, &libraries))?;
    mount_bind(&source, &source)?;
    remount_read_only(&source)?;
    root.graft(&source, &place)
}

/// Reads a file in a tree, without following any link.
pub(super) fn read_file(tree: &Path, path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(find_in(tree, path)?, flags, Mode::empty())?);
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Joins a tree's folder and a path in it, unless that path would leave the tree or lead through a link.
fn find_in(tree: &Path, path: &Path) -> io::Result<PathBuf> {
    let is_plain = path.components().all(|component| matches!(component, Component::Normal(_)));
    let (Some(parent), Some(name), true) = (path.parent(), path.file_name(), is_plain) else {
        return Err(io::Error::other("it is not a plain path"));
    };
    Ok(folder::descend(tree, parent, |_| Err(io::ErrorKind::NotFound.into()))?.join(name))
}
