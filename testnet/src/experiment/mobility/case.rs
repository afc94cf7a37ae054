//! The environments, workloads and mechanisms, and the scenario that they make.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use troc_model::units::Span;

use crate::simulate::{Scenario, simulate};

const NODES: u32 = 30;
/// The indices learn from this many periods before the job. At 48 minutes each, that is a day.
const EARLIER_PERIODS: u32 = 30;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Environment {
    /// No node disconnects
    Stable,
    /// 20% do; 80% of those softly, and 20% come back
    SlightlyDynamic,
    /// 50% do; 50% of those softly, and 50% come back
    Dynamic,
    /// 80% do; 20% of those softly, and 80% come back
    Mobile,
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["stable", "slightly dynamic", "dynamic", "mobile"][*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Reference,
    /// A task for every node, so that none is spare.
    Full,
    NoCheckpoints,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["24 tasks", "30 tasks", "24 tasks that cannot checkpoint"][*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mechanisms {
    /// Which of [`Mechanisms::NAMES`] are on.
    are_on: [bool; 4],
    /// Whether the owner works through a head. By default, an owner in so small a grid does not.
    has_heads: bool,
}

impl Mechanisms {
    pub(super) const NAMES: [&str; 4] = ["hand-over", "periodic checkpoints", "return", "indices"];
    pub(crate) const NONE: Self = Self { are_on: [false; 4], has_heads: false };
    /// All four of [`Self::NAMES`], but no heads.
    pub(crate) const ALL: Self = Self { are_on: [true; 4], has_heads: false };

    /// Four copies of `self`. In each, a different one of [`Self::NAMES`] is switched the other way.
    pub(super) fn variations(self) -> [Self; 4] {
        std::array::from_fn(|switched| Self {
            are_on: std::array::from_fn(|place| self.are_on[place] != (place == switched)),
            ..self
        })
    }

    pub(super) fn with_heads(self) -> Self {
        Self { has_heads: true, ..self }
    }
}

impl fmt::Display for Mechanisms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |is_on: bool| -> Vec<&str> {
            Self::NAMES
                .into_iter()
                .zip(self.are_on)
                .filter(|(_, on)| *on == is_on)
                .map(|(name, _)| name)
                .collect()
        };
        match (&named(true)[..], &named(false)[..]) {
            ([], _) => f.write_str("baseline"),
            (_, []) => f.write_str("all"),
            (_, [off]) => write!(f, "all but {off}"),
            (on, _) => write!(f, "only {}", on.join(" and ")),
        }?;
        f.write_str(if self.has_heads { " with heads" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Case {
    pub(crate) environment: Environment,
    pub(crate) work: Work,
    pub(crate) mechanisms: Mechanisms,
}

pub(crate) struct Measured {
    /// The job's time, at full scale.
    pub(crate) minutes: f64,
    pub(super) runs: u64,
    pub(super) resumed: u64,
    pub(super) checkpoints: u64,
}

impl Case {
    /// All times are divided by `scale`, but for the scheduler's own second.
    pub(crate) fn run(self, seed: u64, scale: u32) -> Result<Measured> {
        let tasks = if self.work == Work::Full { NODES } else { 24 };
        let summary = simulate(&Scenario::parse(&self.scenario(tasks, scale))?, seed, None)?;
        ensure!(summary.succeeded == u64::from(tasks), "the simulated job fails:\n{summary}");
        ensure!(
            self.mechanisms.has_heads == (summary.most_heads > 0),
            "the heads are not as asked:\n{summary}"
        );
        let minutes = summary.seconds * f64::from(scale) / 60.0;
        Ok(Measured {
            minutes,
            runs: summary.runs,
            resumed: summary.resumed,
            checkpoints: summary.checkpoints,
        })
    }

    fn scenario(self, tasks: u32, scale: u32) -> String {
        let [hour, within, every, least, most] =
            [60, 48, 5, 2, 10].map(|minutes| Span(Duration::from_secs(60 * minutes) / scale));
        let shares = [[0.0, 0.0, 0.0], [0.2, 0.8, 0.2], [0.5, 0.5, 0.5], [0.8, 0.2, 0.8]];
        let [share, softly, back] = shares[self.environment as usize];
        let [hands_over, saves, keeps_runs, indices] = self.mechanisms.are_on;
        let checkpoints = (hands_over || saves) && self.work != Work::NoCheckpoints;
        let only_if = |is_on: bool, text: String| if is_on { text } else { String::new() };
        let every = only_if(saves && checkpoints, format!("checkpoint_every = '{every}'"));
        let past = only_if(indices, format!(", earlier_periods = {EARLIER_PERIODS}"));
        let weights =
            only_if(!indices, "performance_weight = 0.0\nlink_weight = 0.0\nmobility_weight = 0.0".into());
        let heads = only_if(self.mechanisms.has_heads, "heads_above = 0".into());
        let lost_after = Span::secs((10 / u64::from(scale)).max(3));
        format!(
            "check_invariants = false
            [scheduler]
            lost_after = '{lost_after}'
            {weights}
            {heads}
            [[nodes]]
            site = 'lab'
            slots = 0
            [[nodes]]
            site = 'lab'
            slots = 1
            count = {NODES}
            departures = {{ share = {share:?}, softly = {softly:?}, back = {back:?}, within = '{within}', \
                away = ['{least}', '{most}'], hands_over = {hands_over}, keeps_runs = {keeps_runs}{past} }}
            [[jobs]]
            site = 'lab'
            tasks = {tasks}
            time = '{hour}'
            time_hint = '{hour}'
            checkpoints = {checkpoints}
            {every}"
        )
    }
}
