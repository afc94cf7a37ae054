//! The setting `node.listen`.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use troc_discovery::Address;
use troc_transfer::PORT_COUNT;

use crate::failure::cannot_reach;

pub(crate) const DEFAULT_PORT: u16 = 7400;
/// With this port, the system picks a free one.
const ANY_PORT: u16 = 0;

/// The address that a node listens on. `None` is written as `auto`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Listen(Option<Address>);

impl Listen {
    pub(super) const AUTO: Self = Self(None);

    /// Looks up the address. With `auto`, only a node that is in a grid can be reached from other machines.
    pub(crate) async fn address(&self, in_grid: bool) -> anyhow::Result<SocketAddr> {
        match &self.0 {
            None if in_grid => Ok((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
            None => Ok((Ipv4Addr::LOCALHOST, ANY_PORT).into()),
            Some(address) => match address.resolve().await.first() {
                Some(&resolved) => Ok(resolved),
                None => Err(cannot_reach(format!("cannot listen on {address}: cannot look up that name"))),
            },
        }
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "auto" {
            return Ok(Self::AUTO);
        }
        let Some(address) = text.parse::<Address>().ok().filter(Address::is_direct) else {
            return Err(format!("`{text}` is not an address; write it like 0.0.0.0:{DEFAULT_PORT}"));
        };
        if address.port().checked_add(PORT_COUNT - 1).is_none() {
            return Err(format!("a node needs {PORT_COUNT} ports from this one on, so choose a lower one"));
        }
        Ok(Self(Some(address)))
    }
}

impl From<Listen> for String {
    fn from(listen: Listen) -> Self {
        listen.0.map_or_else(|| "auto".into(), |address| address.to_string())
    }
}
