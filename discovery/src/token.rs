//! Invitations, and the tokens that carry them.
//!
//! The inviter recognises its own invitation by a code that only it can compute, and reads the expiry on its own clock.
//! A limit on uses is in the site's records, and goes into the code too. So an inviter that lacks the record, or that
//! runs a version without records, refuses such a token.
//!
//! Every version must be able to read a token, so its fields cannot change. A token names further members in its list
//! of addresses: see [`Token::addresses`].

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId, codec};

use crate::records::{InvitationId, IssuedInvitation};
use crate::{Address, Contact, Credentials, Pass, Role};

const NOT_ISSUED: &str = "it did not issue this token, or has left that grid since";
const CHECKSUM_BYTES: usize = 4;
const MAX_TOKEN_BYTES: usize = 4096;
/// The code of an invitation to a public grid. It tells the bearer that the invitation may be shown to anyone.
const NO_SECRET: [u8; 16] = [0; 16];

/// An invitation is part of a token and of several messages, so it cannot change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) role: Role,
    /// The first bytes of an id: the site's if a machine is invited, and the grid's if a site is invited.
    pub(crate) target: [u8; 8],
    pub(crate) expires_unix_ms: u64,
    /// Proves that the inviter issued the other fields.
    pub(crate) code: [u8; 16],
}

/// The date, in milliseconds since 1970.
pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Compares digests of the codes, so that the time taken tells an observer nothing about either code.
fn is_same_code(one: &[u8], other: &[u8]) -> bool {
    Digest::of(one) == Digest::of(other)
}

fn first_bytes<const N: usize>(bytes: [u8; 32]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

impl Invitation {
    pub(crate) fn expected_code(&self, inviter: &Credentials, uses: Option<u32>) -> [u8; 16] {
        let terms = ("troc invitation 1", inviter.site(), self.role, self.target, self.expires_unix_ms);
        let mut statement = codec::encode(&terms);
        statement.extend(uses.iter().flat_map(codec::encode));
        first_bytes(inviter.node_key.authenticate(&statement))
    }

    /// The code that the invitation must have if `inviter` issued it. Any limit on uses is read from the site's
    /// records.
    fn own_code(&self, inviter: &Credentials) -> [u8; 16] {
        let recorded = inviter.records.invitation(&self.id(inviter.node_key.node_id()));
        self.expected_code(inviter, recorded.and_then(|terms| terms.uses))
    }

    /// The invitation's id in the site's records. It does not depend on the code.
    pub(crate) fn id(&self, inviter: NodeId) -> InvitationId {
        let terms = ("troc invitation id 1", inviter, self.role, self.target, self.expires_unix_ms);
        InvitationId(format!("{:.12}", Digest::of(&codec::encode(&terms))))
    }

    /// Whether the invitation is for a site, in a public grid of this node's.
    pub(crate) fn is_public(&self, own: &Credentials) -> bool {
        !self.role.is_machine() && self.own_pass(own).is_some_and(Pass::is_public)
    }

    /// Whether the invitation itself says that it is for a public grid. Those of version 0.1.0 never do.
    pub(crate) fn is_marked_public(&self) -> bool {
        !self.role.is_machine() && self.code == NO_SECRET
    }

    /// This node's pass for the grid that a site is invited to, if this node is in that grid.
    pub(crate) fn own_pass<'a>(&self, own: &'a Credentials) -> Option<&'a Pass> {
        own.passes.iter().find(|pass| pass.grid().0.starts_with(&self.target))
    }

    /// Whether the invitation would make this node a machine of a site other than its own.
    pub(crate) fn moves_to_another_site(&self, own: &Credentials) -> bool {
        self.role.is_machine() && !own.site().0.starts_with(&self.target)
    }

    /// A copy that the inviter can recognise, but that admits nobody.
    pub(crate) fn blinded(&self) -> Self {
        let code = Digest::of(&codec::encode(&("troc blinded 1", self.code)));
        Self { code: first_bytes(code.0), ..*self }
    }

    /// Like [`Self::check`], for a [blinded](Self::blinded) invitation.
    pub(crate) fn check_blinded(&self, inviter: &Credentials) -> Result<(), String> {
        if self.is_public(inviter) {
            return Ok(());
        }
        let unblinded = Self { code: self.own_code(inviter), ..*self };
        if !is_same_code(&unblinded.blinded().code, &self.code) {
            return Err(NOT_ISSUED.into());
        }
        unblinded.check(inviter)
    }

    /// Checks that this node issued the invitation, and that it has not expired. An invitation to a
    /// public grid always passes.
    pub(crate) fn check(&self, inviter: &Credentials) -> Result<(), String> {
        if self.is_public(inviter) {
            return Ok(());
        }
        if !is_same_code(&self.code, &self.own_code(inviter)) {
            return Err(NOT_ISSUED.into());
        }
        self.check_expiry()
    }

    pub(crate) fn check_expiry(&self) -> Result<(), String> {
        if now_ms() > self.expires_unix_ms {
            return Err("the token has expired; get a new one with `troc grid invite`".into());
        }
        Ok(())
    }
}

