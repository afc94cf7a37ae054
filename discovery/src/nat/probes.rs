//! Finding out whether this node can be dialed, by asking a member, the witness, to try.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use troc_model::NodeId;

use super::wait_until;
use crate::context::Context;
use crate::peers::PeerTable;
use crate::swarm::{Command, NatCommand};
use crate::wire::Distance;
use crate::{Address, channel, key};

/// Without a NAT, some member soon dials this node anyway. Waiting this long often saves the probe.
const DELAY_WITHOUT_NAT: Duration = Duration::from_secs(3);
const PROBE_TIME: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A busy node can miss a dial, so a verdict is checked again soon, and then ever more rarely.
const FIRST_RECHECK: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

struct Witness {
    id: NodeId,
    /// The IP address at which the witness sees this node.
    observed_ip: IpAddr,
}

pub(super) async fn keep_probing(context: Arc<Context>) {
    let peers = &context.peers;
    let mut retry_pause = SHORTEST_PAUSE;
    let mut recheck_pause = FIRST_RECHECK;
    loop {
        wait_until(peers, |peers| distance_to_probe(peers).is_some()).await;
        let Some(distance) = distance_to_probe(&peers.lock()) else { continue };
        if distance != Distance::Translated {
            sleep(DELAY_WITHOUT_NAT).await;
        }
        if distance_to_probe(&peers.lock()) != Some(distance) {
            continue;
        }
        if probe(&context, distance).await.is_none() {
            sleep(retry_pause).await;
            retry_pause = (retry_pause * 2).min(LONGEST_PAUSE);
            continue;
        }
        retry_pause = SHORTEST_PAUSE;

        let situation = |peers: &PeerTable| (distance_to_probe(peers), peers.reachability.forwarded_socket);
        let after_probe = situation(&peers.lock());
        let change = wait_until(peers, |peers| situation(peers) != after_probe);
        recheck_pause = match timeout(recheck_pause, change).await {
            Ok(()) => FIRST_RECHECK,
            Err(_) => (recheck_pause * 2).min(LONGEST_PAUSE),
        };
        sleep(SHORTEST_PAUSE).await;
    }
}

/// The distance from which this node should be probed, if any. A forwarded port may be closed again, so
/// it goes on being probed.
fn distance_to_probe(peers: &PeerTable) -> Option<Distance> {
    let own = &peers.reachability;
    let is_settled = own.was_dialed_from_farthest() && own.forwarded_socket.is_none();
    if is_settled { None } else { own.farthest_member }
}

/// Has a member at some distance dial this node, and records the verdict. Gives whether the dial succeeded,
/// or `None` if there was no verdict.
async fn probe(context: &Arc<Context>, distance: Distance) -> Option<bool> {
    let witness = choose_witness(&context.peers.lock(), distance)?;
    let advertised_port = context.peers.lock().reachability.settings.advertise.first().map(Address::port);
    let port = advertised_port.unwrap_or(context.local.listen.port());
    channel::to(context, witness.id).until_open().await.ok()?;
    // Only over a plain connection does the witness see the address that it must dial.
    context.peers.lock().entry(witness.id).connectivity.plain_connection()?;

    let peer = key::peer_id(witness.id)?;
    let verdict = context.swarm.ask(|reply| Command::Nat(NatCommand::Probe { witness: peer, port, reply }));
    let was_dialed = timeout(PROBE_TIME, verdict).await.ok()??;
    tracing::debug!(?distance, was_dialed, "probed this node's port");
    context.peers.lock().reachability.update(|own| {
        if was_dialed {
            own.on_dialed(SocketAddr::new(witness.observed_ip, port), distance);
        } else {
            own.on_probe_failed(distance);
        }
    });
    Some(was_dialed)
}

/// A random member at some distance, and if possible one that has a plain connection to this node.
fn choose_witness(peers: &PeerTable, distance: Distance) -> Option<Witness> {
    let (id, peer) = peers
        .iter()
        .filter(|(_, peer)| peer.is_member() && peer.connectivity.distance() == Some(distance))
        .max_by_key(|(_, peer)| (peer.connectivity.plain_connection().is_some(), fastrand::u32(..)))?;
    Some(Witness { id, observed_ip: peer.connectivity.observation?.ip })
}
