//! The benchmarks that run in the simulator, and so need no lab.

use anyhow::{Result, ensure};

use super::case::Simulation;
use super::report::{Figure, Metric, TROC, figures};
use crate::simulate::{Scenario, Summary, simulate};

pub(super) const TASKS_PER_NODE: u64 = 1000;

const FAVOURS: &str = include_str!("../../scenarios/favours.toml");
const CHANGING_IDENTITIES: &str = "new_identity_every";

pub(super) fn run(simulation: Simulation, seed: u64) -> Result<Vec<Figure>> {
    match simulation {
        Simulation::Scale { tasks } => scale(tasks, seed),
        Simulation::Favours => favours(seed),
    }
}

fn scale(tasks: u64, seed: u64) -> Result<Vec<Figure>> {
    let measure = |tasks: u64| -> Result<_> {
        let nodes = tasks / TASKS_PER_NODE;
        let text = format!(
            "nodes = [{{ site = 'all', count = {nodes}, slots = 1 }}]
            jobs = [{{ site = 'all', tasks = {tasks}, time = '10s', spread = 0.2, start = '1s' }}]"
        );
        let summary = simulate(&Scenario::parse(&text)?, seed, None)?;
        ensure!(summary.succeeded == tasks, "the simulated job fails:\n{summary}");
        let micros = summary.scheduler_time.as_secs_f64() * 1e6 / tasks as f64;
        Ok([(Metric::PercentBusy, 100.0 * summary.slots_busy), (Metric::MicrosPerTask, micros)])
    };
    let tenth = measure(tasks / 10)?;
    let of_tenth = figures("a tenth of the size", &tenth);
    let [busy, cost] = measure(tasks)?;
    let mut all = figures(TROC, &[busy, cost, (Metric::TimesTenth, cost.1 / tenth[1].1)]);
    all.extend(of_tenth);
    Ok(all)
}

fn favours(seed: u64) -> Result<Vec<Figure>> {
    let fixed = simulate(&Scenario::parse(FAVOURS)?, seed, None)?;
    let text = FAVOURS.replace(&format!("# {CHANGING_IDENTITIES}"), CHANGING_IDENTITIES);
    ensure!(text != FAVOURS, "the scenario has no `{CHANGING_IDENTITIES}` to turn on");
    let changing = simulate(&Scenario::parse(&text)?, seed, None)?;

    let free_ridden = |summary: &Summary| {
        100.0 * summary.sites["free rider"].borrowed
            / summary.sites.values().map(|trade| trade.lent).sum::<f64>()
    };
    let per_site = |name: &str| fixed.sites[name].borrowed / f64::from(fixed.sites[name].sites);
    let values = [
        (Metric::PercentBusy, 100.0 * fixed.slots_busy),
        (Metric::PercentToFreeRiders, free_ridden(&fixed)),
        (Metric::PercentToNewIdentities, free_ridden(&changing)),
        (Metric::PercentForNewcomer, 100.0 * per_site("newcomer") / per_site("trader")),
    ];
    Ok(figures(TROC, &values))
}
