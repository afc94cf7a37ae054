//! The shared libraries that this machine's dynamic loader finds by their names alone.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use bstr::ByteSlice;
use troc_model::Text;
use troc_model::internal::Glibc;

use crate::command_output::output_of;
use crate::executable::Executable;

/// The loader looks here after its cache.
const DEFAULT_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// The version of this machine's C library, if that is GNU's. The first call blocks.
pub fn installed_glibc() -> Option<Glibc> {
    static VERSION: LazyLock<Option<Glibc>> = LazyLock::new(|| {
        let ask_at = |program| output_of(Command::new(program).arg("GNU_LIBC_VERSION"));
        let answer = ask_at("getconf").or_else(|_| ask_at("/usr/bin/getconf")).ok()?;
        Glibc::parse(str::from_utf8(&answer).ok()?.strip_prefix("glibc ")?)
    });
    *VERSION
}

/// Where the loader looks for a library, apart from a binary's own `RPATH` and `RUNPATH`.
pub struct SystemLibraries {
    /// The folders in this process's `LD_LIBRARY_PATH`.
    pub(crate) library_path_folders: Vec<PathBuf>,
    /// The loader's cache: the files for each name, for any architecture.
    cached: HashMap<Text, Vec<PathBuf>>,
}

impl SystemLibraries {
    /// Reads the loader's cache. A machine without `ldconfig` has none. This blocks.
    pub fn read() -> Self {
        let mut cached: HashMap<Text, Vec<PathBuf>> = HashMap::new();
        // A line is like `libz.so.1 (libc6,x86-64) => /lib/libz.so.1`.
        for line in output_of(Command::new("/sbin/ldconfig").arg("-p")).unwrap_or_default().lines() {
            // A build for a newer processor might not run on another node.
            if let Some((description, path)) = line.split_once_str(" => ")
                && let Some(name) = description.fields().next()
                && !description.contains_str("hwcap")
            {
                cached.entry(name.into()).or_default().push(Text::from(path).as_path().into());
            }
        }
        let chosen = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let library_path_folders =
            std::env::split_paths(&chosen).filter_map(|folder| std::path::absolute(folder).ok());
        Self { library_path_folders: library_path_folders.collect(), cached }
    }

    /// Finds the library that a program would load by this name. This blocks.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let name = Text::from(name);
        let mut candidates = self.in_library_path(&name).chain(self.in_standard_places(&name));
        candidates.find(|path| Executable::read(path).is_ok_and(|found| found.native().is_some()))
    }

    /// The names of the libraries in the loader's cache and in `LD_LIBRARY_PATH`. This blocks.
    pub fn names(&self) -> impl Iterator<Item = Text> {
        let entries =
            self.library_path_folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        entries.map(|entry| entry.file_name().into()).chain(self.cached.keys().cloned())
    }

    /// The paths that `LD_LIBRARY_PATH` gives for a name. They need not exist.
    pub(crate) fn in_library_path(&self, name: &Text) -> impl Iterator<Item = PathBuf> {
        self.library_path_folders.iter().map(|folder| folder.join(name.as_path()))
    }

    /// The paths that the loader tries last for a name. They need not exist.
    pub(crate) fn in_standard_places(&self, name: &Text) -> impl Iterator<Item = PathBuf> {
        let in_default_folders = DEFAULT_FOLDERS.iter().map(|folder| Path::new(folder).join(name.as_path()));
        self.cached.get(name).into_iter().flatten().cloned().chain(in_default_folders)
    }
}
