//! libtorrent in a lab, to compare troc with.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::interrupt::{FINE, poll};
use crate::lab::network::Host;
use crate::process::{self, Process};
use crate::programs;

const SCRIPT: &str = include_str!("peer.py");

/// The first `python3` on `PATH` that can import libtorrent. Often the system's can, but the user's own cannot.
pub(crate) fn python() -> Result<PathBuf> {
    let has_module = |python: &PathBuf| {
        process::output("python3", Command::new(python).args(["-c", "import libtorrent"])).is_ok()
    };
    let found = programs::find("python3").into_iter().find(has_module);
    found.context("no python3 on PATH can import libtorrent; install the package python3-libtorrent")
}

/// A process that runs `peer.py`. It carries out orders one after another, and prints a line after each. A method that
/// gives an order returns at once, and [`Self::is_done`] tells when all orders have been carried out.
pub(crate) struct Peer {
    pub(crate) process: Process,
    unfinished_orders: usize,
}

impl Peer {
    pub(crate) fn start(python: &Path, host: Host) -> Result<Self> {
        let mut command = host.command(python);
        command.args(["-c", SCRIPT]).arg(host.address().to_string());
        Ok(Self { process: Process::start("libtorrent", &mut command)?, unfinished_orders: 0 })
    }

    /// Orders it to write the `torrent` of a file, and to serve that file.
    pub(crate) fn order_to_seed(&mut self, torrent: &Path, file: &Path) -> Result<()> {
        self.order(("seed", torrent, file))
    }

    /// Orders it to get ready to fetch a file into a folder.
    pub(crate) fn order_to_add(&mut self, torrent: &Path, folder: &Path) -> Result<()> {
        self.order(("add", torrent, folder))
    }

    /// Orders it to fetch a file from the peers on these hosts. The torrent must have been [added](Self::order_to_add).
    pub(crate) fn order_to_fetch(&mut self, torrent: &Path, hosts: &[Host]) -> Result<()> {
        self.order(("fetch", torrent, Vec::from_iter(hosts.iter().map(|host| host.address()))))
    }

    /// Orders it to delete a file, and to get ready to fetch it again.
    pub(crate) fn order_to_delete(&mut self, torrent: &Path) -> Result<()> {
        self.order(("delete", torrent))
    }

    fn order(&mut self, words: impl Serialize) -> Result<()> {
        let line = serde_json::to_string(&words)? + "\n";
        let written = self.process.stdin().as_mut().expect("it is still open").write_all(line.as_bytes());
        self.unfinished_orders += 1;
        written.map_err(|_| self.process.blame("has ended"))
    }

    /// Whether it has carried out all its orders.
    pub(crate) fn is_done(&mut self) -> Result<bool> {
        while self.process.next_line()?.is_some() {
            self.unfinished_orders -= 1;
        }
        Ok(self.unfinished_orders == 0)
    }

    pub(crate) fn wait_until_done(&mut self, limit: Duration) -> Result<()> {
        let done = poll(FINE, limit, || Ok(self.is_done()?.then_some(())))?;
        done.ok_or_else(|| self.process.blame(&format!("is not done within {limit:.0?}")))
    }
}
