//! Finds the shared libraries that gathered programs load, as the dynamic loader would.
//!
//! A library that a binary finds through its own list of folders appears at its own path. The others are *moved*,
//! because distributions keep them in unlike places. One of the system's goes into a folder for the loader's cache,
//! and any other into a folder for `LD_LIBRARY_PATH`. The C library and NVIDIA's driver belong to each node, and
//! never travel.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use troc_cache::internal::Memo;
use troc_model::Text;
use troc_model::internal::Platform;
use troc_model::internal::bundle::SYSTEM_LIBRARIES_FOLDER;

use crate::executable::{Binary, Executable};
use crate::gathering::{Gathering, Role};
use crate::system_libraries::{SystemLibraries, installed_glibc};

const LIBRARY_PATH_FOLDER: &str = "/.libraries/path";
/// What the names of the libraries that belong to a node start with.
#[rustfmt::skip]
const NODE_LIBRARY_PREFIXES: [&str; 21] = [
    "ld-linux", "ld64.so", "libBrokenLocale.so", "libanl.so", "libc.so", "libc_malloc_debug.so", "libdl.so",
    "libm.so", "libmvec.so", "libnsl.so.1", "libnss_", "libpthread.so", "libresolv.so", "librt.so",
    "libthread_db.so", "libutil.so", "linux-vdso.so",
    "libcuda.so", "libcudadebugger.so", "libnvcuvid.so", "libnvidia-",
];

/// What came of looking for the libraries.
#[derive(Default)]
pub(crate) struct Linkage {
    pub(crate) platform: Platform,
    /// The folder for `LD_LIBRARY_PATH`, if any library went there.
    pub(crate) library_folder: Option<PathBuf>,
    /// The libraries that this machine lacks too, each with a binary that needs it.
    pub(crate) missing: BTreeSet<(Text, PathBuf)>,
}

#[derive(Clone, Copy, PartialEq)]
enum FoundBy {
    /// The `RPATH` or `RUNPATH` of a binary, or a whole path.
    OwnFolders,
    LibraryPath,
    /// The loader's cache, or its default folders.
    System,
}

/// A binary whose libraries are to be found.
struct Loaded {
    path: PathBuf,
    binary: Binary,
    /// The `RPATH` of the binaries that have loaded this one.
    inherited_folders: Vec<PathBuf>,
    /// Whether the binary is moved away from its neighbours.
    is_moved: bool,
}

struct Search<'a> {
    gathering: &'a mut Gathering,
    system: &'a SystemLibraries,
    memo: &'a mut Memo,
    /// The name of this software's folders of moved libraries.
    folder_name: &'a str,
    /// The names of the libraries that were gathered. The system is not searched for these, because an
    /// environment may load them in its own way, such as by a script or an earlier `dlopen`.
    gathered_names: HashSet<OsString>,
    /// The new paths of the moved libraries.
    moved: HashSet<PathBuf>,
    waiting: Vec<Loaded>,
    linkage: Linkage,
}

/// Adds the libraries that the gathered programs and libraries need. Those that are moved go into folders with the
/// name `folder_name`.
pub(crate) fn add_needed(
    gathering: &mut Gathering,
    folder_name: &str,
    system: &SystemLibraries,
    memo: &mut Memo,
) -> Result<Linkage> {
    let is_library = |name: &&std::ffi::OsStr| name.as_encoded_bytes().contains_str(".so");
    let gathered_names = gathering.names().filter(is_library).map(OsString::from).collect();
    let mut paths = std::mem::take(&mut gathering.executables);
    // A compiler's `sysroot` holds a C library to link against, which nothing runs.
    paths.retain(|path| !path.iter().any(|name| name == "sysroot"));
    paths.sort();
    let mut search = Search {
        gathering,
        system,
        memo,
        folder_name,
        gathered_names,
        moved: HashSet::new(),
        waiting: Vec::new(),
        linkage: Linkage::default(),
    };
    for path in paths {
        match Executable::of(&path, search.memo).with_context(|| format!("cannot read {}", path.display()))? {
            Executable::Script(words) => search.add_way_to_interpreter(&words)?,
            other => {
                let loaded = other.native().map(|binary| Loaded {
                    path,
                    binary,
                    inherited_folders: Vec::new(),
                    is_moved: false,
                });
                search.waiting.extend(loaded);
            }
        }
        while let Some(loaded) = search.waiting.pop() {
            search.add_libraries_of(&loaded)?;
        }
    }
    Ok(search.linkage)
}

