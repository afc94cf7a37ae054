//! Writing this node's address report, and learning from the reports of members.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use troc_model::NodeId;

use crate::context::Context;
use crate::local_node::LocalNode;
use crate::peers::{Observation, Peer, PeerTable};
use crate::swarm::{Command, NatCommand};
use crate::wire::{AddressReport, Distance, PlainConnection};
use crate::{Address, address, key};

/// A member's report, with the sockets that its host names stand for.
pub(crate) struct ResolvedReport {
    report: AddressReport,
    resolved_names: Vec<SocketAddr>,
}

/// Writes this node's report for a peer. It names only the relays that `may_name` allows.
pub(crate) fn own_report(
    context: &Context,
    receiver: NodeId,
    may_name: impl Fn(&PeerTable, NodeId) -> bool,
) -> AddressReport {
    let mut peers = context.peers.lock();
    let version = peers.reachability.report_version;
    let connectivity = &mut peers.entry(receiver).connectivity;
    connectivity.sent_report_version = version;
    let connection = connectivity.plain_connection();
    AddressReport {
        listen: context.local.listen,
        addresses: peers.own_addresses(may_name),
        is_advertised: !peers.reachability.settings.advertise.is_empty(),
        hidden_from: peers.reachability.hidden_from(),
        offers_relay: peers.reachability.offers_relay() && !context.local.listens_on_loopback(),
        connection,
    }
}

pub(crate) async fn resolve_names(context: &Context, report: AddressReport) -> ResolvedReport {
    let resolved_names = address::resolve_names(context.local.listen.ip(), &report.addresses).await;
    ResolvedReport { report, resolved_names }
}

/// Records a member's report. Gives the socket at which the member listens, as seen from here.
pub(crate) fn record(
    local: &LocalNode,
    peers: &mut PeerTable,
    node: NodeId,
    resolved: ResolvedReport,
) -> SocketAddr {
    let ResolvedReport { mut report, mut resolved_names } = resolved;
    report.addresses = address::distinct(report.addresses);
    let peer = peers.entry(node);
    // The member's loopback addresses are of use only if it runs on this machine.
    let is_on_this_machine = peer.last_ip.is_some_and(|ip| ip.is_loopback());
    resolved_names.retain(|socket| is_on_this_machine || !socket.ip().is_loopback());
    let mut addresses = addresses_with_guess(peer, &report);
    addresses.retain(|address| is_on_this_machine || !address.is_loopback());
    let addresses = address::distinct(addresses);
    if peer.addresses != addresses {
        peer.addresses = addresses;
        local.needs_saving.notify_one();
    }

    if let Some(connection) = peer.connectivity.plain_connection() {
        peer.connectivity.is_near_enough_to_dial = is_near_enough_to_dial(connection, &report);
    }
    peer.connectivity.resolved_names = resolved_names;
    peer.connectivity.hidden_from = report.hidden_from;
    peer.connectivity.offers_relay = report.offers_relay;
    let listening_socket = best_socket(local, peer, &report);

    if let Some(members_view) = report.connection {
        record_observation(peers, node, members_view);
    }
    peers.reachability.wake_watchers();
    listening_socket
}

/// A guess at a member's socket: its listening port, at the IP address where it was last seen.
fn guessed_socket(peer: &Peer, report: &AddressReport) -> Option<SocketAddr> {
    Some(SocketAddr::new(peer.last_ip?, report.listen.port()))
}

/// The reported addresses and the guessed one, the likeliest first.
fn addresses_with_guess(peer: &Peer, report: &AddressReport) -> Vec<Address> {
    let mut addresses = report.addresses.clone();
    if !report.is_advertised
        && let Some(guess) = guessed_socket(peer, report)
    {
        let is_likeliest_direct = report.listen.ip().is_unspecified() && report.hidden_from.is_none();
        let relayed_count = addresses.iter().take_while(|address| !address.is_direct()).count();
        let position = if is_likeliest_direct { relayed_count } else { addresses.len() };
        addresses.insert(position, guess.into());
    }
    addresses
}

/// Whether a member reports an IP address as its own.
fn reports_ip(report: &AddressReport, ip: IpAddr) -> bool {
    report.addresses.iter().filter_map(Address::socket).any(|socket| socket.ip() == ip)
}

