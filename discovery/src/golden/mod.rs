//! The bytes that a released version sends, signs, hashes and stores. They must never change.

mod records;
mod samples;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troc_hostile::golden::Golden;
use troc_model::internal::{Build, Capabilities, Capability, Version};
use troc_model::{Digest, Text, codec};

use self::samples::{ROLES, addresses, contacts, founder, guest, node, rented, token};
use crate::bans::Bans;
use crate::wire::{
    self, AddressReport, Admission, ChannelVersion, Distance, Greeting, Hello, InvitationVerdict, JoinAnswer,
    JoinRequest, NatRequest, Neighbour, PlainConnection, Sighting, SiteMembership, Tags, TwinIntroduction,
    TwinRequest,
};
use crate::{Address, Contact, Credentials, Token, certificates, key, masters, streams};

/// Checks a value's JSON as a node writes it, and gives what reading that JSON yields.
fn check_json<T: Serialize + DeserializeOwned>(golden: &mut Golden, name: &str, value: &T) -> T {
    let bytes = serde_json::to_vec_pretty(value).unwrap();
    golden.check_bytes(name, &bytes);
    let read: T = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(codec::encode(&read), codec::encode(value), "{name} is read as another value");
    read
}

/// An address report with every optional field.
fn full_report(hidden_from: Distance) -> AddressReport {
    AddressReport {
        listen: "0.0.0.0:7400".parse().unwrap(),
        addresses: addresses(),
        is_advertised: true,
        hidden_from: Some(hidden_from),
        offers_relay: false,
        connection: Some(PlainConnection {
            remote: "198.51.100.7:50000".parse().unwrap(),
            is_outbound_tcp: true,
        }),
    }
}

fn bare_report() -> AddressReport {
    AddressReport {
        listen: "[::1]:7400".parse().unwrap(),
        addresses: Vec::new(),
        is_advertised: false,
        hidden_from: None,
        offers_relay: true,
        connection: None,
    }
}

fn neighbours() -> Vec<Neighbour> {
    contacts().into_iter().map(|Contact { id, addresses }| Neighbour { id, addresses }).collect()
}

fn sightings() -> Vec<Sighting> {
    vec![Sighting {
        incarnation: 0x0123_4567_89ab_cdef,
        name: "bench-3".into(),
        sockets: vec!["192.0.2.1:7400".parse().unwrap()],
        age: Duration::new(40, 500),
        has_twin: true,
    }]
}

fn hello(own: Credentials, address_report: AddressReport) -> Hello {
    Hello {
        node_chain: own.node_chain,
        passes: own.passes,
        bans: own.bans,
        name: "bench-3".into(),
        slots: 300,
        incarnation: 0x0123_4567_89ab_cdef,
        uptime: Duration::new(4000, 500),
        address_report,
    }
}

#[test]
fn protocol_ids_and_message_framing_are_as_released() {
    let mut golden = Golden::open("golden/protocols.txt");
    golden.check_bytes("channel", wire::CHANNEL_1.as_ref().as_bytes());
    golden.check_bytes("census", wire::CENSUS.as_ref().as_bytes());
    golden.check_bytes("data", wire::DATA.as_ref().as_bytes());
    golden.check_bytes("site", wire::SITE.as_ref().as_bytes());
    golden.check_bytes("logs", wire::LOGS.as_ref().as_bytes());
    golden.check_bytes("join", wire::JOIN.as_ref().as_bytes());
    golden.check_bytes("reach", wire::NAT.as_ref().as_bytes());
    golden.check_bytes("kademlia", wire::KADEMLIA.as_ref().as_bytes());
    let mut stream = Vec::new();
    streams::put_message(&mut stream, b"message");
    let read = futures::executor::block_on(streams::read_message(&mut &stream[..], 100));
    assert_eq!(read.unwrap(), b"message");
    golden.check_bytes("length-prefix", &stream);
}

