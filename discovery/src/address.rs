//! A node has one port for both TCP and QUIC, so a host and a port say all there is to know.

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
const LOOKUP_TIME: Duration = Duration::from_secs(3);
/// A lookup cannot be canceled, and holds a thread until the system gives up.
static LOOKUPS: Semaphore = Semaphore::const_new(16);

/// Where a node can be dialed: `HOST:PORT`, or `RELAY@HOST:PORT` for the relay that listens there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Address {
    place: Place,
    pub(crate) relay: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Socket(SocketAddr),
    Name(String, u16),
}

impl Address {
    /// Its port.
    pub fn port(&self) -> u16 {
        match self.place {
            Place::Socket(socket) => socket.port(),
            Place::Name(_, port) => port,
        }
    }

    /// Whether it is the node's own, and not a relay's.
    pub fn is_direct(&self) -> bool {
        self.relay.is_none()
    }

    /// The node's own socket, unless that takes a lookup.
    pub(crate) fn socket(&self) -> Option<SocketAddr> {
        match self.place {
            Place::Socket(socket) if self.is_direct() => Some(socket),
            _ => None,
        }
    }

    pub(crate) fn with_relay(&self, relay: Option<NodeId>) -> Self {
        Self { place: self.place.clone(), relay }
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match &self.place {
            Place::Socket(socket) => socket.ip().is_loopback(),
            Place::Name(name, _) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        }
    }

    /// The sockets of its host, by the system's resolver. There are none if the lookup fails.
    pub async fn resolve(&self) -> Vec<SocketAddr> {
        let (name, port) = match self.place.clone() {
            Place::Socket(socket) => return vec![socket],
            Place::Name(_, port) if self.is_loopback() => {
                return vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
            }
            Place::Name(name, port) => (name, port),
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
        Self { place: Place::Socket(SocketAddr::new(socket.ip().to_canonical(), socket.port())), relay: None }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let parse = || {
            let (relay, place) = match text.split_once('@') {
                Some((relay, place)) => (Some(relay.parse().ok()?), place),
                None => (None, text),
            };
            if let Ok(socket) = place.parse::<SocketAddr>() {
                return Some(Self::from(socket).with_relay(relay));
            }
            let (name, port) = place.split_once(':').filter(|(name, _)| name.len() <= MAX_NAME_BYTES)?;
            let mut labels = name.strip_suffix('.').unwrap_or(name).split('.');
            // A number at the end makes it a mistyped IP address.
            let is_name = labels.clone().all(is_label) && labels.next_back()?.parse::<u64>().is_err();
            is_name.then_some(Self { place: Place::Name(name.to_lowercase(), port.parse().ok()?), relay })
        };
        parse().ok_or_else(|| {
            let examples = "192.0.2.1:7400, [2001:db8::1]:7400 or host.example.org:7400";
            format!("`{:.300}` is not an address; write it like {examples}", text.escape_debug().to_string())
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(relay) = self.relay {
            write!(f, "{relay}@")?;
        }
        match &self.place {
            Place::Socket(socket) => write!(f, "{socket}"),
            Place::Name(name, port) => write!(f, "{name}:{port}"),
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

/// The sockets that the names among a node's own addresses stand for. A lookup is itself traffic,
/// so a node that listens on loopback knows only `localhost`.
pub(crate) async fn resolve_names(listen: IpAddr, addresses: &[Address]) -> Vec<SocketAddr> {
    let names = addresses.iter().take(MAX_ADDRESSES).filter(|address| {
        address.is_direct() && address.socket().is_none() && (address.is_loopback() || !listen.is_loopback())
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

/// There is none for a circuit, whose socket is the relay's.
pub(crate) fn socket(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter();
    let ip: IpAddr = match parts.next().filter(|_| !is_circuit(address))? {
        Protocol::Ip4(ip) => ip.into(),
        Protocol::Ip6(ip) => ip.into(),
        _ => return None,
    };
    match parts.next()? {
        Protocol::Tcp(port) | Protocol::Udp(port) => Some(SocketAddr::new(ip.to_canonical(), port)),
        _ => None,
    }
}

/// It means nothing without an interface, which an address does not name.
pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// Whether it is routed on the Internet.
pub(crate) fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            let is_carriers = matches!(ip.octets(), [100, 64..128, ..]);
            !(ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_carriers)
        }
        IpAddr::V6(ip) => matches!(ip.segments(), [0x2000..0x4000, ..]),
    }
}

/// A node that listens on loopback sends nothing beyond loopback.
pub(crate) fn may_dial(listen: IpAddr, target: SocketAddr) -> bool {
    let ip = target.ip();
    !ip.is_unspecified() && !ip.is_multicast() && (ip.is_loopback() || !listen.is_loopback())
}

/// Drops repeats, and all past the limit.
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