/// An invitation, with the nodes to present it to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub(crate) inviter: NodeId,
    /// First come the inviter's addresses at its relays, and then its direct ones. Each `ID@HOST:PORT` after those is
    /// another member that can admit the bearer. Version 0.1.0 takes such a member for a relay, and shows it only a
    /// blinded invitation.
    pub(crate) addresses: Vec<Address>,
    pub(crate) invitation: Invitation,
}

/// Why some text is not a token. The error never repeats the text, which may be most of a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// The text is something else.
    #[error(
        "that is not a token: a token starts with `{}`, and comes from `troc grid invite`",
        Token::PREFIX
    )]
    NotAToken,
    /// The token was changed or cut.
    #[error("the token is damaged or incomplete; copy all of what `troc grid invite` printed")]
    Damaged,
}

impl Token {
    /// What every token starts with. The format's version is part of it.
    pub const PREFIX: &str = "troc1-";

    pub(crate) fn new(
        inviter: &Credentials,
        addresses: Vec<Address>,
        role: Role,
        target: [u8; 32],
        valid_for: Duration,
        uses: Option<u32>,
    ) -> Self {
        let expires_unix_ms = now_ms().saturating_add(valid_for.as_millis() as u64);
        let target = first_bytes(target);
        let mut invitation = Invitation { role, target, expires_unix_ms, code: NO_SECRET };
        // Two invitations that are made in the same millisecond must not share an id.
        while inviter.records.invitation(&invitation.id(inviter.node_key.node_id())).is_some() {
            invitation.expires_unix_ms = invitation.expires_unix_ms.wrapping_add(1);
        }
        if !invitation.is_public(inviter) {
            invitation.code = invitation.expected_code(inviter, uses);
        }
        Self { inviter: inviter.node_key.node_id(), addresses, invitation }
    }

    /// How many of the addresses are the inviter's own.
    fn inviter_address_count(&self) -> usize {
        let at_relays = self.addresses.iter().take_while(|address| !address.is_direct()).count();
        at_relays + self.addresses[at_relays..].iter().take_while(|address| address.is_direct()).count()
    }

    pub(crate) fn inviter_contact(&self) -> Contact {
        Contact { id: self.inviter, addresses: self.addresses[..self.inviter_address_count()].to_vec() }
    }

    /// The members other than the inviter that can admit the bearer.
    pub(crate) fn other_members(&self) -> impl Iterator<Item = Contact> {
        let others = self.addresses[self.inviter_address_count()..].iter();
        others.filter_map(|address| {
            Some(Contact { id: address.relay?, addresses: vec![address.with_relay(None)] })
        })
    }

    /// The addresses of a public token that always lead to some member. They stand among the other members, with the
    /// inviter's id.
    pub(crate) fn grid_addresses(&self) -> impl Iterator<Item = Address> {
        self.other_members().filter(|member| member.id == self.inviter).flat_map(|member| member.addresses)
    }

    pub(crate) fn add_grid_address(&mut self, address: &Address) {
        self.add_member(self.inviter, address);
    }

    /// Names another member that can admit the bearer. If the token has no direct address of the inviter's, the
    /// newcomer takes this member for a relay, and does not show it the secret.
    pub(crate) fn add_member(&mut self, id: NodeId, address: &Address) {
        self.addresses.push(address.with_relay(Some(id)));
    }

    /// Each host and port that the token names, whichever node listens there.
    pub(crate) fn endpoints(&self) -> Vec<Address> {
        let mut endpoints = Vec::new();
        for endpoint in self.addresses.iter().map(|address| address.with_relay(None)) {
            if !endpoints.contains(&endpoint) {
                endpoints.push(endpoint);
            }
        }
        endpoints
    }

    /// The token's id and terms, without any limit on its uses.
    pub(crate) fn id_and_terms(&self) -> (InvitationId, IssuedInvitation) {
        let Self { inviter, invitation, .. } = self;
        let is_for_site = !invitation.role.is_machine();
        let terms = IssuedInvitation {
            inviter: *inviter,
            is_for_site,
            uses: None,
            expires_ms: invitation.expires_unix_ms,
        };
        (invitation.id(*inviter), terms)
    }

