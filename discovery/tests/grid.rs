//! Real swarms on loopback.
#![cfg(test)]

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures::StreamExt;
use libp2p::kad;
use libp2p::swarm::SwarmEvent;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use troc_discovery::{Contact, Credentials, Discovery, Inbox, Key, Member, Role, Settings, Stream, join};
use troc_model::{Digest, NodeId};

const LOOPBACK: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const MINUTE: Duration = Duration::from_secs(60);

struct Node {
    discovery: Discovery,
    messages: mpsc::Receiver<(Member, Vec<u8>)>,
    streams: mpsc::Receiver<(Member, Stream)>,
}

impl Node {
    async fn start(credentials: Credentials, contacts: Vec<Contact>) -> Self {
        let (sender, messages) = mpsc::channel(16);
        let (acceptor, streams) = mpsc::channel(16);
        let settings = Settings {
            credentials,
            name: "node".into(),
            slots: 1,
            listen: LOOPBACK,
            network: Default::default(),
            contacts,
        };
        let inbox = Inbox {
            messages: sender,
            streams: acceptor,
            site_streams: mpsc::channel(1).0,
            log_streams: mpsc::channel(1).0,
        };
        let discovery = Discovery::start(settings, inbox).await.unwrap();
        discovery.attached().await;
        Self { discovery, messages, streams }
    }

    async fn founder(contacts: Vec<Contact>) -> Self {
        Self::start(Credentials::alone(Key::generate()).create_grid("lab", None).unwrap(), contacts).await
    }

    async fn invite(&self, role: Role) -> Self {
        self.invite_to(role, None).await
    }

    async fn invite_to(&self, role: Role, grid: Option<&str>) -> Self {
        let token = self.discovery.invite(role, grid, MINUTE).unwrap();
        let own = Credentials::alone(Key::generate());
        let (credentials, contacts) = join(&own, &token, LOOPBACK.ip(), None, "guest").await.unwrap();
        Self::start(credentials, contacts).await
    }

    fn id(&self) -> NodeId {
        self.discovery.credentials().node_key().node_id()
    }

    fn contact(&self) -> Contact {
        Contact { id: self.id(), addresses: self.discovery.addresses() }
    }

    async fn peers(&self) -> BTreeSet<NodeId> {
        let mut peers = Vec::new();
        self.discovery.census(|member| peers.push(member.id)).await;
        peers.into_iter().collect()
    }
}

