//! Reaching a node, and starting one if a command needs that.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use troc_client::internal::{Client, SocketTransport};

use super::print::note;
use super::{Context, background};
use crate::config::Source;
use crate::daemon::{Mode, Options};
use crate::failure::{Failure, cannot_reach};
use crate::home::Lock;

/// How long to wait for a node that another command is starting.
const START_TIMEOUT: Duration = Duration::from_secs(60);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Whether Ctrl-C has ended a request. The request's error cannot tell, as others may have wrapped it since.
pub(super) fn was_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// From here on, Ctrl-C ends a request instead of the process, so that a command can clean up.
fn client_with_ctrl_c(mut transport: SocketTransport) -> Result<Client> {
    transport.interrupt_on(|| {
        let mut signals = signal(SignalKind::interrupt())?;
        let interrupts = futures::stream::poll_fn(move |context| signals.poll_recv(context));
        Ok(interrupts.inspect(|()| INTERRUPTED.store(true, Relaxed)))
    })?;
    Ok(Client::new(transport))
}

impl Context {
    /// Connects to the node on the home folder, if one runs there.
    pub(super) fn try_connect_to_own_node(&self) -> Result<Option<Client>> {
        match self.home.with_socket(SocketTransport::connect) {
            Ok(transport) => client_with_ctrl_c(transport).map(Some),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            Err(error) => {
                Err(cannot_reach(format!("cannot reach {}: {error}", self.home.socket().display())))
            }
        }
    }

    /// Connects to the node on the home folder, or else to the system's service. Gives `None` if neither
    /// runs. A service that this user may not use counts as not running.
    pub(super) fn try_connect(&self) -> Result<Option<Client>> {
        if let Some(client) = self.try_connect_to_own_node()? {
            return Ok(Some(client));
        }
        match self.service_socket.as_deref().map(SocketTransport::connect) {
            Some(Ok(transport)) => client_with_ctrl_c(transport).map(Some),
            Some(Err(_)) | None => Ok(None),
        }
    }

    /// Connects to a node that must be running.
    pub(super) fn connect(&self) -> Result<Client> {
        if let Some(client) = self.try_connect()? {
            return Ok(client);
        }
        self.home.refuse_if_used_elsewhere()?;
        let home = self.home.root().display();
        let why_there =
            self.home.reason_for_new_place().map_or(String::new(), |reason| format!(" ({reason})"));
        Err(cannot_reach(format!(
            "no node is running on {home}{why_there}; start one with `troc node --detach`"
        )))
    }

    /// Connects to a node. If an earlier command started a node that has since stopped for being idle, this
    /// starts that node again.
    pub(super) fn connect_or_restart(&self) -> Result<Client> {
        if self.home.on_demand_marker().exists() { self.connect_or_start() } else { self.connect() }
    }

    /// Connects to a node, and first starts one if none is running.
    pub(super) fn connect_or_start(&self) -> Result<Client> {
        if let Some(client) = self.try_connect()? {
            return Ok(client);
        }
        self.create_home()?;
        let options = Options { mode: Mode::OnDemand, source: self.source_for_start()?, join: None };
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            if let Err(error) = background::start(&self.home, &options) {
                let is_other_node_starting = matches!(error.downcast_ref(), Some(Failure::Occupied(_)));
                if !is_other_node_starting || Instant::now() > deadline {
                    return Err(error);
                }
            }
            if let Some(client) = self.try_connect()? {
                return Ok(client);
            }
        }
    }

    /// The settings for a start that is given no options. The user is told which options it takes.
    pub(super) fn source_for_start(&self) -> Result<Source> {
        let source = Source::of_last_start(&self.home)?;
        if !source.options().is_empty() {
            let options = source.options();
            note!(
                "the node takes the options of its last start: {options} (`troc node --forget-options` drops them)"
            );
        }
        Ok(source)
    }

    /// Creates the home folder if it is new, and tells the user if it is not in the usual place.
    pub(super) fn create_home(&self) -> Result<()> {
        if let Some(reason) = self.home.reason_for_new_place() {
            note!("{reason}, so this machine gets a home of its own: {}", self.home.root().display());
        }
        self.home.create()
    }

    /// Where a command remembers what it has read of files. A user of the system's service has no home folder.
    pub(super) fn memo_folder(&self) -> Option<PathBuf> {
        if self.home.root().is_dir() {
            return Some(self.home.memos());
        }
        self.service_socket.as_ref().filter(|socket| socket.exists())?;
        let chosen =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("troc/memos"))
    }

    /// Locks the home folder for a command that changes it while no node runs.
    pub(super) fn lock_home(&self) -> Result<Lock> {
        self.create_home()?;
        self.home.lock()
    }
}
