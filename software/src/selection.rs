//! All that a job names with `--software`: its files, and what a task needs to find them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use troc_cache::internal::Memo;
use troc_model::internal::{Software, is_link_path};
use troc_model::{Digest, Text};

use crate::activation::Variables;
use crate::gathering::{Gathering, Part};
use crate::system_libraries::SystemLibraries;
use crate::{environment, libraries, program, python};

/// The value of `--software` that stands for the active environment.
const ACTIVE: &str = "active";
/// Every node has programs of its own in these folders. They come last in `PATH`, so that none of those programs
/// takes the place of one that has travelled.
const SYSTEM_PROGRAM_FOLDERS: [&str; 7] =
    ["/bin", "/sbin", "/usr/bin", "/usr/games", "/usr/local/bin", "/usr/local/sbin", "/usr/sbin"];
const MAX_NAMED: usize = 48;

/// A job's software, as it is on this machine.
#[derive(Default)]
pub struct Selection {
    /// The files, in the order in which they are mounted.
    pub parts: Vec<Part>,
    /// How tasks use them. Its `bundles` are the names of the `parts`.
    pub software: Software,
    /// What may keep the software from running.
    pub warnings: Vec<String>,
}

enum Named {
    Environment(PathBuf),
    Program(PathBuf),
}

struct Selecting<'a> {
    selection: Selection,
    memo_folder: Option<&'a Path>,
    system: SystemLibraries,
    done: BTreeSet<PathBuf>,
    /// The folders of this process's `PATH`.
    own_path: Vec<PathBuf>,
    /// The folders for a task's `PATH`, each with its rank: its place in this process's `PATH`. A rank of
    /// `None` comes first.
    program_folders: Vec<(Option<usize>, PathBuf)>,
}

impl Selection {
    /// Finds the software that a user has named, and the modules, packages and folders of `sys.path` in
    /// `python_sources`. What has been read of files is remembered in `memo_folder`.
    pub fn find(named: &[OsString], python_sources: &[PathBuf], memo_folder: Option<&Path>) -> Result<Self> {
        if named.is_empty() && python_sources.is_empty() {
            return Ok(Self::default());
        }
        if named.len() > MAX_NAMED {
            bail!(
                "--software may be given at most {MAX_NAMED} times; name an environment that has the programs"
            );
        }
        let mut selecting = Selecting {
            selection: Self::default(),
            memo_folder,
            system: SystemLibraries::read(),
            done: BTreeSet::new(),
            own_path: std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
            program_folders: Vec::new(),
        };
        // Environments come first, as a program may otherwise bring one of them without activating it.
        let mut named: Vec<_> = named.iter().map(|typed| (typed, resolve(typed))).collect();
        named.sort_by_key(|(_, resolved)| matches!(resolved, Ok(Named::Program(_))));
        for (typed, resolved) in named {
            resolved
                .and_then(|resolved| selecting.add(resolved))
                .and_then(|()| selecting.add_link_above(typed.as_ref()))
                .with_context(|| format!("--software {}", Text::from(typed.clone()).shell_word()))?;
        }
        selecting.add_python_sources(python_sources).context("the local Python modules")?;
        let Selecting { mut selection, mut program_folders, system, .. } = selecting;
        let library_folders = &mut selection.software.library_folders;
        if !library_folders.is_empty() {
            // The user's own node mounts nothing if it lacks the full sandbox. Its tasks then find the originals.
            library_folders
                .extend(system.library_path_folders.iter().map(|folder| Text::from(folder.as_path())));
        }
        program_folders.sort_by_key(|(rank, folder)| {
            (SYSTEM_PROGRAM_FOLDERS.map(Path::new).contains(&folder.as_path()), *rank)
        });
        for folder in program_folders.iter().map(|(_, folder)| Text::from(folder.as_path())) {
            if !selection.software.program_folders.contains(&folder) {
                selection.software.program_folders.push(folder);
            }
        }
        selection.software.bundles = selection.parts.iter().map(|part| part.name.as_str().into()).collect();
        Ok(selection)
    }
}

/// A name without a slash is a program in `PATH` first, as in a shell, unless it is an environment's folder.
fn resolve(typed: &OsStr) -> Result<Named> {
    if typed == ACTIVE {
        return environment::active().map(Named::Environment);
    }
    if typed.is_empty() {
        bail!("give `active`, an environment's folder, or a program's name or path");
    }
    // A job file's path is not expanded by a shell.
    let in_home =
        Path::new(typed).strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = absolute(&in_home.unwrap_or(typed.into()))?;
    let is_name = !typed.as_encoded_bytes().contains(&b'/');
    if is_name
        && !environment::is_environment(&path)
        && let Some(program) = program::find_in_path(typed)
    {
        if path.join("bin").is_dir() {
            let folder = Path::new(".").join(typed);
            bail!("that is both a program and a folder; write {} or {}", program.display(), folder.display());
        }
        return Ok(Named::Program(program));
    }
    match path.metadata() {
        Ok(_) if path.ends_with("bin/activate") => {
            bail!("give the environment's folder, without `/bin/activate`")
        }
        Ok(found) if found.is_dir() => environment::meant_by(&path).map(Named::Environment),
        Ok(_) if program::is_program(&path) => Ok(Named::Program(path)),
        Ok(_) => bail!("that file is not executable; use `chmod +x`, or ship it with -i"),
        Err(_)
            if ["docker:", "docker-archive:", "oci:"]
                .iter()
                .any(|start| typed.as_encoded_bytes().starts_with(start.as_bytes())) =>
        {
            bail!("that is an image; give it with --image")
        }
        Err(_) if typed.eq_ignore_ascii_case(ACTIVE) => bail!("write `{ACTIVE}` in lower case"),
        Err(_) if is_name && typed.as_encoded_bytes().iter().any(|byte| b", ".contains(byte)) => {
            bail!("there is no such program; give --software once for each")
        }
        Err(_) if is_name => bail!(
            "there is no such program in PATH, and no such folder here; for a conda environment, activate it and give `{ACTIVE}`"
        ),
        Err(error) => Err(error.into()),
    }
}

