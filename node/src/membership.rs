//! Making, joining and leaving a grid, with or without a running node.

use anyhow::Result;
use troc_discovery::{Contact, Credentials, JoinError, Token};

use crate::api::{GridChange, GridInfo};
use crate::config;
use crate::failure::{refuse, refused, unreachable};
use crate::home::{Home, Lock};

/// A node's place in a grid.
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

    /// What a change would make of it, or `None` if that is nothing new. It saves nothing.
    pub(crate) async fn changed(&self, change: &GridChange, node: &config::Node) -> Result<Option<Self>> {
        let own = &self.credentials;
        let (credentials, contacts) = match change {
            GridChange::Create { name, site } => {
                (own.create_grid(name, site.as_ref().unwrap_or(name)).map_err(refused)?, Vec::new())
            }
            GridChange::Join { token, site } => {
                let token: Token = token.parse().map_err(refused)?;
                if token.is_for(own.grid()) {
                    return Ok(None);
                }
                let ip = node.listen.address(true).ip();
                let joined = troc_discovery::join(own, &token, ip, site.as_deref(), &node.name).await;
                joined.map_err(|error| match error {
                    JoinError::Refused(_) => refused(error),
                    JoinError::Unreachable { .. } => unreachable(error),
                })?
            }
            GridChange::Leave { name } => {
                check_grid(own, name.as_deref())?;
                (Credentials::alone(own.node_key().clone()), Vec::new())
            }
        };
        Ok(Some(Self { credentials, contacts }))
    }
}

/// Checks that the node is in a grid, and in the one that is named, if any.
pub(crate) fn check_grid(credentials: &Credentials, named: Option<&str>) -> Result<()> {
    match (credentials.grid_name(), named) {
        (None, _) => refuse!("this node is in no grid"),
        (Some(own), Some(named)) if own != named => {
            refuse!("this node is in the grid `{own}`, not in `{named}`")
        }
        _ => Ok(()),
    }
}

pub(crate) fn grids(credentials: &Credentials) -> Vec<GridInfo> {
    let info = |name: &str| GridInfo {
        name: name.into(),
        id: credentials.grid(),
        site: credentials.site_name().into(),
        site_id: credentials.site(),
        may_invite: credentials.may_invite_sites(),
    };
    credentials.grid_name().map(info).into_iter().collect()
}
