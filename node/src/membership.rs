//! Making, joining and leaving grids, with or without a running node.

use anyhow::Result;
use troc_client::internal::api::{GridChange, GridInfo};
use troc_discovery::{Contact, Credentials, JoinError, Pass, Token};
use troc_model::GridId;

use crate::config;
use crate::failure::{cannot_reach, refused};
use crate::home::{Home, Lock};

/// A node's place in its grids.
#[derive(Clone)]
pub(crate) struct Membership {
    pub(crate) credentials: Credentials,
    pub(crate) contacts: Vec<Contact>,
}

impl Membership {
    pub(crate) fn load(home: &Home, lock: &Lock) -> Result<Self> {
        Ok(Self { credentials: home.credentials(lock)?, contacts: home.contacts() })
    }

    pub(crate) fn save(&self, home: &Home, lock: &Lock) -> Result<()> {
        home.save_contacts(lock, &self.contacts)?;
        home.save_credentials(lock, &self.credentials)
    }

    /// The membership after a change, or `None` if the change adds nothing. Nothing is saved here.
    /// The members that the change brings come last among the contacts.
    pub(crate) async fn after(&self, change: &GridChange, node: &config::Node) -> Result<Option<Self>> {
        let own = &self.credentials;
        let (credentials, new_contacts) = match change {
            GridChange::Create { name, site, public } => {
                let create = if *public { Credentials::create_public_grid } else { Credentials::create_grid };
                (create(own, name, site.as_deref()).map_err(refused)?, Vec::new())
            }
            GridChange::Join { token, site } => {
                let token: Token = token.parse().map_err(refused)?;
                if token.adds_nothing_to(own) {
                    return Ok(None);
                }
                let ip = node.listen.address(true).await?.ip();
                let joined = troc_discovery::join(own, &token, ip, site.as_deref(), &node.name).await;
                joined.map_err(|error| match error {
                    JoinError::Refused(_) => refused(error),
                    JoinError::Unreachable { .. } => cannot_reach(error),
                })?
            }
            GridChange::Leave { name } => (own.leave_grid(name.as_deref()).map_err(refused)?, Vec::new()),
        };
        let mut contacts = if credentials.site() == own.site() { self.contacts.clone() } else { Vec::new() };
        contacts.extend(new_contacts);
        Ok(Some(Self { credentials, contacts }))
    }
}

/// The grids that the node is in, as the API shows them.
pub(crate) fn grids(credentials: &Credentials) -> Vec<GridInfo> {
    let info = |pass: &Pass| GridInfo {
        name: pass.grid_name().into(),
        id: pass.grid(),
        site: credentials.site_name().into(),
        site_id: credentials.site(),
        may_invite: pass.may_invite_sites(),
        public: pass.is_public(),
    };
    credentials.grids().iter().map(info).collect()
}

/// The names of these grids. A grid that the node is not in is left out.
pub(crate) fn grid_names(credentials: &Credentials, ids: &[GridId]) -> Vec<String> {
    let passes = credentials.grids().iter().filter(|pass| ids.contains(&pass.grid()));
    passes.map(|pass| pass.grid_name().into()).collect()
}
