//! The Unix sockets of the API: the one in the home folder, and that of a system service.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::serve::Listener;
use tokio::net::UnixListener;

use crate::caller::Caller;
use crate::daemon::Node;
use crate::home::Home;

pub(crate) struct Sockets {
    own: UnixListener,
    shared: Option<UnixListener>,
}

impl Sockets {
    /// `shared` is empty unless the node serves its group too.
    pub(crate) fn open(home: &Home, shared: &Path) -> Result<Self> {
        let failed = || format!("cannot open node.shared_socket {}", shared.display());
        let shared = (!shared.as_os_str().is_empty())
            .then(|| open_to_group(shared).with_context(failed))
            .transpose()?;
        _ = fs::remove_file(home.socket());
        let own =
            home.with_socket(|path| UnixListener::bind(path)).context("cannot open the node's socket")?;
        Ok(Self { own, shared })
    }

    pub(crate) async fn serve(self, node: Arc<Node>) {
        let router = super::router(&node);
        let accept = |mut listener: UnixListener| {
            let (node, router) = (node.clone(), router.clone());
            async move {
                loop {
                    let (stream, _) = Listener::accept(&mut listener).await;
                    let Ok(peer) = stream.peer_cred() else { continue };
                    let router = router.clone();
                    node.clients.spawn(async move {
                        if let Ok(caller) = Caller::of(peer.uid()).await {
                            super::connection(&router, stream, caller).await;
                        }
                    });
                }
            }
        };
        futures::future::join_all([self.own].into_iter().chain(self.shared).map(accept)).await;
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
