//! One torrent at one node: its own pieces, and those of its neighbours.

use std::collections::BTreeMap;

use troc_model::internal::Instant;

use super::piece_set::pieces_in;
use super::{Distance, Layout, LinkId, Message, PieceSet};

pub(super) struct Neighbour {
    /// The pieces that it does not want offered. This is `None` until it has sent its bitfield.
    unwanted: Option<PieceSet>,
    /// The first piece of each offer that it has yet to answer.
    offered: PieceSet,
    /// The pieces that it has been told not to offer to this node.
    told: PieceSet,
    /// The distance of the link to it.
    pub(super) distance: Option<Distance>,
    /// The distance that the tracker was last told.
    pub(super) reported: Option<Distance>,
    /// Whether this node takes from it only the pieces that no near neighbour has.
    pub(super) is_spared: bool,
    pub(super) is_busy: bool,
    pub(super) is_complete: bool,
}

impl Neighbour {
    /// How many pieces it has, or is about to have.
    pub(super) fn progress(&self) -> u32 {
        self.unwanted.as_ref().map_or(0, PieceSet::len) + self.offered.len()
    }

    fn counts_as_copy(&self, piece: u32) -> bool {
        self.offered.contains(piece)
            || self.unwanted.as_ref().is_some_and(|unwanted| unwanted.contains(piece))
    }
}

/// The pieces that near neighbours had taken at the last check, and that this node had not.
pub(super) struct Backlog {
    pub(super) checked_at: Instant,
    pub(super) pieces: PieceSet,
}

pub(super) struct Torrent {
    pub(super) layout: Layout,
    /// Torrents that were added earlier have lower numbers.
    pub(super) serial: u64,
    /// When this node last offered a piece of it.
    pub(super) offered_at: Instant,
    /// The pieces that are here and verified.
    pub(super) have: PieceSet,
    /// The pieces that are here, or on their way here and not overdue.
    pub(super) taken: PieceSet,
    /// The pieces that some near neighbour has taken.
    pub(super) nearby: PieceSet,
    pub(super) backlog: Backlog,
    /// Whether anything has happened since the last tick that a neighbour may have to be told.
    pub(super) may_have_news: bool,
    /// For each piece, how many neighbours have taken it or are being offered it.
    copies: Vec<u8>,
    /// The pieces that no neighbour has taken or is being offered.
    unshared: PieceSet,
    pub(super) neighbours: BTreeMap<LinkId, Neighbour>,
}

impl Torrent {
    pub(super) fn new(layout: Layout, have: PieceSet, serial: u64, now: Instant) -> Self {
        Self {
            layout,
            serial,
            offered_at: now,
            taken: have.clone(),
            have,
            nearby: PieceSet::empty(layout),
            backlog: Backlog { checked_at: now, pieces: PieceSet::empty(layout) },
            may_have_news: false,
            copies: vec![0; layout.count() as usize],
            unshared: PieceSet::full(layout),
            neighbours: BTreeMap::new(),
        }
    }

    /// Adds a neighbour, and gives the first message for it.
    pub(super) fn add_neighbour(&mut self, link: LinkId, distance: Option<Distance>) -> Message {
        let neighbour = Neighbour {
            unwanted: None,
            offered: PieceSet::empty(self.layout),
            told: self.taken.clone(),
            distance,
            reported: None,
            is_spared: distance == Some(Distance::Far),
            is_busy: false,
            is_complete: false,
        };
        self.neighbours.insert(link, neighbour);
        Message::Bitfield(self.taken.to_bitfield())
    }

    pub(super) fn remove_neighbour(&mut self, link: LinkId) -> Option<Neighbour> {
        let neighbour = self.neighbours.remove(&link)?;
        for piece in (0..self.layout.count()).filter(|&piece| neighbour.counts_as_copy(piece)) {
            self.count_copy(piece, true, false);
        }
        self.recount_nearby();
        Some(neighbour)
    }

    pub(super) fn copies(&self, piece: u32) -> u8 {
        self.copies[piece as usize]
    }

    fn count_copy(&mut self, piece: u32, was_copy: bool, is_copy: bool) {
        if was_copy != is_copy {
            let copies = &mut self.copies[piece as usize];
            *copies = if is_copy { *copies + 1 } else { *copies - 1 };
            if *copies == 0 {
                self.unshared.insert(piece);
            } else {
                self.unshared.remove(piece);
            }
        }
    }

    /// Changes what is known of one piece at one neighbour, and keeps the count of its copies right.
    fn change_piece(&mut self, link: LinkId, piece: u32, change: impl FnOnce(&mut Neighbour)) {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        let was_copy = neighbour.counts_as_copy(piece);
        change(neighbour);
        let is_copy = neighbour.counts_as_copy(piece);
        self.count_copy(piece, was_copy, is_copy);
    }

