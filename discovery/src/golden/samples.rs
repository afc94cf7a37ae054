//! Keys, certificates, bans and tokens that are the same in every run.

use serde_json::json;
use troc_model::{Digest, GridId, NodeId};

use crate::bans::{Bans, SignedBan};
use crate::certificates::{NodeChain, Site};
use crate::token::Invitation;
use crate::{Address, Contact, Credentials, Key, Pass, Role, Token};

pub(super) const ROLES: [(&str, Role); 4] = [
    ("machine", Role::Machine),
    ("site", Role::Site { may_invite: false }),
    ("inviting-site", Role::Site { may_invite: true }),
    ("rented", Role::Rented { ticket: 70_000 }),
];

/// The first of January 2100, so that the invitations are still valid.
const EXPIRES_UNIX_MS: u64 = 4_102_444_800_000;

pub(super) fn key(seed: u8) -> Key {
    serde_json::from_value(json!(Digest([seed; 32]).to_string())).unwrap()
}

pub(super) fn node(seed: u8) -> NodeId {
    key(seed).node_id()
}

/// The first node of the site that founded the grids.
pub(super) fn founder() -> Credentials {
    let node_chain = NodeChain::new(&key(1), node(2));
    let founding_pass = |name: &str, is_public: bool| -> Pass {
        let founder = json!({"id": node_chain.site, "name": "north", "may_invite": true});
        let charter =
            json!({"name": name, "founder": founder, "nonce": Digest([3; 32]), "is_public": is_public});
        serde_json::from_value(json!({"charter": charter, "certificates": [], "walk_in": null})).unwrap()
    };
    Credentials {
        node_key: key(2),
        site_secret: Digest([4; 32]),
        passes: vec![founding_pass("lab", false), founding_pass("open", true)],
        node_chain,
        left_grids: Vec::new(),
        grid_addresses: Default::default(),
        bans: Bans::default(),
        records: Default::default(),
    }
}

/// The second node of a site that the founder invited to both grids. It has bans, and has left a grid.
pub(super) fn guest() -> Credentials {
    let founder = founder();
    let node_chain = NodeChain::new(&key(5), node(6)).extended(node(7), None, &key(6));
    let site = Site { id: node_chain.site, name: "south".into(), may_invite: false };
    let invite = |pass: &Pass| pass.extended(site.clone(), &founder.node_chain, &founder.node_key);
    let mut guest = Credentials {
        node_key: key(7),
        site_secret: Digest([8; 32]),
        passes: founder.passes.iter().map(invite).collect(),
        node_chain,
        left_grids: vec![GridId([9; 32])],
        grid_addresses: Default::default(),
        bans: Bans::default(),
        records: Default::default(),
    };
    guest.bans = Bans(vec![ban(&guest, 10, 0, true), ban(&guest, 11, 301, false)]);
    guest
}

/// A node that the founder rents.
pub(super) fn rented() -> Credentials {
    let founder = founder();
    let node_chain = founder.node_chain.extended(node(12), Some(70_000), &founder.node_key);
    Credentials { node_key: key(12), node_chain, ..founder }
}

fn ban(issuer: &Credentials, seed: u8, version: u64, is_in_force: bool) -> SignedBan {
    SignedBan::new(issuer, Digest(node(seed).0), format!("node {seed}"), version, is_in_force)
}

/// One address of each form.
pub(super) fn addresses() -> Vec<Address> {
    let relayed = format!("{}@relay.example.org:7400", node(13));
    let texts = [relayed.as_str(), "192.0.2.1:7400", "[2001:db8::1]:7401", "host.example.org:7402"];
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

pub(super) fn contacts() -> Vec<Contact> {
    vec![Contact { id: node(2), addresses: addresses() }, Contact { id: node(7), addresses: Vec::new() }]
}

/// A token of the founder's. A site is invited to the private grid.
pub(super) fn token(role: Role) -> Token {
    let inviter = founder();
    let target = if role.is_machine() { inviter.site().0 } else { inviter.passes[0].grid().0 };
    let target = target[..8].try_into().unwrap();
    let mut invitation = Invitation { role, target, expires_unix_ms: EXPIRES_UNIX_MS, code: [0; 16] };
    invitation.code = invitation.expected_code(&inviter, None);
    Token { inviter: node(2), addresses: addresses(), invitation }
}
