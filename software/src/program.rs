//! A single program or script, with its interpreter and the files that it keeps near itself.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use troc_cache::internal::Memo;
use troc_model::Text;

use crate::activation::Variables;
use crate::command_output::output_of;
use crate::environment::is_environment;
use crate::executable::Executable;
use crate::gathering::{Gathering, Role};
use crate::python::{self, Python};

/// Every node has these shells, so they do not travel.
const SYSTEM_SHELLS: [&str; 4] = ["/bin/sh", "/usr/bin/sh", "/bin/bash", "/usr/bin/bash"];
/// A program in `PREFIX/bin` often keeps its data in one of these folders of `PREFIX`, under its own name.
const DATA_FOLDERS: [&str; 3] = ["share", "lib", "libexec"];
/// Each folder in these belongs to one package, such as a Java runtime.
const PACKAGE_HOMES: [&str; 4] = ["/opt", "/usr/lib", "/usr/lib64", "/usr/share"];

/// What a program needs besides the files that were gathered for it.
#[derive(Default)]
pub(crate) struct ProgramNeeds {
    /// The environments in which the program or its interpreter lies. They travel whole.
    pub(crate) environments: Vec<PathBuf>,
    /// The folders that must be in `PATH`, each with the folder of this process's `PATH` that it stands for.
    pub(crate) program_folders: Vec<(PathBuf, PathBuf)>,
    pub(crate) variables: Variables,
}

/// Finds a program as a shell would.
pub fn find_in_path(name: &OsStr) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let candidates =
        std::env::split_paths(&path).filter_map(|folder| std::path::absolute(folder.join(name)).ok());
    candidates.into_iter().find(|candidate| is_program(candidate))
}

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// Adds the program at an absolute path, for tasks to find by that path and by its name.
pub(crate) fn add(program: &Path, gathering: &mut Gathering, memo: &mut Memo) -> Result<ProgramNeeds> {
    let mut search = Search { gathering, memo, needs: ProgramNeeds::default(), seen: BTreeSet::new() };
    search.add_to_path(program)?;
    Ok(search.needs)
}

struct Search<'a> {
    gathering: &'a mut Gathering,
    memo: &'a mut Memo,
    needs: ProgramNeeds,
    seen: BTreeSet<PathBuf>,
}

