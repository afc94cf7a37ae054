//! Starting a node as a background process.
//!
//! The new process reads its options from stdin, which keeps a token out of the process list. It answers with
//! one line of JSON on stdout: `null` once the node is ready, or the failure that kept it from starting.

mod inheritance;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::Result;
use troc_runner::internal::spawn_clean;

use super::print;
use crate::daemon::{self, Mode, Options};
use crate::failure::{Failure, cannot_reach};
use crate::home::Home;

/// Starts the process, and returns once its node is ready.
pub(super) fn start(home: &Home, options: &Options) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["node", "--background", "--home"]).arg(home.root()).current_dir("/");
    if options.mode == Mode::OnDemand {
        inheritance::keep_needed_variables(&mut command);
    }
    // A pipe or a lock of the caller's would stay open for as long as the node runs.
    let mut child = spawn_clean(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()))?;
    if let Some(stdin) = child.stdin.take() {
        serde_json::to_writer(stdin, options)?;
    }
    let mut answer = String::new();
    if let Some(stdout) = child.stdout.take() {
        BufReader::new(stdout).read_line(&mut answer)?;
    }
    let failure = match serde_json::from_str::<Option<Failure>>(&answer) {
        Ok(None) => return Ok(()),
        Ok(Some(failure)) => failure.into(),
        Err(_) => cannot_reach(format!("the node ended as it started; see {}", home.log().display())),
    };
    child.wait()?;
    Err(failure)
}

/// Runs the node inside the process that [`start`] has started.
pub(super) fn run_node(home: Home) -> Result<()> {
    rustix::process::setsid()?;
    let options: Options = serde_json::from_reader(io::stdin())?;
    if options.mode == Mode::OnDemand {
        inheritance::reset_umask_and_limits();
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    let mut was_ready = false;
    let report_ready = || {
        was_ready = true;
        // The node runs on even if the command that started it has gone.
        _ = print::json(&None::<Failure>);
        _ = rustix::stdio::dup2_stdout(null);
    };
    let Err(error) = daemon::run(home, options, report_ready) else { return Ok(()) };
    if was_ready {
        return Err(error);
    }
    let failure = error.downcast().unwrap_or_else(|error| Failure::Unreachable(format!("{error:#}")));
    print::json(&failure)
}
