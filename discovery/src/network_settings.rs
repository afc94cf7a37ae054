//! What an administrator says about a node's addresses and relaying.

use serde::{Deserialize, Serialize};
use troc_model::units::{Size, Span};

use crate::Address;

const MAX_ADVERTISED: usize = 4;
const MAX_CIRCUITS: u32 = 10_000;
const MIN_CIRCUIT_SECONDS: u64 = 10;
const MAX_CIRCUIT_DAYS: u64 = 365;
const SECONDS_PER_DAY: u64 = 86_400;

/// The `[network]` table of a node's configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkSettings {
    /// The addresses that others are told, instead of those that the node learns.
    pub advertise: Vec<Address>,
    /// Whether the node relays for members while it is reachable.
    pub relay: bool,
    /// How many circuits the node carries at once.
    pub relay_max_circuits: u32,
    /// How many bytes one circuit may carry, both ways together.
    pub relay_max_bytes: Size,
    /// How long one circuit may last.
    pub relay_max_time: Span,
    /// Whether the node looks for members on the LAN by multicast, and answers such queries.
    pub mdns: bool,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            advertise: Vec::new(),
            relay: true,
            relay_max_circuits: 256,
            relay_max_bytes: Size::mib(16 << 10),
            relay_max_time: Span::secs(6 * 3600),
            mdns: false,
        }
    }
}

impl NetworkSettings {
    /// Fails with the key of a setting that cannot work, and the reason.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if let Err(problem) = self.advertise.iter().try_for_each(Address::check_dialable) {
            return Err(("advertise", format!("{problem}; name this node's host and port")));
        }
        if self.advertise.len() > MAX_ADVERTISED {
            return Err(("advertise", format!("it may hold at most {MAX_ADVERTISED} addresses")));
        }
        if !(1..=MAX_CIRCUITS).contains(&self.relay_max_circuits) {
            let problem = format!("it must be from 1 to {MAX_CIRCUITS}; network.relay turns relaying off");
            return Err(("relay_max_circuits", problem));
        }
        if self.relay_max_bytes < Size::mib(1) {
            return Err(("relay_max_bytes", "it must be at least 1 MiB".into()));
        }
        let allowed_seconds = MIN_CIRCUIT_SECONDS..=MAX_CIRCUIT_DAYS * SECONDS_PER_DAY;
        if !allowed_seconds.contains(&self.relay_max_time.0.as_secs()) {
            let problem = format!("it must be from {MIN_CIRCUIT_SECONDS} seconds to {MAX_CIRCUIT_DAYS} days");
            return Err(("relay_max_time", problem));
        }
        Ok(())
    }
}
