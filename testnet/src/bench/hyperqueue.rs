//! HyperQueue: a server and one worker on one host, with no sandbox and no journal.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::task_rate::{SLOTS, WARMING_TASKS};
use crate::lab::network::Host;
use crate::process::{self, PATIENCE, Process};
use crate::programs;

pub(super) const LABEL: &str = "HyperQueue";

const PART: &str = include_str!("hyperqueue_part.py");

/// The Python that is named, or else the first on `PATH` that has the module.
pub(super) fn python(named: Option<&Path>) -> Result<PathBuf> {
    let has_module = |python: &PathBuf| {
        process::output("python3", Command::new(python).args(["-c", "import hyperqueue"])).is_ok()
    };
    let (candidates, lack) = match named {
        Some(path) => (vec![std::path::absolute(path)?], format!("{} cannot", path.display())),
        None => (programs::find("python3"), "no python3 on PATH can".into()),
    };
    candidates.into_iter().find(has_module).with_context(|| {
        format!(
            "{lack} import hyperqueue; run `pip install hyperqueue` in a venv and name its python with \
             --hyperqueue-python"
        )
    })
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