#[test]
fn greetings_are_as_released() {
    let mut golden = Golden::open("golden/greetings.txt");
    golden.check("tags", &Tags::new(&founder(), node(7)));
    golden.check("hello-of-founder", &hello(founder(), bare_report()));
    golden.check("hello-of-guest", &hello(guest(), full_report(Distance::Routed)));
    golden.check("hello-of-rented", &hello(rented(), bare_report()));
}

#[test]
fn channel_1_carries_a_bare_hello_and_stands_for_the_first_release() {
    let greeting = Greeting {
        build: Build::CURRENT,
        hello: hello(founder(), bare_report()),
        sightings: sightings(),
        records: None,
    };
    let bytes = greeting.encode(ChannelVersion::One);
    assert_eq!(bytes, codec::encode(&greeting.hello));
    assert_eq!(Greeting::decode(&bytes, ChannelVersion::One).unwrap().build, Build::FIRST);
}

#[test]
fn the_greeting_of_channel_2_is_as_released() {
    let mut golden = Golden::open("golden/channel-2.txt");
    golden.check_bytes("protocol", wire::CHANNEL_2.as_ref().as_bytes());
    let build = Build {
        version: Version { major: 0, minor: 2, patch: 300 },
        capabilities: Capabilities::of(&[Capability::Checkpoints, Capability::Frames]),
    };
    let greeting = Greeting {
        build,
        hello: hello(guest(), full_report(Distance::Routed)),
        sightings: Vec::new(),
        records: None,
    };
    let bytes = greeting.encode(ChannelVersion::Two);
    golden.check_bytes("greeting", &bytes);
    assert_eq!(Greeting::decode(&bytes, ChannelVersion::Two).unwrap().encode(ChannelVersion::Two), bytes);
}

#[test]
fn messages_about_twins_are_as_released() {
    let mut golden = Golden::open("golden/twins.txt");
    golden.check_bytes("protocol", wire::TWIN.as_ref().as_bytes());
    let greeting = Greeting {
        build: Build::FIRST,
        hello: hello(founder(), bare_report()),
        sightings: sightings(),
        records: None,
    };
    let bytes = greeting.encode(ChannelVersion::Two);
    golden.check_bytes("greeting-with-sightings", &bytes);
    assert_eq!(Greeting::decode(&bytes, ChannelVersion::Two).unwrap().sightings, sightings());
    let introduction = || TwinIntroduction { incarnation: 70_000, name: "bench-3".into(), port: 7400 };
    let signature = Text(founder().node_key.sign(&TwinRequest::statement(node(7))));
    golden.check("request", &TwinRequest { introduction: introduction(), signature });
    golden.check("answer", &introduction());
}

#[test]
fn join_and_census_messages_are_as_released() {
    let mut golden = Golden::open("golden/join-and-census.txt");
    for (name, role) in ROLES {
        let invitation = token(role).invitation;
        let request = JoinRequest { invitation, site: guest().site(), site_name: "south".into() };
        golden.check(&format!("join-request-{name}"), &request);
    }
    let machine = rented();
    let site = Some(SiteMembership { node_chain: machine.node_chain, site_secret: machine.site_secret });
    let admission = Admission { site, passes: machine.passes, neighbours: neighbours() };
    golden.check::<JoinAnswer>("join-machine-admitted", &Ok(admission));
    let admission = Admission { site: None, passes: guest().passes, neighbours: Vec::new() };
    golden.check::<JoinAnswer>("join-site-admitted", &Ok(admission));
    golden.check::<JoinAnswer>("join-refused", &Err("the token has expired".into()));
    golden.check("census-answer", &neighbours());
}

