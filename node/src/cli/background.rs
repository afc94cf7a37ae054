//! Starting a node in the background, and reaching the one that runs.
//!
//! The new process reads its options from stdin, which keeps a token out of the process list, and
//! answers on stdout with one line: that it is ready, or why not.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::client::Client;
use super::{Context, print};
use crate::config::Source;
use crate::daemon::{self, Mode, Options};
use crate::failure::{Failure, unreachable};
use crate::home::Home;

/// How long a node that another command is starting may take to answer.
const START_TIME: Duration = Duration::from_secs(60);

/// Returns once the node is ready.
pub(super) fn start(home: &Home, options: &Options) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["node", "--background", "--home"]).arg(home.root()).current_dir("/");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    child.stdin.take().map(|stdin| serde_json::to_writer(stdin, options)).transpose()?;
    let mut line = String::new();
    child.stdout.take().map(|stdout| BufReader::new(stdout).read_line(&mut line)).transpose()?;
    let failure = match serde_json::from_str::<Option<Failure>>(&line) {
        Ok(None) => return Ok(()),
        Ok(Some(failure)) => failure.into(),
        Err(_) => unreachable(format!("the node ended as it started; see {}", home.log().display())),
    };
    child.wait()?;
    Err(failure)
}

/// The other end of [`start`].
pub(super) fn serve(home: Home) -> Result<()> {
    rustix::process::setsid()?;
    let ran = daemon::run(home, serde_json::from_reader(io::stdin())?, || _ = print::json(&None::<Failure>));
    ran.or_else(|error| {
        print::json(&error.downcast().unwrap_or_else(|error| Failure::Unreachable(format!("{error:#}"))))
    })
}

impl Context {
    /// This user's node if that runs, or else the system's.
    pub(super) fn connect(&self) -> Result<Option<Client>> {
        match (Client::connect(&self.home)?, &self.shared_socket) {
            (None, Some(socket)) => Client::connect_shared(socket),
            (own, _) => Ok(own),
        }
    }

    /// The running node.
    pub(super) fn running_node(&self) -> Result<Client> {
        self.connect()?.ok_or_else(|| {
            let home = self.home.root().display();
            unreachable(format!("no node is running on {home}; start one with `troc node --detach`"))
        })
    }

    /// The running node. One that a command started and that has left by itself is brought back.
    pub(super) fn node(&self) -> Result<Client> {
        if self.home.on_demand_marker().exists() { self.any_node() } else { self.running_node() }
    }

    /// The running node, or else a new one.
    pub(super) fn any_node(&self) -> Result<Client> {
        let deadline = Instant::now() + START_TIME;
        loop {
            if let Some(client) = self.connect()? {
                return Ok(client);
            }
            let source = Source::of(&self.home);
            if let Err(error) = start(&self.home, &Options { mode: Mode::OnDemand, source, join: None })
                && (Instant::now() > deadline || !matches!(error.downcast_ref(), Some(Failure::Occupied(_))))
            {
                return Err(error);
            }
        }
    }
}
