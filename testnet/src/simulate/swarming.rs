//! A download while it is in a swarm.

use anyhow::Result;
use troc_model::internal::Instant;
use troc_model::{Digest, codec};
use troc_transfer::internal::{Distance, Layout, LinkId, PieceSet, TorrentId, swarm_patience};

use super::downloads::{Download, DownloadKey};
use super::meshes::Torrent;
use super::world::World;

pub(super) struct InSwarm {
    pub(super) torrent: Torrent,
    last_moved: Instant,
}

impl World<'_> {
    /// The download brings the pieces that it has from earlier attempts.
    pub(super) fn enter_swarm(&mut self, key: DownloadKey, download: &mut Download) -> Result<()> {
        let (origin, now) = (download.origin, self.now);
        let (Some(layout), Some(stream)) = (Layout::of(key.blob.size), &download.stream) else {
            return Ok(());
        };
        let swarm = (origin, self.nodes[origin].life, key.blob, self.shared_grids(origin, key.receiver)[0]);
        let torrent =
            Torrent { id: TorrentId(Digest::of(&codec::encode(&swarm))), blob: key.blob, layout, origin };
        let scattered = download.scattered.iter().flat_map(PieceSet::iter);
        let have = PieceSet::of(layout, layout.pieces_within(download.received).chain(scattered));
        self.note(key.receiver, format_args!("enters the swarm of {}", key.blob.digest))?;
        download.received = have.bytes(layout);
        let member = self.member(key.receiver);
        member.torrents.insert(torrent.id, torrent);
        member.mesh.add_torrent(torrent.id, layout, have, now);
        self.tell_tracker(key.receiver, origin, stream.place, |crowd, seat| crowd.entered_swarm(seat, now));
        download.transfer = None;
        download.swarm = Some(InSwarm { torrent, last_moved: now });
        self.carry_out_mesh_actions(key.receiver)
    }

    /// Takes a download that is not whole out of its swarm. FTP would go on from its first gap.
    pub(super) fn leave_swarm(&mut self, receiver: usize, download: &mut Download) -> Result<()> {
        let (Some(InSwarm { torrent, .. }), now) = (download.swarm.take(), self.now) else { return Ok(()) };
        let member = self.member(receiver);
        download.scattered = member.mesh.pieces(torrent.id).cloned();
        download.received = download.scattered.as_ref().map_or(0, |have| have.leading_bytes(torrent.layout));
        member.mesh.remove_torrent(torrent.id, now);
        member.torrents.remove(&torrent.id);
        self.carry_out_mesh_actions(receiver)
    }

    pub(super) fn part_from(&mut self, receiver: usize, other: usize, torrent: Torrent) -> Result<()> {
        let now = self.now;
        self.member(receiver).mesh.part(other as LinkId, torrent.id, now);
        self.carry_out_mesh_actions(receiver)
    }

    /// Whether a download has got no piece for too long, or has nobody left to get one from.
    pub(super) fn is_stuck_in_swarm(&mut self, receiver: usize, download: &Download) -> bool {
        let Some(InSwarm { torrent, last_moved }) = &download.swarm else { return false };
        self.now > *last_moved + swarm_patience(self.policy.stall_timeout.0, torrent.layout)
            || download.stream.is_none() && self.member(receiver).mesh.neighbours(torrent.id).next().is_none()
    }

    /// Brings a download up to date with the pieces that its mesh has.
    pub(super) fn note_pieces(&mut self, key: DownloadKey) {
        if let Some(download) = self.downloads.get_mut(&key)
            && let Some(swarm) = &mut download.swarm
            && let Some(member) = &self.nodes[key.receiver].memory.member
            && let Some(have) = member.mesh.pieces(swarm.torrent.id)
        {
            download.received = have.bytes(swarm.torrent.layout);
            swarm.last_moved = self.now;
        }
    }

    pub(super) fn report_neighbour(
        &mut self,
        receiver: usize,
        neighbour: usize,
        torrent: Torrent,
        distance: Option<Distance>,
    ) {
        let download = self.downloads.get(&DownloadKey { receiver, blob: torrent.blob });
        let in_swarm = download
            .filter(|download| download.swarm.as_ref().is_some_and(|swarm| swarm.torrent.id == torrent.id));
        if let Some(stream) = in_swarm.and_then(|download| download.stream.as_ref()) {
            let (neighbour, now) = (self.nodes[neighbour].peer.node, self.now);
            self.tell_tracker(receiver, torrent.origin, stream.place, |crowd, seat| {
                crowd.neighbour_reported(seat, neighbour, distance, now)
            });
        }
    }
}
