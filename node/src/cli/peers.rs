//! `troc peers`.

use anyhow::Result;
use troc_client::internal::api::PeerInfo;

use super::{Context, Succeeded};

/// The cell for what is not known about a peer.
const UNKNOWN: &str = "-";
const HEADER: [&str; 11] =
    ["NAME", "SITE", "GRIDS", "SLOTS", "PERF", "MOBILITY", "LINK", "ADDRESS", "ID", "VERSION", "TAKING WORK"];

pub(super) fn show(context: &Context, all: bool) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let peers = if all { client.all_peers()? } else { client.peers()? };
    context.list(&peers, "no other member answers", HEADER, row)?;
    Ok(true)
}

fn row(peer: &PeerInfo) -> [String; HEADER.len()] {
    let slots = match peer.running {
        Some(running) => format!("{running}/{}", peer.slots),
        None => peer.slots.to_string(),
    };
    let index = |index: Option<f64>| index.map_or(UNKNOWN.into(), |index| format!("{index:.2}"));
    let address = match &peer.relay {
        Some(relay) => format!("relayed by {relay}"),
        None => peer.address.to_string(),
    };
    let has_answered = peer.running.is_some();
    let taking_work = match (&peer.unavailable, &peer.gone) {
        (Some(reason), Some(gone)) => format!("no: {reason}; last seen {}", gone.last_seen),
        (Some(reason), None) => format!("no: {reason}"),
        (None, _) if has_answered => "yes".into(),
        (None, _) => UNKNOWN.into(),
    };
    [
        peer.name.clone(),
        peer.site.clone(),
        peer.grids.join(", "),
        slots,
        index(peer.performance),
        index(peer.mobility),
        index(peer.link),
        address,
        format!("{:.12}", peer.id),
        peer.version.as_deref().unwrap_or(UNKNOWN).into(),
        taking_work,
    ]
}
