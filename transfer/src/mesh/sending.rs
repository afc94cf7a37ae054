//! The sender's part of a mesh: which pieces it offers, and to whom.

use std::time::Duration;

use troc_model::internal::Instant;

use super::window::{Allowance, Transfer};
use super::{Action, LinkId, Mesh, Message, TorrentId};

/// A piece needs one round trip for its offer, and another until its arrival is known. Under load both wait in
/// queues, which the budget must cover too, or the room would shrink together with the rate.
pub(super) const ALLOWANCE: Allowance =
    Allowance { round_trips: 2.0, queue_budget: Duration::from_millis(240), pieces: 3 };
/// An offer names several pieces, as the receiver may have taken some since it last said so.
const PIECES_PER_OFFER: usize = 8;
/// Only the first so many pieces that a neighbour lacks are weighed. So a blob arrives roughly in order,
/// and its digest is mostly computed by the time that the last piece comes.
const PIECES_WEIGHED: usize = 64;
/// Equally rare pieces go by their number plus a random amount below this, so that senders choose
/// differently.
const STIR: u32 = 32;
/// A piece with fewer copies than this is rare.
const RARE_COPIES: u8 = 2;
/// A neighbour is slow if it takes this many times as long as the quickest to send a piece, plus the margin.
const SLOW_FACTOR: u32 = 2;
const SLOW_MARGIN: Duration = Duration::from_millis(20);
/// A torrent that has had no offer for this long goes before all others.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// An upload is overdue after this many times the usual time, plus the margin.
const OVERDUE_FACTOR: u32 = 3;
const OVERDUE_MARGIN: Duration = Duration::from_millis(100);

/// Why one neighbour is offered a piece before another. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// False if the torrent has had no offer for [`LONGEST_WAIT`]. It then goes before earlier torrents, so
    /// that its receivers do not give up.
    has_had_turn: bool,
    /// The copies of the rarest piece that it lacks, counted up to [`RARE_COPIES`].
    copies: u8,
    /// A rare piece goes to a neighbour that will pass it on quickly.
    would_hold_up_rare_piece: bool,
    torrent_serial: u64,
    /// Pieces that go to different neighbours do not wait for the same downlink.
    pieces_under_way: usize,
    /// The neighbour that is furthest behind goes first, but not for a rare piece. It may be behind because its
    /// uplink is too slow even for its acknowledgements.
    progress: u32,
    lot: u32,
}

impl Mesh {
    /// Offers pieces for as long as the uplink has room, and a neighbour lacks one.
    pub(super) fn make_offers(&mut self, now: Instant) {
        while let Some((link, id)) = self.choose_receiver(now) {
            let torrent = self.torrents.get_mut(&id).expect("it has just been chosen");
            let neighbour = &torrent.neighbours[&link];
            let weigh = |piece| (torrent.copies(piece), piece + self.rng.u32(..STIR), piece);
            let mut weighed: Vec<_> = torrent.offerable(neighbour).take(PIECES_WEIGHED).map(weigh).collect();
            weighed.sort_unstable();
            let pieces: Vec<u32> = weighed.iter().take(PIECES_PER_OFFER).map(|&(.., piece)| piece).collect();
            self.uploads.add(Transfer {
                link,
                torrent: id,
                piece: pieces[0],
                bytes: torrent.layout.bytes_of(pieces[0]),
                distance: self.links[&link].likely_distance(),
                since: now,
                is_requested: false,
                is_overdue: false,
            });
            torrent.offered_at = now;
            torrent.note_offer(link, pieces[0]);
            self.send(link, id, Message::Offer(pieces));
        }
    }

    fn choose_receiver(&mut self, now: Instant) -> Option<(LinkId, TorrentId)> {
        let quickest = self.links.values().filter_map(|link| link.peer_best_send_time).min();
        let slow_time = SLOW_FACTOR * quickest.unwrap_or_default() + SLOW_MARGIN;
        let mut best: Option<(Rank, LinkId, TorrentId)> = None;
        for (&id, torrent) in &self.torrents {
            for (&link_id, neighbour) in &torrent.neighbours {
                let link = &self.links[&link_id];
                if neighbour.is_busy
                    || neighbour.is_complete
                    || link.round_trip.is_none()
                    || !self.uploads.has_room(link_id, link, torrent.layout.piece_bytes(), 0, now)
                {
                    continue;
                }
                let lacked = torrent.offerable(neighbour).take(PIECES_WEIGHED);
                let Some(copies) = lacked.map(|piece| torrent.copies(piece)).min() else { continue };
                // A slow uplink is also the last to be measured.
                let is_slow = link.peer_best_send_time.is_none_or(|time| time > slow_time);
                let is_rare = copies < RARE_COPIES;
                let rank = Rank {
                    has_had_turn: now < torrent.offered_at + LONGEST_WAIT,
                    copies: copies.min(RARE_COPIES),
                    would_hold_up_rare_piece: is_rare && is_slow,
                    torrent_serial: torrent.serial,
                    pieces_under_way: self.uploads.transfers().iter().filter(|it| it.link == link_id).count(),
                    progress: if is_rare { 0 } else { neighbour.progress() },
                    lot: self.rng.u32(..),
                };
                if best.as_ref().is_none_or(|(best, ..)| rank < *best) {
                    best = Some((rank, link_id, id));
                }
            }
        }
        best.map(|(_, link, id)| (link, id))
    }

    /// A neighbour has answered its oldest offer, with the piece that it requests or with none.
    pub(super) fn on_answer(&mut self, link: LinkId, id: TorrentId, requested: Option<u32>, now: Instant) {
        let offer =
            self.uploads.take(|upload| !upload.is_requested && (upload.link, upload.torrent) == (link, id));
        let (Some(offer), Some(torrent)) = (offer, self.torrents.get_mut(&id)) else { return };
        torrent.note_answer(link, offer.piece);
        if let Some(piece) = requested.filter(|&piece| torrent.have.contains(piece)) {
            torrent.note_unwanted(link, piece);
            let bytes = torrent.layout.bytes_of(piece);
            self.uploads.add(Transfer {
                piece,
                bytes,
                since: now,
                is_requested: true,
                is_overdue: false,
                ..offer
            });
            self.actions.push(Action::Upload(link, id, piece));
        }
        self.note_round_trip(link, now - offer.since);
    }

    pub(super) fn on_delivered(&mut self, link: LinkId, id: TorrentId, piece: u32, now: Instant) {
        if let Some(upload) = self.uploads.finish(link, id, piece, now)
            && let Some(measured) = self.links.get(&link)
        {
            self.send_times.add(measured.piece_time(now - upload.since));
        }
    }

    /// Gives true if an upload has become overdue, and so has made room.
    pub(super) fn mark_overdue_uploads(&mut self, now: Instant) -> bool {
        !self.uploads.mark_overdue(|_, usual| OVERDUE_FACTOR * usual + OVERDUE_MARGIN, now).is_empty()
    }
}
