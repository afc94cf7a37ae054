//! The settings of one pool, and their checks.

use serde::{Deserialize, Serialize};
use troc_model::units::Span;
use troc_scheduler::pool::Settings;

use super::Override;

const DEFAULT_DRAIN_TIME: Span = Span::secs(300);
/// Slurm can warn a job at most 65,535 s before its time limit.
const MAX_DRAIN_TIME: Span = Span::secs(18 * 3600);
/// With one of these options, a node would not be a single job that runs troc's script and that `squeue`
/// lists.
const FORBIDDEN_LONG_OPTIONS: [&str; 6] = ["array", "clusters", "cluster-constraint", "uid", "wrap", "wait"];
/// The short forms of `--array`, `--clusters` and `--wait`.
const FORBIDDEN_SHORT_OPTIONS: [char; 3] = ['a', 'M', 'W'];
/// The short options of `sbatch` that take no value, so that another option may follow in the same word.
const SHORT_FLAGS: [char; 5] = ['H', 'O', 'Q', 's', 'v'];

/// Checks that a node would start with the given overrides.
pub(super) type CheckOverrides = fn(&[Override]) -> anyhow::Result<()>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProviderKind {
    Local,
    Slurm,
    Command,
}

impl std::fmt::Display for ProviderKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Slurm => "slurm",
            Self::Command => "command",
        })
    }
}

/// One `[pools.NAME]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PoolConfig {
    pub(crate) provider: ProviderKind,
    /// The name of the node that runs the pool. If this is empty, any node that reads these settings does.
    pub(crate) manager: String,
    #[serde(flatten)]
    pub(crate) terms: Settings,
    /// The rented nodes' own settings, each written as for `--set`.
    pub(crate) set: Vec<String>,
    /// The path of troc on Slurm's machines. If this is empty, the path is the same as on the manager.
    pub(crate) program: String,
    /// More options for `sbatch`.
    pub(crate) sbatch: Vec<String>,
    /// How long tasks get to finish before a Slurm allocation ends.
    pub(crate) drain_time: Span,
    /// The script with which the provider `command` starts a node.
    pub(crate) start: String,
    /// The script with which the provider `command` lists the nodes.
    pub(crate) list: String,
    /// The script with which the provider `command` stops a node.
    pub(crate) stop: String,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            provider: ProviderKind::Local,
            manager: String::new(),
            terms: Settings::default(),
            set: Vec::new(),
            program: String::new(),
            sbatch: Vec::new(),
            drain_time: DEFAULT_DRAIN_TIME,
            start: String::new(),
            list: String::new(),
            stop: String::new(),
        }
    }
}

impl PoolConfig {
    /// Finds a setting that cannot work. The error is the key of that setting, and the problem with it.
    pub(super) fn check(&self, check_overrides: CheckOverrides) -> Result<(), (&'static str, String)> {
        if let Some(key) = self.key_of_another_provider() {
            return Err((key, format!("the provider `{}` has no use for it", self.provider)));
        }
        if self.provider == ProviderKind::Command {
            for (key, script) in [("start", &self.start), ("list", &self.list), ("stop", &self.stop)] {
                if script.trim().is_empty() {
                    let problem = "the provider `command` needs a script for each of start, list and stop";
                    return Err((key, problem.into()));
                }
            }
        }
        if self.drain_time > MAX_DRAIN_TIME {
            return Err(("drain_time", format!("it may be at most {MAX_DRAIN_TIME}")));
        }
        if let Some(word) = self.sbatch.iter().find(|word| is_forbidden_sbatch_option(word)) {
            let problem = format!("a node is one plain job on the default cluster, so leave out `{word}`");
            return Err(("sbatch", problem));
        }
        let overrides: Result<Vec<Override>, _> = self.set.iter().map(|setting| setting.parse()).collect();
        let overrides = overrides.map_err(|problem| ("set", problem.to_string()))?;
        check_overrides(&overrides).map_err(|error| ("set", error.to_string()))?;
        self.terms.check()
    }

    /// Finds a key that is set, although the pool's provider does not use it.
    fn key_of_another_provider(&self) -> Option<&'static str> {
        use ProviderKind::{Command, Local, Slurm};
        let keys_and_providers: [(_, _, &[ProviderKind]); 7] = [
            ("set", !self.set.is_empty(), &[Local, Slurm]),
            ("program", !self.program.is_empty(), &[Slurm]),
            ("sbatch", !self.sbatch.is_empty(), &[Slurm]),
            ("drain_time", self.drain_time != DEFAULT_DRAIN_TIME, &[Slurm]),
            ("start", !self.start.is_empty(), &[Command]),
            ("list", !self.list.is_empty(), &[Command]),
            ("stop", !self.stop.is_empty(), &[Command]),
        ];
        for (key, is_set, providers) in keys_and_providers {
            if is_set && !providers.contains(&self.provider) {
                return Some(key);
            }
        }
        None
    }
}

fn is_forbidden_sbatch_option(word: &str) -> bool {
    if let Some(option) = word.strip_prefix("--") {
        // `sbatch` takes any start of an option's name. A bare `--` would end the options before the job's name.
        let name = option.split('=').next().unwrap_or_default();
        FORBIDDEN_LONG_OPTIONS.iter().any(|forbidden| forbidden.starts_with(name))
    } else if let Some(letters) = word.strip_prefix('-') {
        letters.trim_start_matches(SHORT_FLAGS).starts_with(FORBIDDEN_SHORT_OPTIONS)
    } else {
        // A colon starts another part of the job, and only the last part would get the job's name.
        word == ":"
    }
}
