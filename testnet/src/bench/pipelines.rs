//! The benchmarks of pipelines: the time from one task to the next, and three stages with large intermediates.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use troc_model::units::Size;

use super::report::{Figure, Metric, TROC, figures};
use super::task_rate::{FROM_ANOTHER_NODE, SLOTS, succeeded, troc_run};
use super::{Trial, stopwatch, taskvine};
use crate::grid::Grid;
use crate::lab::network::{Host, Network};
use crate::lab::rate::Rate;
use crate::launcher::Launcher;
use crate::node::Role;
use crate::sample;

pub(super) const FILES_PER_NODE: u64 = 2;
/// How many times larger than the input each intermediate is.
const GROWTH: u64 = 10;

fn role(host: Host, slots: u32) -> Role {
    Role { host: Some(host), slots, settings: Vec::new() }
}

pub(super) fn chain(tasks: u64, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let step = |number: u64| {
        let after = if number > 1 { format!("after = 'step{}'", number - 1) } else { String::new() };
        format!("[[steps]]\nname = 'step{number}'\ncommand = ['true']\n{after}\n")
    };
    let network = Network::build(&[None; 3])?;
    let hosts = &network.hosts;
    let mut all = Vec::new();
    for (label, name, site) in [
        (TROC, "own-node", vec![role(hosts[0], SLOTS)]),
        (FROM_ANOTHER_NODE, "another-node", vec![role(hosts[1], 0), role(hosts[2], SLOTS)]),
    ] {
        let folder = &folder.join(name);
        fs::create_dir(folder)?;
        fs::write(folder.join("job.toml"), String::from_iter((1..=tasks).map(step)))?;
        let grid = Grid::start(launcher, folder, &[site])?;
        let time = |words: &[&str]| {
            stopwatch::time(
                "`troc run`",
                troc_run(launcher, &grid.nodes[0])?.args(words),
                trial.timeout,
                folder,
            )
        };
        time(&["true"])?;
        sample::settle(folder)?;
        let seconds = time(&["--file", "job.toml"])?.as_secs_f64();
        ensure!(succeeded(&grid.nodes[0])? == tasks, "not all tasks have succeeded");
        all.extend(figures(label, &[(Metric::MillisecondsPerLink, 1000.0 * seconds / tasks as f64)]));
    }
    Ok(all)
}

/// The script of each stage, which reads `IN` and writes `OUT`. The intermediates are random, so no program can gain by
/// compressing them.
fn stages(size: Size) -> [String; 3] {
    let added = size.0 * (GROWTH - 1);
    [
        format!("(cat IN; head -c {added} /dev/urandom) > OUT"),
        "tr a-y b-z < IN > OUT".into(),
        "cat IN | wc -c > OUT".into(),
    ]
}

/// The file that task `{}` of the stage with this index reads. The last stage writes that of index 3.
fn file_before(stage: usize) -> String {
    format!("{{}}.{stage}")
}

pub(super) fn three_stages(
    size: Size,
    nodes: u8,
    rate: Rate,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let files = FILES_PER_NODE * u64::from(nodes);
    let network = Network::build(&vec![Some(rate); 1 + usize::from(nodes)])?;
    let scripts = stages(size);
    // Each contestant has a folder with the inputs, and cold workers.
    let contest = |name: &str, run: &dyn Fn(&Path) -> Result<Duration>| -> Result<[(Metric, f64); 2]> {
        let folder = &folder.join(name);
        fs::create_dir(folder)?;
        (1..=files)
            .try_for_each(|file| sample::write(&folder.join(format!("{file}.0")), size.0, file).map(drop))?;
        sample::settle(folder)?;
        let sent_before = network.hosts[0].wire()?.sent;
        let time = run(folder)?;
        for file in 1..=files {
            let count = fs::read_to_string(folder.join(format!("{file}.3")))?;
            ensure!(count.trim().parse() == Ok(GROWTH * size.0), "{name} has counted {count} bytes");
        }
        let sent = network.hosts[0].wire()?.sent - sent_before;
        Ok([(Metric::Seconds, time.as_secs_f64()), (Metric::OriginMib, sent as f64 / f64::from(1 << 20))])
    };
    let time_runs = |folder: &Path, job_files: &[String]| {
        let site =
            network.hosts.iter().enumerate().map(|(index, &host)| role(host, index.min(1) as u32)).collect();
        let grid = Grid::start(launcher, folder, &[site])?;
        let time = |job_file: &String| {
            fs::write(folder.join("job.toml"), job_file)?;
            stopwatch::time(
                "`troc run`",
                troc_run(launcher, &grid.nodes[0])?.args(["--file", "job.toml"]),
                trial.timeout,
                folder,
            )
        };
        job_files.iter().map(time).sum()
    };
    let keys = |stage: usize, kind: &str| {
        let (input, output) = (file_before(stage), file_before(stage + 1));
        let script = scripts[stage].replace("IN", &input).replace("OUT", &output);
        format!("range = '1-{files}'\ncommand = '{script}'\ninput = '{input}'\n{kind} = '{output}'\n")
    };
    let step = |stage| {
        format!(
            "[[steps]]\nname = 'stage{stage}'\n{}",
            keys(stage, if stage < 2 { "temporary" } else { "output" })
        )
    };
    let pipeline = contest("pipeline", &|folder| time_runs(folder, &[String::from_iter((0..3).map(step))]))?;
    let three_runs =
        contest("three-runs", &|folder| time_runs(folder, &[0, 1, 2].map(|stage| keys(stage, "output"))))?;
    let time_rival = |python| {
        contest("taskvine", &|folder| {
            taskvine::time(python, &network.hosts, &scripts, files, trial.timeout, folder)
        })
    };
    let rival = trial.taskvine_python.as_deref().map(time_rival).transpose()?;

    let times_faster = |other: [(Metric, f64); 2]| other[0].1 / pipeline[0].1;
    let mut own = Vec::from(pipeline);
    own.push((Metric::TimesFasterThanThreeRuns, times_faster(three_runs)));
    own.extend(rival.map(|rival| (Metric::TimesFasterThanTaskvine, times_faster(rival))));
    let mut all = figures(TROC, &own);
    all.extend(figures("three `troc run`s", &three_runs));
    all.extend(rival.iter().flat_map(|rival| figures(taskvine::LABEL, rival)));
    Ok(all)
}
