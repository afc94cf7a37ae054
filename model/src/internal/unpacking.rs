//! Which input folders a node unpacks once, for all tasks to share.

use crate::{Content, Input};

/// A listing of this size has about a hundred files. A smaller folder is laid out for each task in a moment.
const MIN_LISTING_BYTES: u64 = 8 << 10;
/// With more bytes than this for each byte of the listing, the files have about 1 MiB or more on average. Such
/// files are mounted from the cache one by one, which spares them a second copy on the disk.
const MAX_BYTES_PER_LISTING_BYTE: u64 = 12 << 10;

/// Whether an input is a folder of many files that are small on average.
pub fn is_worth_unpacking(input: &Input) -> bool {
    match *input {
        Input::Folder { tree: Content::Blob(listing), bytes } => {
            listing.size >= MIN_LISTING_BYTES && bytes / listing.size <= MAX_BYTES_PER_LISTING_BYTE
        }
        _ => false,
    }
}
