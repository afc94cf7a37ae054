//! A node with its own host and disk, shared by the threads that use it and those that harm it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, RwLock};

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::disk::Disk;
use super::record::{Problem, Record};
use crate::family::{self, Member};
use crate::grid::Grid;
use crate::interrupt::{COARSE, poll};
use crate::lab::network::Host;
use crate::launcher::{Launcher, Setting};
use crate::node::{Entry, Node, Role};
use crate::process::PATIENCE;

const SLOTS: u32 = 3;
/// What `ps` calls a sandbox's supervisor.
pub(super) const KEEPER: &str = "task-keeper";
pub(super) const NO_PANIC: &str = "no thread of the soak panics";

/// A row of `troc cache ls --json`.
#[derive(Deserialize)]
pub(super) struct Blob {
    pub(super) digest: String,
    pub(super) level: String,
    pub(super) owned: bool,
}

pub(super) struct Machine {
    pub(super) name: String,
    pub(super) site: usize,
    /// Whether faults may restart the node. One node is spared, as a restart would hide the growth of its memory.
    pub(super) may_restart: bool,
    pub(super) disk: Disk,
    /// How many of the users' jobs it owns now.
    pub(super) open_jobs: AtomicUsize,
    /// Whether a blob that it owns was damaged in this round, so that a job may fail with that reason.
    pub(super) has_damaged_originals: AtomicBool,
    folder: PathBuf,
    launcher: Launcher,
    role: Role,
    node: Mutex<Node>,
    /// Held by the one fault that the machine suffers at a time.
    claim: Mutex<()>,
    /// Held for writing while the node is down on purpose.
    uptime: RwLock<()>,
}

impl Machine {
    /// Starts a grid of two sites, with a node on each host.
    pub(super) fn start_all(launcher: &Launcher, folder: &Path, hosts: &[Host]) -> Result<Vec<Self>> {
        let roles: Vec<Role> = hosts.iter().enumerate().map(|(index, &host)| role(index, host)).collect();
        let mount = |index| Disk::mount(&folder.join(format!("n{index}")));
        let disks: Vec<Disk> = (0..hosts.len()).map(mount).collect::<Result<_>>()?;
        let (first_site, second_site) = roles.split_at(roles.len() / 2);
        let mut grid = Grid::start(launcher, folder, &[first_site.to_vec(), second_site.to_vec()])?;
        grid.ensure_sandboxed()?;
        let machine = |(index, (node, disk)): (usize, (Node, Disk))| Self {
            name: node.name.clone(),
            site: usize::from(index >= first_site.len()),
            may_restart: index > 0,
            disk,
            open_jobs: AtomicUsize::new(0),
            has_damaged_originals: AtomicBool::new(false),
            folder: folder.into(),
            launcher: launcher.clone(),
            role: roles[index].clone(),
            node: Mutex::new(node),
            claim: Mutex::new(()),
            uptime: RwLock::new(()),
        };
        Ok(grid.nodes.drain(..).zip(disks).enumerate().map(machine).collect())
    }

    fn node(&self) -> MutexGuard<'_, Node> {
        self.node.lock().expect(NO_PANIC)
    }

    pub(super) fn process_id(&self) -> u32 {
        self.node().process.id()
    }

    /// The node's process, and then its keepers and tasks.
    pub(super) fn processes(&self) -> Result<Vec<Member>> {
        family::of(self.process_id())
    }

    pub(super) fn command(&self, subcommand: &[&str]) -> Command {
        self.node().command(subcommand)
    }

    pub(super) fn ask(&self, subcommand: &[&str]) -> Result<String> {
        self.node().ask(subcommand)
    }

    pub(super) fn ask_json<T: DeserializeOwned>(&self, subcommand: &[&str]) -> Result<T> {
        self.node().ask_json(subcommand)
    }

    pub(super) fn blobs(&self) -> Result<Vec<Blob>> {
        self.ask_json(&["cache", "ls", "--json"])
    }

    pub(super) fn blob_path(&self, blob: &Blob) -> PathBuf {
        self.folder.join(&self.name).join("cache/blobs").join(&blob.digest)
    }

    pub(super) fn log_path(&self) -> PathBuf {
        self.folder.join(&self.name).with_extension("log")
    }

    /// Reserves the machine for one fault, unless it suffers another. A node that has ended unasked is
    /// reported and started again first.
    pub(super) fn try_claim(&self, record: &Record) -> Result<Option<MutexGuard<'_, ()>>> {
        let Ok(claim) = self.claim.try_lock() else { return Ok(None) };
        let running = self.node().process.ensure_running();
        if let Err(end) = running {
            record.violation(Problem::NodeExit, end.to_string());
            self.restart_after(|| Ok(()))?;
        }
        Ok(Some(claim))
    }

    /// Does the work while no fault can stop the node, or gives `None` if the node has ended unasked.
    /// `troc submit` needs this: if it found no node, it would start one of its own.
    pub(super) fn while_up<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let _up = self.uptime.read().expect(NO_PANIC);
        let has_ended = self.node().process.status()?.is_some();
        if has_ended { Ok(None) } else { work().map(Some) }
    }

    /// Calls `stop`, which ends the node, and then starts the node again.
    pub(super) fn restart_after(&self, stop: impl FnOnce() -> Result<()>) -> Result<()> {
        let _down = self.uptime.write().expect(NO_PANIC);
        stop()?;
        let mut node = self.node();
        *node = Node::start(&self.launcher, &self.folder, &self.name, &self.role, Entry::Returns)?;
        node.wait_until_ready()
    }

    pub(super) fn kill(&self) {
        self.node().process.kill();
    }

    /// Waits for a node that has got SIGTERM, and reports it unless it ends with success.
    pub(super) fn wait_for_stop(&self, record: &Record) -> Result<()> {
        let deed = match poll(COARSE, PATIENCE, || self.node().process.status())? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => format!("fails after SIGTERM ({status})"),
            None => format!("has not stopped {PATIENCE:?} after SIGTERM"),
        };
        record.violation(Problem::NodeExit, self.node().process.blame(&deed).to_string());
        self.kill();
        Ok(())
    }
}

fn role(index: usize, host: Host) -> Role {
    // These times are short, so that faults of a few seconds outlast them.
    let mut settings =
        vec![Setting::new("scheduler.grace", "2s"), Setting::new("scheduler.lost_after", "5s")];
    // Half of the caches are bounded by this setting, and the others only by their disks.
    if index.is_multiple_of(2) {
        settings.push(Setting::new("cache.max_bytes", "48MiB"));
    }
    Role { host: Some(host), slots: SLOTS, settings }
}
