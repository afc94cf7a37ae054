//! HyperQueue: a server and one worker on one host, with no sandbox and no journal.

use std::fs;
use std::path::{Path, PathBuf};

use std::time::Duration;

use anyhow::{Context, Result};

use super::task_rate::{SLOTS, WARMING_TASKS};
use crate::lab::network::Host;
use crate::process::{PATIENCE, Process};
use crate::programs;

pub(super) const LABEL: &str = "HyperQueue";

const PART: &str = include_str!("hyperqueue_part.py");

pub(super) fn python(named: Option<&Path>) -> Result<PathBuf> {
    programs::python_with(
        "hyperqueue",
        named,
        "run `pip install hyperqueue` in a venv and name its python with --hyperqueue-python",
    )
}

/// How long a warm cluster takes from the submission of so many tasks until all have succeeded.
pub(super) fn time(
    python: &Path,
    host: Host,
    tasks: u64,
    limit: Duration,
    folder: &Path,
) -> Result<Duration> {
    let folder = std::path::absolute(folder.join("hyperqueue"))?;
    fs::create_dir(&folder)?;
    let part = |name: &str, number: u64| {
        let mut command = host.command("unshare");
        command.args(["--uts", "--"]).arg(python).args(["-c", PART, name]).arg(&folder);
        Process::start(
            LABEL,
            command
                .arg(number.to_string())
                // It leaves a socket there, whose path must be short.
                .env("TMPDIR", ".")
                .envs([("LC_ALL", "C"), ("RUST_BACKTRACE", "0")])
                .current_dir(&folder),
        )
    };
    let mut cluster = part("cluster", SLOTS.into())?;
    while cluster.wait_for_line(PATIENCE)?.text != "ready" {}
    part("client", WARMING_TASKS)?.finish(limit)?;
    let seconds = part("client", tasks)?.finish(limit)?.concat();
    Ok(Duration::try_from_secs_f64(seconds.parse().context("cannot read HyperQueue's time")?)?)
}
