//! Finding the other programs that labs need.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// `PATH`, followed by the folders of `ip`, `tc` and `vsftpd`, which ordinary users often lack.
pub(crate) fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Every program of this name, in the order of the search path.
pub(crate) fn find(name: &str) -> Vec<PathBuf> {
    env::split_paths(&search_path()).map(|folder| folder.join(name)).filter(|at| is_executable(at)).collect()
}

pub(crate) fn require(name: &str, package: &str) -> Result<()> {
    ensure!(!find(name).is_empty(), "`{name}` is not on PATH; install the package {package}");
    Ok(())
}

/// A command that gets `signal` when the *thread* that spawns it ends, however it ends.
pub(crate) fn tethered(signal: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", signal, "--"]).arg(program);
    command
}

/// The Python that is named, or else the first on `PATH` that has a module. The error ends with `remedy`.
pub(crate) fn python_with(module: &str, named: Option<&Path>, remedy: &str) -> Result<PathBuf> {
    let has_module = |python: &PathBuf| {
        let imported = Command::new(python).args(["-c", &format!("import {module}")]).output();
        imported.is_ok_and(|output| output.status.success())
    };
    let (candidates, lack) = match named {
        Some(path) => (vec![std::path::absolute(path)?], format!("{} cannot", path.display())),
        None => (find("python3"), "no python3 on PATH can".into()),
    };
    candidates.into_iter().find(has_module).ok_or_else(|| anyhow::anyhow!("{lack} import {module}; {remedy}"))
}
