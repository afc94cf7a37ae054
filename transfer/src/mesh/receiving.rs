//! The receiver's part of a mesh: which offers it takes, and when it stops waiting for a piece.

use std::time::Duration;

use troc_model::internal::Instant;

use super::window::{Allowance, Transfer};
use super::{Action, Distance, LinkId, Mesh, Message, PieceSet, TorrentId};

/// A piece needs one round trip from its request until its first bytes.
pub(super) const ALLOWANCE: Allowance =
    Allowance { round_trips: 1.0, queue_budget: Duration::from_millis(300), pieces: 4 };
/// How many neighbours are invited to fill the room of one piece. The first may have nothing left to offer.
const INVITED_PER_PIECE: usize = 2;
/// A piece is wanted from others after this many times the usual time, plus the margin.
const OVERDUE_FACTOR: u32 = 4;
const OVERDUE_MARGIN: Duration = Duration::from_millis(500);
/// The factor and margin once every piece is here or on its way, when a second copy takes no other piece's
/// room.
const LAST_OVERDUE_FACTOR: u32 = 2;
const LAST_OVERDUE_MARGIN: Duration = Duration::from_millis(50);
/// Near neighbours get at least this long to pass a piece on, before far ones may help.
const NEAR_PATIENCE: Duration = Duration::from_millis(500);

impl Mesh {
    pub(super) fn answer_offer(&mut self, link: LinkId, id: TorrentId, pieces: &[u32], now: Instant) {
        let Some(torrent) = self.torrents.get_mut(&id) else { return };
        let (Some(neighbour), Some(measured)) = (torrent.neighbours.get(&link), self.links.get(&link)) else {
            return;
        };
        let Some(&piece) = pieces.iter().find(|&&piece| torrent.wants(piece, neighbour)) else {
            return self.send(link, id, Message::Decline);
        };
        // The origin's uplink carries every piece once, so a piece that no other neighbour has must not wait.
        let extra_pieces = u64::from(torrent.copies(piece) <= 1);
        if !self.downloads.has_room(link, measured, torrent.layout.piece_bytes(), extra_pieces, now) {
            if !self.turned_away.contains(&(link, id)) {
                self.turned_away.push_back((link, id));
            }
            return self.send(link, id, Message::Busy);
        }
        let (distance, bytes) = (measured.likely_distance(), torrent.layout.bytes_of(piece));
        torrent.note_request(link, piece);
        let download = Transfer {
            link,
            torrent: id,
            piece,
            bytes,
            distance,
            since: now,
            is_requested: true,
            is_overdue: false,
        };
        self.downloads.add(download);
        if distance == Distance::Far {
            // Near neighbours must hear of it before one of them takes the same piece from afar.
            let near =
                torrent.neighbours.iter().filter(|(_, neighbour)| neighbour.distance == Some(Distance::Near));
            for near_link in Vec::from_iter(near.map(|(&link, _)| link)) {
                self.send_news(near_link, id);
            }
        }
        self.send(link, id, Message::Request(piece));
    }

    /// Whether this piece has been requested over this link, and has yet to arrive.
    pub fn expects(&self, link: LinkId, id: TorrentId, piece: u32) -> bool {
        self.downloads.transfers().iter().any(|it| (it.link, it.piece, it.torrent) == (link, piece, id))
    }

    /// Whether any piece that has been requested over this link has yet to arrive.
    pub(crate) fn expects_any(&self, link: LinkId) -> bool {
        self.downloads.transfers().iter().any(|download| download.link == link)
    }

