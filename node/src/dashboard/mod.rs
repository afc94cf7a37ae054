//! The dashboard: a page and the API, on a loopback port, for whoever has a token.
//!
//! Every request passes the [`gate`]. Behind it, all that concerns jobs goes through the API's own
//! router as the token's user, so that rights are decided in one place.

mod assets;
mod connection;
mod drafts;
mod form;
mod gate;
mod listener;
mod outputs;
mod refusal;
mod routes;
mod submission;
mod tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use troc_model::Digest;

use self::drafts::Drafts;
use self::tokens::{Purpose, Tokens};
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::daemon::Node;
use crate::home::{self, Home};

#[derive(Default)]
pub(crate) struct Dashboard {
    address: OnceCell<SocketAddr>,
    tokens: Mutex<Tokens>,
    drafts: Drafts,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Access {
    /// Signs one browser in, within 15 minutes.
    pub(crate) url: String,
    /// For programs, which send `Authorization: Bearer TOKEN` to the same port.
    pub(crate) token: String,
}

/// Listens, if `dashboard.port` says where.
pub(crate) async fn start(node: &Arc<Node>) -> Result<()> {
    if node.config.read().dashboard.port != 0 {
        listen(node).await?;
    }
    Ok(())
}

/// Listens if it does not yet, and says how this caller gets in.
pub(crate) async fn access(node: &Arc<Node>, caller: Caller) -> Result<Access> {
    let address = listen(node).await?;
    let mut tokens = node.dashboard.tokens.lock();
    let key = tokens.issue(caller.clone(), Purpose::SignIn, Instant::now())?;
    Ok(Access {
        url: format!("http://{address}/#key={key}"),
        token: tokens.for_programs(caller)?.to_string(),
    })
}

async fn listen(node: &Arc<Node>) -> Result<SocketAddr> {
    let open = || async {
        let (home, port) = (node.home.clone(), node.config.read().dashboard.port);
        let token = blocking(move || lasting_token(&home)).await?;
        node.dashboard.tokens.lock().restore(Caller::own(), token);
        listener::open(node, port).await
    };
    node.dashboard.address.get_or_try_init(open).await.copied()
}

/// The own user's token for programs. It is saved, so that a scraper outlasts a restart.
fn lasting_token(home: &Home) -> Result<Digest> {
    let path = home.root().join("state/dashboard-token");
    let shown = path.display();
    if path.exists() {
        let saved = std::fs::read_to_string(&path).with_context(|| format!("cannot read {shown}"))?;
        return saved
            .trim()
            .parse()
            .with_context(|| format!("{shown} is damaged; delete it to get a new token"));
    }
    let token = tokens::secret()?;
    home::replace(&path, format!("{token}\n").as_bytes()).with_context(|| format!("cannot write {shown}"))?;
    Ok(token)
}
