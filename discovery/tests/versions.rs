//! Nodes of different versions in one grid, as real swarms on loopback.
#![cfg(test)]

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use troc_discovery::internal::{self, Incoming};
use troc_discovery::{Contact, Credentials, Discovery, Inbox, Key, Member, Role, Settings, join};
use troc_model::NodeId;
use troc_model::internal::Build;

const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const DEADLINE: Duration = Duration::from_secs(60);
const REPEAT_INTERVAL: Duration = Duration::from_millis(100);

/// A program that was written against the first release.
struct OldNode {
    discovery: Discovery,
    messages: mpsc::Receiver<(Member, Vec<u8>)>,
}

struct NewNode {
    discovery: internal::Discovery,
    messages: mpsc::Receiver<Incoming>,
}

impl OldNode {
    async fn start(settings: Settings) -> Self {
        let (sender, messages) = mpsc::channel(16);
        let (streams, _) = mpsc::channel(1);
        let inbox =
            Inbox { messages: sender, site_streams: streams.clone(), log_streams: streams.clone(), streams };
        let discovery = Discovery::start(settings, inbox).await.unwrap();
        discovery.attached().await;
        Self { discovery, messages }
    }

    async fn next_message(&mut self) -> Vec<u8> {
        let (_, bytes) = timeout(DEADLINE, self.messages.recv()).await.unwrap().unwrap();
        bytes
    }
}

impl NewNode {
    async fn start(settings: Settings) -> Self {
        let (sender, messages) = mpsc::channel(16);
        let inbox = internal::Inbox::for_messages(sender);
        let discovery = internal::Discovery::start(settings, Build::CURRENT, inbox).await.unwrap();
        discovery.attached().await;
        Self { discovery, messages }
    }

    async fn next_message(&mut self) -> Incoming {
        timeout(DEADLINE, self.messages.recv()).await.unwrap().unwrap()
    }

    /// Sends a node the version that the message is encoded for.
    fn send_version_of(&self, node: NodeId) {
        self.discovery.send(node, |build| Some(version(build)));
    }

    /// Repeats that message until `arrival` is ready, because a channel to a stopped process loses messages.
    async fn send_version_until<T>(&self, node: NodeId, arrival: impl Future<Output = T>) -> T {
        let mut arrival = std::pin::pin!(arrival);
        loop {
            self.send_version_of(node);
            if let Ok(message) = timeout(REPEAT_INTERVAL, &mut arrival).await {
                return message;
            }
        }
    }
}

fn version(build: Build) -> Vec<u8> {
    build.version.to_string().into_bytes()
}

fn id(discovery: &Discovery) -> NodeId {
    discovery.credentials().node_key().node_id()
}

fn settings(credentials: Credentials, contacts: Vec<Contact>) -> Settings {
    Settings {
        credentials,
        name: "node".into(),
        slots: 1,
        listen: LOOPBACK,
        network: Default::default(),
        contacts,
    }
}

fn founder() -> Settings {
    settings(Credentials::alone(Key::generate()).create_grid("lab", None).unwrap(), Vec::new())
}

/// The settings of a new machine that knows only its inviter.
async fn invited_by(inviter: &Discovery) -> Settings {
    let token = inviter.invite(Role::Machine, None, DEADLINE).unwrap();
    let own = Credentials::alone(Key::generate());
    let (credentials, mut contacts) = join(&own, &token, LOOPBACK.ip(), None, "guest").await.unwrap();
    contacts.retain(|contact| contact.id == id(inviter));
    settings(credentials, contacts)
}

/// Stops a node, and gives the settings with which it starts again.
async fn stop(discovery: &Discovery) -> Settings {
    discovery.stop().await;
    settings((*discovery.credentials()).clone(), discovery.contacts())
}

async fn assert_talk_as_first_release(old: &mut OldNode, new: &mut NewNode) {
    new.send_version_of(id(&old.discovery));
    assert_eq!(old.next_message().await, b"0.1.0");
    old.discovery.send(id(&new.discovery), b"from the old node".into());
    let message = new.next_message().await;
    assert_eq!(message.bytes, b"from the old node");
    assert_eq!(message.build, Build::FIRST);
    assert_eq!(new.discovery.build_of(message.sender.id), Some(Build::FIRST));
    assert_eq!(new.discovery.undecodable_messages(), 0);
}

#[tokio::test]
async fn a_new_node_that_dials_an_old_one_falls_back_to_the_first_channel() {
    let mut old = OldNode::start(founder()).await;
    let mut new = NewNode::start(invited_by(&old.discovery).await).await;
    assert_talk_as_first_release(&mut old, &mut new).await;
}

