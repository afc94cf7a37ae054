//! Who is asking. A node that is a system service has users besides its own.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// The user's login name. The machines of a site are assumed to agree on these names.
    pub(crate) user: String,
    /// True for the node's own user and for root. They administer the node, and see everyone's jobs.
    pub(crate) is_admin: bool,
}

fn login_name(uid: u32) -> String {
    match uzers::get_user_by_uid(uid) {
        Some(user) => user.name().to_string_lossy().into(),
        None => uid.to_string(),
    }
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
        // Finding a name may need a directory server, and so may block.
        let user = tokio::task::spawn_blocking(move || login_name(uid)).await?;
        Ok(Self { user, is_admin: uid == 0 })
    }

    /// The one user whose jobs and data the caller may see. An administrator has no such restriction.
    pub(crate) fn restricted_to(&self) -> Option<String> {
        (!self.is_admin).then(|| self.user.clone())
    }
}
