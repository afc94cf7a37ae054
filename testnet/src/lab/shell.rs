//! `troc-testnet lab`: the user's own command in a lab.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::network::{MAX_HOSTS, Network, fit_in_lab};
use super::order::{Labs, Place, Work};
use super::rate::Rate;
use crate::grid::{Grid, roles_by_site};
use crate::launcher::{Launcher, NodeArgs};
use crate::node::Role;
use crate::topology::Topology;
use crate::{process, programs};

const DEFAULT_NODES: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: Session,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Session {
    /// How many nodes, each on its own host [default: 3, or those of the --topology]
    #[arg(long, value_parser = value_parser!(u8).range(1..=MAX_HOSTS.into()))]
    nodes: Option<u8>,
    /// The links: even, uneven, homes, far, sites, or a TOML file
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "rate")]
    topology: Option<Topology>,
    /// Make each site of the topology a troc site [default: all nodes are of one]
    #[arg(long, requires = "topology")]
    declare_sites: bool,
    /// Each link's speed in each direction, like 25mbit [default: unshaped]
    #[arg(long)]
    rate: Option<Rate>,
    /// Each node's task slots
    #[arg(long, default_value_t = 1)]
    slots: u32,
    /// The first node's task slots [default: as the others]
    #[arg(long, value_name = "SLOTS")]
    first_slots: Option<u32>,
    /// What to run on the first node's host, with TROC_HOME set and troc on PATH
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(mut args: Args) -> Result<ExitCode> {
    let Session { nodes, topology, .. } = &mut args.session;
    if let Some(topology) = topology {
        *topology = topology.resized(nodes.map_or(topology.nodes.len(), usize::from));
        fit_in_lab(topology)?;
    }
    let labs = Labs::new(&args.node, &args.place)?;
    labs.open(Work::Shell(args.session), None).map(process::exit_code)
}

impl Session {
    pub(super) fn run(&self, launcher: &Launcher, folder: &Path) -> Result<ExitCode> {
        let flat = || Topology::flat(vec![self.rate; self.nodes.unwrap_or(DEFAULT_NODES).into()]);
        let topology = self.topology.clone().unwrap_or_else(flat);
        let network = Network::of(&topology)?;
        let role = |&host| Role { host: Some(host), slots: self.slots, settings: Vec::new() };
        let mut roles: Vec<Role> = network.hosts.iter().map(role).collect();
        roles[0].slots = self.first_slots.unwrap_or(self.slots);
        let grid =
            Grid::start(launcher, folder, &roles_by_site(roles, self.declare_sites.then_some(&topology)))?;

        let mut path = OsString::from(launcher.troc.parent().expect("the path is absolute"));
        path.extend([":".into(), programs::search_path()]);
        let mut command = network.hosts[0].command(&self.command[0]);
        command.args(&self.command[1..]).env("PATH", path);
        command.env("TROC_HOME", &grid.nodes[0].home).env("TROC_LAB", folder);
        Ok(process::exit_code(process::spawn(&mut command)?.wait()?))
    }
}
