//! The list of the other members.

use std::time::SystemTime;

use axum::Json;
use axum::extract::{Query, State};
use troc_client::internal::api::{AllQuery, PeerInfo};
use troc_discovery::internal::Heard;

use super::Shared;
use crate::membership;
use crate::services::roster::OtherMember;
use crate::services::swarm::Swarm;

pub(super) async fn list(State(services): Shared, Query(query): Query<AllQuery>) -> Json<Vec<PeerInfo>> {
    let mut peers = Vec::new();
    for other in services.rosters.other_members().await {
        // Another site could list any number of nodes, so its nodes are remembered only once they have been met.
        if other.is_from_roster && other.member.site == services.swarm.own_site() {
            services.seen_peers.add(Heard {
                member: other.member.clone(),
                build: other.build,
                at: SystemTime::now(),
            });
        }
        peers.push(describe(&services.swarm, other));
    }
    if query.all {
        peers.extend(services.seen_peers.gone(&peers.iter().map(|peer| peer.id).collect()));
    }
    peers.sort_by(|a, b| (&a.site, &a.name, a.id).cmp(&(&b.site, &b.name, b.id)));
    Json(peers)
}

fn describe(swarm: &Swarm, other: OtherMember) -> PeerInfo {
    let OtherMember { member, build, declines_to_relay, status, .. } = other;
    PeerInfo {
        id: member.id,
        name: member.name,
        site: member.site_name,
        site_id: member.site,
        grids: membership::grid_names(&swarm.credentials(), &member.grids),
        slots: member.slots,
        address: member.address,
        relay_off: declines_to_relay,
        relay: swarm.discovery().relay_to(member.id).map(|relay| swarm.name_of(relay)),
        running: status.as_ref().map(|status| status.running),
        performance: status.as_ref().and_then(|status| status.performance),
        mobility: status.as_ref().map(|status| status.mobility),
        link: status.as_ref().and_then(|status| status.link),
        unavailable: status.and_then(|status| status.unavailable),
        version: Some(build.version.to_string()),
        gone: None,
    }
}