    /// A piece that was [expected](Self::expects) has been verified and stored.
    pub fn on_piece(&mut self, link: LinkId, id: TorrentId, piece: u32, now: Instant) {
        let Some(download) = self.downloads.finish(link, id, piece, now) else { return };
        if let Some(measured) = self.links.get_mut(&link) {
            let time = measured.piece_time(now - download.since);
            measured.note_received_piece(time, self.receive_times.quick);
            self.receive_times.add(time);
        }
        self.update_distance(link);
        let Some(torrent) = self.torrents.get_mut(&id) else { return };
        torrent.may_have_news |= torrent.taken.insert(piece);
        let is_last = torrent.have.insert(piece) && torrent.have.is_full();
        self.send(link, id, Message::Have(piece));
        if is_last {
            for link in Vec::from_iter(self.neighbours(id)) {
                self.send(link, id, Message::Complete);
            }
            self.drop_complete_neighbours(id);
        }
        self.invite_offers(INVITED_PER_PIECE, now);
        self.make_offers(now);
    }

    /// Tells up to `most` of the neighbours that were turned away that there is room for their pieces again.
    pub(super) fn invite_offers(&mut self, most: usize, now: Instant) {
        let mut invited = 0;
        self.turned_away.retain(|&(link, id)| {
            let piece_bytes = self.torrents[&id].layout.piece_bytes();
            let is_invited =
                invited < most && self.downloads.has_room(link, &self.links[&link], piece_bytes, 0, now);
            if is_invited {
                invited += 1;
                self.actions.push(Action::Send(link, id, Message::Ready));
            }
            !is_invited
        });
    }

    /// Lets others offer the pieces that take too long. Whichever copy comes first is kept.
    pub(super) fn want_overdue_pieces_again(&mut self, now: Instant) {
        let patience =
            |download: &Transfer, usual: Duration| match self.torrents[&download.torrent].taken.is_full() {
                true => LAST_OVERDUE_FACTOR * usual + LAST_OVERDUE_MARGIN,
                false => OVERDUE_FACTOR * usual + OVERDUE_MARGIN,
            };
        for (id, piece) in self.downloads.mark_overdue(patience, now) {
            self.want_again(id, piece);
        }
    }

    /// Stops counting on a piece, unless it is here or another copy of it is on its way in good time.
    pub(super) fn want_again(&mut self, id: TorrentId, piece: u32) {
        let is_coming = self
            .downloads
            .transfers()
            .iter()
            .any(|it| !it.is_overdue && (it.piece, it.torrent) == (piece, id));
        if let Some(torrent) = self.torrents.get_mut(&id)
            && !torrent.have.contains(piece)
            && !is_coming
        {
            torrent.taken.remove(piece);
            torrent.may_have_news = true;
        }
    }

    /// If near neighbours have pieces that they do not pass on, a far neighbour may send those too, provided
    /// that it would add much to their rate.
    pub(super) fn check_backlog(&mut self, id: TorrentId, now: Instant) {
        let Some(torrent) = self.torrents.get_mut(&id) else { return };
        // A near neighbour may itself be waiting for the piece from afar.
        let patience = NEAR_PATIENCE.max(2 * self.downloads.usual_time(Distance::Far).unwrap_or_default());
        if now < torrent.backlog.checked_at + patience {
            return;
        }
        let is_stale = torrent.backlog.pieces.without(&torrent.taken).next().is_some();
        torrent.backlog.checked_at = now;
        torrent.may_have_news = true;
        torrent.backlog.pieces = PieceSet::of(torrent.layout, torrent.nearby.without(&torrent.taken));
        let near_rate = self.downloads.bytes_per_second(Distance::Near, now);
        let far_rate = self.downloads.bytes_per_second(Distance::Far, now);
        let piece_bytes = torrent.layout.piece_bytes() as f64;
        for (link, neighbour) in &mut torrent.neighbours {
            let piece_time = self.links[link].receive_time.unwrap_or_default();
            // Several pieces in flight make each take longer, so the rate of all far pieces counts too.
            let would_help = near_rate < 2.0 * far_rate.max(piece_bytes / piece_time.as_secs_f64());
            neighbour.is_spared = neighbour.distance == Some(Distance::Far) && !(is_stale && would_help);
        }
    }
}
