//! The one binary encoding, used on the wire and in stored blobs.
//!
//! It is not self-describing: whatever is encoded with it needs a version number beside it.

mod budget;

use std::cell::Cell;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::budget::Budgeted;

/// The largest message.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The most memory that the items of a message's lists and maps may take, beside their texts.
const MAX_LIST_BYTES: usize = 8 << 20;

/// The bytes are not a value of the expected type, or are too large.
#[derive(Debug, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct DecodeError(String);

/// Encodes a value.
pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("troc's types have no sequence of unknown length")
}

/// Decodes a message of at most [`MAX_MESSAGE_BYTES`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_within::<T, MAX_MESSAGE_BYTES>(bytes, MAX_LIST_BYTES)
}

pub(crate) fn decode_within<T: DeserializeOwned, const LIMIT: usize>(
    bytes: &[u8],
    list_bytes: usize,
) -> Result<T, DecodeError> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let budget = Cell::new(list_bytes);
    match bincode::serde::seed_decode_from_slice(Budgeted::new(PhantomData::<T>, &budget), bytes, config) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err(DecodeError("bytes after the end".into())),
        Err(error) => Err(DecodeError(error.to_string())),
    }
}
