//! The bytes that version 0.1.0 sends, signs, hashes and stores. They must never change.

pub(crate) mod samples;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troc_hostile::golden::Golden;
use troc_model::{Digest, codec};

use self::samples::{ROLES, addresses, contacts, founder, guest, node, rented, token};
use crate::bans::Bans;
use crate::greeting::Hello;
use crate::nat::{self, Distance, Plain, Whereabouts};
use crate::tags::Tags;
use crate::{Address, Contact, Credentials, Token, chain, join, key, masters, streams};

/// Checks a value's JSON as a node writes it, and gives what reading that JSON yields.
fn check_json<T: Serialize + DeserializeOwned>(golden: &mut Golden, name: &str, value: &T) -> T {
    let bytes = serde_json::to_vec_pretty(value).unwrap();
    golden.check_bytes(name, &bytes);
    let read: T = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(codec::encode(&read), codec::encode(value), "{name} is read as another value");
    read
}

/// An address report with every optional field.
fn full_report(hidden: Distance) -> Whereabouts {
    Whereabouts {
        listen: "0.0.0.0:7400".parse().unwrap(),
        addresses: addresses(),
        is_advertised: true,
        hidden: Some(hidden),
        offers_relay: false,
        sees: Some(Plain { remote: "198.51.100.7:50000".parse().unwrap(), dialed: true }),
    }
}

fn bare_report() -> Whereabouts {
    Whereabouts {
        listen: "[::1]:7400".parse().unwrap(),
        addresses: Vec::new(),
        is_advertised: false,
        hidden: None,
        offers_relay: true,
        sees: None,
    }
}

fn hello(own: Credentials, whereabouts: Whereabouts) -> Hello {
    Hello {
        lineage: own.lineage,
        passes: own.passes,
        bans: own.bans,
        name: "bench-3".into(),
        slots: 300,
        incarnation: 0x0123_4567_89ab_cdef,
        uptime: Duration::new(4000, 500),
        whereabouts,
    }
}

#[test]
fn protocol_ids_and_message_framing_are_as_released() {
    let mut golden = Golden::open("golden/protocols.txt");
    golden.check_bytes("channel", streams::CHANNEL.as_ref().as_bytes());
    golden.check_bytes("census", streams::CENSUS.as_ref().as_bytes());
    golden.check_bytes("data", streams::DATA.as_ref().as_bytes());
    golden.check_bytes("site", streams::SITE.as_ref().as_bytes());
    golden.check_bytes("logs", streams::LOGS.as_ref().as_bytes());
    golden.check_bytes("join", streams::JOIN.as_ref().as_bytes());
    golden.check_bytes("reach", nat::PROTOCOL.as_ref().as_bytes());
    golden.check_bytes("kademlia", streams::KADEMLIA.as_ref().as_bytes());
    let mut stream = Vec::new();
    streams::put_frame(&mut stream, b"message");
    let read = futures::executor::block_on(streams::read_frame(&mut &stream[..], 100));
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
fn join_and_census_messages_are_as_released() {
    type Answer = Result<join::Admission, String>;
    let mut golden = Golden::open("golden/join-and-census.txt");
    for (name, role) in ROLES {
        let invitation = token(role).invitation;
        let request = join::Request { invitation, site: guest().site(), site_name: "south".into() };
        golden.check(&format!("join-request-{name}"), &request);
    }
    let machine = rented();
    let site = Some((machine.lineage, machine.site_secret));
    let admission = join::Admission { site, passes: machine.passes, contacts: contacts() };
    golden.check::<Answer>("join-machine-admitted", &Ok(admission));
    let admission = join::Admission { site: None, passes: guest().passes, contacts: Vec::new() };
    golden.check::<Answer>("join-site-admitted", &Ok(admission));
    golden.check::<Answer>("join-refused", &Err("the token has expired".into()));
    golden.check("census-answer", &contacts());
}

#[test]
fn nat_requests_and_answers_are_as_released() {
    let mut golden = Golden::open("golden/nat.txt");
    let distances =
        [("subnet", Distance::Subnet), ("routed", Distance::Routed), ("translated", Distance::Translated)];
    for (name, distance) in distances {
        golden.check(&format!("report-hidden-{name}"), &nat::Request::Tell(full_report(distance)));
    }
    golden.check("report-answer", &bare_report());
    golden.check("find", &nat::Request::Find(node(7)));
    golden.check::<Vec<Address>>("find-answer", &addresses());
    let blinded = token(crate::Role::Machine).invitation.blinded();
    assert_eq!(blinded.check_blinded(&founder()), Ok(()));
    golden.check("circuit-to-inviter", &nat::Request::Knock(node(2), blinded.clone()));
    golden.check("check-invitation", &nat::Request::Vouch(blinded));
    golden.check::<Result<(), String>>("invitation-good", &Ok(()));
    golden.check::<Result<(), String>>("invitation-bad", &Err("the token has expired".into()));
}

#[test]
fn certificates_bans_and_what_they_sign_are_as_released() {
    let mut golden = Golden::open("golden/certificates.txt");
    for (name, own) in [("founder", founder()), ("guest", guest()), ("rented", rented())] {
        assert_eq!(own.check(), Ok(()), "{name}");
        golden.check(&format!("lineage-of-{name}"), &own.lineage);
        golden.check(&format!("private-pass-of-{name}"), &own.passes[0]);
        golden.check(&format!("public-pass-of-{name}"), &own.passes[1]);
    }
    let guest = guest();
    let previous = Digest([1; 32]);
    golden.check_bytes("private-grid-id", &guest.passes[0].grid().0);
    golden.check_bytes("public-grid-id", &guest.passes[1].grid().0);
    golden.check_bytes("node-statement", &chain::node_statement(previous, &node(2)).0);
    golden.check_bytes("rental-statement", &chain::rental_statement(previous, 70_000).0);
    golden.check_bytes("site-statement", &chain::site_statement(previous, guest.passes[0].site()).0);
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
