//! What a node inherits from a command, such as `troc run`, that starts it on demand. The node outlives that
//! command and serves later ones, so it keeps only what describes the user and the machine.

use std::ffi::OsStr;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const KEPT_VARIABLES: [&str; 14] = [
    // Who and where the user is, for rules about the time of day and for the programs of pools and sensors.
    "HOME",
    "LOGNAME",
    "USER",
    "TZ",
    "TZDIR",
    // What the node's own program needs to load, to log, and to trust servers.
    "LD_LIBRARY_PATH",
    "RUST_BACKTRACE",
    "TROC_LOG",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    // Which GPUs a batch system has allotted to the user.
    "CUDA_VISIBLE_DEVICES",
    // Which cluster Slurm's commands talk to.
    "SLURM_CLUSTERS",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
];
/// These variables hold a user's defaults for `sbatch`, such as the account.
const KEPT_PREFIX: &str = "SBATCH_";
/// A soft limit on one of these that was meant for one command would end the node, or fail later tasks.
const LIFTED_LIMITS: [Resource; 4] = [Resource::As, Resource::Cpu, Resource::Data, Resource::Fsize];

/// Gives the node's command only the variables that a node needs. The others may hold secrets.
pub(super) fn keep_needed_variables(command: &mut Command) {
    let is_kept = |name: &OsStr| {
        name.to_str().is_some_and(|name| KEPT_VARIABLES.contains(&name) || name.starts_with(KEPT_PREFIX))
    };
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_kept(name)));
    if let Some(path) = std::env::var_os("PATH") {
        // A relative folder would mean another one to the node, whose working folder is not the caller's.
        let absolute_folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        command.envs(std::env::join_paths(absolute_folders).map(|path| ("PATH", path)));
    }
}

/// Undoes, in the node's process, the caller's umask and soft limits.
pub(super) fn reset_umask_and_limits() {
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    for resource in LIFTED_LIMITS {
        let Rlimit { maximum, .. } = getrlimit(resource);
        // Any process may raise a soft limit as far as the hard one.
        _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}
