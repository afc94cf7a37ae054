//! A map whose copies merge, and the messages by which two copies become equal.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, codec};

/// The most bytes of keys and values. That is enough for about 40,000 machines.
const MAX_BYTES: usize = 8 << 20;
/// The largest message of a comparison.
pub(crate) const MAX_COMPARISON_BYTES: usize = codec::MAX_MESSAGE_BYTES;

/// The records have no room for another entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the site's records of its machines, invitations and settings have reached their limit of 8 MiB")]
pub struct RecordsFull;

/// A value and its version. Of two entries with one key, the greater wins: first by `version`, and then by `json`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    version: u64,
    json: String,
}

/// Entries by their keys.
pub(crate) type Entries = BTreeMap<String, Entry>;

/// A message between two nodes that compare their records. It is sent as it is, so it cannot change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Comparison {
    /// The checksum of the sender's records.
    Checksum(u64),
    /// The fingerprints of all the sender's entries.
    Fingerprints(BTreeSet<u64>),
    /// What differs between the two.
    Difference {
        /// The sender's entries that the receiver lacks.
        entries: BTreeMap<String, Entry>,
        /// The fingerprints of the receiver's entries that the sender lacks.
        wanted: BTreeSet<u64>,
    },
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Entries", into = "Entries")]
pub(super) struct Table {
    /// Each entry, with its fingerprint: a 64-bit hash of the key and the entry.
    entries: BTreeMap<String, (Entry, u64)>,
    /// The sum of the fingerprints.
    checksum: u64,
    bytes: usize,
}

impl From<Entries> for Table {
    fn from(entries: Entries) -> Self {
        let mut table = Self::default();
        table.merge(entries);
        table
    }
}

impl From<Table> for Entries {
    fn from(table: Table) -> Self {
        table.entries.into_iter().map(|(key, (entry, _))| (key, entry)).collect()
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a record has only texts as its keys")
}

impl Table {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn checksum(&self) -> u64 {
        self.checksum
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(&self.entries.get(key)?.0.json).ok()
    }

    /// The entries whose keys start with a prefix.
    pub(super) fn entries_under(&self, prefix: String) -> impl Iterator<Item = (&String, &Entry)> {
        let from_prefix = self.entries.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        from_prefix.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(key, (entry, _))| (key, entry))
    }

    /// The values whose keys start with a prefix, each with the rest of its key.
    pub(super) fn values_under<T: DeserializeOwned>(
        &self,
        prefix: String,
    ) -> impl Iterator<Item = (&str, T)> {
        let prefix_length = prefix.len();
        self.entries_under(prefix).filter_map(move |(key, entry)| {
            Some((&key[prefix_length..], serde_json::from_str(&entry.json).ok()?))
        })
    }

    /// Replaces a value. The new version is at least `date_ms`, so it also wins over an earlier write at another node
    /// that this node has not heard of.
    pub(super) fn overwrite(
        &mut self,
        key: String,
        value: &impl Serialize,
        date_ms: u64,
    ) -> Result<(), RecordsFull> {
        let next = self.entries.get(&key).map_or(1, |(entry, _)| entry.version.saturating_add(1));
        self.insert_if_greater(key, Entry { version: next.max(date_ms), json: to_json(value) })
    }

    /// Adds a value with version 0, for a fact that several nodes may record independently. Any value that was
    /// [overwrite](Self::overwrite) wins over it.
    pub(super) fn add_fact(&mut self, key: String, value: &impl Serialize) -> Result<(), RecordsFull> {
        self.insert_if_greater(key, Entry { version: 0, json: to_json(value) })
    }

    /// Takes each of another node's entries that is new here or wins over this table's, as far as there is room.
    pub(super) fn merge(&mut self, entries: Entries) {
        for (key, entry) in entries {
            _ = self.insert_if_greater(key, entry);
        }
    }

    fn insert_if_greater(&mut self, key: String, entry: Entry) -> Result<(), RecordsFull> {
        let size = |entry: &Entry| key.len() + entry.json.len();
        let (old_bytes, old_fingerprint) = match self.entries.get(&key) {
            Some((old, _)) if *old >= entry => return Ok(()),
            Some((old, fingerprint)) => (size(old), *fingerprint),
            None => (0, 0),
        };
        let bytes = self.bytes - old_bytes + size(&entry);
        if bytes > MAX_BYTES {
            return Err(RecordsFull);
        }
        let digest = Digest::of(&codec::encode(&(&key, &entry)));
        let fingerprint = u64::from_le_bytes(std::array::from_fn(|index| digest.0[index]));
        self.bytes = bytes;
        self.checksum = self.checksum.wrapping_sub(old_fingerprint).wrapping_add(fingerprint);
        self.entries.insert(key, (entry, fingerprint));
        Ok(())
    }

    fn fingerprints(&self) -> BTreeSet<u64> {
        self.entries.values().map(|&(_, fingerprint)| fingerprint).collect()
    }

    fn select(&self, is_wanted: impl Fn(&u64) -> bool) -> Entries {
        let selected = self.entries.iter().filter(|(_, (_, fingerprint))| is_wanted(fingerprint));
        selected.map(|(key, (entry, _))| (key.clone(), entry.clone())).collect()
    }

    /// Answers a message of a comparison. The sender's entries are taken only if it `is_trusted`.
    pub(super) fn compare(&mut self, message: Comparison, is_trusted: bool) -> Option<Comparison> {
        let (entries, wanted) = match message {
            Comparison::Checksum(theirs) => {
                return (theirs != self.checksum).then(|| Comparison::Fingerprints(self.fingerprints()));
            }
            Comparison::Fingerprints(theirs) => {
                let wanted = if is_trusted { &theirs - &self.fingerprints() } else { BTreeSet::new() };
                (self.select(|own| !theirs.contains(own)), wanted)
            }
            Comparison::Difference { entries, wanted } => {
                if is_trusted {
                    self.merge(entries);
                }
                (self.select(|own| wanted.contains(own)), BTreeSet::new())
            }
        };
        (!entries.is_empty() || !wanted.is_empty()).then_some(Comparison::Difference { entries, wanted })
    }
}
