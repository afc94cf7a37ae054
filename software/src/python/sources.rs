//! Which files of a project's source folder travel: what Python could import, with the data inside packages.

use std::path::Path;

use anyhow::{Context, Result};

use crate::environment::is_environment;
use crate::gathering::{Gathering, Role};

/// A folder without `__init__.py` can be imported too. Modules are looked for through this many levels of
/// such folders.
const MAX_NAMESPACE_DEPTH: usize = 3;
/// Folders with these names hold what tools have made, and are no packages of the project.
const MADE_BY_TOOLS: [&str; 4] = ["__pycache__", "build", "dist", "node_modules"];

/// Adds a module, a package with its data, or what can be imported from any other folder.
pub(crate) fn add_source(path: &Path, gathering: &mut Gathering) -> Result<()> {
    let is_package = !path.is_dir() || path.join("__init__.py").is_file();
    if is_package { add_package(path, gathering) } else { add_importable(path, gathering) }
}

/// Adds a module, or a package with its data. Hidden files stay behind, as they often hold secrets.
pub(super) fn add_package(package: &Path, gathering: &mut Gathering) -> Result<()> {
    gathering.add_apart_from(Role::Sources, package, &|inside| {
        let path = package.join(inside);
        // The tools that repair wheels put a package's shared libraries in `.libs`.
        let name = inside.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b".") && name != ".libs" || is_environment(&path)
    })
}

/// Adds what can be imported from a folder of `sys.path`.
pub(super) fn add_importable(folder: &Path, gathering: &mut Gathering) -> Result<()> {
    let real = gathering.add_links_on_way(Role::Sources, folder)?;
    if gathering.has(&real) { Ok(()) } else { add_modules_in(&real, 0, gathering) }
}

fn add_modules_in(folder: &Path, depth: usize, gathering: &mut Gathering) -> Result<()> {
    let entries = match folder.read_dir() {
        Err(_) if depth > 0 => return Ok(()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    for entry in entries {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        let name = name.to_string_lossy();
        let (stem, suffix) = name.split_once('.').unwrap_or((&name, ""));
        let is_identifier =
            !stem.is_empty() && stem.chars().all(|character| character == '_' || character.is_alphanumeric());
        let is_module = is_identifier && (suffix == "py" || name.ends_with(".so"));
        let is_metadata = depth == 0 && (name.ends_with(".egg-info") || name.ends_with(".dist-info"));
        if is_module && path.is_file() || is_metadata {
            add_package(&path, gathering)?;
        } else if is_identifier
            && suffix.is_empty()
            && !MADE_BY_TOOLS.contains(&stem)
            && path.is_dir()
            && !is_environment(&path)
        {
            if path.join("__init__.py").is_file() {
                add_package(&path, gathering)?;
            } else if depth < MAX_NAMESPACE_DEPTH && !entry.file_type()?.is_symlink() {
                add_modules_in(&path, depth + 1, gathering)?;
            }
        }
    }
    Ok(())
}
