//! The `troc` program: a node, and the command line that is its client. This library offers no Rust API.

mod blocking;
mod caller;
mod cgroup_limits;
mod cli;
mod config;
mod daemon;
mod dashboard;
mod dates;
mod failure;
mod gpus;
mod home;
mod journal;
mod locales;
mod membership;
mod mounts;
mod placeholders;
mod pools;
mod process_group;
mod sensors;
mod server;
mod services;
mod toml_file;

/// What the `troc` binary needs from this library. It may change in any release.
#[doc(hidden)]
pub mod internal {
    /// Runs the command that the process's arguments give.
    pub fn main() -> std::process::ExitCode {
        troc_runner::keep_if_asked();
        crate::cli::main()
    }
}
