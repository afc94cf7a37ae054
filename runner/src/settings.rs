//! The `[sandbox]` settings.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troc_model::units::Size;

/// Whether tasks are sandboxed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Tasks are sandboxed as far as the machine allows.
    Full,
    /// Tasks can do what the node's user can, and the node takes no guests.
    None,
}

/// The `[sandbox]` settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Whether tasks are sandboxed.
    pub mode: Mode,
    /// Files and folders that every task sees, read-only.
    pub expose: Vec<PathBuf>,
    /// Whether jobs may ask for the network.
    pub network: bool,
    /// How many processes and threads a task may have at once.
    pub max_processes: u32,
    /// How much a task may print, to stdout and stderr together.
    pub max_output: Size,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Full,
            expose: Vec::new(),
            network: false,
            max_processes: 4096,
            max_output: Size::mib(4096),
        }
    }
}

impl Settings {
    /// Finds a setting that cannot work. The error is the key of that setting, and the problem with it.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        for path in &self.expose {
            let fault = if !path.is_absolute() {
                "is not an absolute path"
            } else if path.as_os_str().as_encoded_bytes().contains(&0) {
                "holds a NUL byte"
            } else if path.parent().is_none() || path.starts_with("/proc") {
                "would show other processes; list the folders that tasks need"
            } else if ["/dev", "/dev/shm", "/dev/pts", "/tmp"].iter().any(|own| path == Path::new(own)) {
                "is a folder of which each task has its own; list what tasks need in it"
            } else {
                continue;
            };
            return Err(("expose", format!("`{}` {fault}", path.display())));
        }
        if self.max_processes == 0 {
            return Err(("max_processes", "it must be at least 1".into()));
        }
        Ok(())
    }
}
