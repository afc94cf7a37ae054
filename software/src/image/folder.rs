//! An image that is a folder of this machine, such as debootstrap or `apptainer build --sandbox` makes.

use std::path::Path;

use anyhow::{Result, ensure};
use troc_cache::internal::{Item, ItemKind, Links, Origin};
use walkdir::{DirEntry, WalkDir};

use super::ImageSettings;
use super::root::Root;
use crate::executable::Executable;
use crate::gathering::version_of;

/// The contents of these folders are skipped. The sandbox provides its own, and this machine may have
/// something mounted on them.
const LEFT_EMPTY: [&str; 4] = ["dev", "proc", "sys", "tmp"];
/// The architecture is that of the first binary among at most this many of the image's programs.
const MAX_PROGRAMS_READ: usize = 32;

pub(super) fn read(folder: &Path, root: &mut Root) -> Result<ImageSettings> {
    let is_unpacked_bundle = folder.join("rootfs").is_dir() && folder.join("config.json").is_file();
    ensure!(!is_unpacked_bundle, "its root file system is {}; give that", folder.join("rootfs").display());
    let folder = folder.canonicalize()?;
    let inside = |entry: &DirEntry| entry.path().strip_prefix(&folder).unwrap_or(entry.path()).to_owned();
    let is_wanted = |entry: &DirEntry| {
        entry.depth() != 2 || !LEFT_EMPTY.iter().any(|name| inside(entry).starts_with(name))
    };
    let mut programs = Vec::new();
    for entry in WalkDir::new(&folder).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let entry = entry?;
        let version = version_of(entry.path(), Links::Keep)?;
        let kind = if entry.file_type().is_dir() {
            ItemKind::Folder
        } else if entry.path_is_symlink() {
            ItemKind::Link(entry.path().read_link()?.as_path().into())
        } else if version.is_file() {
            ItemKind::File(Origin::File(entry.path().into(), version))
        } else {
            ItemKind::File(Origin::Bytes(Vec::new()))
        };
        if version.is_file()
            && programs.len() < MAX_PROGRAMS_READ
            && ["bin", "usr/bin"].iter().any(|bin| inside(&entry).starts_with(bin))
        {
            programs.push(entry.path().to_owned());
        }
        root.insert(&inside(&entry), Item { stamp: version.stamp(), kind })?;
    }
    let arch = programs.iter().find_map(|program| match Executable::read(program) {
        Ok(Executable::Binary(binary)) => Some(binary.arch),
        _ => None,
    });
    Ok(ImageSettings { arch, ..ImageSettings::default() })
}
