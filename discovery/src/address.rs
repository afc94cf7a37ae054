//! The addresses of nodes, and their conversion to libp2p's.
//!
//! A node uses one port number for both TCP and QUIC, so an address needs only a host and a port.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use troc_model::NodeId;

/// The most addresses kept for one node.
pub(crate) const MAX_ADDRESSES: usize = 8;
const MAX_NAME_BYTES: usize = 253;
const MAX_DNS_LABEL_BYTES: usize = 63;
const LOOKUP_TIME: Duration = Duration::from_secs(3);
/// Limits the lookups that run at once. Each holds a thread until it ends, and cannot be canceled.
static LOOKUPS: Semaphore = Semaphore::const_new(16);

/// Where a node can be dialed: `HOST:PORT`, or `RELAY@HOST:PORT` for the relay that listens there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Address {
    endpoint: Endpoint,
    pub(crate) relay: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Endpoint {
    Socket(SocketAddr),
    Name(String, u16),
}

impl Address {
    /// The port of the node, or of its relay.
    pub fn port(&self) -> u16 {
        match self.endpoint {
            Endpoint::Socket(socket) => socket.port(),
            Endpoint::Name(_, port) => port,
        }
    }

    /// Whether the address is the node's own, and not a relay's.
    pub fn is_direct(&self) -> bool {
        self.relay.is_none()
    }

    /// The socket of a direct address that is not a host name.
    pub(crate) fn socket(&self) -> Option<SocketAddr> {
        match self.endpoint {
            Endpoint::Socket(socket) if self.is_direct() => Some(socket),
            _ => None,
        }
    }

    /// Whether the host is given by a name, and not by an IP address.
    pub(crate) fn is_name(&self) -> bool {
        matches!(self.endpoint, Endpoint::Name(..))
    }

    /// Whether the host may be reached from the Internet, as far as the address shows.
    pub(crate) fn may_be_public(&self) -> bool {
        match self.endpoint {
            Endpoint::Socket(socket) => is_public(socket.ip()),
            Endpoint::Name(..) => !self.is_loopback(),
        }
    }

    pub(crate) fn with_relay(&self, relay: Option<NodeId>) -> Self {
        Self { endpoint: self.endpoint.clone(), relay }
    }

    /// Fails with the reason if the address names no host and port at which anyone could dial a node.
    pub(crate) fn check_dialable(&self) -> Result<(), String> {
        let names_no_host =
            self.socket().is_some_and(|socket| socket.ip().is_unspecified() || socket.ip().is_multicast());
        if !self.is_direct() || self.port() == 0 || names_no_host {
            return Err(format!("nobody can dial {self}"));
        }
        Ok(())
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match &self.endpoint {
            Endpoint::Socket(socket) => socket.ip().is_loopback(),
            Endpoint::Name(name, _) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        }
    }

    /// The sockets of the address's host, by the system's resolver. There are none if the lookup fails.
    pub async fn resolve(&self) -> Vec<SocketAddr> {
        let (name, port) = match self.endpoint.clone() {
            Endpoint::Socket(socket) => return vec![socket],
            Endpoint::Name(_, port) if self.is_loopback() => {
                return vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
            }
            Endpoint::Name(name, port) => (name, port),
        };
        let lookup = async {
            let permit = LOOKUPS.acquire().await.ok()?;
            let lookup = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                (name, port).to_socket_addrs().map(distinct)
            });
            lookup.await.ok()?.ok()
        };
        tokio::time::timeout(LOOKUP_TIME, lookup).await.ok().flatten().unwrap_or_default()
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self {
            endpoint: Endpoint::Socket(SocketAddr::new(socket.ip().to_canonical(), socket.port())),
            relay: None,
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).ok_or_else(|| {
            let examples = "192.0.2.1:7400, [2001:db8::1]:7400 or host.example.org:7400";
            format!("`{:.300}` is not an address; write it like {examples}", text.escape_debug().to_string())
        })
    }
}

fn parse(text: &str) -> Option<Address> {
    let (relay, endpoint) = match text.split_once('@') {
        Some((relay, endpoint)) => (Some(relay.parse().ok()?), endpoint),
        None => (None, text),
    };
    if let Ok(socket) = endpoint.parse::<SocketAddr>() {
        return Some(Address::from(socket).with_relay(relay));
    }
    let (name, port) = endpoint.split_once(':')?;
    if !is_host_name(name) {
        return None;
    }
    Some(Address { endpoint: Endpoint::Name(name.to_lowercase(), port.parse().ok()?), relay })
}

