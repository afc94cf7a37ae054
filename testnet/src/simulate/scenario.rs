//! A scenario file: its keys, and what must hold between them.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;
use troc_model::rules::Rule;
use troc_model::units::{Size, Span};
use troc_model::{MAX_SLOTS, Needs};
use troc_scheduler::{Settings, TreeSettings};
use troc_transfer::Policy;

use super::values::{Count, Link, Share, Speed};

const MAX_NODES: u32 = 10_000;
const MAX_TASKS: u32 = 1_000_000_000;
/// Each task's file is listed.
const MAX_TASKS_WITH_FILES: u32 = 1_000_000;
const MAX_FILE_SIZE: Size = Size(1 << 40);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(super) duration: Option<Span>,
    #[serde(default = "a_day")]
    pub(super) patience: Span,
    #[serde(default)]
    pub(super) measure_from: Span,
    #[serde(default = "a_millisecond")]
    pub(super) latency: Span,
    scheduler: Option<Spanned<Settings>>,
    transfer: Option<Spanned<Policy>>,
    #[serde(default)]
    tree: TreeSettings,
    pub(super) nodes: Vec<Spanned<Nodes>>,
    #[serde(default)]
    pub(super) jobs: Vec<Spanned<Jobs>>,
    #[serde(default)]
    pub(super) faults: Faults,
}

fn a_day() -> Span {
    Span::secs(86_400)
}

fn a_millisecond() -> Span {
    Span(Duration::from_millis(1))
}

/// Like nodes, in each of some like sites.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nodes {
    pub(super) site: String,
    #[serde(default)]
    pub(super) sites: Count<1, MAX_NODES>,
    #[serde(default)]
    pub(super) count: Count<1, MAX_NODES>,
    slots: Count<0, MAX_SLOTS>,
    memory: Option<Size>,
    speed: Option<Speed>,
    pub(super) rate: Option<Link>,
    pub(super) cache_bytes: Option<Size>,
    pub(super) cache_files: Option<Count<0, { u32::MAX }>>,
    scheduler: Option<Spanned<Settings>>,
    #[serde(default)]
    pub(super) start: Span,
    #[serde(default)]
    pub(super) broken: bool,
    #[serde(default)]
    pub(super) lies: bool,
    pub(super) new_identity_every: Option<Span>,
    pub(super) departures: Option<Departures>,
}

/// Some of the nodes disconnect, once each.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Departures {
    pub(super) share: Share,
    /// Of those, like the next.
    #[serde(default)]
    pub(super) softly: Share,
    #[serde(default)]
    pub(super) back: Share,
    pub(super) within: Span,
    /// The least and the most.
    #[serde(default)]
    pub(super) away: [Span; 2],
    /// Whether one that leaves softly first hands over its checkpoints.
    #[serde(default = "yes")]
    pub(super) hands_over: bool,
    /// Whether one that is cut off works on, and has its runs when it is back.
    #[serde(default = "yes")]
    pub(super) keeps_runs: bool,
    /// How often each has left before.
    pub(super) past: Option<Span>,
}

fn yes() -> bool {
    true
}

fn a_kibibyte() -> Size {
    Size(1 << 10)
}

impl Nodes {
    pub(super) fn speed(&self) -> f64 {
        self.speed.map_or(1.0, |speed| speed.0)
    }

    pub(super) fn capacity(&self) -> Needs {
        Needs { cpus: self.slots.0, memory: self.memory.map_or(u64::MAX, |size| size.0), disk: u64::MAX }
    }
}

