//! The benchmarks of `troc data get`, between two hosts on unshaped links.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use troc_model::Hasher;
use troc_model::units::Size;

use super::folder::Folder;
use super::race::{FILE_NAME, Race};
use super::report::{Figure, Metric, TROC, figures};
use super::{Rival, Trial, tcp};
use crate::grid::Grid;
use crate::lab::network::{Host, Network};
use crate::launcher::Launcher;
use crate::node::Role;
use crate::process::Process;
use crate::sample::{self, Kind};

const MIB: f64 = (1 << 20) as f64;

pub(super) fn file(size: Size, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let network = Network::build(&[None, None])?;
    let race = Race::new(&network, Kind::Noise, size, None, trial.timeout, folder)?;
    sample::settle(folder)?;
    let rates = |time: Duration| {
        vec![
            (Metric::Seconds, time.as_secs_f64()),
            (Metric::MibPerSecond, size.0 as f64 / MIB / time.as_secs_f64()),
        ]
    };
    let mut all = figures("SHA-256 alone", &rates(hash_time(size)));
    let (copy, started) = (folder.join("copy"), Instant::now());
    fs::copy(race.source.join(FILE_NAME), folder.join("local"))?;
    all.extend(figures("a local copy", &rates(started.elapsed())));
    fs::remove_file(folder.join("local"))?;

    let (time, memory) =
        put_and_get(&network.hosts, &race.source.join(FILE_NAME), &copy, trial, launcher, folder)?;
    race.verify(&copy)?;
    fs::remove_file(copy)?;
    let mut of_troc = [rates(time), vec![(Metric::NodeMemoryMib, memory)]].concat();
    let mut of_rivals = Vec::new();
    for rival in &trial.rivals {
        let rival_time = rival.run(&race).context(rival.label())?.time;
        of_rivals.extend(figures(rival.label(), &rates(rival_time)));
        if matches!(rival, Rival::Ftp) {
            of_troc.push((Metric::PercentOfFtpRate, 100.0 * rival_time.div_duration_f64(time)));
        }
    }
    all.extend(figures(TROC, &of_troc));
    all.extend(of_rivals);
    Ok(all)
}

pub(super) fn folder(
    files: u32,
    size: Size,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let network = Network::build(&[None, None])?;
    let [source, by_tar, by_troc] = ["source", "by-tar", "by-troc"].map(|name| folder.join(name));
    let contents = Folder::write(&source, files, size.0)?;

    fs::create_dir(&by_tar)?;
    sample::settle(folder)?;
    let tar = tcp::tar(network.hosts[0], &source, network.hosts[1], &by_tar, trial.timeout)?;
    contents.verify(&by_tar)?;
    let mut all = figures("tar over TCP", &[(Metric::Seconds, tar.as_secs_f64())]);

    let (time, memory) = put_and_get(&network.hosts, &source, &by_troc, trial, launcher, folder)?;
    contents.verify(&by_troc)?;
    let values = [
        (Metric::Seconds, time.as_secs_f64()),
        (Metric::TimesTar, time.div_duration_f64(tar)),
        (Metric::NodeMemoryMib, memory),
    ];
    all.extend(figures(TROC, &values));
    Ok(all)
}

/// How long one core takes to hash so many bytes that are already in memory.
fn hash_time(size: Size) -> Duration {
    let (chunk, mut hasher) = (vec![0x5a; 256 << 10], Hasher::default());
    let started = Instant::now();
    for offset in (0..size.0).step_by(chunk.len()) {
        hasher.update(&chunk[..(size.0 - offset).min(chunk.len() as u64) as usize]);
    }
    black_box(hasher.finish());
    started.elapsed()
}

/// Gives the time of the `get` alone, and the peak memory of the larger node in MiB.
fn put_and_get(
    hosts: &[Host],
    source: &Path,
    copy: &Path,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<(Duration, f64)> {
    let roles = hosts.iter().map(|&host| Role { host: Some(host), ..Role::default() }).collect();
    let grid = Grid::start(launcher, folder, &[roles])?;
    let (holder, getter) = (&grid.nodes[0], &grid.nodes[1]);
    let mut put = Process::start("`troc data put`", holder.command(&["data", "put"]).arg(source))?;
    let digest = put.finish(trial.timeout)?.concat();
    sample::settle(folder)?;

    let mut get = getter.command(&["data", "get"]);
    let started = Instant::now();
    Process::start("`troc data get`", get.args([&digest, "-o"]).arg(copy))?.finish(trial.timeout)?;
    let time = started.elapsed();
    Ok((time, holder.peak_memory_bytes()?.max(getter.peak_memory_bytes()?) as f64 / MIB))
}
