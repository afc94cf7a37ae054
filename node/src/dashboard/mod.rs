//! The dashboard: a page and the API, on a loopback port, for whoever has a token.

use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::daemon::Node;
use crate::failure::refuse;

#[derive(Default)]
pub(crate) struct Dashboard {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Access {
    pub(crate) url: String,
}

/// Listens, if `dashboard.port` says where.
pub(crate) async fn start(node: &Arc<Node>) -> Result<()> {
    let Dashboard {} = node.dashboard;
    Ok(())
}

/// Listens if it does not yet, and says how this caller gets in.
pub(crate) async fn access(_: &Arc<Node>, _: Caller) -> Result<Access> {
    refuse!("this build has no dashboard")
}