/// A job that each site of one name submits, perhaps again and again.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Jobs {
    pub(super) site: String,
    #[serde(default)]
    pub(super) node: Count<0, MAX_NODES>,
    pub(super) tasks: Count<1, MAX_TASKS>,
    pub(super) time: Span,
    #[serde(default)]
    pub(super) spread: Share,
    #[serde(default)]
    pub(super) failures: Share,
    #[serde(default)]
    pub(super) files: Count<0, MAX_TASKS_WITH_FILES>,
    #[serde(default)]
    pub(super) file_size: Size,
    #[serde(default)]
    pub(super) common_size: Size,
    #[serde(default)]
    pub(super) output_size: Size,
    #[serde(default)]
    pub(super) cpus: Count<1, MAX_SLOTS>,
    pub(super) memory: Option<Size>,
    #[serde(default)]
    pub(super) priority: i32,
    #[serde(default)]
    pub(super) verify: Count<1, 16>,
    #[serde(default)]
    pub(super) retries: u32,
    pub(super) max_running: Option<Count<1, MAX_TASKS>>,
    pub(super) halt_after: Option<Count<1, MAX_TASKS>>,
    #[serde(default)]
    pub(super) site_only: bool,
    #[serde(default)]
    pub(super) start: Span,
    #[serde(default)]
    pub(super) stagger: Span,
    pub(super) cancel_after: Option<Span>,
    #[serde(default)]
    pub(super) repeats: Count<1, 1_000_000>,
    #[serde(default)]
    pub(super) pause: Span,
    pub(super) time_hint: Option<Span>,
    pub(super) deadline: Option<Span>,
    #[serde(default)]
    pub(super) require: Vec<String>,
    #[serde(default)]
    pub(super) checkpoints: bool,
    pub(super) checkpoint_every: Option<Span>,
    #[serde(default = "a_kibibyte")]
    pub(super) checkpoint_size: Size,
    /// How long a task takes to save its state once it is asked to end.
    #[serde(default)]
    pub(super) save_time: Span,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Faults {
    pub(super) until: Span,
    #[serde(default)]
    pub(super) lost: Share,
    #[serde(default)]
    pub(super) repeated: Share,
    #[serde(default)]
    pub(super) late: Share,
    #[serde(default)]
    pub(super) crash_at_write: Share,
    pub(super) crashes: Option<Spanned<Episodes>>,
    pub(super) suspensions: Option<Spanned<Episodes>>,
    pub(super) partitions: Option<Spanned<Episodes>>,
    pub(super) churn: Option<Spanned<Episodes>>,
    pub(super) drains: Option<Spanned<Episodes>>,
    pub(super) visits: Option<Spanned<Episodes>>,
}

/// Both times are means.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Episodes {
    pub(super) every: Span,
    pub(super) lasts: Span,
}

impl Scenario {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let scenario: Self = toml::from_str(text).map_err(|error| anyhow!("{}", error.to_string().trim()))?;
        scenario.check(text)?;
        Ok(scenario)
    }

    pub(super) fn settings(&self, nodes: &Nodes) -> Settings {
        let table = nodes.scheduler.as_ref().or(self.scheduler.as_ref());
        let mut settings: Settings = table.map(|table| table.get_ref().clone()).unwrap_or_default();
        settings.tree = self.tree;
        settings
    }

    pub(super) fn policy(&self) -> Policy {
        self.transfer.as_ref().map(|table| table.get_ref().clone()).unwrap_or_default()
    }

    fn groups_of<'a>(&'a self, site: &'a str) -> impl Iterator<Item = &'a Nodes> {
        self.nodes.iter().map(Spanned::get_ref).filter(move |nodes| nodes.site == site)
    }

    fn check(&self, text: &str) -> Result<()> {
        ensure!(!self.jobs.is_empty() || self.duration.is_some(), "there is no job; add a [[jobs]] table");
        self.tree.check().map_err(|(key, reason)| anyhow!("bad value for `tree.{key}`: {reason}"))?;
        let own_settings = self.nodes.iter().filter_map(|nodes| nodes.get_ref().scheduler.as_ref());
        for table in self.scheduler.iter().chain(own_settings) {
            table.get_ref().check().map_err(|flaw| locate(text, table.span(), flaw))?;
        }
        if let Some(table) = &self.transfer {
            table.get_ref().check().map_err(|flaw| locate(text, table.span(), flaw))?;
        }
        let mut total = 0;
        for table in &self.nodes {
            let nodes = table.get_ref();
            total += nodes.sites.0 * nodes.count.0;
            self.check_nodes(nodes, total).map_err(|flaw| locate(text, table.span(), flaw))?;
        }
        for table in &self.jobs {
            self.check_jobs(table.get_ref()).map_err(|flaw| locate(text, table.span(), flaw))?;
        }
        let Faults { crashes, suspensions, partitions, churn, drains, visits, .. } = &self.faults;
        let mut episodes = [crashes, suspensions, partitions, churn, drains, visits].into_iter().flatten();
        match episodes.find(|table| table.get_ref().every < a_millisecond()) {
            Some(table) => Err(locate(text, table.span(), ("every", "it must be at least 1ms".into()))),
            None => Ok(()),
        }
    }

    fn check_nodes(&self, nodes: &Nodes, total: u32) -> Result<(), Flaw> {
        let site = &nodes.site;
        if total > MAX_NODES {
            Err(("count", format!("a scenario has at most {MAX_NODES} nodes")))
        } else if self.groups_of(site).any(|other| other.sites.0 != nodes.sites.0) {
            Err(("sites", format!("it must be the same in all tables of site `{site}`")))
        } else if nodes.new_identity_every.is_some_and(|time| time < Span::secs(1)) {
            Err(("new_identity_every", "it must be at least 1s".into()))
        } else if nodes.new_identity_every.is_some() && self.duration.is_none() {
            Err(("new_identity_every", "such a site never comes to rest; set `duration`".into()))
        } else if nodes.new_identity_every.is_some() && self.size_of(site) > 1 {
            Err(("new_identity_every", "such a site must have one node".into()))
        } else {
            Ok(())
        }
    }

    fn size_of(&self, site: &str) -> u32 {
        self.groups_of(site).map(|nodes| nodes.count.0).sum()
    }

    fn check_jobs(&self, jobs: &Jobs) -> Result<(), Flaw> {
        let (site, size, files) = (&jobs.site, self.size_of(&jobs.site), jobs.files.0);
        let sizes = [
            ("file_size", jobs.file_size),
            ("common_size", jobs.common_size),
            ("output_size", jobs.output_size),
            ("checkpoint_size", jobs.checkpoint_size),
        ];
        if size == 0 {
            Err(("site", format!("no [[nodes]] table has the site `{site}`")))
        } else if jobs.node.0 >= size {
            Err(("node", format!("the nodes of site `{site}` are 0 to {}", size - 1)))
        } else if files > jobs.tasks.0 {
            Err(("files", "a job has no more files than tasks".into()))
        } else if files > 0 && jobs.tasks.0 > MAX_TASKS_WITH_FILES {
            Err(("tasks", format!("a job with files has at most {MAX_TASKS_WITH_FILES} tasks")))
        } else if files > 0 && jobs.file_size.0 == 0 {
            Err(("files", "give their `file_size` too".into()))
        } else if files == 0 && jobs.file_size.0 > 0 {
            Err(("file_size", "give the number of `files` too".into()))
        } else if jobs.site_only && jobs.verify.0 > 1 {
            Err(("verify", "it needs several sites, and `site_only` allows one".into()))
        } else if jobs.checkpoints && jobs.verify.0 > 1 {
            Err(("verify", "it cannot go with `checkpoints`".into()))
        } else if jobs.checkpoint_every.is_some_and(|time| !jobs.checkpoints || time < Span::secs(1)) {
            Err(("checkpoint_every", "it needs `checkpoints = true`, and must be at least 1s".into()))
        } else if let Some((key, _)) = [("deadline", jobs.deadline), ("time_hint", jobs.time_hint)]
            .into_iter()
            .find(|(_, time)| *time == Some(Span::secs(0)))
        {
            Err((key, "it must be more than 0s".into()))
        } else if let Err(problem) = Rule::of_job(&jobs.require, &[]) {
            Err(("require", problem))
        } else if let Some((key, _)) = sizes.into_iter().find(|(_, size)| *size > MAX_FILE_SIZE) {
            Err((key, format!("it must be at most {MAX_FILE_SIZE}")))
        } else {
            Ok(())
        }
    }
}