    /// Whether this node has all that the token could give it.
    pub fn adds_nothing_to(&self, own: &Credentials) -> bool {
        match self.invitation.role {
            Role::Machine | Role::Rented { .. } => {
                !self.invitation.moves_to_another_site(own) && own.left_grids.is_empty()
            }
            Role::Site { .. } => self.invitation.own_pass(own).is_some(),
        }
    }
}

impl std::fmt::Display for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let body = codec::encode(self);
        let bytes = [&Digest::of(&body).0[..CHECKSUM_BYTES], &body].concat();
        write!(f, "{}{}", Self::PREFIX, BASE64URL_NOPAD.encode(&bytes))
    }
}

impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        // Mail and terminals wrap long lines.
        let text: String = text.split_whitespace().collect();
        if text.len() > MAX_TOKEN_BYTES {
            return Err(TokenError::NotAToken);
        }
        let encoded = text.strip_prefix(Self::PREFIX).ok_or(TokenError::NotAToken)?;
        let bytes = BASE64URL_NOPAD.decode(encoded.as_bytes()).map_err(|_| TokenError::Damaged)?;
        let (checksum, body) = bytes.split_at_checked(CHECKSUM_BYTES).ok_or(TokenError::Damaged)?;
        if !Digest::of(body).0.starts_with(checksum) {
            return Err(TokenError::Damaged);
        }
        codec::decode(body).map_err(|_| TokenError::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Key;

    fn invite() -> (Credentials, Token) {
        let inviter = Credentials::alone(Key::generate()).create_grid("lab", None).unwrap();
        let token = Token::new(
            &inviter,
            vec!["127.0.0.1:7400".parse().unwrap()],
            Role::Machine,
            inviter.site().0,
            Duration::from_secs(60),
            None,
        );
        (inviter, token)
    }

    #[test]
    fn a_token_survives_line_wrapping() {
        let (inviter, token) = invite();
        let text = token.to_string();
        assert_eq!(format!(" {}\r\n{}\n", &text[..50], &text[50..]).parse().as_ref(), Ok(&token));
        assert_eq!(token.invitation.check(&inviter), Ok(()));
    }

    #[test]
    fn an_invitation_cannot_be_upgraded_or_prolonged() {
        let (inviter, Token { invitation, .. }) = invite();
        assert!(Invitation { role: Role::Site { may_invite: true }, ..invitation }.check(&inviter).is_err());
        assert!(Invitation { expires_unix_ms: u64::MAX, ..invitation }.check(&inviter).is_err());
        assert!(Invitation { target: [0; 8], ..invitation }.check(&inviter).is_err());
        assert!(invitation.check(&invite().0).is_err());
    }

    #[test]
    fn a_blinded_invitation_is_recognised_but_admits_nobody() {
        let (inviter, Token { invitation, .. }) = invite();
        assert_eq!(invitation.blinded().check_blinded(&inviter), Ok(()));
        assert!(invitation.blinded().check(&inviter).is_err());
        assert!(invitation.blinded().check_blinded(&invite().0).is_err());
    }

    #[test]
    fn a_relay_is_never_taken_for_a_member_that_may_see_the_secret() {
        let (_, mut token) = invite();
        let (relay, stand_in) = (NodeId([1; 32]), NodeId([2; 32]));
        let address: Address = "192.0.2.1:7400".parse().unwrap();
        token.addresses.insert(0, address.with_relay(Some(relay)));
        let of_inviter = token.addresses.clone();
        token.add_member(stand_in, &address);
        let token: Token = token.to_string().parse().unwrap();
        assert_eq!(token.inviter_contact().addresses, of_inviter);
        assert_eq!(
            Vec::from_iter(token.other_members()),
            [Contact { id: stand_in, addresses: vec![address] }]
        );
        assert!(!token.invitation.is_marked_public());
    }

    #[test]
    fn the_name_of_a_member_is_not_taken_for_one_of_the_grid() {
        let (_, mut token) = invite();
        let [of_inviter, of_grid, of_member] =
            ["inviter.test:1", "grid.test:1", "member.test:1"].map(|name| name.parse::<Address>().unwrap());
        token.addresses.insert(0, of_inviter);
        token.add_grid_address(&of_grid);
        token.add_member(NodeId([1; 32]), &of_member);
        assert_eq!(Vec::from_iter(token.grid_addresses()), [of_grid]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_changed_or_cut_token_is_refused(at in any::<prop::sample::Index>(), by in "[!-~]") {
            let text = invite().1.to_string();
            let at = at.index(text.len());
            let changed = format!("{}{by}{}", &text[..at], &text[at + 1..]);
            prop_assert_eq!(changed.parse::<Token>().is_ok(), changed == text);
            prop_assert!(text[..at].parse::<Token>().is_err());
        }
    }
}
