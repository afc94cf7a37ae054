//! The nodes' real meshes, and the connections over which they talk and send pieces.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Result, ensure};
use troc_model::BlobRef;
use troc_model::internal::Capability;
use troc_transfer::internal::{
    Action, Layout, LinkId, MAX_NEIGHBOURS, MESH_TICK, Mesh, Message, PieceSet, Probe, TorrentId,
};

use super::downloads::DownloadKey;
use super::links::{Cargo, Flow};
use super::network::Reach;
use super::world::{Local, Step, World};

/// The round trips that a new link takes: opening a stream, asking for tickets, TCP and TLS.
const ROUND_TRIPS_TO_LINK: u32 = 5;
/// A node takes a link for dead after this much silence.
const SILENCE: Duration = Duration::from_secs(20);

/// One node's part in its swarms. The id of a link is the index of the node at its other end.
pub(super) struct Member {
    pub(super) mesh: Mesh,
    /// For each link, the serial of its connection.
    links: BTreeMap<usize, u64>,
    pub(super) torrents: BTreeMap<TorrentId, Torrent>,
    /// The links over which this node has asked to become a neighbour, and awaits the answer.
    opening: BTreeSet<(usize, TorrentId)>,
}

#[derive(Clone, Copy)]
pub(super) struct Torrent {
    pub(super) id: TorrentId,
    pub(super) blob: BlobRef,
    pub(super) layout: Layout,
    pub(super) origin: usize,
}

/// The pieces that one node has yet to send to another, each with the bytes that are left of it.
pub(super) type Uploads = VecDeque<(Torrent, u32, u64)>;

enum Payload {
    Open(Torrent),
    Message(TorrentId, Message),
    Probe(Probe),
    Piece(Torrent, u32),
}

/// Something on its way over a connection.
pub(super) struct Packet {
    from: usize,
    to: usize,
    connection: u64,
    payload: Payload,
}

