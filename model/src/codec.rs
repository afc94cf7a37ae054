//! The one binary encoding, used on the wire and in stored blobs.
//!
//! The encoding does not describe itself, so an encoded type can never change. What must grow is sent in
//! frames, each of which holds one such value.

mod budget;

use std::cell::Cell;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::budget::Budgeted;

/// The largest message.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The most memory that the items of a message's lists and maps may take, beside their texts.
pub(crate) const MAX_LIST_BYTES: usize = 8 << 20;

/// The bytes are not a value of the expected type, or are too large.
#[derive(Debug, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct DecodeError(pub(crate) String);

/// Encodes a value.
pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("troc's types have no sequence of unknown length")
}

/// Decodes a message of at most [`MAX_MESSAGE_BYTES`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_within::<T, MAX_MESSAGE_BYTES>(bytes, &Cell::new(MAX_LIST_BYTES))
}

/// Decodes at most `LIMIT` bytes, and takes the memory of lists and maps from `list_bytes_left`.
pub(crate) fn decode_within<T: DeserializeOwned, const LIMIT: usize>(
    bytes: &[u8],
    list_bytes_left: &Cell<usize>,
) -> Result<T, DecodeError> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    match bincode::serde::seed_decode_from_slice(
        Budgeted::new(PhantomData::<T>, list_bytes_left),
        bytes,
        config,
    ) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err(DecodeError("bytes after the end".into())),
        Err(error) => Err(DecodeError(error.to_string())),
    }
}
