//! The benchmarks of a site's tree: how soon it heals, and how it grows.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::report::{Figure, Metric, TROC, figures};
use super::{Trial, stopwatch};
use crate::grid::Grid;
use crate::interrupt::poll;
use crate::lab::network::Network;
use crate::launcher::{Launcher, Setting};
use crate::node::{Node, Role, TreeRow};
use crate::process;
use crate::simulate::Forest;

pub(super) const NODES: usize = 32;
pub(super) const FANOUT: u32 = 4;
pub(super) const SPLIT_TIME: Duration = Duration::from_secs(30);
pub(super) const SIMULATED_NODES: u32 = 10_000;
pub(super) const IN_SITES: &str = "troc, in 100 sites";
/// Long enough for the rare messages too.
const IDLE_TIME: Duration = Duration::from_secs(20);

/// It gives the time of the first look that finds so many nodes in a stable tree. A look takes up to 3 s if it
/// waits for nodes that it does not know to be gone.
fn until_stable(node: &Node, nodes: usize, since: Instant, trial: &Trial) -> Result<(f64, Vec<TreeRow>)> {
    let stable = poll(Duration::from_millis(250), trial.timeout, || {
        let rows = node.tree()?;
        let is_whole = rows.iter().filter(|row| row.role == "worker").count() == nodes;
        Ok((is_whole && rows.iter().all(|row| row.stable)).then(|| (since.elapsed().as_secs_f64(), rows)))
    });
    stable?.with_context(|| format!("{} sees no stable tree of {nodes} nodes", node.name))
}

/// A job has a task on each node throughout, and its owner is spared.
pub(super) fn kills(trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let (mut grid, _network, rows) = start(trial, launcher, folder)?;
    let master = rows.iter().find(|row| row.role == "master").context("there is no master")?;
    let owner = usize::from(master.node == grid.nodes[0].name);
    let tasks = format!("1-{}", NODES);
    process::output(
        "`troc submit`",
        grid.nodes[owner].command(&["submit"]).args(["--range", &tasks, "--", "sh", "-c", "sleep 30"]),
    )?;
    let running = || {
        Ok(grid.nodes[owner].ask(&["status", "last"])?.contains(&format!("{NODES} running")).then_some(()))
    };
    poll(Duration::from_millis(250), trial.timeout, running)?.context("the job does not start")?;
    let (owner, mut live) = (grid.nodes[owner].name.clone(), NODES);
    let others = grid
        .nodes
        .iter()
        .map(|node| node.name.clone())
        .filter(|name| ![&owner, &master.node].contains(&name));
    let third: BTreeSet<String> = fastrand::choose_multiple(others, NODES.div_ceil(3)).into_iter().collect();
    let mut times = Vec::new();
    for victims in [BTreeSet::from([master.node.clone()]), third] {
        grid.nodes.retain(|node| !victims.contains(&node.name));
        live -= victims.len();
        times.push(until_stable(&grid.nodes[0], live, Instant::now(), trial)?.0);
    }
    let owner = grid.nodes.iter().find(|node| node.name == owner).context("the owner is gone")?;
    stopwatch::time("`troc wait`", &mut owner.command(&["wait", "last"]), trial.timeout, folder)?;
    let first_attempts = owner.ask(&["logs", "last", "--json"])?.matches("\"attempt\":1,").count();
    let lost = (live as f64 - first_attempts as f64).max(0.0);
    Ok(figures(
        TROC,
        &[
            (Metric::SecondsWithoutMaster, times[0]),
            (Metric::SecondsWithoutThird, times[1]),
            (Metric::OtherTasksLost, lost),
        ],
    ))
}

pub(super) fn split(trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let (grid, network, _) = start(trial, launcher, folder)?;
    let (half, split) = (NODES / 2, Instant::now());
    network.set_apart(half, true)?;
    let sides = [&grid.nodes[0], &grid.nodes[half]];
    let mut slowest: f64 = 0.0;
    for side in sides {
        slowest = slowest.max(until_stable(side, half, split, trial)?.0);
    }
    for side in sides {
        let printed = process::output(
            "`troc run`",
            side.command(&["run"]).args([
                "--range",
                &format!("1-{half}"),
                "--",
                "sh",
                "-c",
                "sleep 2; echo $TROC_NODE",
            ]),
        )?;
        let used = printed.lines().collect::<BTreeSet<_>>().len();
        ensure!(used > half / 2, "a job on {}'s side ran on only {used} nodes", side.name);
    }
    std::thread::sleep(SPLIT_TIME.saturating_sub(split.elapsed()));
    network.set_apart(half, false)?;
    let mended = until_stable(sides[0], NODES, Instant::now(), trial)?.0;
    Ok(figures(TROC, &[(Metric::SecondsSplit, slowest), (Metric::SecondsMended, mended)]))
}

fn start(trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<(Grid, Network, Vec<TreeRow>)> {
    let (network, settings) = (Network::build(&[None; NODES])?, vec![Setting::new("tree.fanout", FANOUT)]);
    let role = |&host| Role { host: Some(host), slots: 1, settings: settings.clone() };
    let grid = Grid::start(launcher, folder, &[network.hosts.iter().map(role).collect()])?;
    let (_, rows) = until_stable(&grid.nodes[0], NODES, Instant::now(), trial)?;
    Ok((grid, network, rows))
}

/// Every node starts alone at the same moment. A round is a tick.
pub(super) fn simulated(seed: u64) -> Result<Vec<Figure>> {
    let (mut all, mut least) = (Vec::new(), None);
    let shapes = [
        ("100 nodes", 1, 100),
        ("1,000", 1, 1000),
        (TROC, 1, SIMULATED_NODES),
        (IN_SITES, 100, SIMULATED_NODES / 100),
    ];
    for (label, sites, nodes) in shapes {
        let scenario = Forest::scenario(sites, nodes, troc_scheduler::TreeSettings::default().fanout)?;
        let mut forest = Forest::new(&scenario, seed);
        forest.add(usize::MAX)?;
        let (rounds, busiest) = (forest.settle(1, drop)?.as_secs_f64(), forest.busiest(IDLE_TIME)?);
        let values = [
            (Metric::Rounds, rounds),
            (Metric::RoundsPerDoubling, rounds / f64::from(nodes).log2()),
            (Metric::Depth, forest.depth() as f64),
            (Metric::BusiestMessages, busiest),
            (Metric::TimesHundredNodes, busiest / *least.get_or_insert(busiest)),
        ];
        all.extend(figures(label, &values));
    }
    Ok(all)
}
