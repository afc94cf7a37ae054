//! `troc-testnet up`: a grid on loopback to play with.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use troc_model::Text;

use crate::grid::Grid;
use crate::interrupt::{self, COARSE};
use crate::launcher::NodeArgs;
use crate::node::Role;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many nodes
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    nodes: u8,
    /// Each node's task slots
    #[arg(long, default_value_t = 1)]
    slots: u32,
    /// A new or empty folder for the nodes' homes and logs, which stays [default: a temporary one]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    node: NodeArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let launcher = args.node.launcher()?;
    let temporary;
    let folder = match &args.dir {
        Some(folder) => empty_folder(folder).with_context(|| format!("cannot use {}", folder.display()))?,
        None => {
            temporary = tempfile::tempdir().context("cannot make a temporary folder")?;
            temporary.path().into()
        }
    };
    let roles = vec![Role { slots: args.slots, ..Role::default() }; args.nodes.into()];
    let mut grid = Grid::start(&launcher, &folder, &[roles])?;

    for node in &grid.nodes {
        eprintln!("{}: process {}, home {}", node.name, node.process.id(), node.home.display());
    }
    eprintln!("The grid is ready, and Ctrl-C stops it. To use it from another terminal:");
    println!("export TROC_HOME={}", Text::from(grid.nodes[0].home.as_path()).shell_word());

    // Killing a node is a fair way to play, so the others go on.
    while !interrupt::has_come() {
        grid.nodes.retain_mut(|node| node.process.ensure_running().map_err(|end| eprintln!("{end}")).is_ok());
        ensure!(!grid.nodes.is_empty(), "every node has ended");
        std::thread::sleep(COARSE);
    }
    Ok(ExitCode::SUCCESS)
}

fn empty_folder(folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    ensure!(fs::read_dir(folder)?.next().is_none(), "it is not empty; give --dir a new or empty folder");
    Ok(fs::canonicalize(folder)?)
}
