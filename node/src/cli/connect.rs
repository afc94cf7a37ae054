//! Reaching a node, and starting one if a command needs that.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use troc_client::internal::{Client, SocketTransport};

use super::{Context, background};
use crate::config::Source;
use crate::daemon::{Mode, Options};
use crate::failure::{Failure, cannot_reach};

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
        self.try_connect()?.ok_or_else(|| {
            let home = self.home.root().display();
            cannot_reach(format!("no node is running on {home}; start one with `troc node --detach`"))
        })
    }

    /// Connects to a node. If an earlier command started a node that has since stopped for being idle, this
    /// starts that node again.
    pub(super) fn connect_or_restart(&self) -> Result<Client> {
        if self.home.on_demand_marker().exists() { self.connect_or_start() } else { self.connect() }
    }

    /// Connects to a node, and first starts one if none is running.
    pub(super) fn connect_or_start(&self) -> Result<Client> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            if let Some(client) = self.try_connect()? {
                return Ok(client);
            }
            let options = Options { mode: Mode::OnDemand, source: Source::of(&self.home), join: None };
            if let Err(error) = background::start(&self.home, &options) {
                let is_other_node_starting = matches!(error.downcast_ref(), Some(Failure::Occupied(_)));
                if !is_other_node_starting || Instant::now() > deadline {
                    return Err(error);
                }
            }
        }
    }
}