impl Search<'_> {
    fn add_to_path(&mut self, found: &Path) -> Result<()> {
        let program = behind_shim(found)?;
        let folder_of = |path: &Path| path.parent().unwrap_or(path).to_owned();
        self.needs.program_folders.push((folder_of(&program), folder_of(found)));
        self.add_program(&program)
    }

    fn add_program(&mut self, program: &Path) -> Result<()> {
        if !self.seen.insert(program.into()) {
            return Ok(());
        }
        let real = program.canonicalize().with_context(|| format!("cannot read {}", program.display()))?;
        // A venv's interpreter is a link out of the venv, and a tool that pipx has installed is a link into one.
        if let Some(environment) = prefix_of(program).filter(|prefix| is_environment(prefix)) {
            self.needs.environments.push(environment.into());
            return Ok(());
        }
        if let Some(environment) = prefix_of(&real).filter(|prefix| is_environment(prefix)) {
            self.needs.environments.push(environment.into());
            return self.gathering.add_links_on_way(Role::Main, program).map(drop);
        }
        if python::is_interpreter(&real) {
            let python = Python::ask(program, &Default::default())?;
            python.add_interpreter(None, self.gathering)?;
            return python.add_packages(self.gathering, &mut self.needs.variables);
        }
        self.gathering.add(Role::Main, program)?;
        self.add_data(program, &real)?;
        match Executable::of(&real, self.memo).with_context(|| format!("cannot read {}", real.display()))? {
            Executable::Script(words) => {
                self.add_helpers(&real)?;
                self.add_interpreter(&words)
                    .with_context(|| format!("in the first line of {}", program.display()))
            }
            Executable::Binary(binary) if binary.arch != std::env::consts::ARCH => {
                bail!(
                    "it is built for {}, so its libraries cannot be found here; ship it with -i",
                    binary.arch
                )
            }
            Executable::Binary(_) | Executable::Other => Ok(()),
        }
    }

    fn add_data(&mut self, program: &Path, real: &Path) -> Result<()> {
        let Some(prefix) = prefix_of(real) else { return Ok(()) };
        if PACKAGE_HOMES.iter().any(|home| prefix.starts_with(home) && prefix != Path::new(home)) {
            return self.gathering.add(Role::Main, prefix);
        }
        let names = [program, real].into_iter().filter_map(Path::file_name);
        let mut folders: Vec<PathBuf> =
            names.flat_map(|name| DATA_FOLDERS.map(|kind| prefix.join(kind).join(name))).collect();
        if real
            .file_name()
            .is_some_and(|name| name == "perl" || name.as_encoded_bytes().starts_with(b"perl5"))
        {
            let printed = output_of(
                Command::new(real).args(["-e", r#"print join "\0", @INC"#]).env_remove("PERL5LIB"),
            )?;
            folders.extend(printed.split_str("\0").map(|folder| Text::from(folder).as_path().to_owned()));
        }
        folders.retain(|folder| folder.is_absolute() && folder.is_dir());
        folders.iter().try_for_each(|folder| self.gathering.add(Role::Main, folder))
    }

    /// A script such as `bowtie2` often only chooses among programs such as `bowtie2-align-s`, which lie beside it.
    fn add_helpers(&mut self, script: &Path) -> Result<()> {
        let start = [script.file_name().unwrap_or_default().as_encoded_bytes(), b"-"].concat();
        let neighbours = script.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
        let helpers = neighbours.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(&start));
        helpers
            .map(|entry| entry.path())
            .filter(|path| is_program(path))
            .try_for_each(|helper| self.gathering.add(Role::Main, &helper))
    }

    /// `words` are those after a script's `#!`.
    fn add_interpreter(&mut self, words: &[Text]) -> Result<()> {
        let Some((first, arguments)) = words.split_first() else { return Ok(()) };
        let is_system_shell = |interpreter: &Path| SYSTEM_SHELLS.map(Path::new).contains(&interpreter);
        if !first.as_path().ends_with("env") {
            let interpreter = std::path::absolute(first.as_path())?;
            return if is_system_shell(&interpreter) { Ok(()) } else { self.add_program(&interpreter) };
        }
        let Some(name) = arguments.iter().find(|word| !word.starts_with(b"-") && !word.contains(&b'='))
        else {
            return Ok(());
        };
        let interpreter =
            find_in_path(name.as_os_str()).with_context(|| format!("there is no `{name}` in PATH"))?;
        if is_system_shell(&interpreter) { Ok(()) } else { self.add_to_path(&interpreter) }
    }
}

/// `PREFIX`, for a program in `PREFIX/bin`.
fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent().filter(|folder| folder.ends_with("bin") || folder.ends_with("sbin"))?.parent()
}

/// pyenv, rbenv, asdf and mise put small scripts in `PATH`, which choose a version of a program. This gives the
/// program that such a shim would run here, and any other program as it is.
fn behind_shim(program: &Path) -> Result<PathBuf> {
    let root = program.parent().filter(|folder| folder.ends_with("shims")).and_then(Path::parent);
    let Some((root, root_name)) = root.and_then(|root| Some((root, root.file_name()?.to_str()?))) else {
        return Ok(program.into());
    };
    let name = root_name.trim_start_matches('.');
    let manager = Some(root.join("bin").join(name))
        .filter(|path| is_program(path))
        .or_else(|| find_in_path(name.as_ref()));
    let Some(manager) = manager else { return Ok(program.into()) };
    let printed = output_of(Command::new(manager).arg("which").args(program.file_name()))?;
    Ok(std::path::absolute(Text::from(printed.trim_end()).as_path())?)
}
