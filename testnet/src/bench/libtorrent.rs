//! libtorrent: a seed at the origin, and a peer on every receiver.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::race::{FILE_NAME, Outcome, Race};
use crate::lab::network::Host;
use crate::process::{self, Process};
use crate::programs;

const PEER: &str = include_str!("libtorrent_peer.py");

/// The first Python that has the module. The system's often has it where the user's own does not.
pub(super) fn python() -> Result<PathBuf> {
    let has_module = |python: &PathBuf| {
        process::output("python3", Command::new(python).args(["-c", "import libtorrent"])).is_ok()
    };
    let found = programs::find("python3").into_iter().find(has_module);
    found.context("no python3 on PATH can import libtorrent; install the package python3-libtorrent")
}

pub(super) fn run(race: &Race) -> Result<Outcome> {
    let (scratch, python) = (race.scratch()?, python()?);
    let torrent = scratch.path().join("payload.torrent");
    let peer = |role: &str, host: Host, file: &Path, known: &[Host]| {
        let mut command = host.command(&python);
        command.args(["-c", PEER, role]).arg(&torrent).arg(file).arg(host.address().to_string());
        Process::start("libtorrent", command.args(known.iter().map(|host| host.address().to_string())))
    };
    let mut seed = peer("seed", race.origin, &race.source.join(FILE_NAME), &[])?;
    seed.wait_for_line(race.timeout)?;

    // Each dials those before it, so that every pair has one connection.
    let hosts = [&[race.origin], race.receivers].concat();
    let copy = |index: usize| scratch.path().join(index.to_string()).join(FILE_NAME);
    let fetchers = (0..race.receivers.len())
        .map(|index| peer("fetch", hosts[index + 1], &copy(index), &hosts[..=index]));
    let mut fetchers: Vec<Process> = fetchers.collect::<Result<_>>()?;
    fetchers.iter_mut().try_for_each(|fetcher| fetcher.wait_for_line(race.timeout).map(drop))?;

    let start = race.start()?;
    for fetcher in &mut fetchers {
        writeln!(fetcher.stdin().as_mut().expect("it is still open"), "go")?;
    }
    race.time(&start, fetchers, copy)
}
