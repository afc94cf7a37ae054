//! The secrets that open the dashboard's port, and what each is good for.
//!
//! They are looked up by their SHA-256, so the time that a comparison takes says nothing of one.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::mem::discriminant;
use std::time::{Duration, Instant};

use axum::http::Uri;
use troc_model::Digest;

use crate::caller::Caller;

/// Of one user and purpose. One more ends that which would expire first.
const MAX_TOKENS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Purpose {
    /// In the address that `troc dashboard` prints. A browser's history keeps that, so it works once.
    SignIn,
    /// What the page gets for it.
    Session,
    /// In the address of one download, as a link can carry no header.
    Download(Uri),
    /// The whole API.
    Program,
}

impl Purpose {
    /// From its last use.
    fn expiry(&self, now: Instant) -> Option<Instant> {
        let seconds = match self {
            Self::SignIn => 15 * 60,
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
    fn holds(&self, now: Instant) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

#[derive(Default)]
pub(super) struct Tokens {
    grants: HashMap<Digest, Grant>,
    for_programs: HashMap<Caller, Digest>,
}

pub(super) fn secret() -> io::Result<Digest> {
    let mut bytes = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(Digest(bytes))
}

impl Tokens {
    pub(super) fn issue(&mut self, caller: Caller, purpose: Purpose, now: Instant) -> io::Result<Digest> {
        self.grants.retain(|_, grant| grant.holds(now));
        let is_alike =
            |grant: &Grant| grant.caller == caller && discriminant(&grant.purpose) == discriminant(&purpose);
        let alike = self.grants.iter().filter(|(_, grant)| is_alike(grant));
        if alike.clone().count() >= MAX_TOKENS
            && let Some((&first, _)) = alike.min_by_key(|(_, grant)| grant.expires)
        {
            self.grants.remove(&first);
        }
        let token = secret()?;
        self.grants.insert(Digest::of(&token.0), Grant { caller, expires: purpose.expiry(now), purpose });
        Ok(token)
    }

    /// A user has one such token.
    pub(super) fn for_programs(&mut self, caller: Caller) -> io::Result<Digest> {
        let token = self.for_programs.get(&caller).copied().map_or_else(secret, Ok)?;
        self.restore(caller, token);
        Ok(token)
    }

    pub(super) fn restore(&mut self, caller: Caller, token: Digest) {
        self.for_programs.insert(caller.clone(), token);
        self.grants.insert(Digest::of(&token.0), Grant { caller, purpose: Purpose::Program, expires: None });
    }

    /// Says whose a token is and what for, and uses it up if it works only once.
    pub(super) fn present(&mut self, token: &str, now: Instant) -> Option<(Caller, Purpose)> {
        let key = Digest::of(&token.parse::<Digest>().ok()?.0);
        let Grant { caller, purpose, .. } = self.grants.remove(&key).filter(|grant| grant.holds(now))?;
        if matches!(purpose, Purpose::Session | Purpose::Program) {
            let renewed =
                Grant { caller: caller.clone(), purpose: purpose.clone(), expires: purpose.expiry(now) };
            self.grants.insert(key, renewed);
        }
        Some((caller, purpose))
    }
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
        let (mut tokens, now) = (Tokens::default(), Instant::now());
        for purpose in [Purpose::SignIn, Purpose::Download(Uri::from_static("/a"))] {
            let [used, late] =
                [(); 2].map(|()| tokens.issue(user("ann"), purpose.clone(), now).unwrap().to_string());
            assert_eq!(tokens.present(&used, now), Some((user("ann"), purpose)));
            assert_eq!(tokens.present(&used, now), None);
            assert_eq!(tokens.present(&late, now + Duration::from_secs(15 * 60)), None);
        }
    }

    #[test]
    fn a_session_lasts_until_a_week_after_its_last_use() {
        let (mut tokens, now) = (Tokens::default(), Instant::now());
        let token = tokens.issue(user("ann"), Purpose::Session, now).unwrap().to_string();
        assert_eq!(
            [6, 12, 19].map(|days| tokens.present(&token, now + days * DAY).is_some()),
            [true, true, false]
        );
    }

    #[test]
    fn one_users_many_sessions_end_only_that_users_oldest() {
        let (mut tokens, now) = (Tokens::default(), Instant::now());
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
            ["ann", "bob", "ann"].map(|name| tokens.for_programs(user(name)).unwrap());
        assert_eq!(first, again);
        let later = Instant::now() + 1000 * DAY;
        assert_eq!(tokens.present(&other.to_string(), later), Some((user("bob"), Purpose::Program)));
    }
}
