//! What a link does with a piece: reading one that is to be sent, and checking one that has arrived.

use std::io;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::frames::Frame;
use super::lanes::LinkEnd;
use crate::Protocol;
use crate::manager::Inner;
use crate::mesh::TorrentId;
use crate::packing::{Packer, unpack};

impl LinkEnd {
    /// Verifies a piece and stores it. The sender of a wrong one is a neighbour in this swarm no longer. It is
    /// not avoided in other swarms, as it may be the tracker's hash that is wrong.
    pub(super) fn on_piece(&self, id: TorrentId, piece: u32, sent: Bytes, is_packed: bool) {
        let Inner { hub, meter, store, .. } = &*self.inner;
        let torrent =
            hub.change(|state, _| state.torrent(id).filter(|_| state.mesh.expects(self.link, id, piece)));
        let Some(torrent) = torrent else { return };
        let Some(arrival) = &torrent.arrival else { return };
        let len = torrent.layout.bytes_of(piece) as usize;
        let plain = if is_packed { unpack(&sent, len).ok().map(Bytes::from) } else { Some(sent.clone()) };
        meter.down.count(Protocol::Bittorrent, len);
        let Some(plain) =
            plain.filter(|plain| plain.len() == len && arrival.description.matches(piece, plain))
        else {
            tracing::warn!(node = ?self.peer.node, digest = %torrent.blob.digest, "rejected a piece that does not match its hash");
            meter.rejected.fetch_add(1, Ordering::Relaxed);
            arrival.liars.lock().insert(self.peer.node);
            return self.give_up_neighbour(id);
        };
        if arrival.store(store, torrent.layout.range(piece).start, &plain) {
            hub.change(|state, now| {
                if is_packed && sent.len() < len {
                    state.keep_packed_piece(id, piece, sent);
                }
                state.mesh.on_piece(self.link, id, piece, now);
            });
            arrival.on_change.notify_one();
        }
    }

    /// Parts from the link's node in one torrent, and tells the tracker.
    pub(super) fn give_up_neighbour(&self, id: TorrentId) {
        self.inner.hub.change(|state, now| {
            state.report(id, self.peer.node, None);
            state.mesh.part(self.link, id, now);
        });
    }

    /// Reads a piece, compressed if that is faster, and counts it as sent.
    pub(super) fn load_piece(&self, id: TorrentId, piece: u32, packer: &mut Packer) -> io::Result<Frame> {
        let Inner { hub, meter, network, .. } = &*self.inner;
        let (torrent, mut packed, rate) = hub.change(|state, now| {
            (
                state.torrent(id).filter(|_| state.mesh.neighbours(id).any(|link| link == self.link)),
                state.packed_piece(id, piece),
                state.mesh.upload_rate(now),
            )
        });
        let torrent = torrent.ok_or_else(|| io::Error::other("the two nodes have parted"))?;
        let len = torrent.layout.bytes_of(piece);
        network.spend(self.peer.node, len)?;
        let mut plain = Vec::new();
        if packed.is_none() {
            plain = torrent.read(piece)?;
            packed = packer.pack(&plain, rate).map(|packed| Bytes::from(packed.into_boxed_slice()));
            if let Some(packed) = &packed {
                hub.change(|state, _| state.keep_packed_piece(id, piece, packed.clone()));
            }
        }
        meter.up.count(Protocol::Bittorrent, len as usize);
        Ok(Frame::Piece { piece, is_packed: packed.is_some(), bytes: packed.unwrap_or(plain.into()) })
    }
}