fn is_host_name(name: &str) -> bool {
    let is_dns_label = |label: &str| {
        (1..=MAX_DNS_LABEL_BYTES).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let mut labels = name.strip_suffix('.').unwrap_or(name).split('.');
    // A name that ends in a number is a mistyped IP address.
    let ends_in_number = labels.clone().next_back().is_some_and(|last| last.parse::<u64>().is_ok());
    name.len() <= MAX_NAME_BYTES && !ends_in_number && labels.all(is_dns_label)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(relay) = self.relay {
            write!(f, "{relay}@")?;
        }
        match &self.endpoint {
            Endpoint::Socket(socket) => write!(f, "{socket}"),
            Endpoint::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

/// The sockets that the host names among a node's direct addresses stand for. A lookup is itself traffic,
/// so a node that listens on loopback resolves only `localhost`.
pub(crate) async fn resolve_names(listen: IpAddr, addresses: &[Address]) -> Vec<SocketAddr> {
    let names = addresses.iter().take(MAX_ADDRESSES).filter(|address| {
        address.is_direct() && address.is_name() && (address.is_loopback() || !listen.is_loopback())
    });
    let lookups: Vec<_> = names.map(Address::resolve).collect();
    distinct(futures::future::join_all(lookups).await.into_iter().flatten())
}

pub(crate) fn tcp(address: SocketAddr) -> Multiaddr {
    Multiaddr::from(address.ip()).with(Protocol::Tcp(address.port()))
}

pub(crate) fn quic(address: SocketAddr) -> Multiaddr {
    Multiaddr::from(address.ip()).with(Protocol::Udp(address.port())).with(Protocol::QuicV1)
}

pub(crate) fn is_circuit(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::P2pCircuit)
}

/// The socket of a direct libp2p address. A circuit has none, because the socket in it is the relay's.
pub(crate) fn socket(address: &Multiaddr) -> Option<SocketAddr> {
    if is_circuit(address) {
        return None;
    }
    let mut parts = address.iter();
    let ip: IpAddr = match parts.next()? {
        Protocol::Ip4(ip) => ip.into(),
        Protocol::Ip6(ip) => ip.into(),
        _ => return None,
    };
    match parts.next()? {
        Protocol::Tcp(port) | Protocol::Udp(port) => Some(SocketAddr::new(ip.to_canonical(), port)),
        _ => None,
    }
}

/// An IPv6 link-local address cannot be dialed without an interface, which an [`Address`] does not name.
pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// Whether an IP address is routed on the Internet.
pub(crate) fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            let is_carrier_grade_nat = matches!(ip.octets(), [100, 64..128, ..]);
            !(ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_carrier_grade_nat)
        }
        IpAddr::V6(ip) => matches!(ip.segments(), [0x2000..0x4000, ..]),
    }
}

/// Whether a node that listens at `listen` may dial a socket. A node on loopback stays on loopback.
pub(crate) fn may_dial(listen: IpAddr, target: SocketAddr) -> bool {
    let ip = target.ip();
    !ip.is_unspecified() && !ip.is_multicast() && (ip.is_loopback() || !listen.is_loopback())
}

/// The first [`MAX_ADDRESSES`] different items, in their order.
pub(crate) fn distinct<T: PartialEq>(addresses: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for address in addresses {
        if kept.len() < MAX_ADDRESSES && !kept.contains(&address) {
            kept.push(address);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_as_it_was_written_and_a_wrong_one_is_refused() {
        let relayed = format!("{}@relay.example.org:7400", NodeId([7; 32]));
        for text in ["10.0.0.1:7400", "[2001:db8::1]:1", "a-b.example.org.:65535", "localhost:1", &relayed] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        let long = format!("{}org:1", "a.".repeat(126));
        for text in ["", "7400", "host", "host:65536", "::1:7400", "10.0.0.256:1", "a b:1", "x@a:1", &long] {
            assert!(text.parse::<Address>().unwrap_err().contains("is not an address"), "{text}");
        }
    }

    #[tokio::test]
    async fn a_node_on_loopback_looks_up_no_name() {
        // The system would resolve the first by itself, as a number.
        let names = ["0x7f000002:1", "localhost:2"].map(|text| text.parse().unwrap());
        let sockets = resolve_names(Ipv4Addr::LOCALHOST.into(), &names).await;
        assert_eq!(sockets, ["127.0.0.1:2", "[::1]:2"].map(|text| text.parse().unwrap()));
    }
}
