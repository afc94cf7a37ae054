//! What one task is allowed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::Text;

/// Whose task it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    /// The node's own user submitted it on this node.
    OwnUser,
    /// It comes from the node's site.
    Site,
    /// It comes from another site.
    Guest,
}

/// What one task is allowed.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Whose task it is.
    pub trust: Trust,
    /// Whether it needs the network.
    pub network: bool,
    /// The paths of the node's that it needs.
    pub uses: Vec<Text>,
    /// The bytes of memory that its processes may take together.
    pub memory: Option<u64>,
    /// The bytes that it may add to its folder.
    pub disk: Option<u64>,
    /// How long it may run.
    pub time: Option<Duration>,
}

impl Terms {
    /// With no network, no paths and no limits of its own.
    pub fn new(trust: Trust) -> Self {
        Self { trust, network: false, uses: Vec::new(), memory: None, disk: None, time: None }
    }
}
