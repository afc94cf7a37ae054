//! Restricts a task's access to files with Landlock.
//!
//! In the full sandbox the rules forbid what a read-only mount allows: writing to the host's named pipes, and
//! connecting to the host's sockets. Outside it, the rules are all that keeps a task from the host's files.

use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use super::or_cannot::OrCannot;
use super::sys;
use crate::protocol::SandboxSpec;
use crate::visible_paths::{DEVICES, VisiblePaths};

/// The newest version of Landlock that these rules are written for. An older kernel enforces what it can.
const NEWEST_ABI: ABI = ABI::V9;

/// What a task may do with each path, and with everything beneath that path.
#[derive(Default)]
struct Rules {
    listable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

/// The rules of the full sandbox, which serve each task until `/tmp` is mounted anew.
pub(super) struct SandboxRules(RulesetCreated);

impl SandboxRules {
    /// Gives `None` if the kernel lacks Landlock.
    pub(super) fn new(spec: &SandboxSpec, task_folder: &Path) -> Result<Option<Self>, String> {
        let mut writable = vec![task_folder.into(), "/dev".into(), "/tmp".into()];
        if spec.visible_paths.shows_gpus() {
            writable.push("/proc".into());
        }
        let rules = Rules { listable: Vec::new(), readable: vec!["/".into()], writable };
        sys::landlock_abi().map(|_| rules.build().map(Self).or_cannot("make the Landlock rules")).transpose()
    }

    /// Restricts the calling process.
    pub(super) fn enforce(&self) -> Result<(), String> {
        let ruleset = self.0.try_clone().or_cannot("copy the Landlock rules")?;
        ruleset.restrict_self().map(drop).or_cannot("apply the Landlock rules")
    }
}

/// Restricts the calling process as far as the kernel can, if it has a root of its own or no full sandbox.
pub(super) fn enforce(spec: &SandboxSpec, task_folder: &Path, has_own_root: bool) -> Result<(), String> {
    if sys::landlock_abi().is_none() {
        return Ok(());
    }
    let mut rules = Rules::default();
    if has_own_root {
        rules.writable.push("/".into());
    } else {
        rules.readable.push("/proc".into());
        if spec.visible_paths.shows_gpus() {
            rules.writable.push("/proc/self/task".into());
        }
        rules.writable.extend(DEVICES.into_iter().chain(["/dev/shm"]).map(PathBuf::from));
        rules.writable.push(task_folder.into());
        for path in spec.visible_paths.list() {
            rules.allow(&path.canonical, &spec.visible_paths);
        }
    }
    rules.build().and_then(RulesetCreated::restrict_self).map(drop).or_cannot("apply the Landlock rules")
}

impl Rules {
    /// Allows a visible path, apart from the hidden paths in it.
    fn allow(&mut self, path: &Path, visible_paths: &VisiblePaths) {
        let hidden_paths = || visible_paths.hidden.iter().map(|hidden| hidden.as_path());
        if hidden_paths().any(|hidden| path.starts_with(hidden)) {
            return;
        }
        if hidden_paths().any(|hidden| hidden.starts_with(path)) {
            // A rule for this folder would cover the hidden path too, so each entry gets its own rule.
            self.listable.push(path.into());
            for entry in path.read_dir().into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                    self.allow(&entry.path(), visible_paths);
                }
            }
        } else if path.starts_with("/dev") {
            self.writable.push(path.into());
        } else {
            self.readable.push(path.into());
        }
    }

    fn build(self) -> Result<RulesetCreated, RulesetError> {
        // No path grants the right to connect to a socket. A task reaches its own sockets without that right.
        let write_access: BitFlags<AccessFs> = AccessFs::from_all(NEWEST_ABI) & !AccessFs::ResolveUnix;
        Ruleset::default()
            .handle_access(AccessFs::from_all(NEWEST_ABI))?
            .scope(Scope::from_all(NEWEST_ABI))?
            .create()?
            .add_rules(path_beneath_rules(self.listable, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(self.readable, AccessFs::from_read(NEWEST_ABI)))?
            .add_rules(path_beneath_rules(self.writable, write_access))
    }
}
