//! What a link carries: BitTorrent's messages, and extension messages (BEP 10) for what is troc's own.
//!
//! | troc's message | on the wire |
//! | --- | --- |
//! | `Bitfield`, `Have`, and a plain piece | BitTorrent's messages of those names. A block is a whole piece |
//! | `Request` | `request`, with a length of 0 for the whole piece |
//! | `Ready`, `Busy`, `Leave` | `interested`, `not interested`, `choke` |
//! | a compressed piece | extension 2: the piece's number in 4 bytes, and a zstd frame |
//! | the others | extension 1: an [`Extension`] in bincode |
//!
//! A node skips an extension that it does not know.

#[cfg(test)]
mod tests;

use std::io;

use bytes::Bytes;
use librqbit_peer_protocol::extended::PeerExtendedMessageIds;
use librqbit_peer_protocol::{Message as Standard, Piece, Request};
use serde::{Deserialize, Serialize};
use troc_model::{BlobRef, codec};

use crate::access::Claim;
use crate::mesh::{MAX_PIECES, Message, Probe, TorrentId};

/// The length at the start of a frame.
pub(super) const PREFIX_BYTES: usize = 4;
/// The most that a frame takes, beside a piece or a bitfield.
pub(super) const OVERHEAD_BYTES: usize = 32;
/// The longest message names every piece.
pub(super) const MAX_MESSAGE_BYTES: usize = 4 * MAX_PIECES as usize;
const EXTENDED: u8 = 20;
const OWN_MESSAGE: u8 = 1;
const PACKED_PIECE: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Frame {
    /// Names the torrent that the following frames of this lane are about.
    About(TorrentId),
    /// Asks to become a neighbour. The answer is a `Bitfield`, or `Leave`.
    Open(BlobRef, Claim),
    Probe(Probe),
    Message(Message),
    Piece {
        piece: u32,
        bytes: Bytes,
        is_packed: bool,
    },
    /// A keep-alive, or an extension of a later version.
    Skipped,
}

#[derive(Serialize, Deserialize)]
enum Extension {
    About(TorrentId),
    Open(BlobRef, Claim),
    Probe(Probe),
    Unwanted(Vec<u32>),
    Offer(Vec<u32>),
    Decline,
    Complete,
}

fn put_standard(out: &mut Vec<u8>, message: Standard<'_>, payload_bytes: usize) {
    let start = out.len();
    out.resize(start + OVERHEAD_BYTES + payload_bytes, 0);
    let len = message.serialize(&mut out[start..], &PeerExtendedMessageIds::default);
    out.truncate(start + len.expect("there is room for it"));
}

fn put_extension(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let len = 2 + parts.iter().map(|part| part.len()).sum::<usize>();
    out.extend((len as u32).to_be_bytes());
    out.extend([EXTENDED, kind]);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

impl Frame {
    /// Appends the frame, with its length.
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let extension = match self {
            Self::About(id) => Extension::About(id),
            Self::Open(blob, claim) => Extension::Open(blob, claim),
            Self::Probe(probe) => Extension::Probe(probe),
            Self::Message(Message::Unwanted(pieces)) => Extension::Unwanted(pieces),
            Self::Message(Message::Offer(pieces)) => Extension::Offer(pieces),
            Self::Message(Message::Decline) => Extension::Decline,
            Self::Message(Message::Complete) => Extension::Complete,
            Self::Message(Message::Bitfield(bits)) => {
                return put_standard(out, Standard::Bitfield(bits.as_slice().into()), bits.len());
            }
            Self::Message(Message::Request(piece)) => {
                return put_standard(out, Standard::Request(Request::new(piece, 0, 0)), 0);
            }
            Self::Message(Message::Have(piece)) => return put_standard(out, Standard::Have(piece), 0),
            Self::Message(Message::Ready) => return put_standard(out, Standard::Interested, 0),
            Self::Message(Message::Busy) => return put_standard(out, Standard::NotInterested, 0),
            Self::Message(Message::Leave) => return put_standard(out, Standard::Choke, 0),
            Self::Skipped => return put_standard(out, Standard::KeepAlive, 0),
            Self::Piece { piece, bytes, is_packed: false } => {
                return put_standard(out, Standard::Piece(Piece::from_data(piece, 0, &bytes)), bytes.len());
            }
            Self::Piece { piece, bytes, is_packed: true } => {
                return put_extension(out, PACKED_PIECE, &[&piece.to_be_bytes(), &bytes]);
            }
        };
        put_extension(out, OWN_MESSAGE, &[&codec::encode(&extension)]);
    }

    /// Reads one whole frame, with its length.
    pub(super) fn decode(frame: &Bytes) -> io::Result<Self> {
        // librqbit would read an extension as bencode, whose nesting a peer could make too deep.
        let message = match frame.get(PREFIX_BYTES..).unwrap_or_default() {
            [EXTENDED, OWN_MESSAGE, payload @ ..] => {
                return Ok(codec::decode::<Extension>(payload).map_err(io::Error::other)?.into());
            }
            [EXTENDED, PACKED_PIECE, payload @ ..] => {
                let (piece, packed) =
                    payload.split_first_chunk().ok_or_else(|| io::Error::other("a piece has no number"))?;
                return Ok(Self::Piece {
                    piece: u32::from_be_bytes(*piece),
                    bytes: frame.slice_ref(packed),
                    is_packed: true,
                });
            }
            [EXTENDED, ..] => return Ok(Self::Skipped),
            _ => Standard::deserialize(frame, &[]).map_err(io::Error::other)?.0,
        };
        Ok(Self::Message(match message {
            Standard::Bitfield(bits) => Message::Bitfield(bits.0.to_vec()),
            Standard::Request(request) => Message::Request(request.index),
            Standard::Have(piece) => Message::Have(piece),
            Standard::Interested => Message::Ready,
            Standard::NotInterested => Message::Busy,
            Standard::Choke => Message::Leave,
            Standard::Piece(block) => {
                return Ok(Self::Piece {
                    piece: block.index,
                    bytes: frame.slice_ref(block.data().0),
                    is_packed: false,
                });
            }
            Standard::KeepAlive | Standard::Unchoke | Standard::Cancel(_) | Standard::Extended(_) => {
                return Ok(Self::Skipped);
            }
        }))
    }
}

impl From<Extension> for Frame {
    fn from(extension: Extension) -> Self {
        match extension {
            Extension::About(id) => Self::About(id),
            Extension::Open(blob, claim) => Self::Open(blob, claim),
            Extension::Probe(probe) => Self::Probe(probe),
            Extension::Unwanted(pieces) => Self::Message(Message::Unwanted(pieces)),
            Extension::Offer(pieces) => Self::Message(Message::Offer(pieces)),
            Extension::Decline => Self::Message(Message::Decline),
            Extension::Complete => Self::Message(Message::Complete),
        }
    }
}
