//! The messages by which nodes find each other behind NAT.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use crate::Address;
use crate::token::Invitation;

#[derive(Serialize, Deserialize)]
pub(crate) enum NatRequest {
    /// Gives the sender's report. The answer is the receiver's [`AddressReport`].
    ExchangeReports(AddressReport),
    /// The answer is the list of that node's addresses.
    FindAddresses(NodeId),
    /// A newcomer asks a relay for one circuit to its inviter. The invitation is blinded, so that the
    /// relay cannot use it. The answer is the inviter's [`InvitationVerdict`].
    AllowCircuitToInviter { inviter: NodeId, invitation: Invitation },
    /// A relay asks an inviter about a blinded invitation. The answer is an [`InvitationVerdict`].
    CheckInvitation(Invitation),
    /// A relay says that it has slowed the receiver's circuits, for its limit on a stranger's bytes. There is no
    /// answer. It is sent only to a node with `Capability::RelayNotices`.
    NoteLimitReached,
}

/// Says that an invitation is good, or why it is not.
pub(crate) type InvitationVerdict = Result<(), String>;

/// Where the sender can be dialed, and where it sees the receiver.
#[derive(Serialize, Deserialize)]
pub(crate) struct AddressReport {
    pub(crate) listen: SocketAddr,
    pub(crate) addresses: Vec<Address>,
    /// True if the sender's administrator chose the addresses, so the receiver must not guess others.
    pub(crate) is_advertised: bool,
    /// The distance from which the sender cannot be dialed.
    pub(crate) hidden_from: Option<Distance>,
    pub(crate) offers_relay: bool,
    /// The sender's end of its connection to the receiver.
    pub(crate) connection: Option<PlainConnection>,
}

/// One node's view of a connection that needed neither a relay nor hole punching.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PlainConnection {
    pub(crate) remote: SocketAddr,
    /// True if that node opened the connection by TCP, which proves that the remote port is open. UDP
    /// proves nothing, because a NAT may let it in after earlier packets went out.
    pub(crate) is_outbound_tcp: bool,
}

/// How far apart two nodes are in the network. A node that can be dialed from one distance is assumed
/// to be open to the nearer ones too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Distance {
    Subnet,
    Routed,
    /// A NAT lies between the nodes, so one sees the other at an address that is not the other's own.
    Translated,
}

impl Distance {
    /// Netmasks are not known here, so this assumes /24 for IPv4 and /64 for IPv6.
    pub(crate) fn between(one: IpAddr, other: IpAddr) -> Self {
        match (one, other) {
            (IpAddr::V4(one), IpAddr::V4(other)) if one.octets()[..3] == other.octets()[..3] => Self::Subnet,
            (IpAddr::V6(one), IpAddr::V6(other)) if one.octets()[..8] == other.octets()[..8] => Self::Subnet,
            _ => Self::Routed,
        }
    }
}