    pub(super) fn note_offer(&mut self, link: LinkId, piece: u32) {
        self.change_piece(link, piece, |neighbour| _ = neighbour.offered.insert(piece));
    }

    pub(super) fn note_answer(&mut self, link: LinkId, offered_piece: u32) {
        self.change_piece(link, offered_piece, |neighbour| neighbour.offered.remove(offered_piece));
    }

    pub(super) fn note_unwanted(&mut self, link: LinkId, piece: u32) {
        let mut is_nearby = false;
        self.change_piece(link, piece, |neighbour| {
            let is_new = neighbour.unwanted.as_mut().is_some_and(|unwanted| unwanted.insert(piece));
            is_nearby = is_new && neighbour.distance == Some(Distance::Near);
        });
        self.may_have_news |= is_nearby && self.nearby.insert(piece);
    }

    pub(super) fn note_bitfield(&mut self, link: LinkId, bitfield: &[u8]) {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        let new = PieceSet::from_bitfield(self.layout, bitfield);
        let old = neighbour.unwanted.get_or_insert_with(|| PieceSet::empty(self.layout)).clone();
        for piece in old.without(&new) {
            self.change_piece(link, piece, |neighbour| {
                neighbour.unwanted.iter_mut().for_each(|unwanted| unwanted.remove(piece));
            });
        }
        for piece in new.without(&old) {
            self.note_unwanted(link, piece);
        }
        self.recount_nearby();
    }

    pub(super) fn recount_nearby(&mut self) {
        let near = self.neighbours.values().filter(|neighbour| neighbour.distance == Some(Distance::Near));
        let mut nearby = PieceSet::empty(self.layout);
        for unwanted in near.filter_map(|neighbour| neighbour.unwanted.as_ref()) {
            for piece in Vec::from_iter(unwanted.without(&nearby)) {
                nearby.insert(piece);
            }
        }
        self.nearby = nearby;
        self.may_have_news = true;
    }

    /// The pieces that could be offered to a neighbour, in ascending order. If some have no copy among the
    /// neighbours, these are the only ones.
    pub(super) fn offerable<'a>(&'a self, neighbour: &'a Neighbour) -> impl Iterator<Item = u32> + 'a {
        let has_unshared =
            self.have.words().zip(self.unshared.words()).any(|(have, unshared)| have & unshared != 0);
        let unwanted = neighbour.unwanted.iter().flat_map(PieceSet::words);
        let lacking =
            unwanted.zip(neighbour.offered.words()).map(|(unwanted, offered)| !(unwanted | offered));
        let allowed =
            self.unshared.words().map(move |unshared| if has_unshared { unshared } else { u64::MAX });
        pieces_in(
            lacking
                .zip(self.have.words())
                .zip(allowed)
                .map(|((lacking, have), allowed)| lacking & have & allowed),
        )
    }

    /// Whether this node would take a piece from a neighbour.
    pub(super) fn wants(&self, piece: u32, from: &Neighbour) -> bool {
        let is_left_to_near = from.is_spared && self.nearby.contains(piece);
        piece < self.layout.count() && !self.taken.contains(piece) && !is_left_to_near
    }

    /// Notes a piece that this node requests. The request itself tells the neighbour.
    pub(super) fn note_request(&mut self, link: LinkId, piece: u32) {
        self.taken.insert(piece);
        self.may_have_news = true;
        if let Some(neighbour) = self.neighbours.get_mut(&link) {
            neighbour.told.insert(piece);
        }
    }

    /// The message that brings a neighbour up to date on what not to offer, if it needs one.
    pub(super) fn news_for(&mut self, link: LinkId) -> Option<Message> {
        let neighbour = self.neighbours.get_mut(&link)?;
        let spared = if neighbour.is_spared { u64::MAX } else { 0 };
        let unwanted =
            || self.taken.words().zip(self.nearby.words()).map(|(taken, nearby)| taken | nearby & spared);
        let is_any_wanted_again =
            neighbour.told.words().zip(unwanted()).any(|(told, unwanted)| told & !unwanted != 0);
        if is_any_wanted_again {
            neighbour.told = PieceSet::of(self.layout, pieces_in(unwanted()));
            return Some(Message::Bitfield(neighbour.told.to_bitfield()));
        }
        let untold = unwanted().zip(neighbour.told.words()).map(|(unwanted, told)| unwanted & !told);
        let pieces: Vec<u32> = pieces_in(untold).collect();
        for &piece in &pieces {
            neighbour.told.insert(piece);
        }
        (!pieces.is_empty()).then_some(Message::Unwanted(pieces))
    }
}
