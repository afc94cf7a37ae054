//! Keys, certificates, bans and tokens that are the same in every run.

use serde_json::json;
use troc_model::{Digest, GridId, NodeId, Text};

use crate::bans::{Bans, Word};
use crate::chain::{Lineage, Site};
use crate::token::Invitation;
use crate::{Address, Ban, Contact, Credentials, Key, Pass, Role, Token};

pub(crate) const ROLES: [(&str, Role); 4] = [
    ("machine", Role::Machine),
    ("site", Role::Site { may_invite: false }),
    ("inviting-site", Role::Site { may_invite: true }),
    ("rented", Role::Rented { ticket: 70_000 }),
];

/// The first of January 2100, so that the invitations are still valid.
const EXPIRES_UNIX_MS: u64 = 4_102_444_800_000;

pub(crate) fn key(seed: u8) -> Key {
    serde_json::from_value(json!(Digest([seed; 32]).to_string())).unwrap()
}

pub(crate) fn node(seed: u8) -> NodeId {
    key(seed).node_id()
}

/// The first node of the site that founded the grids.
pub(crate) fn founder() -> Credentials {
    let lineage = Lineage::new(&key(1), node(2));
    let founding_pass = |name: &str, is_public: bool| -> Pass {
        let founder = json!({"id": lineage.site, "name": "north", "may_invite": true});
        let charter =
            json!({"name": name, "founder": founder, "nonce": Digest([3; 32]), "is_public": is_public});
        serde_json::from_value(json!({"charter": charter, "certificates": [], "walk_in": null})).unwrap()
    };
    Credentials {
        node_key: key(2),
        site_secret: Digest([4; 32]),
        passes: vec![founding_pass("lab", false), founding_pass("open", true)],
        lineage,
        left: Vec::new(),
        bans: Bans::default(),
    }
}

/// The second node of a site that the founder invited to both grids. It has bans, and has left a grid.
pub(crate) fn guest() -> Credentials {
    let founder = founder();
    let lineage = Lineage::new(&key(5), node(6)).extended(node(7), &key(6));
    let site = Site { id: lineage.site, name: "south".into(), may_invite: false };
    let invite = |pass: &Pass| pass.extended(site.clone(), &founder.lineage, &founder.node_key);
    let mut guest = Credentials {
        node_key: key(7),
        site_secret: Digest([8; 32]),
        passes: founder.passes.iter().map(invite).collect(),
        lineage,
        left: vec![GridId([9; 32])],
        bans: Bans::default(),
    };
    guest.bans = Bans(vec![ban(&guest, 10, 0, true), ban(&guest, 11, 301, false)]);
    guest
}

/// A node that the founder rents.
pub(crate) fn rented() -> Credentials {
    let founder = founder();
    let lineage = founder.lineage.extended_for(node(12), Some(70_000), &founder.node_key);
    Credentials { node_key: key(12), lineage, ..founder }
}

fn ban(issuer: &Credentials, seed: u8, version: u64, is_in_force: bool) -> Word {
    let mut ban = Word {
        ban: Ban { id: Digest(node(seed).0), label: format!("node {seed}") },
        version,
        is_in_force,
        issuer: issuer.lineage.clone(),
        signature: Text::default(),
    };
    ban.signature = Text(issuer.node_key.sign(&ban.statement()));
    ban
}

/// One address of each form.
pub(crate) fn addresses() -> Vec<Address> {
    let relayed = format!("{}@relay.example.org:7400", node(13));
    let texts = [relayed.as_str(), "192.0.2.1:7400", "[2001:db8::1]:7401", "host.example.org:7402"];
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

pub(crate) fn contacts() -> Vec<Contact> {
    vec![Contact { id: node(2), addresses: addresses() }, Contact { id: node(7), addresses: Vec::new() }]
}

/// A token of the founder's. A site is invited to the private grid.
pub(crate) fn token(role: Role) -> Token {
    let inviter = founder();
    let target = if role.is_machine() { inviter.site().0 } else { inviter.passes[0].grid().0 };
    let target = target[..8].try_into().unwrap();
    let mut invitation = Invitation { role, target, expires_unix_ms: EXPIRES_UNIX_MS, code: [0; 16] };
    invitation.code = invitation.code(&inviter);
    Token { inviter: node(2), addresses: addresses(), invitation }
}
