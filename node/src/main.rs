//! The `troc` binary: a node, and the command line that is its client.

mod api;
mod caller;
mod cli;
mod config;
mod daemon;
mod dashboard;
mod failure;
mod home;
mod journal;
mod membership;
mod pools;
mod process_group;
mod sensors;
mod server;
mod sheet;
mod toml_file;

fn main() -> std::process::ExitCode {
    troc_runner::keep_if_asked();
    cli::main()
}
