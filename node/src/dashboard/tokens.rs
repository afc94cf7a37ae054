//! The secrets that open the dashboard's port, and what each is good for.
//!
//! A token is looked up by its SHA-256, so the time that a comparison takes reveals nothing of the token.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::mem::discriminant;
use std::time::{Duration, Instant};

use axum::http::Uri;
use troc_model::Digest;

use crate::caller::Caller;

/// The most tokens of one user for one purpose. A further token replaces the token that would expire first.
const MAX_TOKENS: usize = 32;
/// How long an admin session lasts from its start. Using it does not renew it.
pub(super) const ADMIN_SESSION_TIME: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Purpose {
    /// Goes in the address that `troc dashboard` prints. A browser's history keeps addresses,
    /// so this works once.
    SignIn,
    /// The page gets this in exchange for a token to sign in.
    Session,
    /// Like [`Self::SignIn`], for `troc dashboard --admin`. The page gets both a session and an admin session for it.
    AdminSignIn,
    /// Opens the few routes that change the grid, and no others.
    AdminSession,
    /// Goes in the address of one download, because a link can carry no header.
    Download(Uri),
    /// Opens the whole API.
    Program,
}

impl Purpose {
    /// When a token expires that is issued or used now.
    fn expiry(&self, now: Instant) -> Option<Instant> {
        let seconds = match self {
            Self::SignIn | Self::AdminSignIn => 15 * 60,
            Self::AdminSession => ADMIN_SESSION_TIME.as_secs(),
            Self::Session => 7 * 86_400,
            Self::Download(_) => 60,
            Self::Program => return None,
        };
        Some(now + Duration::from_secs(seconds))
    }
}

struct Grant {
    caller: Caller,
    purpose: Purpose,
    expires: Option<Instant>,
}

impl Grant {
    fn is_valid(&self, now: Instant) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

#[derive(Default)]
pub(super) struct Tokens {
    /// By the SHA-256 of each token.
    grants: HashMap<Digest, Grant>,
    program_tokens: HashMap<Caller, Digest>,
}

pub(super) fn new_secret() -> io::Result<Digest> {
    let mut bytes = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(Digest(bytes))
}

impl Tokens {
    pub(super) fn issue(&mut self, caller: Caller, purpose: Purpose, now: Instant) -> io::Result<Digest> {
        self.grants.retain(|_, grant| grant.is_valid(now));
        let is_alike =
            |grant: &Grant| grant.caller == caller && discriminant(&grant.purpose) == discriminant(&purpose);
        let alike = self.grants.iter().filter(|(_, grant)| is_alike(grant));
        if alike.clone().count() >= MAX_TOKENS
            && let Some((&first_to_expire, _)) = alike.min_by_key(|(_, grant)| grant.expires)
        {
            self.grants.remove(&first_to_expire);
        }
        let token = new_secret()?;
        self.grants.insert(Digest::of(&token.0), Grant { caller, expires: purpose.expiry(now), purpose });
        Ok(token)
    }

    /// A user's one token for programs, which is made on first use.
    pub(super) fn program_token(&mut self, caller: Caller) -> io::Result<Digest> {
        if let Some(&token) = self.program_tokens.get(&caller) {
            return Ok(token);
        }
        let token = new_secret()?;
        self.set_program_token(caller, token);
        Ok(token)
    }

    pub(super) fn set_program_token(&mut self, caller: Caller, token: Digest) {
        self.program_tokens.insert(caller.clone(), token);
        self.grants.insert(Digest::of(&token.0), Grant { caller, purpose: Purpose::Program, expires: None });
    }

    /// Gives a valid token's user and purpose. A token that works only once is used up.
    pub(super) fn present(&mut self, token: &str, now: Instant) -> Option<(Caller, Purpose)> {
        let key = key_of(token)?;
        let Grant { caller, purpose, expires } =
            self.grants.remove(&key).filter(|grant| grant.is_valid(now))?;
        let expires = match purpose {
            Purpose::Session | Purpose::Program => purpose.expiry(now),
            Purpose::AdminSession => expires,
            Purpose::SignIn | Purpose::AdminSignIn | Purpose::Download(_) => return Some((caller, purpose)),
        };
        self.grants.insert(key, Grant { caller: caller.clone(), purpose: purpose.clone(), expires });
        Some((caller, purpose))
    }

    pub(super) fn revoke(&mut self, token: &str) {
        if let Some(key) = key_of(token) {
            self.grants.remove(&key);
        }
    }
}

fn key_of(token: &str) -> Option<Digest> {
    Some(Digest::of(&token.parse::<Digest>().ok()?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn user(name: &str) -> Caller {
        Caller { user: name.into(), is_admin: false }
    }

    #[test]
    fn a_token_in_an_address_works_once_and_not_for_long() {
        let mut tokens = Tokens::default();
        let now = Instant::now();
        for purpose in [Purpose::SignIn, Purpose::AdminSignIn, Purpose::Download(Uri::from_static("/a"))] {
            let [used, late] =
                [(); 2].map(|()| tokens.issue(user("ann"), purpose.clone(), now).unwrap().to_string());
            assert_eq!(tokens.present(&used, now), Some((user("ann"), purpose)));
            assert_eq!(tokens.present(&used, now), None);
            assert_eq!(tokens.present(&late, now + Duration::from_secs(15 * 60)), None);
        }
    }

    #[test]
    fn a_session_lasts_until_a_week_after_its_last_use() {
        let mut tokens = Tokens::default();
        let now = Instant::now();
        let token = tokens.issue(user("ann"), Purpose::Session, now).unwrap().to_string();
        assert_eq!(
            [6, 12, 19].map(|days| tokens.present(&token, now + days * DAY).is_some()),
            [true, true, false]
        );
    }

    #[test]
    fn an_admin_session_ends_after_half_an_hour_however_much_it_is_used() {
        let mut tokens = Tokens::default();
        let now = Instant::now();
        let token = tokens.issue(user("ann"), Purpose::AdminSession, now).unwrap().to_string();
        assert_eq!(
            [1, 29, 30]
                .map(|minutes| tokens.present(&token, now + Duration::from_secs(60 * minutes)).is_some()),
            [true, true, false]
        );
    }

    #[test]
    fn one_users_many_sessions_end_only_that_users_oldest() {
        let mut tokens = Tokens::default();
        let now = Instant::now();
        let mut issue = |name, seconds| {
            tokens
                .issue(user(name), Purpose::Session, now + Duration::from_secs(seconds))
                .unwrap()
                .to_string()
        };
        let others = issue("bob", 0);
        let own: Vec<String> = (1..=MAX_TOKENS as u64 + 1).map(|seconds| issue("ann", seconds)).collect();
        assert_eq!(
            [&others, &own[0], &own[1]].map(|token| tokens.present(token, now).is_some()),
            [true, false, true]
        );
    }

    #[test]
    fn each_user_keeps_one_token_for_programs() {
        let mut tokens = Tokens::default();
        let [first, other, again] =
            ["ann", "bob", "ann"].map(|name| tokens.program_token(user(name)).unwrap());
        assert_eq!(first, again);
        let later = Instant::now() + 1000 * DAY;
        assert_eq!(tokens.present(&other.to_string(), later), Some((user("bob"), Purpose::Program)));
    }
}
