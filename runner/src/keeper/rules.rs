//! A task's Landlock rules.
//!
//! In the full sandbox they add what a read-only mount does not stop: writing to the host's named pipes, and
//! connecting to its sockets. Elsewhere they are all that keeps a task from the host's files.

use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};

use super::{Keeper, OrCannot, sys};
use crate::isolation::Walls;
use crate::sight::{DEVICES, Sight};

const KNOWN: ABI = ABI::V9;

#[derive(Default)]
struct Paths {
    listed: Vec<PathBuf>,
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
}

/// Restricts the calling process, as far as the kernel can.
pub(super) fn enforce(keeper: &Keeper, has_root: bool) -> Result<(), String> {
    if sys::landlock_abi().is_none() {
        return Ok(());
    }
    let mut paths = Paths::default();
    if has_root {
        // The root is a folder of the task's own.
        paths.written.push("/".into());
    } else if keeper.profile.isolation.walls == Walls::Full {
        paths.read.push("/".into());
        paths.written.extend([keeper.top.clone(), "/dev".into(), "/tmp".into()]);
    } else {
        paths.read.push("/proc".into());
        paths.written.extend(DEVICES.into_iter().chain(["/dev/shm"]).map(PathBuf::from));
        paths.written.push(keeper.top.clone());
        for (_, real) in keeper.profile.sight.shown() {
            paths.show(&real, &keeper.profile.sight);
        }
    }
    paths.enforce().or_cannot("apply the Landlock rules")
}

impl Paths {
    /// A rule covers all that is beneath its path, so a folder above a hidden one gets a rule for each entry.
    fn show(&mut self, path: &Path, sight: &Sight) {
        let hidden = || sight.hidden.iter().map(|hidden| hidden.as_path());
        if hidden().any(|hidden| path.starts_with(hidden)) {
        } else if hidden().any(|hidden| hidden.starts_with(path)) {
            self.listed.push(path.into());
            for entry in path.read_dir().into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                    self.show(&entry.path(), sight);
                }
            }
        } else if path.starts_with("/dev") {
            self.written.push(path.into());
        } else {
            self.read.push(path.into());
        }
    }

    fn enforce(self) -> Result<(), RulesetError> {
        // The task's own sockets need no rule.
        let all: BitFlags<AccessFs> = AccessFs::from_all(KNOWN) & !AccessFs::ResolveUnix;
        Ruleset::default()
            .handle_access(AccessFs::from_all(KNOWN))?
            .scope(Scope::from_all(KNOWN))?
            .create()?
            .add_rules(path_beneath_rules(self.listed, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(self.read, AccessFs::from_read(KNOWN)))?
            .add_rules(path_beneath_rules(self.written, all))?
            .restrict_self()
            .map(drop)
    }
}
