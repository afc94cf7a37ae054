//! The dashboard: a page and the API, on a loopback port, for whoever has a token.
//!
//! Every request passes the [`gate`]. Behind the gate, all that concerns jobs goes through the API's own
//! router as the token's user, so that rights are decided in one place.

mod admin;
mod assets;
mod connection;
mod drafts;
mod fields;
mod form;
mod gate;
mod grid_state;
mod listener;
mod outputs;
mod preview;
mod refusal;
mod retry;
mod routes;
mod submission;
mod sweep;
mod tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::Router;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::task::TaskTracker;
use troc_client::internal::api::Access;
use troc_model::Digest;
use troc_transfer::DataManager;

use self::drafts::Drafts;
use self::tokens::{Purpose, Tokens};
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::home::{self, Home};
use crate::server::{DashboardRequest, Services};
use crate::services::blob_names::BlobNames;
use crate::services::roster::Rosters;
use crate::services::watchdog::Watchdog;

/// The value of `dashboard.port` with which the dashboard listens only once it is asked for, on a free port.
const ANY_PORT_ON_REQUEST: u16 = 0;

pub(crate) struct Dashboard {
    port: u16,
    /// Set once the dashboard listens.
    address: OnceCell<SocketAddr>,
    tokens: Mutex<Tokens>,
    drafts: Drafts,
    api: Router,
    /// Has a token for each connection to the API.
    clients: TaskTracker,
    transfers: DataManager,
    blob_names: BlobNames,
    rosters: Rosters,
    home: Home,
    watchdog: Watchdog,
}

impl Dashboard {
    /// Listens at once if `dashboard.port` names a port.
    pub(crate) async fn start(api: Router, services: &Services) -> Result<Arc<Self>> {
        let dashboard = Arc::new(Self {
            port: services.settings.current().dashboard.port,
            address: OnceCell::new(),
            tokens: Mutex::default(),
            drafts: Drafts::default(),
            api,
            clients: services.clients.clone(),
            transfers: services.data.transfers().clone(),
            blob_names: services.blob_names.clone(),
            rosters: services.rosters.clone(),
            home: services.home.clone(),
            watchdog: services.watchdog.clone(),
        });
        if dashboard.port != ANY_PORT_ON_REQUEST {
            dashboard.listen().await?;
        }
        Ok(dashboard)
    }

    /// Answers the API's requests to let a user in.
    pub(crate) async fn grant_access(self: Arc<Self>, mut requests: mpsc::Receiver<DashboardRequest>) {
        while let Some(DashboardRequest { caller, is_for_admin, reply }) = requests.recv().await {
            _ = reply.send(self.access_for(caller, is_for_admin).await);
        }
    }

    async fn access_for(self: &Arc<Self>, caller: Caller, is_for_admin: bool) -> Result<Access> {
        let address = self.listen().await?;
        let mut tokens = self.tokens.lock();
        let (purpose, label) =
            if is_for_admin { (Purpose::AdminSignIn, "admin") } else { (Purpose::SignIn, "key") };
        let key = tokens.issue(caller.clone(), purpose, Instant::now())?;
        let token = tokens.program_token(caller)?.to_string();
        Ok(Access { url: format!("http://{address}/#{label}={key}"), token })
    }

    /// Opens the port, unless it is open already.
    async fn listen(self: &Arc<Self>) -> Result<SocketAddr> {
        let open = || async {
            let home = self.home.clone();
            let token = blocking(move || load_or_make_own_token(&home)).await?;
            self.tokens.lock().set_program_token(Caller::own(), token);
            listener::open(self).await
        };
        self.address.get_or_try_init(open).await.copied()
    }
}

/// The token for the programs of the node's own user. It is saved, so that it still works after a restart.
fn load_or_make_own_token(home: &Home) -> Result<Digest> {
    let path = home.root().join("state/dashboard-token");
    let shown = path.display();
    if path.exists() {
        let saved = std::fs::read_to_string(&path).with_context(|| format!("cannot read {shown}"))?;
        return saved
            .trim()
            .parse()
            .with_context(|| format!("{shown} is damaged; delete it to get a new token"));
    }
    let token = tokens::new_secret()?;
    home::replace(&path, format!("{token}\n").as_bytes()).with_context(|| format!("cannot write {shown}"))?;
    Ok(token)
}