impl Search<'_> {
    /// A script in an environment may name the environment's interpreter by a path that leads through other links.
    fn add_way_to_interpreter(&mut self, words: &[Text]) -> Result<()> {
        if let Some(interpreter) = words.first().map(Text::as_path).filter(|path| path.is_absolute())
            && interpreter.canonicalize().is_ok_and(|real| self.gathering.has(&real))
        {
            self.gathering.add_links_on_way(Role::Main, interpreter)?;
        }
        Ok(())
    }

    fn add_libraries_of(&mut self, loaded: &Loaded) -> Result<()> {
        let Loaded { path, binary, .. } = loaded;
        // A binary that needs a newer C library than this machine's cannot run here, so its needs do not
        // count.
        if installed_glibc().is_some_and(|installed| binary.glibc > Some(installed)) {
            return Ok(());
        }
        let platform = &mut self.linkage.platform;
        platform.arch = Some(binary.arch.clone());
        platform.glibc = platform.glibc.max(binary.glibc);
        if let Some(loader) = binary.loader.as_ref().map(Text::as_path)
            && !(loader.parent().is_some_and(is_standard_folder)
                && belongs_to_node(&loader.file_name().unwrap_or_default().to_owned().into()))
            && loader.is_file()
        {
            self.gathering.add(Role::Libraries, loader)?;
        }
        let origin = path.parent().unwrap_or(path);
        let mut rpath = Vec::new();
        if binary.runpath.is_empty() {
            rpath = expand_folders(&binary.rpath, origin);
            rpath.extend_from_slice(&loaded.inherited_folders);
        }
        let runpath = expand_folders(&binary.runpath, origin);
        binary.needed.iter().try_for_each(|name| self.add_library(name, loaded, &rpath, &runpath))
    }

    fn add_library(
        &mut self,
        name: &Text,
        needed_by: &Loaded,
        rpath: &[PathBuf],
        runpath: &[PathBuf],
    ) -> Result<()> {
        let system = self.system;
        let in_folders =
            |folders: &[PathBuf]| Vec::from_iter(folders.iter().map(|folder| folder.join(name.as_path())));
        let by_path = name.as_path().is_absolute().then(|| name.as_path().to_owned());
        let mut found = self.first_native(by_path.into_iter().chain(in_folders(rpath)), FoundBy::OwnFolders);
        found = found.or_else(|| self.first_native(system.in_library_path(name), FoundBy::LibraryPath));
        found = found.or_else(|| self.first_native(in_folders(runpath), FoundBy::OwnFolders));
        if found.is_none() && (belongs_to_node(name) || self.gathered_names.contains(name.as_os_str())) {
            return Ok(());
        }
        found = found.or_else(|| self.first_native(system.in_standard_places(name), FoundBy::System));
        let Some((path, binary, found_by)) = found else {
            self.linkage.missing.insert((name.clone(), needed_by.path.clone()));
            return Ok(());
        };
        let is_shared = found_by != FoundBy::OwnFolders || path.parent().is_some_and(is_standard_folder);
        if belongs_to_node(name) && is_shared {
            return Ok(());
        }
        let is_moved = !name.contains(&b'/') && (is_shared || needed_by.is_moved);
        let is_new = if is_moved {
            let outer =
                if found_by == FoundBy::System { SYSTEM_LIBRARIES_FOLDER } else { LIBRARY_PATH_FOLDER };
            let folder = Path::new(outer).join(self.folder_name);
            self.gathering.add_copy(Role::Libraries, &path, &folder, name.as_path())?;
            let is_new = self.moved.insert(folder.join(name.as_path()));
            if found_by != FoundBy::System {
                self.linkage.library_folder = Some(folder);
            }
            is_new
        } else {
            let real = self.gathering.add_links_on_way(Role::Libraries, &path)?;
            let is_new = !self.gathering.has(&real);
            self.gathering.add(Role::Libraries, &real)?;
            is_new
        };
        if is_new {
            self.waiting.push(Loaded { path, binary, inherited_folders: rpath.to_vec(), is_moved });
        }
        Ok(())
    }

    fn first_native(
        &mut self,
        candidates: impl IntoIterator<Item = PathBuf>,
        found_by: FoundBy,
    ) -> Option<(PathBuf, Binary, FoundBy)> {
        candidates.into_iter().find_map(|path| {
            let binary = Executable::of(&path, self.memo).ok()?.native()?;
            Some((path, binary, found_by))
        })
    }
}

fn belongs_to_node(library: &Text) -> bool {
    NODE_LIBRARY_PREFIXES.iter().any(|start| library.starts_with(start.as_bytes()))
}

/// Whether the system keeps its libraries in a folder: `/lib`, `/usr/lib64`, `/usr/lib/x86_64-linux-gnu` or the like.
fn is_standard_folder(folder: &Path) -> bool {
    let Ok(real) = folder.canonicalize() else { return false };
    let is_for_arch = real.file_name().is_some_and(|name| name.as_encoded_bytes().contains_str("-linux-"));
    let outer = if is_for_arch { real.parent().unwrap_or(&real) } else { &real };
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].map(Path::new).contains(&outer)
}

/// Fills in `$ORIGIN`. A folder that is relative even then depends on the working folder, and is left out.
fn expand_folders(folders: &[Text], origin: &Path) -> Vec<PathBuf> {
    let origin = origin.as_os_str().as_encoded_bytes();
    let expanded =
        folders.iter().map(|folder| Text(folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)));
    expanded.map(|folder| folder.as_path().to_owned()).filter(|folder| folder.is_absolute()).collect()
}
