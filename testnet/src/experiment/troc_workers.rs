//! An experiment's jobs on real troc nodes.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::inputs::{Inputs, TASK_PROGRAM, file_name};
use super::{Curve, Setup};
use crate::grid::Grid;
use crate::lab::network::Host;
use crate::launcher::{Launcher, Setting};
use crate::node::Role;
use crate::process::Process;

pub(super) struct TrocWorkers<'a> {
    setup: &'a Setup,
    inputs: &'a Inputs,
    /// Its first node is the origin.
    grid: Grid,
}

impl<'a> TrocWorkers<'a> {
    /// The origin is on the first host. It is a site of its own, with no slot.
    pub(super) fn start(
        setup: &'a Setup,
        curve: Curve,
        inputs: &'a Inputs,
        hosts: &[Host],
        launcher: &Launcher,
        folder: &Path,
    ) -> Result<Self> {
        let mut settings = setup.settings(curve);
        settings.push(Setting::new("cache.max_bytes", setup.cache_bytes().exact()));
        let origin = Role { host: Some(hosts[0]), slots: 0, settings: settings.clone() };

        settings.push(Setting::new("cache.max_files", setup.cache_files));
        let worker = |&host| Role { host: Some(host), slots: 1, settings: settings.clone() };
        let mut sites = vec![vec![origin]];
        sites.extend(
            hosts[1..].chunks(setup.site_nodes as usize).map(|site| site.iter().map(worker).collect()),
        );
        let grid = Grid::start(launcher, folder, &sites)?;
        grid.ensure_sandboxed()?;
        Ok(Self { setup, inputs, grid })
    }

    pub(super) fn run_job(&mut self, timeout: Duration) -> Result<Vec<String>> {
        let mut command = self.grid.nodes[0].command(&["run"]);
        command.args(["-k", "-i", "{}", "--", TASK_PROGRAM, "{}", ":::"]);
        command.args(self.setup.deal().map(file_name)).current_dir(&self.inputs.folder);
        let lines = Process::start("`troc run`", &mut command)?.finish(timeout)?;
        self.grid.ensure_running()?;
        Ok(lines)
    }

    /// What the workers have received so far by FTP, by BitTorrent and by streams.
    pub(super) fn received_bytes(&self) -> Result<[u64; 3]> {
        self.grid.nodes[1..].iter().try_fold([0; 3], |[ftp, bittorrent, stream], node| {
            let own = node.status()?.transfer;
            Ok([ftp + own.ftp.received, bittorrent + own.bittorrent.received, stream + own.stream.received])
        })
    }
}
