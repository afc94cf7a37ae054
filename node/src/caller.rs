//! Who is asking. A node that is a system service has users besides its own.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// The login name, which a site's machines are taken to agree on.
    pub(crate) user: String,
    /// The node's own user and root administer it, and see everyone's jobs.
    pub(crate) is_admin: bool,
}

fn login_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into())
}

impl Caller {
    /// The user that this process runs as.
    pub(crate) fn own() -> Self {
        static NAME: LazyLock<String> = LazyLock::new(|| login_name(uzers::get_effective_uid()));
        Self { user: NAME.clone(), is_admin: true }
    }

    pub(crate) async fn of(uid: u32) -> anyhow::Result<Self> {
        if uid == uzers::get_effective_uid() {
            return Ok(Self::own());
        }
        // It may have to ask a directory server.
        let user = tokio::task::spawn_blocking(move || login_name(uid)).await?;
        Ok(Self { user, is_admin: uid == 0 })
    }

    /// The user to whose jobs and data it is held, if any.
    pub(crate) fn only(&self) -> Option<String> {
        (!self.is_admin).then(|| self.user.clone())
    }
}