/// Whether a connection shows that this node is inside whatever hides a member from others.
fn is_near_enough_to_dial(connection: PlainConnection, report: &AddressReport) -> bool {
    if connection.is_outbound_tcp {
        return true;
    }
    let (Some(members_view), Some(hidden_from)) = (report.connection, report.hidden_from) else {
        return false;
    };
    let member_ip = connection.remote.ip();
    reports_ip(report, member_ip) && Distance::between(members_view.remote.ip(), member_ip) < hidden_from
}

/// The likeliest socket at which a member listens.
fn best_socket(local: &LocalNode, peer: &Peer, report: &AddressReport) -> SocketAddr {
    let dialable: Vec<SocketAddr> =
        peer.sockets().filter(|&socket| address::may_dial(local.listen.ip(), socket)).collect();
    // The IP address of a live connection is known to work, if the member listens there.
    if let Some(connection) = peer.connectivity.plain_connection() {
        let ip = connection.remote.ip();
        let may_listen_there =
            reports_ip(report, ip) || report.is_advertised || report.listen.ip().is_unspecified();
        if may_listen_there && let Some(&socket) = dialable.iter().find(|socket| socket.ip() == ip) {
            return socket;
        }
    }
    dialable.first().copied().or(guessed_socket(peer, report)).unwrap_or(report.listen)
}

/// Notes where a member sees this node. `members_view` is the member's end of a connection between the two.
fn record_observation(peers: &mut PeerTable, member: NodeId, members_view: PlainConnection) {
    let Some(own_view) = peers.entry(member).connectivity.plain_connection() else { return };
    let observed = members_view.remote;
    let ip = observed.ip().to_canonical();
    let Some(distance) = distance_of_observer(peers, own_view.remote.ip(), ip) else { return };

    let connectivity = &mut peers.entry(member).connectivity;
    let has_come_nearer = connectivity.distance().is_some_and(|before| before > distance);
    connectivity.observation = Some(Observation { ip, port: observed.port(), distance });
    let was_dialed = members_view.is_outbound_tcp && connectivity.may_have_been_dialed();
    let farthest_member = if has_come_nearer {
        // This node may have moved, so the farthest member is worked out anew.
        peers.iter().filter_map(|(_, peer)| peer.connectivity.distance()).max()
    } else {
        peers.reachability.farthest_member
    };
    peers.reachability.update(|own| {
        own.farthest_member = farthest_member;
        own.on_observed(ip, distance);
        if was_dialed {
            own.on_dialed(observed, distance);
        }
    });
}

/// How far away a member at `member_ip` is, if it sees this node at `observed_ip`. Gives `None` if the
/// observation says nothing about a NAT, or is not to be believed.
fn distance_of_observer(peers: &PeerTable, member_ip: IpAddr, observed_ip: IpAddr) -> Option<Distance> {
    if member_ip.is_loopback() || observed_ip.is_loopback() {
        return None;
    }
    let is_own = |ip| peers.own_sockets.iter().any(|own| own.ip() == ip);
    if is_own(observed_ip) {
        return Some(Distance::between(observed_ip, member_ip));
    }
    // One member's claim must not take a node with a proven public address out of service as a relay.
    let proven_public_ip = peers.reachability.proven_public_ip;
    if proven_public_ip.is_some_and(|own| is_own(own) && own.is_ipv4() == observed_ip.is_ipv4()) {
        return None;
    }
    // An address that can be bound is this machine's: a temporary IPv6 address, or one that the node does
    // not listen on.
    if UdpSocket::bind((observed_ip, 0)).is_ok() {
        return None;
    }
    Some(Distance::Translated)
}

/// Passes a member's recorded report on to Kademlia and to hole punching. A member that cannot be dialed
/// may query Kademlia, but is left out of the routing table.
pub(crate) async fn update_routing(context: &Context, node: NodeId) {
    let mut sockets = Vec::new();
    let candidates = {
        let mut peers = context.peers.lock();
        let is_hidden = peers.reachability.hidden_from().is_some();
        let peer = peers.entry(node);
        if peer.connectivity.is_worth_dialing() {
            sockets.extend(peer.sockets());
        }
        peer.connectivity.hole_punching_candidates(context.local.listen.port(), is_hidden)
    };
    if !candidates.is_empty() {
        context.swarm.send(Command::Nat(NatCommand::AddHolePunchingCandidates(candidates))).await;
    }
    if let Some(peer) = key::peer_id(node) {
        context.swarm.send(Command::AdmitToKademlia(peer, sockets)).await;
    }
}
