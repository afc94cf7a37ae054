//! What a running node makes of greetings and requests that its own version does not write.

use tokio::sync::mpsc;
use troc_model::internal::frames::{Kind, Writer};
use troc_model::internal::{Build, Version};

use super::*;
use crate::internal::{Discovery, Inbox, Incoming};
use crate::{Credentials, Key, Role, Settings, nat, wire};

const DEADLINE: Duration = Duration::from_secs(60);
const LATER: Build = Build { version: Version { major: 7, minor: 0, patch: 0 }, ..Build::CURRENT };
const UNKNOWN_KIND: Kind = Kind::new(900);

/// Two nodes of one site on loopback. The tests write the dialer's messages by hand.
struct Pair {
    acceptor: Discovery,
    acceptors_messages: mpsc::Receiver<Incoming>,
    dialer: Discovery,
}

async fn start(credentials: Credentials, messages: mpsc::Sender<Incoming>) -> Discovery {
    let settings = Settings {
        credentials,
        name: "node".into(),
        slots: 1,
        listen: "127.0.0.1:0".parse().unwrap(),
        network: Default::default(),
        contacts: Vec::new(),
    };
    Discovery::start(settings, Build::CURRENT, Inbox::for_messages(messages)).await.unwrap()
}

impl Pair {
    async fn start() -> Self {
        let (messages, acceptors_messages) = mpsc::channel(1);
        let founder = Credentials::alone(Key::generate()).create_grid("lab", None).unwrap();
        let acceptor = start(founder, messages).await;
        let token = acceptor.invite(Role::Machine, None, DEADLINE).unwrap();
        let newcomer = Credentials::alone(Key::generate());
        let loopback = acceptor.listen_address().ip();
        let (credentials, contacts) = crate::join(&newcomer, &token, loopback, None, "guest").await.unwrap();
        let dialer = start(credentials, mpsc::channel(1).0).await;
        dialer.enter(&[], contacts).await.unwrap();
        Self { acceptor, acceptors_messages, dialer }
    }

    async fn open(&self, protocol: libp2p::StreamProtocol) -> Stream {
        let peer = nat::connect(&self.dialer.context, self.acceptor.context.local.id).await.unwrap();
        self.dialer.context.swarm.open_stream(peer, protocol).await.unwrap()
    }

    /// Opens a channel as a later version would, with one more frame in the greeting.
    async fn greet_with(&self, extra_frame: Vec<u8>) -> Stream {
        let acceptor = self.acceptor.context.local.id;
        let mut stream = self.open(wire::CHANNEL_2).await;
        let disclosure = exchange_tags(&self.dialer.context, acceptor, &mut stream).await.unwrap();
        let greeting = Greeting { build: LATER, ..own_greeting(&self.dialer.context, acceptor, disclosure) };
        let bytes = [extra_frame, greeting.encode(ChannelVersion::Two)].concat();
        streams::send_bytes(&mut stream, &bytes).await.unwrap();
        stream
    }

    async fn next_message(&mut self) -> Incoming {
        tokio::time::timeout(DEADLINE, self.acceptors_messages.recv()).await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn an_unknown_optional_frame_is_skipped_and_each_channel_keeps_its_own_build() {
    let mut pair = Pair::start().await;
    let acceptor = pair.acceptor.context.local.id;
    pair.dialer.send(acceptor, |_| Some(b"before".into()));
    assert_eq!(pair.next_message().await.build, Build::CURRENT);

    let mut stream = pair.greet_with(Writer::default().optional(UNKNOWN_KIND, &"new").finish()).await;
    assert_eq!(receive_greeting(&mut stream, ChannelVersion::Two).await.unwrap().build, Build::CURRENT);
    streams::send_bytes(&mut stream, b"from the later version").await.unwrap();
    let message = pair.next_message().await;
    assert_eq!(message.bytes, b"from the later version");
    assert_eq!(message.build, LATER);
    assert_eq!(pair.acceptor.build_of(message.sender.id), Some(LATER));

    pair.dialer.send(acceptor, |_| Some(b"after".into()));
    assert_eq!(pair.next_message().await.build, Build::CURRENT);
    assert_eq!(pair.acceptor.undecodable_messages(), 0);
}

#[tokio::test]
async fn a_greeting_with_an_unknown_required_frame_is_refused_and_counted() {
    let pair = Pair::start().await;
    let mut stream = pair.greet_with(Writer::default().required(UNKNOWN_KIND, &"new").finish()).await;
    assert!(matches!(streams::receive_bytes(&mut stream).await, Err(ReceiveError::Io(_))));
    assert_eq!(pair.acceptor.undecodable_messages(), 1);
}

#[tokio::test]
async fn a_node_with_another_key_is_not_taken_for_a_twin() {
    let pair = Pair::start().await;
    let dialer = &pair.dialer.context.local;
    let signature = dialer.credentials().node_key.sign(&wire::TwinRequest::statement(dialer.id));
    let introduction = wire::TwinIntroduction { incarnation: 1, name: "other".into(), port: 7400 };
    let request = wire::TwinRequest { introduction, signature: troc_model::Text(signature) };
    let mut stream = pair.open(wire::TWIN).await;
    streams::send(&mut stream, &request).await.unwrap();
    assert!(streams::receive_bytes(&mut stream).await.is_err());
    assert_eq!(pair.acceptor.twins(), []);
}

#[tokio::test]
async fn a_request_that_does_not_decode_is_counted_whatever_its_protocol() {
    let pair = Pair::start().await;
    for (earlier, protocol) in (0..).zip([wire::CHANNEL_1, wire::CHANNEL_2, wire::JOIN, wire::NAT]) {
        let mut stream = pair.open(protocol).await;
        streams::send_bytes(&mut stream, &[0xff; 3]).await.unwrap();
        // The acceptor sends at most its tags, and then drops the stream.
        while streams::receive_bytes(&mut stream).await.is_ok() {}
        assert_eq!(pair.acceptor.undecodable_messages(), earlier + 1);
    }
}
