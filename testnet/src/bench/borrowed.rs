//! The benchmarks of a machine that is wanted back: how soon its task stops, and what that loses.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::report::{Figure, Metric, TROC, figures};
use super::{Trial, stopwatch};
use crate::grid::Grid;
use crate::interrupt::{COARSE, poll};
use crate::lab::network::Network;
use crate::launcher::{Launcher, Setting};
use crate::node::{Node, Role};
use crate::process;
use crate::statistics::Spread;

pub(super) const PAUSES: usize = 11;
/// That of the built-in sensor of the user.
pub(super) const SENSOR_PERIOD: Duration = Duration::from_millis(500);
pub(super) const STEPS: u32 = 100;
pub(super) const STEP: Duration = Duration::from_millis(100);
const FINE: Duration = Duration::from_millis(1);

/// An owner with no slots, and a supplier for each list of settings.
fn start(launcher: &Launcher, folder: &Path, suppliers: &[Vec<Setting>]) -> Result<(Grid, Network)> {
    let network = Network::build(&vec![None; 1 + suppliers.len()])?;
    let roles = [(0, Vec::new())].into_iter().chain(suppliers.iter().map(|settings| (1, settings.clone())));
    let roles = roles.zip(&network.hosts).map(|((slots, settings), &host)| Role {
        host: Some(host),
        slots,
        settings,
    });
    let grid = Grid::start(launcher, folder, &[roles.collect()])?;
    grid.ensure_sandboxed().map(|()| (grid, network))
}

fn submit(owner: &Node, options: &[&str], script: &str) -> Result<()> {
    process::output(
        "`troc submit`",
        owner.command(&["submit"]).args(options).args(["--", "sh", "-c", script]),
    )
    .map(drop)
}

/// The folder in `/proc` of the shell that runs a script.
fn find_shell(script: &str) -> Option<PathBuf> {
    let mut all = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path());
    all.find(|path| {
        fs::read(path.join("cmdline")).is_ok_and(|line| line == format!("sh\0-c\0{script}\0").as_bytes())
    })
}

/// The time is from the change that the sensor will see, so it includes the wait for the next reading.
pub(super) fn pause(trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let (file, draft) = (std::path::absolute(folder.join("present"))?, folder.join("draft"));
    let set_present =
        |is_present: bool| fs::write(&draft, is_present.to_string()).and_then(|()| fs::rename(&draft, &file));
    set_present(false)?;
    let command = toml::Value::from(vec!["cat", &file.to_string_lossy()]);
    let settings = vec![
        Setting::new("sensors.present", format!("{{ command = {command}, every = '{SENSOR_PERIOD:?}' }}")),
        Setting::new("rules", "[{ restrict = ['context.present = true'], hard = true }]"),
    ];
    let (grid, _network) = start(launcher, folder, &[settings])?;
    let script = format!("while :; do : {}; done", fastrand::u64(..));
    submit(&grid.nodes[0], &[], &script)?;
    let shell =
        poll(COARSE, trial.timeout, || Ok(find_shell(&script)))?.context("the task does not start")?;
    let time_until = |is_stopped: bool| -> Result<f64> {
        set_present(is_stopped)?;
        let (changed, state) =
            (Instant::now(), || fs::read_to_string(shell.join("stat")).context("the task has ended"));
        let followed =
            poll(FINE, trial.timeout, || Ok((state()?.contains(") T ") == is_stopped).then_some(())))?;
        followed.map(|()| changed.elapsed().as_secs_f64()).context("the task does not follow the sensor")
    };
    let mut times = Vec::new();
    for round in 0..PAUSES {
        // A task goes on just after a reading, so these waits cover the sensor's whole period.
        std::thread::sleep(SENSOR_PERIOD * round as u32 / PAUSES as u32);
        times.push(time_until(true)?);
        time_until(false)?;
    }
    let Spread { median, greatest, .. } = Spread::of(times).context("nothing was timed")?;
    Ok(figures(TROC, &[(Metric::MedianPauseSeconds, median), (Metric::SlowestPauseSeconds, greatest)]))
}

/// The task notes when and where it ends each step. What it loses is all that the step with the move takes
/// beyond an ordinary one: the part done twice, the checkpoint's way, and the new start.
pub(super) fn drain(trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let (grid, _network) = start(launcher, folder, &[Vec::new(), Vec::new()])?;
    let step = STEP.as_secs_f64();
    let script = format!(
        "touch steps; for _ in $(seq $(({STEPS} - $(wc -l < steps)))); do \
            sleep {step}; now=$(date +%s.%N); echo $TROC_NODE $now >> steps; done; cat steps"
    );
    submit(&grid.nodes[0], &["--no-placeholders", "--checkpoint", "steps"], &script)?;
    poll(COARSE, trial.timeout, || Ok(find_shell(&script)))?.context("the task does not start")?;
    std::thread::sleep(STEP * STEPS / 2);
    let explained = grid.nodes[0].ask(&["explain", "last", "1"])?;
    let busy = grid.nodes.iter().find(|node| explained.contains(&format!("has run on {} ", node.name)));
    busy.with_context(|| format!("the task does not run: {explained}"))?.ask(&["node", "drain"])?;
    stopwatch::time("`troc wait`", &mut grid.nodes[0].command(&["wait", "last"]), trial.timeout, folder)?;

    let printed = grid.nodes[0].ask(&["results", "last"])?;
    let steps: Vec<(&str, f64)> = printed
        .lines()
        .filter_map(|line| line.split_once(' ').and_then(|(node, time)| Some((node, time.parse().ok()?))))
        .collect();
    let moved = steps
        .windows(2)
        .find(|pair| pair[0].0 != pair[1].0)
        .context("the task has not gone on from its checkpoint")?;
    ensure!(steps.len() == STEPS as usize, "the task has made {} of its {STEPS} steps", steps.len());
    let usual =
        Spread::of(steps.windows(2).map(|pair| pair[1].1 - pair[0].1)).context("there are no steps")?.median;
    let lost = moved[1].1 - moved[0].1 - usual;
    Ok(figures(
        TROC,
        &[(Metric::SecondsLost, lost), (Metric::PercentLost, 100.0 * lost / (usual * f64::from(STEPS)))],
    ))
}