/// A key, and what is wrong with its value.
type Flaw = (&'static str, String);

/// Names the key's line in a table, or the table's own if the key is left to its default.
fn locate(text: &str, table: Range<usize>, (key, reason): Flaw) -> Error {
    let first = text[..table.start].matches('\n').count();
    let body = text.lines().skip(first + 1).take_while(|line| !line.trim_start().starts_with('['));
    let is_inline = text[table.start..].starts_with('{');
    let place = body.map(|line| line.split('=').next().map(str::trim)).position(|name| name == Some(key));
    let line = first + 1 + place.filter(|_| !is_inline).map_or(0, |place| place + 1);
    anyhow!("line {line}: bad value for `{key}`: {reason}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_scenario_is_refused_by_key_and_line() {
        let start = "[[nodes]]\nsite = 'a'\nslots = 1\n[[jobs]]\nsite = 'a'\ntasks = 4\ntime = '1s'\n";
        assert!(Scenario::parse(start).is_ok());
        for (rest, line, words) in [
            ("cpu = 2", 8, "unknown field `cpu`"),
            ("cpus = 0", 8, "cpus = 0"),
            ("spread = 10", 8, "from 0 to 1"),
            ("start = 5", 8, "a duration with a unit"),
            ("cpus = 1\nfiles = 5", 9, "`files`: a job has no more files than tasks"),
            ("node = 1", 8, "`node`: the nodes of site `a` are 0 to 0"),
            ("[[jobs]]\ntasks = 1\ntime = '1s'\nsite = 'b'", 11, "`site`: no [[nodes]] table"),
            ("[[nodes]]\nsite = 'b'\nslots = 1\nrate = '5MB'", 11, "kbit, mbit or gbit"),
            ("[[nodes]]\nsite = 'b'\nslots = 1\ncount = 10000", 11, "at most 10000 nodes"),
            ("[scheduler]\naffinity = true\nlost_after = '1s'", 10, "`lost_after`: it must be at least 3s"),
            ("[faults]\nlost = 0.1", 8, "missing field `until`"),
            ("[faults]\nuntil = '1m'\nchurn = { every = '0s', lasts = '1s' }", 10, "`every`"),
        ] {
            let error = Scenario::parse(&format!("{start}{rest}")).err().unwrap().to_string();
            assert!(error.contains(&format!("line {line}")) && error.contains(words), "{rest}: {error}");
        }
    }
}
