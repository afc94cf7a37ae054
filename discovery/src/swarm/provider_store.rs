//! What Kademlia remembers of who provides which key.
//!
//! libp2p's own store takes 5 KiB a key, drops an expired record only when its key is looked up, lets other
//! nodes' records fill the room for this node's own, and lists providers oldest first.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use libp2p::PeerId;
use libp2p::kad::store::{Error, RecordStore, Result};
use libp2p::kad::{ProviderRecord, Record, RecordKey};
use troc_model::Digest;

use crate::key;
use crate::peers::{Peer, SharedPeerTable};

/// The most other providers that a node remembers for one key.
const MAX_PROVIDERS: usize = 64;
/// The most keys that a node provides itself.
const MAX_OWN_KEYS: usize = 100_000;
/// The most records of other nodes. Past this, the one that would expire first makes room.
const MAX_RECORDS: usize = 200_000;
/// A provider's addresses come from the provider, so only this many are kept.
const MAX_ADDRESSES: usize = 8;
/// An address through a relay, with the ids of both nodes, takes about 110 bytes.
const MAX_ADDRESS_BYTES: usize = 160;

pub(crate) struct ProviderStore {
    own_id: PeerId,
    peers: SharedPeerTable,
    own: HashMap<RecordKey, ProviderRecord>,
    /// troc's keys are all digests, and no other key is kept.
    others: HashMap<Digest, Vec<ProviderRecord>>,
    /// Each record in `others`, the first to expire first.
    expiries: BTreeSet<(Option<Instant>, Digest, PeerId)>,
}

fn digest_of(key: &RecordKey) -> Option<Digest> {
    key.as_ref().try_into().ok().map(Digest)
}

impl ProviderStore {
    pub(super) fn new(own_id: PeerId, peers: SharedPeerTable) -> Self {
        Self { own_id, peers, own: HashMap::new(), others: HashMap::new(), expiries: BTreeSet::new() }
    }

    /// Drops the records of other nodes that have expired, or that there is no room for.
    pub(super) fn sweep(&mut self, now: Instant) {
        while let Some(&(expires, digest, provider)) = self.expiries.first()
            && (expires.is_some_and(|expires| expires <= now) || self.expiries.len() > MAX_RECORDS)
        {
            self.remove_other(digest, provider);
        }
        self.others.shrink_to(2 * self.others.len());
    }

    fn remove_other(&mut self, digest: Digest, provider: PeerId) {
        let Some(records) = self.others.get_mut(&digest) else { return };
        if let Some(position) = records.iter().position(|record| record.provider == provider) {
            self.expiries.remove(&(records.swap_remove(position).expires, digest, provider));
        }
        if records.is_empty() {
            self.others.remove(&digest);
        }
    }
}

impl RecordStore for ProviderStore {
    type RecordsIter<'a> = std::iter::Empty<Cow<'a, Record>>;
    type ProvidedIter<'a> = Box<dyn Iterator<Item = Cow<'a, ProviderRecord>> + 'a>;

    fn add_provider(&mut self, mut record: ProviderRecord) -> Result<()> {
        let digest = digest_of(&record.key).ok_or(Error::ValueTooLarge)?;
        // The key may be a slice of a whole message, which it would keep in memory.
        record.key = RecordKey::new(&digest.0);
        if record.provider == self.own_id {
            if self.own.len() >= MAX_OWN_KEYS && !self.own.contains_key(&record.key) {
                return Err(Error::MaxProvidedKeys);
            }
            self.own.insert(record.key.clone(), record);
            return Ok(());
        }
        self.remove_other(digest, record.provider);
        let full = self.others.get(&digest).filter(|records| records.len() >= MAX_PROVIDERS);
        if let Some(oldest) = full.and_then(|records| records.iter().min_by_key(|record| record.expires)) {
            self.remove_other(digest, oldest.provider);
        }
        record.addresses.retain(|address| address.len() <= MAX_ADDRESS_BYTES);
        record.addresses.truncate(MAX_ADDRESSES);
        record.addresses.shrink_to_fit();
        self.expiries.insert((record.expires, digest, record.provider));
        let records = self.others.entry(digest).or_default();
        records.reserve_exact(1);
        records.push(record);
        self.sweep(Instant::now());
        Ok(())
    }

