//! What a command remembers between its runs about files that it has read.
//!
//! A memo is only an aid. One that is missing, damaged or cannot be written makes the command read the files again.
//! Its file is a sequence of [`Record`]s, each after its length, and then the digest of all those bytes.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, Text, codec};

use crate::known_blobs::key_of;

const DAY: Duration = Duration::from_secs(86_400);
/// A record or a whole memo that has not been used for this long is dropped.
const KEPT_DAYS: u32 = 30;
/// A saved memo keeps all the records that were used since it was opened, and at most this many others.
const MAX_UNUSED_RECORDS: usize = 100_000;

#[derive(Serialize, Deserialize)]
struct Record {
    key: Digest,
    /// The day of its last use, counted from 1970.
    used_on: u32,
    value: Text,
    #[serde(skip)]
    is_in_use: bool,
}

/// Values by key, about one subject, such as a folder. Dropping the memo saves it.
pub struct Memo {
    file: Option<PathBuf>,
    records: HashMap<Digest, Record>,
    today: u32,
    has_changed: bool,
}

impl Memo {
    /// Opens the memo about a subject. Without a folder, nothing is remembered.
    pub fn open(folder: Option<&Path>, subject: &impl Serialize) -> Self {
        let file = folder.map(|folder| folder.join(key_of(subject).to_string()));
        let records = file.as_ref().and_then(|file| decode(&fs::read(file).ok()?)).unwrap_or_default();
        let today = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / DAY.as_secs()) as u32;
        Self { file, records, today, has_changed: false }
    }

    /// The value that was put under a key.
    pub fn get<T: DeserializeOwned>(&mut self, key: Digest) -> Option<T> {
        let record = self.records.get_mut(&key)?;
        self.has_changed |= record.used_on != self.today;
        record.used_on = self.today;
        record.is_in_use = true;
        codec::decode(&record.value).ok()
    }

    /// Remembers a value.
    pub fn put(&mut self, key: Digest, value: &impl Serialize) {
        self.records.insert(
            key,
            Record { key, used_on: self.today, value: Text(codec::encode(value)), is_in_use: true },
        );
        self.has_changed = true;
    }

    fn save(&self, file: &Path) -> io::Result<()> {
        let is_recent = |record: &&Record| record.used_on.saturating_add(KEPT_DAYS) >= self.today;
        let (mut kept, mut unused): (Vec<&Record>, Vec<&Record>) =
            self.records.values().filter(is_recent).partition(|record| record.is_in_use);
        unused.sort_by_key(|record| std::cmp::Reverse(record.used_on));
        kept.extend(unused.into_iter().take(MAX_UNUSED_RECORDS));
        let mut bytes = Vec::new();
        for encoded in kept.iter().map(codec::encode) {
            bytes.extend((encoded.len() as u32).to_le_bytes());
            bytes.extend(encoded);
        }
        bytes.extend(Digest::of(&bytes).0);

        let folder = file.parent().unwrap_or(file);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let new_file = file.with_extension(fastrand::u64(..).to_string());
        fs::write(&new_file, bytes).and_then(|()| fs::rename(&new_file, file)).inspect_err(|_| {
            _ = fs::remove_file(&new_file);
        })
    }

    /// Deletes the memos in a folder that have long been unused.
    pub fn remove_old(folder: &Path) {
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            let age =
                file.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > DAY * KEPT_DAYS) {
                _ = fs::remove_file(file.path());
            }
        }
    }
}

impl Drop for Memo {
    fn drop(&mut self) {
        if let Some(file) = self.file.as_ref().filter(|_| self.has_changed) {
            _ = self.save(file);
        }
    }
}

fn decode(bytes: &[u8]) -> Option<HashMap<Digest, Record>> {
    let (mut rest, digest) = bytes.split_last_chunk()?;
    if Digest::of(rest) != Digest(*digest) {
        return None;
    }
    let mut records = HashMap::new();
    while let Some((length, after)) = rest.split_first_chunk() {
        let (encoded, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let record: Record = codec::decode(encoded).ok()?;
        records.insert(record.key, record);
        rest = after;
    }
    Some(records)
}
