//! A relay's guards, against swarms on loopback that skip the greeting.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use troc_model::{NodeId, SiteId};

use super::{Command, Dialer};
use crate::book::{Book, Contact, Member};
use crate::swarm::{self, Driver};
use crate::{Key, key};

struct Node {
    id: NodeId,
    address: SocketAddr,
    book: Arc<Mutex<Book>>,
    commands: mpsc::Sender<swarm::Command>,
}

impl Node {
    fn start() -> Self {
        let (key, book) = (Key::generate(), Arc::new(Mutex::new(Book::default())));
        // It is set up as for any interface, which turns relaying on, but it listens on loopback.
        let mut swarm = swarm::build(&key, book.clone(), Ipv4Addr::UNSPECIFIED.into()).unwrap();
        let address = swarm::listen(&mut swarm, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let (commands, queue) = mpsc::channel(1);
        tokio::spawn(Driver::new(swarm, book.clone(), mpsc::channel(1).0).run(queue));
        Self { id: key.node_id(), address, book, commands }
    }

    async fn connected_to(other: &Self) -> Self {
        let node = Self::start();
        node.book.lock().hint(Contact { id: other.id, addresses: vec![other.address.into()] });
        let dialer = Dialer { book: &node.book, commands: &node.commands, listen: node.address.ip() };
        dialer.directly(other.id).await.unwrap();
        node
    }

    fn admit(&self, &Self { id, address, .. }: &Self) {
        let (name, site_name, grids) = Default::default();
        let member = Member {
            id,
            name,
            site: SiteId([0; 32]),
            site_name,
            grids,
            slots: 0,
            rental: None,
            address,
            is_stranger: false,
        };
        self.book.lock().page(id).member = Some(member);
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        assert!(self.commands.send(swarm::Command::Nat(command(reply))).await.is_ok());
        answer.await.ok()
    }

    async fn reserves_at(&self, relay: &Self) -> bool {
        self.ask(|reply| Command::Reserve { relay: relay.id, reply, open: oneshot::channel().0 })
            .await
            .is_some()
    }

    async fn reaches(&self, other: &Self, relay: &Self) -> bool {
        let peer = key::peer_id(other.id).unwrap();
        self.ask(|reply| Command::Circuit { relay: relay.id, peer, reply }).await == Some(Ok(()))
    }

    async fn is_dialed_by(&self, witness: &Self) -> bool {
        let (witness, port) = (key::peer_id(witness.id).unwrap(), self.address.port());
        self.ask(|reply| Command::Probe { witness, port, reply }).await.unwrap()
    }
}

#[tokio::test]
async fn only_a_member_gets_a_reservation_or_a_circuit() {
    let relay = Node::start();
    let (hidden, caller) = (Node::connected_to(&relay).await, Node::connected_to(&relay).await);
    assert!(!hidden.reserves_at(&relay).await);
    relay.admit(&hidden);
    assert!(hidden.reserves_at(&relay).await);
    assert!(!caller.reaches(&hidden, &relay).await);
    relay.admit(&caller);
    assert!(caller.reaches(&hidden, &relay).await);
}

#[tokio::test]
async fn only_a_member_is_dialed_back() {
    let witness = Node::start();
    let node = Node::connected_to(&witness).await;
    assert!(!node.is_dialed_by(&witness).await);
    witness.admit(&node);
    assert!(node.is_dialed_by(&witness).await);
}