#[tokio::test]
async fn a_new_node_accepts_the_channel_of_an_old_one() {
    let mut new = NewNode::start(founder()).await;
    let mut old = OldNode::start(invited_by(&new.discovery).await).await;
    assert_talk_as_first_release(&mut old, &mut new).await;
}

#[tokio::test]
async fn messages_are_encoded_for_the_receivers_build_in_order_and_may_be_left_out() {
    let first = NewNode::start(founder()).await;
    let mut second = NewNode::start(invited_by(&first.discovery).await).await;
    for number in 0..200 {
        let encode = move |build: Build| (number % 2 == 0).then(|| [version(build), vec![number]].concat());
        first.discovery.send(id(&second.discovery), encode);
    }
    for number in (0..200).step_by(2) {
        let message = second.next_message().await;
        assert_eq!(message.bytes, [version(Build::CURRENT), vec![number]].concat());
        assert_eq!(message.build, Build::CURRENT);
    }
}

#[tokio::test]
async fn the_build_of_each_member_that_a_census_finds_is_known() {
    let inviter = OldNode::start(founder()).await;
    let old = OldNode::start(invited_by(&inviter.discovery).await).await;
    let new = NewNode::start(invited_by(&inviter.discovery).await).await;
    let asker = NewNode::start(invited_by(&inviter.discovery).await).await.discovery;
    let mut builds = BTreeMap::new();
    let note_build = |member: Member| {
        builds.insert(member.id, asker.build_of(member.id));
    };
    asker.census(note_build).await;
    let expected = [
        (id(&inviter.discovery), Some(Build::FIRST)),
        (id(&old.discovery), Some(Build::FIRST)),
        (id(&new.discovery), Some(Build::CURRENT)),
    ];
    assert_eq!(builds, expected.into());
    assert_eq!(asker.build_of(Key::generate().node_id()), None);
}

/// If `peer_dials` is false, the peer restarts on its old port and without its contacts, so the other
/// node must dial it.
async fn upgrade_and_downgrade_peer(peer_dials: bool) {
    let steady = NewNode::start(founder()).await;
    let mut old = OldNode::start(invited_by(&steady.discovery).await).await;
    let peer = id(&old.discovery);
    let listen = old.discovery.listen_address();
    let restart = |mut settings: Settings| {
        if peer_dials {
            return settings;
        }
        settings.contacts.clear();
        Settings { listen, ..settings }
    };
    assert_eq!(steady.send_version_until(peer, old.next_message()).await, version(Build::FIRST));

    let settings = restart(stop(&old.discovery).await);
    until_port_is_free(settings.listen).await;
    let mut upgraded = NewNode::start(settings).await;
    let message = steady.send_version_until(peer, upgraded.next_message()).await;
    assert_eq!(message.bytes, version(Build::CURRENT));
    assert_eq!(message.build, Build::CURRENT);
    assert_eq!(steady.discovery.build_of(peer), Some(Build::CURRENT));

    let settings = restart(stop(&upgraded.discovery).await);
    until_port_is_free(settings.listen).await;
    let mut downgraded = OldNode::start(settings).await;
    assert_eq!(steady.send_version_until(peer, downgraded.next_message()).await, version(Build::FIRST));
    assert_eq!(steady.discovery.build_of(peer), Some(Build::FIRST));
}

/// QUIC closes its socket in a task of its own, shortly after the swarm has stopped.
async fn until_port_is_free(socket: SocketAddr) {
    let wait = async {
        while std::net::UdpSocket::bind(socket).is_err() {
            tokio::time::sleep(REPEAT_INTERVAL).await;
        }
    };
    timeout(DEADLINE, wait).await.unwrap();
}

#[tokio::test]
async fn a_peer_that_restarts_as_another_version_and_dials_gets_that_versions_messages() {
    upgrade_and_downgrade_peer(true).await;
}

#[tokio::test]
async fn a_peer_that_restarts_as_another_version_and_is_dialed_gets_that_versions_messages() {
    upgrade_and_downgrade_peer(false).await;
}

#[tokio::test]
async fn a_panic_in_a_channel_ends_only_that_channel() {
    let first = NewNode::start(founder()).await;
    let mut second = NewNode::start(invited_by(&first.discovery).await).await;
    let peer = id(&second.discovery);
    let (about_to_panic, has_panicked) = oneshot::channel();
    first.discovery.send(peer, move |_| {
        about_to_panic.send(()).unwrap();
        panic!("a fault in an encoder")
    });
    has_panicked.await.unwrap();
    assert_eq!(first.send_version_until(peer, second.next_message()).await.bytes, version(Build::CURRENT));
    assert!(first.discovery.failure().now_or_never().is_none());
    first.discovery.stop().await;
    assert!(tokio::spawn(async move { first.discovery.failure().await }).await.unwrap().is_none());
}
