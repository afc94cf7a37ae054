//! A venv, a conda or pixi environment, or a folder into which a program was installed.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use troc_cache::internal::Memo;

use crate::activation::{self, Variables};
use crate::gathering::{Gathering, Role};
use crate::python::Python;

const VENV_MARK: &str = "pyvenv.cfg";
const CONDA_MARK: &str = "conda-meta";
/// Where a project keeps its environment.
const PLACES_IN_PROJECT: [&str; 3] = [".pixi/envs/default", ".venv", "venv"];
/// What conda's base environment holds besides itself, and pip's settings, which may hold passwords.
const LEFT_OUT_ENTRIES: [&str; 4] = ["conda-bld", "envs", "pip.conf", "pkgs"];
/// If an environment shares its folder with a project, only these entries are the environment's.
const ENVIRONMENT_ENTRIES: [&str; 9] =
    ["bin", "conda-meta", "etc", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share"];
const PROJECT_MARKS: [&str; 3] = [".git", "pyproject.toml", "setup.py"];
/// These hold the programs of a whole machine or user.
const SHARED_PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];

/// Whether a folder is a venv, or a conda or pixi environment.
pub(crate) fn is_environment(folder: &Path) -> bool {
    folder.join(VENV_MARK).is_file() || folder.join(CONDA_MARK).is_dir()
}

/// The environment that this process's shell has activated. If both a venv and a conda environment are
/// active, this gives the one whose programs come first in `PATH`.
pub(crate) fn active() -> Result<PathBuf> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let position =
        |prefix: &PathBuf| std::env::split_paths(&path).position(|folder| folder == prefix.join("bin"));
    let named = named.filter(|prefix| !prefix.is_empty()).map(PathBuf::from);
    match named.min_by_key(|prefix| position(prefix).unwrap_or(usize::MAX)) {
        Some(prefix) if is_environment(&prefix) => Ok(prefix),
        Some(prefix) => bail!(
            "the active environment {} does not exist, or is no venv or conda environment",
            prefix.display()
        ),
        None => bail!("no venv, conda or pixi environment is active; activate one, or give its folder"),
    }
}

/// The environment that a user means by a folder.
pub(crate) fn meant_by(folder: &Path) -> Result<PathBuf> {
    let in_project = PLACES_IN_PROJECT.iter().map(|place| folder.join(place));
    if let Some(environment) =
        [folder.to_owned()].into_iter().chain(in_project).find(|path| is_environment(path))
    {
        return Ok(environment);
    }
    let real = folder.canonicalize()?;
    if SHARED_PREFIXES.map(Path::new).contains(&real.as_path())
        || std::env::home_dir().is_some_and(|home| home.starts_with(&real))
    {
        bail!("that folder holds far more than one piece of software; name the programs that you need");
    }
    if !folder.join("bin").is_dir() {
        ensure!(!folder.ends_with("bin"), "give the folder above `bin`, or name a program in it");
        bail!(
            "that folder is no venv or conda environment, and has no `bin`; name a program in it, or ship it with -i"
        );
    }
    Ok(folder.into())
}

/// Adds an environment with all that it needs, apart from shared libraries, and gives the variables that
/// activate it. Their `PATH` has only the environment's own folders.
pub(crate) fn add(prefix: &Path, gathering: &mut Gathering, memo: &mut Memo) -> Result<Variables> {
    // Activating comes first, because its scripts may change the environment's files.
    let mut variables = if prefix.join(CONDA_MARK).is_dir() {
        activation::variables_of(prefix, memo)?
    } else {
        Variables::from([("PATH".into(), prefix.join("bin").as_path().into())])
    };
    let mut interpreters = ["bin/python3", "bin/python"].into_iter().map(|name| prefix.join(name));
    let interpreter = interpreters.find(|path| path.is_file());
    if prefix.join(VENV_MARK).is_file() {
        if interpreter.is_none() {
            bail!("the venv {} has lost its Python; make it again", prefix.display());
        }
        variables.insert("VIRTUAL_ENV".into(), prefix.into());
    }
    let python = interpreter.map(|program| Python::ask(&program, &variables)).transpose()?;
    if let Some(python) = &python {
        python.add_interpreter(Some(prefix), gathering)?;
    }
    let is_project = PROJECT_MARKS.iter().any(|mark| prefix.join(mark).exists())
        || is_environment(prefix) && std::env::current_dir().is_ok_and(|here| here == prefix);
    gathering.add_apart_from(Role::Main, prefix, &|inside| {
        let is_at_top = inside.parent() == Some(Path::new(""));
        let is_hidden = inside.as_os_str().as_encoded_bytes().starts_with(b".");
        let is_of_project = is_project && !ENVIRONMENT_ENTRIES.map(Path::new).contains(&inside);
        is_at_top && (is_hidden || is_of_project || LEFT_OUT_ENTRIES.map(Path::new).contains(&inside))
    })?;
    if let Some(python) = &python {
        python.add_packages(gathering, &mut variables)?;
    }
    Ok(variables)
}
