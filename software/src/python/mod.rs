//! What a Python interpreter needs beyond its environment's folder: the base interpreter with its standard library,
//! the user's own packages, and the sources of editable installs.

mod sources;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::Deserialize;
use troc_model::Text;

pub(crate) use self::sources::add_source;
use crate::command_output::output_of;
use crate::gathering::{Gathering, Role};

const NO_USER_PACKAGES: &str = "PYTHONNOUSERSITE";
const PROBE: &str = include_str!("probe.py");
/// The entries of the standard library's folder that no program needs. Packages travel only if they are imported from.
const NOT_OF_STANDARD_LIBRARY: [&str; 3] = ["dist-packages", "site-packages", "test"];

/// What an interpreter says of itself.
#[derive(Deserialize)]
pub(crate) struct Python {
    #[serde(skip)]
    program: PathBuf,
    base_prefixes: Vec<PathBuf>,
    standard_library: PathBuf,
    /// Those entries of `sys.path` that exist.
    search_path: Vec<PathBuf>,
    /// The packages and modules of editable installs.
    editable: Vec<PathBuf>,
    /// `~/.local` and the folder of packages in it, if the interpreter imports from there.
    user_site: Option<(PathBuf, PathBuf)>,
}

/// Whether a program's name is like `python`, `python3.12`, `python3.13t` or `pypy3`.
pub(crate) fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let version = name.strip_prefix("python").or(name.strip_prefix("pypy"));
    version.is_some_and(|version| {
        version.trim_end_matches('t').chars().all(|character| character == '.' || character.is_ascii_digit())
    })
}

impl Python {
    /// Asks an interpreter. It ignores variables such as `PYTHONPATH`, because they travel only if the job
    /// gives them.
    ///
    /// The packages in `~/.local` are left out if this process or the environment's `variables` turn them off.
    pub(crate) fn ask(program: &Path, variables: &BTreeMap<String, Text>) -> Result<Self> {
        let switch =
            variables.get(NO_USER_PACKAGES).cloned().or(std::env::var_os(NO_USER_PACKAGES).map(Text::from));
        let flags = if switch.is_some_and(|value| !value.is_empty()) { "-BEsc" } else { "-BEc" };
        let printed = output_of(Command::new(program).args([flags, PROBE]).current_dir("/"))?;
        let python = serde_json::from_slice(printed.lines().next_back().unwrap_or_default());
        Ok(Self {
            program: program.into(),
            ..python.with_context(|| format!("cannot understand {}", program.display()))?
        })
    }

    /// Adds the interpreter and its standard library, unless they lie in the environment's folder.
    pub(crate) fn add_interpreter(
        &self,
        environment: Option<&Path>,
        gathering: &mut Gathering,
    ) -> Result<()> {
        let is_outside = |path: &Path| environment.is_none_or(|folder| !lies_in(path, folder));
        if is_outside(&self.program) {
            gathering.add(Role::Interpreter, &self.program.canonicalize()?)?;
        }
        if is_outside(&self.standard_library) {
            gathering.add_apart_from(Role::Interpreter, &self.standard_library, &|inside| {
                let is_for_linking = inside
                    .iter()
                    .nth(1)
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libpython"));
                is_for_linking || NOT_OF_STANDARD_LIBRARY.map(Path::new).contains(&inside)
            })?;
        }
        Ok(())
    }

    /// Adds all else that the interpreter imports from, and the variables that lead it there. Call this once the
    /// environment's own folder has been added.
    pub(crate) fn add_packages(
        &self,
        gathering: &mut Gathering,
        variables: &mut BTreeMap<String, Text>,
    ) -> Result<()> {
        gathering.add_links_on_way(Role::Interpreter, &self.program)?;
        if let Some((base, packages)) = &self.user_site {
            gathering.add(Role::UserPackages, packages)?;
            variables.insert("PYTHONUSERBASE".into(), base.as_path().into());
        }
        for package in &self.editable {
            sources::add_package(package, gathering)?;
        }
        for entry in &self.search_path {
            if entry.is_file() || self.holds_installed_packages(entry) {
                gathering.add(Role::Interpreter, entry)?;
            } else {
                sources::add_importable(entry, gathering)?;
            }
        }
        Ok(())
    }

    /// Whether an entry of `sys.path` is a place to which packages are installed, and not a project's folder.
    fn holds_installed_packages(&self, entry: &Path) -> bool {
        let is_of_interpreter = |prefix: &PathBuf| {
            entry.starts_with(prefix.join("lib")) || entry.starts_with(prefix.join("lib64"))
        };
        entry.ends_with("site-packages")
            || entry.ends_with("dist-packages")
            || self.base_prefixes.iter().any(is_of_interpreter)
    }
}

fn lies_in(path: &Path, folder: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| folder.canonicalize().is_ok_and(|folder| real.starts_with(folder)))
}
