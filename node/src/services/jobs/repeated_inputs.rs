//! The inputs that the batches of an open job name again and again, such as its software. Checking and holding every
//! blob of those for each batch could take longer than running the batch's tasks.

use std::collections::HashMap;

use parking_lot::Mutex;
use troc_model::{BlobRef, Input};

/// An input's file or listing, and whether it is a folder.
type Key = (BlobRef, bool);

fn key_of(input: &Input) -> Option<Key> {
    Some((input.content().blob()?, matches!(input, Input::Folder { .. })))
}

/// How many tasks read an input.
#[derive(Default)]
struct Readers {
    /// Those that the data plane has been told of.
    told: u64,
    untold: u64,
}

/// The inputs that batches have added since the job was opened.
#[derive(Default)]
pub(crate) struct RepeatedInputs(Mutex<HashMap<Key, Readers>>);

impl RepeatedInputs {
    /// Whether the job holds all blobs of an input already.
    pub(crate) fn contains(&self, input: &Input) -> bool {
        key_of(input).is_some_and(|key| self.0.lock().contains_key(&key))
    }

    /// Notes that `tasks` more tasks read an input, and gives the number of new readers to report to the data plane
    /// now. For a repeated input, that is 0 until its readers have doubled, which is close enough to choose a protocol.
    pub(super) fn readers_to_tell(&self, input: &Input, tasks: u64) -> u64 {
        let mut known = self.0.lock();
        let Some(readers) = key_of(input).and_then(|key| known.get_mut(&key)) else { return tasks };
        readers.untold += tasks;
        let to_tell = if readers.untold >= readers.told { std::mem::take(&mut readers.untold) } else { 0 };
        readers.told += to_tell;
        to_tell
    }

    /// Notes inputs whose holds are in the journal.
    pub(super) fn on_held<'a>(&self, inputs: impl Iterator<Item = &'a Input>) {
        let mut known = self.0.lock();
        inputs.filter_map(key_of).for_each(|key| _ = known.entry(key).or_default());
    }
}