/// Makes a path absolute, without `..`. Links stay in it where they can, because an environment knows itself by the
/// path that it was made with.
fn absolute(path: &Path) -> Result<PathBuf> {
    let mut result = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        result.push(component);
        if component == Component::ParentDir {
            result = result.canonicalize()?;
        }
    }
    Ok(result)
}

impl Selecting<'_> {
    fn add(&mut self, named: Named) -> Result<()> {
        match named {
            Named::Environment(prefix) => self.add_environment(&prefix, true),
            Named::Program(program) => self.add_program(&program),
        }
    }

    /// `is_named` says that the user named the environment itself, and not a program in it. Its programs then
    /// come first, unless this process's `PATH` gives them another place.
    fn add_environment(&mut self, prefix: &Path, is_named: bool) -> Result<()> {
        if !self.done.insert(prefix.into()) {
            return Ok(());
        }
        let mut memo = self.memo_about(prefix);
        let mut gathering = Gathering::default();
        let mut variables = environment::add(prefix, &mut gathering, &mut memo)?;
        let folders = variables.remove("PATH").unwrap_or_default();
        let rank = self.rank_of(&prefix.join("bin")).or((!is_named).then_some(usize::MAX));
        self.program_folders.extend(std::env::split_paths(folders.as_os_str()).map(|folder| (rank, folder)));
        self.finish(prefix, gathering, variables, &mut memo).map(drop)
    }

    fn add_program(&mut self, program: &Path) -> Result<()> {
        if !self.done.insert(program.into()) {
            return Ok(());
        }
        let mut memo = self.memo_about(program);
        let mut gathering = Gathering::default();
        let needs = program::add(program, &mut gathering, &mut memo)?;
        for (folder, stands_for) in needs.program_folders {
            self.program_folders.push((self.rank_of(&stands_for), folder));
        }
        let missing = self.finish(program, gathering, needs.variables, &mut memo)?;
        let real = program.canonicalize()?;
        for (library, _) in missing.iter().filter(|(_, user)| *user == real) {
            self.selection
                .warnings
                .push(format!("{} needs {library}, which this machine does not have", program.display()));
        }
        needs.environments.iter().try_for_each(|prefix| self.add_environment(prefix, false))
    }

    fn add_python_sources(&mut self, sources: &[PathBuf]) -> Result<()> {
        let Some(first) = sources.first() else { return Ok(()) };
        let mut gathering = Gathering::default();
        sources.iter().try_for_each(|source| python::add_source(source, &mut gathering))?;
        let links_before = self.selection.software.links.len();
        self.finish(first, gathering, Variables::new(), &mut self.memo_about(first))?;
        // Python finds its modules by their absolute paths.
        self.selection.software.links.truncate(links_before);
        Ok(())
    }

    /// Makes a path such as `../venv` lead to the software in a task too.
    fn add_link_above(&mut self, typed: &Path) -> Result<()> {
        let link = Text::from(typed.components().collect::<PathBuf>().as_path());
        if typed.starts_with("..") && is_link_path(&link) {
            self.selection.software.links.push((link, absolute(typed)?.as_path().into()));
        }
        Ok(())
    }

    fn memo_about(&self, path: &Path) -> Memo {
        Memo::open(self.memo_folder, &("software", Text::from(path)))
    }

    /// The place of a folder in this process's `PATH`.
    fn rank_of(&self, folder: &Path) -> Option<usize> {
        self.own_path.iter().position(|listed| listed == folder)
    }

    /// Adds the shared libraries to what was gathered for an environment or a program, and adds it all to the
    /// selection. Gives the libraries that are missing.
    fn finish(
        &mut self,
        path: &Path,
        mut gathering: Gathering,
        variables: Variables,
        memo: &mut Memo,
    ) -> Result<BTreeSet<(Text, PathBuf)>> {
        let folder_name = format!("{:.8}", Digest::of(&Text::from(path)));
        let linkage = libraries::add_needed(&mut gathering, &folder_name, &self.system, memo)?;
        self.selection.parts.append(&mut gathering.into_parts(&format!("--software {}", path.display()))?);
        let software = &mut self.selection.software;
        software.library_folders.extend(linkage.library_folder.as_deref().map(Text::from));
        software.platform.arch = linkage.platform.arch.or(software.platform.arch.take());
        software.platform.glibc = software.platform.glibc.max(linkage.platform.glibc);
        for (name, value) in variables {
            // The environment that is named first wins, as its programs do.
            software.variables.entry(name).or_insert(value);
        }
        let relative =
            std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok().map(Text::from));
        software.links.extend(relative.filter(is_link_path).map(|link| (link, path.into())));
        Ok(linkage.missing)
    }
}