#[tokio::test]
async fn members_find_and_reach_each_other_without_the_founder() {
    let first = Node::founder(Vec::new()).await;
    let second = first.invite(Role::Machine).await;
    let mut third = second.invite(Role::Site { may_invite: false }).await;
    let fourth = third.invite(Role::Machine).await;
    assert!(fourth.discovery.invite(Role::Site { may_invite: false }, None, MINUTE).is_err());
    first.discovery.stop().await;

    assert_eq!(second.peers().await, [third.id(), fourth.id()].into());
    for number in 0..100 {
        second.discovery.send(third.id(), vec![number]);
    }
    for number in 0..100 {
        let (sender, message) = third.messages.recv().await.unwrap();
        assert_eq!((sender.id, sender.site_name.as_str(), message), (second.id(), "lab", vec![number]));
    }
    fourth.discovery.provide(Digest::of(b"key")).await;
    assert_eq!(second.discovery.providers(Digest::of(b"key")).await.recv().await, Some(fourth.id()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_streams_all_open_and_carry_their_bytes() {
    let mut server = Node::founder(Vec::new()).await;
    let client = server.invite(Role::Machine).await;
    let id = server.id();
    tokio::spawn(async move {
        while let Some((_, stream)) = server.streams.recv().await {
            let (mut reader, mut writer) = tokio::io::split(stream);
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
        }
    });
    let echo = async |number: u8| {
        let (_, mut stream) = client.discovery.open(id).await.unwrap();
        let mut bytes = [number; 1000];
        stream.write_all(&bytes).await.unwrap();
        stream.flush().await.unwrap();
        bytes.fill(!number);
        stream.read_exact(&mut bytes).await.unwrap();
        assert_eq!(bytes, [number; 1000]);
    };
    futures::future::join_all((0..200).map(echo)).await;
}

#[tokio::test]
async fn a_node_that_restarts_on_another_port_is_reached_again() {
    let first = Node::founder(Vec::new()).await;
    let second = first.invite(Role::Machine).await;
    assert_eq!(first.peers().await, [second.id()].into());
    second.discovery.stop().await;
    assert_eq!(first.peers().await, BTreeSet::new());
    let mut second =
        Node::start((*second.discovery.credentials()).clone(), second.discovery.contacts()).await;
    assert_eq!(first.peers().await, [second.id()].into());
    first.discovery.send(second.id(), b"again".into());
    assert_eq!(tokio::time::timeout(MINUTE, second.messages.recv()).await.unwrap().unwrap().1, b"again");
}

#[tokio::test]
async fn a_node_of_another_grid_gets_no_peers_channel_or_stream() {
    let mut member = Node::founder(Vec::new()).await;
    let _other = member.invite(Role::Machine).await;
    let outsider = Node::founder(vec![member.contact()]).await;
    outsider.discovery.send(member.id(), b"let me in".into());
    assert!(outsider.discovery.open(member.id()).await.is_err());
    assert_eq!(outsider.peers().await, BTreeSet::new());
    assert!(member.messages.try_recv().is_err());
}

#[tokio::test]
async fn kademlia_tells_an_outsider_nothing_over_either_transport() {
    let member = Node::founder(Vec::new()).await;
    let _other = member.invite(Role::Machine).await;
    let port = member.discovery.listen_address().port();
    let key = libp2p::identity::ed25519::PublicKey::try_from_bytes(&member.id().0).unwrap();
    let peer = libp2p::identity::PublicKey::from(key).to_peer_id();
    for address in [format!("/ip4/127.0.0.1/tcp/{port}"), format!("/ip4/127.0.0.1/udp/{port}/quic-v1")] {
        let mut config = kad::Config::new(libp2p::StreamProtocol::new("/troc/kad/1"));
        config.set_substreams_timeout(Duration::from_millis(500));
        let mut swarm = libp2p::SwarmBuilder::with_new_identity()
            .with_tokio()
            .with_tcp(Default::default(), libp2p::noise::Config::new, libp2p::yamux::Config::default)
            .unwrap()
            .with_quic()
            .with_behaviour(|key| {
                let id = key.public().to_peer_id();
                kad::Behaviour::with_config(id, kad::store::MemoryStore::new(id), config)
            })
            .unwrap()
            .build();
        swarm.behaviour_mut().add_address(&peer, address.parse().unwrap());
        let query = swarm.behaviour_mut().get_closest_peers(peer);
        let mut connected = false;
        let stats = loop {
            match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { .. } => connected = true,
                SwarmEvent::Behaviour(kad::Event::OutboundQueryProgressed { id, stats, .. })
                    if id == query =>
                {
                    break stats;
                }
                _ => {}
            }
        };
        assert!(connected, "{address}");
        assert_eq!((stats.num_requests(), stats.num_successes()), (1, 0), "{address}");
    }
}

#[tokio::test]
async fn neither_the_census_nor_kademlia_names_a_node_of_another_grid() {
    let own = Credentials::alone(Key::generate()).create_grid("one", None).unwrap();
    let bridge = Node::start(own.create_grid("two", None).unwrap(), Vec::new()).await;
    let site = Role::Site { may_invite: false };
    let first = bridge.invite_to(site, Some("one")).await;
    let second = bridge.invite_to(site, Some("one")).await;
    let other = bridge.invite_to(site, Some("two")).await;
    assert_eq!(bridge.peers().await, [first.id(), second.id(), other.id()].into());
    assert_eq!(other.peers().await, [bridge.id()].into());

    let key = Digest::of(b"key");
    first.discovery.provide(key).await;
    assert_eq!(bridge.discovery.providers(key).await.recv().await, Some(first.id()));
    assert_eq!(second.discovery.providers(key).await.recv().await, Some(first.id()));
    assert_eq!(other.discovery.providers(key).await.recv().await, None);
    let error = other.discovery.open(first.id()).await.err().unwrap().to_string();
    assert!(error.contains("none of its addresses"), "{error}");
}

#[tokio::test]
async fn an_expired_token_is_refused() {
    let member = Node::founder(Vec::new()).await;
    let token = member.discovery.invite(Role::Machine, None, Duration::ZERO).unwrap();
    let error =
        join(&Credentials::alone(Key::generate()), &token, LOOPBACK.ip(), None, "late").await.err().unwrap();
    assert!(error.to_string().contains("expired"), "{error}");
}

/// The steps run in a spawned task, so this also holds their futures to being `Send`.
#[tokio::test]
async fn a_site_finds_its_own_and_other_masters_until_it_bans_one() {
    let steps = async {
        let master = Node::founder(Vec::new()).await;
        let mate = master.invite(Role::Machine).await;
        let other = master.invite(Role::Site { may_invite: false }).await;
        master.discovery.announce(true).await;
        other.discovery.announce(true).await;
        mate.discovery.settled().await;
        mate.discovery.enter(&[], vec![other.contact()]).await.unwrap();

        let mut found = Vec::new();
        mate.discovery.find_mates(|member| found.push(member.id)).await;
        mate.discovery.find_masters(|member| found.push(member.id)).await;
        assert_eq!(found, [master.id(), other.id()]);
        assert_eq!(mate.peers().await, [master.id(), other.id()].into());
        assert!(mate.discovery.open_in_site(other.id()).await.is_err());

        mate.discovery.ban(Digest(other.id().0), "other".into(), true).await.unwrap();
        assert!(mate.discovery.changed().await);
        assert_eq!(mate.discovery.take_expelled(), [other.id()].into());
        assert!(mate.discovery.open(other.id()).await.is_err());
        assert!(mate.discovery.open_for_logs(other.id()).await.is_err());
    };
    tokio::spawn(steps).await.unwrap();
}
