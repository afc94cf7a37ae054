//! The admin session, which `troc dashboard --admin` starts beside an ordinary one.

use std::io;
use std::time::Instant;

use axum::http::{Method, StatusCode};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use troc_client::internal::api::{Override, SiteSettingChanged};
use troc_model::Digest;

use super::connection::ApiConnection;
use super::refusal::Refusal;
use super::routes::Answer;
use super::tokens::{ADMIN_SESSION_TIME, Purpose, Tokens};
use crate::caller::Caller;

/// `POST` here starts an admin session, and `DELETE` ends it.
pub(super) const SESSIONS_PATH: &str = "/sessions/admin";

#[derive(Serialize)]
pub(super) struct Sessions {
    session: Digest,
    admin: Digest,
    admin_lasts_seconds: u64,
}

pub(super) fn sign_in(tokens: &mut Tokens, caller: Caller) -> io::Result<Sessions> {
    let now = Instant::now();
    Ok(Sessions {
        session: tokens.issue(caller.clone(), Purpose::Session, now)?,
        admin: tokens.issue(caller, Purpose::AdminSession, now)?,
        admin_lasts_seconds: ADMIN_SESSION_TIME.as_secs(),
    })
}

/// Whether an admin session may use a route. It cannot stop the node, get another token, or change a setting
/// outside the transfer policy. Some settings name programs that the node runs.
pub(super) fn is_for_admin(method: &Method, path: &str) -> bool {
    let parts: Vec<&str> = path.split('/').skip(1).collect();
    matches!(
        (method.as_str(), &parts[..]),
        ("POST", ["admin", "policy"])
            | ("GET" | "POST", ["v1", "invitations"])
            | ("POST", ["v1", "guests", _, "stop"])
            | ("POST", ["v1", "revocations" | "removals"] | ["v1", "previews", "removal"])
            | (
                "POST",
                ["v1", "node", "drain" | "finish" | "resume"]
                    | ["v1", "nodes", _, "drain" | "finish" | "resume"]
            )
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyChange {
    key: String,
    /// Without a value, the setting is withdrawn.
    value: Option<String>,
    /// Whether the change is for the whole site, and not for this node's own file.
    #[serde(default)]
    site: bool,
}

/// A change for the site is answered with the nodes that do not use it.
pub(super) async fn change_policy(
    connection: Extension<ApiConnection>,
    Json(PolicyChange { key, value, site }): Json<PolicyChange>,
) -> Answer<Option<SiteSettingChanged>> {
    if !key.starts_with("transfer.") {
        let reason = "an admin session changes only the settings under `transfer`; use `troc config set`";
        return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
    }
    let changing = connection.with_client(move |client| {
        Ok(match (value, site) {
            (Some(value), true) => Some(client.change_site_setting(&Override { key, value })?),
            (None, true) => Some(client.unset_for_site(&key)?),
            (Some(value), false) => client.change_setting(&Override { key, value }).map(|_| None)?,
            (None, false) => client.unset(&key).map(|_| None)?,
        })
    });
    Ok(Json(changing.await?))
}
