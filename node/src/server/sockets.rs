//! The Unix sockets of the API: the socket in the home folder, and the shared socket of a system service.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::serve::Listener;
use tokio::net::UnixListener;
use tokio_util::task::TaskTracker;

use crate::caller::Caller;
use crate::home::Home;
use crate::services::watchdog::Watchdog;

pub(crate) struct Sockets(Vec<UnixListener>);

impl Sockets {
    /// `shared` is empty unless the node also serves the users of its group.
    pub(crate) fn open(home: &Home, shared: &Path) -> Result<Self> {
        let mut listeners = Vec::new();
        if !shared.as_os_str().is_empty() {
            let failed = || format!("cannot open node.shared_socket {}", shared.display());
            listeners.push(open_to_group(shared).with_context(failed)?);
        }
        _ = fs::remove_file(home.socket());
        listeners.push(
            home.with_socket(|path| UnixListener::bind(path)).context("cannot open the node's socket")?,
        );
        Ok(Self(listeners))
    }

    /// Starts to answer. `clients` gets a token for each connection.
    pub(crate) fn serve(self, api: &Router, clients: &TaskTracker, watchdog: &Watchdog) {
        for listener in self.0 {
            let accepting = accept(listener, api.clone(), clients.clone(), watchdog.clone());
            watchdog.spawn_loop("accepting clients of the API", accepting);
        }
    }
}

async fn accept(mut listener: UnixListener, api: Router, clients: TaskTracker, watchdog: Watchdog) {
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let Ok(peer) = stream.peer_cred() else { continue };
        let api = api.clone();
        let connection = clients.track_future(async move {
            if let Ok(caller) = Caller::of(peer.uid()).await {
                super::serve_connection(api, stream, caller).await;
            }
        });
        watchdog.spawn_connection("a request to the API", connection);
    }
}

fn open_to_group(path: &Path) -> Result<UnixListener> {
    if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        ensure!(std::os::unix::net::UnixStream::connect(path).is_err(), "another node answers there");
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    Ok(listener)
}
