//! Whom a relay and a witness serve, tested with swarms on loopback that skip the greeting.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::sync::{mpsc, oneshot};
use troc_model::internal::Build;
use troc_model::{NodeId, SiteId};

use super::{Command, Driver, NatCommand, SwarmHandle};
use crate::certificates::InvitationPath;
use crate::nat::Dialer;
use crate::peers::{Membership, SharedPeerTable};
use crate::standing::Ancestry;
use crate::{Contact, Key, Member, key};

struct Node {
    id: NodeId,
    address: SocketAddr,
    peers: SharedPeerTable,
    swarm: SwarmHandle,
}

impl Node {
    fn start() -> Self {
        Self::with_key(&Key::generate())
    }

    fn with_key(key: &Key) -> Self {
        let peers = SharedPeerTable::default();
        // The swarm is set up as for any interface, which turns relaying on, but it listens on loopback.
        let mut swarm = super::build(key, &peers, Ipv4Addr::UNSPECIFIED.into()).unwrap();
        let address = super::listen(&mut swarm, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let (driver, swarm) = Driver::new(swarm, peers.clone(), mpsc::channel(1).0);
        tokio::spawn(driver.run());
        Self { id: key.node_id(), address, peers, swarm }
    }

    async fn connected_to(other: &Self) -> Self {
        Self::start().connect_to(other).await
    }

    async fn connect_to(self, other: &Self) -> Self {
        self.peers.lock().add_addresses(Contact { id: other.id, addresses: vec![other.address.into()] });
        let dialer = Dialer { peers: &self.peers, swarm: &self.swarm, listen: self.address.ip() };
        dialer.dial_directly(other.id).await.unwrap();
        self
    }

    fn admit(&self, other: &Self) {
        let site = SiteId([0; 32]);
        let member = Member {
            id: other.id,
            name: String::new(),
            site,
            site_name: String::new(),
            grids: Vec::new(),
            slots: 0,
            rental: None,
            address: other.address,
            is_stranger: false,
        };
        let ancestry = Ancestry {
            path: InvitationPath { site, nodes: vec![other.id] },
            rental: None,
            grids: Vec::new(),
        };
        self.peers.lock().entry(other.id).membership =
            Some(Membership { member, ancestry, build: Build::CURRENT });
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> NatCommand) -> Option<T> {
        self.swarm.ask(|reply| Command::Nat(command(reply))).await
    }

    async fn reserves_at(&self, relay: &Self) -> bool {
        let (while_held, _) = oneshot::channel();
        self.ask(|accepted| NatCommand::Reserve { relay: relay.id, accepted, while_held }).await.is_some()
    }

    async fn reaches(&self, other: &Self, relay: &Self) -> bool {
        let peer = key::peer_id(other.id).unwrap();
        self.ask(|reply| NatCommand::DialThroughRelay { relay: relay.id, peer, reply }).await == Some(Ok(()))
    }

    async fn is_dialed_by(&self, witness: &Self) -> bool {
        let witness = key::peer_id(witness.id).unwrap();
        self.ask(|reply| NatCommand::Probe { witness, port: self.address.port(), reply }).await.unwrap()
    }
}

#[tokio::test]
async fn only_a_member_gets_a_reservation_or_a_circuit() {
    let relay = Node::start();
    let hidden = Node::connected_to(&relay).await;
    let caller = Node::connected_to(&relay).await;
    assert!(!hidden.reserves_at(&relay).await);
    relay.admit(&hidden);
    assert!(hidden.reserves_at(&relay).await);
    assert!(!caller.reaches(&hidden, &relay).await);
    relay.admit(&caller);
    assert!(caller.reaches(&hidden, &relay).await);
}

#[tokio::test]
async fn a_node_that_has_moved_often_still_gets_a_reservation_and_its_circuits() {
    let relay = Node::start();
    let key = Key::generate();
    // The relay cannot tell these from one node whose earlier connections have died unnoticed.
    let mut at_each_address = Vec::new();
    for _ in 0..6 {
        let hidden = Node::with_key(&key).connect_to(&relay).await;
        relay.admit(&hidden);
        assert!(hidden.reserves_at(&relay).await);
        at_each_address.push(hidden);
    }
    let latest = at_each_address.last().unwrap();
    let one_is_left = async {
        while relay.peers.lock().entry(latest.id).connectivity.connections.len() > 1 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), one_is_left).await.unwrap();
    let caller = Node::connected_to(&relay).await;
    relay.admit(&caller);
    assert!(caller.reaches(latest, &relay).await);
    assert!(at_each_address[..5].iter().all(|earlier| earlier.peers.lock().get(caller.id).is_none()));
}

#[tokio::test]
async fn only_a_member_is_dialed_back() {
    let witness = Node::start();
    let node = Node::connected_to(&witness).await;
    assert!(!node.is_dialed_by(&witness).await);
    witness.admit(&node);
    assert!(node.is_dialed_by(&witness).await);
}
