//! A site's accounts with other sites.
//!
//! Each node writes only its own counters, which only grow. So copies merge by taking the greater,
//! in any order and any number of times.

mod gossip;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

pub(crate) use self::gossip::Gossip;
use crate::context::Context;
use crate::internal::Action;

/// Past this, a node opens no account for a site that has given it nothing.
const MAX_ACCOUNTS: usize = 100_000;

/// Dealings with one site, in slot-milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Favours {
    /// The worth of its results that were accepted here.
    pub received: u64,
    /// How much of that has been worked off.
    pub repaid: u64,
    /// The worth of the results from here that it accepted.
    pub supplied: u64,
}

impl Favours {
    /// What this site owes that one.
    pub fn owed(self) -> u64 {
        self.received.saturating_sub(self.repaid)
    }

    fn combine(self, other: Self, by: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            received: by(self.received, other.received),
            repaid: by(self.repaid, other.repaid),
            supplied: by(self.supplied, other.supplied),
        }
    }
}

/// One node's dealings with one site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// The node, which is of this site.
    pub node: NodeId,
    /// The other site.
    pub site: SiteId,
    /// The counters.
    pub favours: Favours,
}

type Key = (NodeId, SiteId);

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: BTreeMap<Key, Favours>,
    totals: BTreeMap<SiteId, Favours>,
    /// The sum of a hash of each account.
    checksum: u64,
    unsaved: BTreeSet<Key>,
    /// What the site's other nodes may not know yet.
    news: BTreeSet<Key>,
}

fn hash((node, site): Key, favours: Favours) -> u64 {
    let word = |id: [u8; 32]| id.iter().fold(0, |word: u64, &byte| word.rotate_left(7) ^ u64::from(byte));
    let words = [word(node.0), word(site.0), favours.received, favours.repaid, favours.supplied];
    words.into_iter().fold(0, |hash, word| fastrand::Rng::with_seed(hash ^ word).u64(..))
}

impl Ledger {
    pub(crate) fn owed(&self, site: SiteId) -> u64 {
        self.totals.get(&site).map_or(0, |favours| favours.owed())
    }

    pub(crate) fn totals(&self) -> impl Iterator<Item = (SiteId, Favours)> + '_ {
        self.totals.iter().map(|(&site, &favours)| (site, favours))
    }

    /// This node has finished a task for a site. That works off debt whatever the site says, but
    /// never more than there is.
    pub(crate) fn on_supplied(&mut self, own: NodeId, site: SiteId, worth: u64, accepted: bool) {
        let key = (own, site);
        let more = Favours {
            received: 0,
            repaid: worth.min(self.owed(site)),
            supplied: worth * u64::from(accepted),
        };
        let known = self.accounts.get(&key).copied();
        if known.is_some() || more.repaid > 0 || self.accounts.len() < MAX_ACCOUNTS {
            self.learn(key, known.unwrap_or_default().combine(more, u64::saturating_add));
        }
    }

    pub(crate) fn on_recorded(&mut self, accounts: Vec<Account>, own: NodeId) {
        for Account { node, site, favours } in accounts {
            if self.raise((node, site), favours) && node == own {
                self.news.insert((node, site));
            }
        }
    }

    fn learn(&mut self, key: Key, favours: Favours) {
        if self.raise(key, favours) {
            self.unsaved.insert(key);
            self.news.insert(key);
        }
    }

    /// Says whether anything grew.
    fn raise(&mut self, key: Key, favours: Favours) -> bool {
        let known = self.accounts.get(&key).copied();
        let (old, new) = (known.unwrap_or_default(), known.unwrap_or_default().combine(favours, u64::max));
        if new == old {
            return false;
        }
        self.accounts.insert(key, new);
        self.checksum =
            self.checksum.wrapping_sub(known.map_or(0, |old| hash(key, old))).wrapping_add(hash(key, new));
        let total = self.totals.entry(key.1).or_default();
        *total = total.combine(new.combine(old, u64::saturating_sub), u64::saturating_add);
        true
    }

    fn list(&self, keys: impl IntoIterator<Item = Key>) -> Vec<Account> {
        keys.into_iter()
            .map(|key| Account { node: key.0, site: key.1, favours: self.accounts[&key] })
            .collect()
    }

    pub(crate) fn save(&mut self, cx: &mut Context) {
        if !self.unsaved.is_empty() {
            let unsaved = std::mem::take(&mut self.unsaved);
            cx.act(Action::SaveAccounts(self.list(unsaved)));
        }
    }
}