    /// Kademlia's answer names only the first 20 providers. So those that seem dead go last, and the others
    /// are shuffled each time, so that the answers of several nodes together name nearly all.
    fn providers(&self, key: &RecordKey) -> Vec<ProviderRecord> {
        let mut others =
            digest_of(key).and_then(|digest| self.others.get(&digest)).cloned().unwrap_or_default();
        fastrand::shuffle(&mut others);
        let peers = self.peers.lock();
        others.sort_by_cached_key(|record| {
            key::node_id(record.provider).and_then(|node| peers.get(node)).is_some_and(Peer::seems_dead)
        });
        self.own.get(key).cloned().into_iter().chain(others).collect()
    }

    fn provided(&self) -> Self::ProvidedIter<'_> {
        Box::new(self.own.values().map(Cow::Borrowed))
    }

    fn remove_provider(&mut self, key: &RecordKey, provider: &PeerId) {
        if *provider == self.own_id {
            self.own.remove(key);
        } else if let Some(digest) = digest_of(key) {
            self.remove_other(digest, *provider);
        }
    }

    // troc stores no values in Kademlia.
    fn put(&mut self, _: Record) -> Result<()> {
        Err(Error::MaxRecords)
    }

    fn get(&self, _: &RecordKey) -> Option<Cow<'_, Record>> {
        None
    }

    fn remove(&mut self, _: &RecordKey) {}

    fn records(&self) -> Self::RecordsIter<'_> {
        std::iter::empty()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Key;

    const HOUR: Duration = Duration::from_secs(3600);

    fn new_peer() -> PeerId {
        Key::generate().to_libp2p().public().to_peer_id()
    }

    fn key_of(number: usize) -> RecordKey {
        RecordKey::new(&Digest::of(&number.to_le_bytes()).0)
    }

    fn record(key: usize, provider: PeerId, expires: Instant) -> ProviderRecord {
        ProviderRecord { key: key_of(key), provider, expires: Some(expires), addresses: Vec::new() }
    }

    #[test]
    fn expired_records_go_although_nobody_looks_for_their_keys() {
        let (mut store, other, now) =
            (ProviderStore::new(new_peer(), SharedPeerTable::default()), new_peer(), Instant::now());
        (0..100).for_each(|key| store.add_provider(record(key, other, now + HOUR)).unwrap());
        store.add_provider(record(7, other, now + 2 * HOUR)).unwrap();
        store.sweep(now + HOUR);
        assert_eq!((store.others.len(), store.expiries.len(), store.providers(&key_of(7)).len()), (1, 1, 1));
    }

    #[test]
    fn a_store_that_others_have_filled_takes_new_records_and_this_nodes_own() {
        let (own, other, later) = (new_peer(), new_peer(), Instant::now() + HOUR);
        let mut store = ProviderStore::new(own, SharedPeerTable::default());
        for key in 0..=MAX_RECORDS {
            store.add_provider(record(key, other, later + Duration::from_micros(key as u64))).unwrap();
        }
        assert_eq!([0, MAX_RECORDS].map(|key| store.providers(&key_of(key)).len()), [0, 1]);
        store.add_provider(record(0, own, later)).unwrap();
        assert_eq!((store.provided().count(), store.expiries.len()), (1, MAX_RECORDS));
    }

    #[test]
    fn the_first_twenty_of_many_answers_name_every_live_provider_and_no_dead_one() {
        let (peers, later) = (SharedPeerTable::default(), Instant::now() + HOUR);
        let mut store = ProviderStore::new(new_peer(), peers.clone());
        let providers: Vec<PeerId> = (0..=MAX_PROVIDERS).map(|_| new_peer()).collect();
        for (seconds, &provider) in (0..).zip(&providers) {
            store.add_provider(record(0, provider, later + Duration::from_secs(seconds))).unwrap();
        }
        // The oldest has made room for the newest.
        let (dead, live) = providers[1..].split_at(30);
        dead.iter().for_each(|&peer| peers.lock().entry(key::node_id(peer).unwrap()).last_dial_failed = true);
        let answers = (0..100).flat_map(|_| store.providers(&key_of(0)).into_iter().take(20));
        assert_eq!(
            BTreeSet::from_iter(answers.map(|record| record.provider)),
            live.iter().copied().collect()
        );
    }
}
