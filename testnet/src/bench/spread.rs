//! The benchmarks that give one file to every node of a topology, against the least time that its links allow.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::case::Spread;
use super::race::{Mishap, Outcome, Race};
use super::report::{Figure, Metric, TROC, figures};
use super::troc_race::Entrant;
use super::{Rival, Trial};
use crate::experiment::Curve;
use crate::lab::network::Network;
use crate::launcher::Launcher;
use crate::sample::Kind;
use crate::simulate::{Scenario, simulate};

pub(super) const WITH_KILLS: &str = "troc, a quarter killed";

fn limit_seconds(work: &Spread) -> Result<f64> {
    Ok(work.topology.limit(work.size.0).context("the topology has no limit")?.as_secs_f64())
}

pub(super) fn run(work: &Spread, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let limit = limit_seconds(work)?;
    let network = Network::of(&work.topology)?;
    let mut race = Race::new(&network, Kind::Noise, work.size, None, trial.timeout, folder)?;
    let values = |outcome: Outcome| {
        let seconds = outcome.time.as_secs_f64();
        let in_copies = |bytes: u64| bytes as f64 / work.size.0 as f64;
        let mut values = vec![
            (Metric::Seconds, seconds),
            (Metric::TimesLimit, seconds / limit),
            (Metric::OriginCopies, in_copies(outcome.origin_bytes)),
        ];
        values.extend(outcome.most_site_bytes.map(|bytes| (Metric::SiteCopies, in_copies(bytes))));
        values
    };
    let curve = if work.is_bittorrent_only { Curve::Bittorrent } else { Curve::Defaults };
    let entrant = Entrant {
        launcher,
        settings: curve.settings(),
        declared_sites: work.declares_sites.then_some(&work.topology),
    };

    let mut all = figures("the limit", &[(Metric::Seconds, limit)]);
    let outcome = entrant.run(&race, folder)?;
    all.extend(figures(TROC, &values(outcome)));
    if work.has_kills {
        let homes = folder.join("with-kills");
        fs::create_dir(&homes)?;
        race.mishap = Some(Mishap::KillQuarter);
        let with_kills = entrant.run(&race, &homes).context(WITH_KILLS)?;
        let slowdown = (Metric::TimesWithoutKills, with_kills.time.div_duration_f64(outcome.time));
        all.extend(figures(WITH_KILLS, &[values(with_kills), vec![slowdown]].concat()));
        race.mishap = None;
    }
    // Plain FTP takes the time of one copy for each receiver, which the fan-out benchmarks show already.
    for rival in trial.rivals.iter().filter(|rival| matches!(rival, Rival::Libtorrent)) {
        all.extend(figures(rival.label(), &values(rival.run(&race).context(rival.label())?)));
    }
    Ok(all)
}

/// The same work in the simulator. All nodes are of one troc site, so nothing tells them which are near.
pub(super) fn simulated(work: &Spread, seed: u64) -> Result<Vec<Figure>> {
    let (receivers, size) = (work.topology.receivers().len(), work.size.exact());
    let text = format!(
        "check_invariants = false
        latency = '100us'
        nodes = [{{ site = 'all', slots = 0 }}, {{ site = 'all', count = {receivers}, slots = 1 }}]
        jobs = [{{ site = 'all', start = '10s', tasks = {receivers}, time = '1h', common_size = '{size}' }}]"
    );
    let scenario = Scenario::parse(&text)?.on(&work.topology).until_downloads(receivers as u64);
    let summary = simulate(&scenario, seed, None)?;
    ensure!(summary.downloads == receivers as u64, "only {} nodes have fetched the file", summary.downloads);
    let seconds = summary.seconds_until_last_download();
    let in_copies = |bytes: u64| bytes as f64 / work.size.0 as f64;
    let mut values = vec![
        (Metric::Seconds, seconds),
        (Metric::TimesLimit, seconds / limit_seconds(work)?),
        (Metric::OriginCopies, in_copies(summary.origin_bytes)),
    ];
    values.extend(summary.site_bytes.iter().max().map(|&bytes| (Metric::SiteCopies, in_copies(bytes))));
    values.push((Metric::MostNeighbours, summary.most_neighbours as f64));
    Ok(figures(TROC, &values))
}