impl World<'_> {
    pub(super) fn knows_swarms(&self, index: usize) -> bool {
        self.nodes[index].peer.build.has(Capability::Swarms)
    }

    /// A node's member, which is made and given a clock if the node has none.
    pub(super) fn member(&mut self, index: usize) -> &mut Member {
        if self.nodes[index].memory.member.is_none() {
            self.after(MESH_TICK, index, Local::TickMesh);
        }
        let new = || {
            let mesh = Mesh::new(self.rng.u64(..));
            Box::new(Member {
                mesh,
                links: BTreeMap::new(),
                torrents: BTreeMap::new(),
                opening: BTreeSet::new(),
            })
        };
        self.nodes[index].memory.member.get_or_insert_with(new)
    }

    fn connection(&self, from: usize, to: usize) -> Option<u64> {
        self.nodes[from].memory.member.as_ref()?.links.get(&to).copied()
    }

    /// A receiver has been told to meet another node, which takes a while if there is no link yet.
    pub(super) fn plan_meeting(&mut self, receiver: usize, other: usize, torrent: Torrent) {
        let round_trips = if self.connection(receiver, other).is_some() { 0 } else { ROUND_TRIPS_TO_LINK };
        self.after(2 * round_trips * self.delay(receiver, other), receiver, Local::Meet(other, torrent));
    }

    pub(super) fn meet(&mut self, receiver: usize, other: usize, torrent: Torrent) -> Result<()> {
        if self.connection(receiver, other).is_none() {
            if !self.connects(receiver, other) || !self.knows_swarms(other) {
                self.report_neighbour(receiver, other, torrent, None);
                return Ok(());
            }
            // The other node may still have its end of an earlier connection.
            self.end_link(other, receiver)?;
            let (connection, now) = (self.next_serial(), self.now);
            self.connections.insert(connection);
            for (end, peer) in [(receiver, other), (other, receiver)] {
                let member = self.member(end);
                member.links.insert(peer, connection);
                member.mesh.add_link(peer as LinkId, now);
                self.carry_out_mesh_actions(end)?;
            }
        }
        self.member(receiver).opening.insert((other, torrent.id));
        self.send_packet(receiver, other, Payload::Open(torrent));
        Ok(())
    }

    fn send_packet(&mut self, from: usize, to: usize, payload: Payload) {
        if let Some(connection) = self.connection(from, to) {
            self.plan(self.delay(from, to), Step::DeliverPacket(Packet { from, to, connection, payload }));
        }
    }

    pub(super) fn carry_out_mesh_actions(&mut self, index: usize) -> Result<()> {
        let Some(member) = &mut self.nodes[index].memory.member else { return Ok(()) };
        for action in member.mesh.take_actions() {
            match action {
                Action::Send(link, id, message) => {
                    self.send_packet(index, link as usize, Payload::Message(id, message))
                }
                Action::Probe(link, probe) => self.send_packet(index, link as usize, Payload::Probe(probe)),
                Action::Upload(link, id, piece) => {
                    let member = self.member(index);
                    let torrent = member.torrents[&id];
                    let has_piece = member.mesh.pieces(id).is_some_and(|have| have.contains(piece));
                    ensure!(
                        has_piece,
                        "n{index} sends piece {piece} of {}, which it lacks",
                        torrent.blob.digest
                    );
                    let upload = (torrent, piece, torrent.layout.bytes_of(piece));
                    self.uploads.entry((index, link as usize)).or_default().push_back(upload);
                }
                Action::Close(link) => {
                    let peer = link as usize;
                    if let Some(connection) = self.connection(index, peer) {
                        self.break_connection(index, peer, connection, self.delay(index, peer));
                    }
                }
                Action::Report(link, id, distance) => {
                    let torrent = self.member(index).torrents[&id];
                    self.report_neighbour(index, link as usize, torrent, distance);
                }
            }
        }
        Ok(())
    }

    /// A packet that cannot be delivered breaks its connection.
    pub(super) fn deliver_packet(&mut self, Packet { from, to, connection, payload }: Packet) -> Result<()> {
        if !self.connections.contains(&connection) {
            return Ok(());
        } else if self.reach(from, to) != Reach::Open {
            self.break_connection(from, to, connection, SILENCE);
            return Ok(());
        }
        let (link, now) = (from as LinkId, self.now);
        match payload {
            Payload::Open(torrent) => self.on_open(to, from, torrent)?,
            Payload::Probe(probe) => self.member(to).mesh.on_probe(link, probe, now),
            Payload::Message(id, message) => self.on_mesh_message(to, from, id, message),
            Payload::Piece(torrent, piece) => {
                self.member(to).mesh.on_piece(link, torrent.id, piece, now);
                self.note_pieces(DownloadKey { receiver: to, blob: torrent.blob });
            }
        }
        self.carry_out_mesh_actions(to)
    }

    fn on_open(&mut self, index: usize, asker: usize, torrent: Torrent) -> Result<()> {
        let now = self.now;
        let can_seed = index == torrent.origin
            || self.nodes[index].cache.contains(torrent.blob) && self.connects(index, torrent.origin);
        let member = self.member(index);
        if can_seed && !member.torrents.contains_key(&torrent.id) {
            member.torrents.insert(torrent.id, torrent);
            member.mesh.add_torrent(torrent.id, torrent.layout, PieceSet::full(torrent.layout), now);
        }
        let is_met = member.mesh.meet(asker as LinkId, torrent.id);
        let neighbours = member.mesh.neighbours(torrent.id).count();
        ensure!(neighbours <= MAX_NEIGHBOURS, "n{index} has {neighbours} neighbours");
        self.summary.most_neighbours = self.summary.most_neighbours.max(neighbours);
        if !is_met {
            self.send_packet(index, asker, Payload::Message(torrent.id, Message::Leave));
        }
        Ok(())
    }

    fn on_mesh_message(&mut self, index: usize, from: usize, id: TorrentId, message: Message) {
        let (link, now, is_welcome) = (from as LinkId, self.now, matches!(message, Message::Bitfield(_)));
        let member = self.member(index);
        let is_answer = (is_welcome || message == Message::Leave) && member.opening.remove(&(from, id));
        let is_refused = is_answer && !(is_welcome && member.mesh.meet(link, id));
        member.mesh.on_message(link, id, message, now);
        if is_refused {
            if let Some(&torrent) = member.torrents.get(&id) {
                self.report_neighbour(index, from, torrent, None);
            }
            self.send_packet(index, from, Payload::Message(id, Message::Leave));
        }
    }

    /// Nothing crosses the connection any more. Both ends notice that after a time.
    fn break_connection(&mut self, one: usize, other: usize, connection: u64, until_noticed: Duration) {
        self.connections.remove(&connection);
        for (end, peer) in [(one, other), (other, one)] {
            self.uploads.remove(&(end, peer));
            self.after(until_noticed, end, Local::LinkEnds(peer, connection));
        }
    }

    pub(super) fn on_link_ends(&mut self, index: usize, peer: usize, connection: u64) -> Result<()> {
        if self.connection(index, peer) == Some(connection) { self.end_link(index, peer) } else { Ok(()) }
    }

    fn end_link(&mut self, index: usize, peer: usize) -> Result<()> {
        let Some(member) = &mut self.nodes[index].memory.member else { return Ok(()) };
        member.links.remove(&peer);
        member.mesh.remove_link(peer as LinkId, self.now);
        let unanswered = member.opening.extract_if(.., |&(link, _)| link == peer);
        for torrent in Vec::from_iter(unanswered.filter_map(|(_, id)| member.torrents.get(&id).copied())) {
            self.report_neighbour(index, peer, torrent, None);
        }
        self.uploads.remove(&(index, peer));
        self.carry_out_mesh_actions(index)
    }

    /// Closes all of a node's links, as when its process ends.
    pub(super) fn drop_member(&mut self, index: usize) {
        for (peer, connection) in
            self.nodes[index].memory.member.take().map(|member| member.links).unwrap_or_default()
        {
            if self.connections.contains(&connection) {
                self.break_connection(index, peer, connection, self.delay(index, peer));
            }
        }
    }

    /// A node that has no download and no neighbour leaves its swarms.
    pub(super) fn tick_mesh(&mut self, index: usize) -> Result<()> {
        let memory = &mut self.nodes[index].memory;
        let Some(member) = &mut memory.member else { return Ok(()) };
        if memory.downloads == 0
            && member.torrents.keys().all(|&id| member.mesh.neighbours(id).next().is_none())
        {
            let is_awaited = |(&peer, _): (&usize, _)| self.nodes[peer].memory.downloads > 0;
            if !self.nodes[index].memory.member.iter().flat_map(|member| &member.links).any(is_awaited) {
                self.drop_member(index);
                return Ok(());
            }
        } else {
            member.mesh.tick(self.now);
        }
        self.after(MESH_TICK, index, Local::TickMesh);
        self.carry_out_mesh_actions(index)
    }

    /// What each node would send of its pieces in this slice.
    pub(super) fn piece_flows(&self) -> impl Iterator<Item = Flow> {
        let is_open = |(from, to): (usize, usize)| {
            self.connects(from, to)
                && self.connection(from, to).is_some_and(|serial| self.connections.contains(&serial))
        };
        self.uploads.iter().filter(move |&(&ends, _)| is_open(ends)).map(|(&(source, receiver), uploads)| {
            let wanted = uploads.iter().map(|&(.., left)| left).sum();
            Flow { source, receiver, cargo: Cargo::Pieces, wanted, moved: 0 }
        })
    }

    /// Takes a flow's bytes off its pieces, and sends on those that are whole.
    pub(super) fn count_piece_bytes(&mut self, flow: &Flow) {
        let (ends, mut moved) = ((flow.source, flow.receiver), flow.moved);
        while moved > 0
            && let Some(uploads) = self.uploads.get_mut(&ends)
            && let Some((torrent, piece, left)) = uploads.front_mut()
        {
            let (torrent, piece, bytes) = (*torrent, *piece, moved.min(*left));
            *left -= bytes;
            moved -= bytes;
            if *left == 0 {
                uploads.pop_front();
                if uploads.is_empty() {
                    self.uploads.remove(&ends);
                }
                self.send_packet(flow.source, flow.receiver, Payload::Piece(torrent, piece));
            }
            self.summary.count_fetched(bytes, flow.source == torrent.origin, true);
        }
    }
}