#[test]
fn nat_requests_and_answers_are_as_released() {
    let mut golden = Golden::open("golden/nat.txt");
    let distances =
        [("subnet", Distance::Subnet), ("routed", Distance::Routed), ("translated", Distance::Translated)];
    for (name, distance) in distances {
        golden.check(&format!("report-hidden-{name}"), &NatRequest::ExchangeReports(full_report(distance)));
    }
    golden.check("report-answer", &bare_report());
    golden.check("find", &NatRequest::FindAddresses(node(7)));
    golden.check::<Vec<Address>>("find-answer", &addresses());
    let blinded = token(crate::Role::Machine).invitation.blinded();
    assert_eq!(blinded.check_blinded(&founder()), Ok(()));
    golden.check(
        "circuit-to-inviter",
        &NatRequest::AllowCircuitToInviter { inviter: node(2), invitation: blinded.clone() },
    );
    golden.check("check-invitation", &NatRequest::CheckInvitation(blinded));
    golden.check::<InvitationVerdict>("invitation-good", &Ok(()));
    golden.check::<InvitationVerdict>("invitation-bad", &Err("the token has expired".into()));
}

#[test]
fn a_relays_notice_is_as_released() {
    Golden::open("golden/relay-notices.txt").check("limit-reached", &NatRequest::NoteLimitReached);
}

#[test]
fn certificates_bans_and_what_they_sign_are_as_released() {
    let mut golden = Golden::open("golden/certificates.txt");
    for (name, own) in [("founder", founder()), ("guest", guest()), ("rented", rented())] {
        assert_eq!(own.check(), Ok(()), "{name}");
        golden.check(&format!("lineage-of-{name}"), &own.node_chain);
        golden.check(&format!("private-pass-of-{name}"), &own.passes[0]);
        golden.check(&format!("public-pass-of-{name}"), &own.passes[1]);
    }
    let guest = guest();
    let previous = Digest([1; 32]);
    golden.check_bytes("private-grid-id", &guest.passes[0].grid().0);
    golden.check_bytes("public-grid-id", &guest.passes[1].grid().0);
    golden.check_bytes("node-statement", &certificates::node_statement(previous, &node(2)).0);
    golden.check_bytes("rental-statement", &certificates::rental_statement(previous, 70_000).0);
    golden.check_bytes("site-statement", &certificates::site_statement(previous, guest.passes[0].site()).0);
    golden.check::<Bans>("bans", &guest.bans);
    golden.check_bytes("ban-statement", &guest.bans.0[0].statement());
    golden.check_bytes("lifted-ban-statement", &guest.bans.0[1].statement());
}

#[test]
fn tokens_are_as_released() {
    let mut golden = Golden::open("golden/tokens.txt");
    for (name, role) in ROLES {
        let token = token(role);
        let read: Token = token.to_string().parse().unwrap();
        assert_eq!(read, token);
        assert_eq!(read.invitation.check(&founder()), Ok(()));
        golden.check_bytes(name, token.to_string().as_bytes());
    }
}

#[test]
fn kademlia_keys_are_as_released() {
    let mut golden = Golden::open("golden/kademlia.txt");
    let own = founder();
    let peer = key::peer_id(node(2)).unwrap();
    assert_eq!(key::node_id(peer), Some(node(2)));
    golden.check_bytes("peer-id", &peer.to_bytes());
    golden.check_bytes("master-of-site", &masters::site_key(own.site_secret).0);
    golden.check_bytes("masters-of-grid", &masters::grid_key(own.passes[0].grid(), None).0);
    golden.check_bytes("masters-of-shard", &masters::grid_key(own.passes[0].grid(), Some(31)).0);
}

#[test]
fn stored_credentials_and_contacts_are_as_released() {
    let mut golden = Golden::open("golden/stored.txt");
    for (name, own) in [("founder", founder()), ("guest", guest()), ("rented", rented())] {
        let read = check_json(&mut golden, &format!("credentials-of-{name}"), &own);
        assert_eq!(read.check(), Ok(()), "{name}");
    }
    assert_eq!(check_json::<Vec<Contact>>(&mut golden, "peers", &contacts()), contacts());
}
