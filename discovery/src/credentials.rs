//! What a node stores to be a member.

use serde::{Deserialize, Serialize};
use troc_model::{Digest, GridId, SiteId};

use crate::chain::{Chain, Charter, Site, Subject, is_label};
use crate::key::{Key, random_secret};

/// What an invitation lets a newcomer become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A machine of the inviter's site.
    Machine,
    /// The first machine of another site.
    Site {
        /// Whether that site may bring in further ones.
        may_invite: bool,
    },
}

/// A node's keys and its proof of membership. A node on its own is the only member of a grid that
/// has no name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub(crate) node_key: Key,
    /// Only the machine that made the site has this. It never travels.
    pub(crate) site_key: Option<Key>,
    /// Known to every node of the site, and to no other.
    pub(crate) site_secret: Digest,
    pub(crate) chain: Chain,
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    match !name.trim().is_empty() && is_label(name) {
        true => Ok(()),
        false => Err(format!("{name:?} cannot name a {what}: use one line of 1 to 64 bytes")),
    }
}

impl Credentials {
    /// The credentials of a node that is in no grid, and so a new site of its own.
    pub fn alone(node_key: Key) -> Self {
        Self::found(node_key, Key::generate(), random_secret(), "", "local")
    }

    /// Makes this node, which is in no grid, the founder of one.
    pub fn create_grid(&self, name: &str, site_name: &str) -> Result<Self, String> {
        check_name("grid", name)?;
        check_name("site", site_name)?;
        Ok(Self::found(
            self.node_key.clone(),
            self.own_site_key()?.clone(),
            self.site_secret,
            name,
            site_name,
        ))
    }

    fn found(node_key: Key, site_key: Key, site_secret: Digest, name: &str, site_name: &str) -> Self {
        let founder = Site { id: SiteId(site_key.public()), name: site_name.into(), may_invite: true };
        let charter = Charter { name: name.into(), founder, nonce: random_secret() };
        let chain = Chain::new(charter).extended(Subject::Node(node_key.node_id()), &site_key);
        Self { node_key, site_key: Some(site_key), site_secret, chain }
    }

    /// The key with which a node that is in no grid can enter one.
    pub(crate) fn own_site_key(&self) -> Result<&Key, String> {
        match (self.grid_name(), &self.site_key) {
            (None, Some(key)) => Ok(key),
            (name, _) => Err(format!(
                "this node is already in the grid `{}`; `troc grid leave` takes it out",
                name.unwrap_or_default()
            )),
        }
    }

    /// Checks that the parts belong together, as they may not in a damaged file.
    pub fn check(&self) -> Result<(), &'static str> {
        self.chain.verify(self.grid(), self.node_key.node_id())
    }

    /// The node's key.
    pub fn node_key(&self) -> &Key {
        &self.node_key
    }

    /// The grid's id.
    pub fn grid(&self) -> GridId {
        self.chain.grid()
    }

    /// The grid's name, if the node is in one.
    pub fn grid_name(&self) -> Option<&str> {
        Some(self.chain.charter.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The site's id.
    pub fn site(&self) -> SiteId {
        self.chain.site().id
    }

    /// The site's label.
    pub fn site_name(&self) -> &str {
        &self.chain.site().name
    }

    /// Whether this site may bring in others.
    pub fn may_invite_sites(&self) -> bool {
        self.chain.site().may_invite
    }

    /// A secret that the site's nodes share.
    pub fn site_secret(&self) -> Digest {
        self.site_secret
    }
}
