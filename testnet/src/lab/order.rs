//! What a lab is to do, and how its answer comes back.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{keeper, shell};
use crate::interrupt::{self, COARSE};
use crate::launcher::{Launcher, NodeArgs};
use crate::{bench, experiment, process, programs, soak};

/// Where labs keep their files.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Where each lab makes its folder of inputs, homes and logs
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    pub(crate) dir: PathBuf,
    /// Leave each lab's folder behind
    #[arg(long)]
    pub(super) keep: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Shell(shell::Session),
    Experiment(experiment::Trial),
    Bench(bench::Trial),
    Soak(soak::Plan),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) place: Place,
    launcher: Launcher,
    work: Work,
}

/// Opens labs, any number at once.
pub(crate) struct Labs {
    /// Noted early, as the kernel forgets the path once a rebuild replaces the file.
    own_program: PathBuf,
    launcher: Launcher,
    place: Place,
}

impl Labs {
    pub(crate) fn new(node: &NodeArgs, place: &Place) -> Result<Self> {
        let launcher = node.launcher()?;
        ensure!(place.dir.is_dir(), "--dir {} is not a folder", place.dir.display());
        keeper::probe()?;
        Ok(Self { own_program: std::env::current_exe()?, launcher, place: place.clone() })
    }

    /// The same labs, whose nodes run another `troc`.
    pub(crate) fn with_troc(&self, troc: &Path) -> Self {
        let mut launcher = self.launcher.clone();
        launcher.troc = troc.into();
        Self { own_program: self.own_program.clone(), launcher, place: self.place.clone() }
    }

    /// Runs a lab to its end. With a file for its `answer`, it is cut off from the terminal.
    pub(crate) fn open(&self, work: Work, answer: Option<File>) -> Result<ExitStatus> {
        let order = Order { place: self.place.clone(), launcher: self.launcher.clone(), work };
        let mut command = programs::tethered("TERM", &self.own_program);
        command.arg("keep-lab").arg(serde_json::to_string(&order)?);
        if let Some(answer) = answer {
            command.stdin(Stdio::null()).stdout(answer).process_group(0);
        }
        let mut keeper = process::spawn(&mut command)?;
        loop {
            let status = keeper.try_wait()?;
            match (status, interrupt::has_come()) {
                (Some(status), false) => return Ok(status),
                (Some(_), true) => return Err(anyhow!("interrupted")),
                (None, true) => process::terminate(&mut keeper),
                (None, false) => {}
            }
            std::thread::sleep(COARSE);
        }
    }

    /// Has the work done in a new lab, and gives its answer.
    pub(crate) fn measure<T: DeserializeOwned>(&self, work: Work) -> Result<T> {
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let status = self.open(work, Some(file.try_clone()?))?;
        ensure!(status.success(), "the lab has ended without an answer ({status})");
        let mut answer = String::new();
        file.rewind()?;
        file.read_to_string(&mut answer)?;
        serde_json::from_str::<Result<T, String>>(&answer)?.map_err(|error| anyhow!(error))
    }
}

/// The first process in a lab.
pub(crate) fn carry_out(order_json: &str, folder: &Path) -> Result<ExitCode> {
    ensure!(std::process::id() == 1, "this is no lab; use `troc-testnet lab`");
    let Order { launcher, work, .. } = serde_json::from_str(order_json)?;
    match work {
        Work::Shell(session) => session.run(&launcher, folder),
        Work::Experiment(trial) => answer(trial.run(&launcher, folder)),
        Work::Bench(trial) => answer(trial.run(&launcher, folder)),
        Work::Soak(plan) => plan.run(&launcher, folder),
    }
}

fn answer(result: Result<impl Serialize>) -> Result<ExitCode> {
    println!("{}", serde_json::to_string(&result.map_err(|error| format!("{error:#}")))?);
    Ok(ExitCode::SUCCESS)
}
