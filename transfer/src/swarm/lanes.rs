//! The tasks of one link: they carry the mesh's messages on one lane, and its pieces on the other.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::frames::{Frame, MAX_MESSAGE_BYTES, OVERHEAD_BYTES, PREFIX_BYTES};
use super::hub::{Link, Outgoing};
use crate::manager::Inner;
use crate::mesh::{LinkId, TorrentId};
use crate::meter::unless_stalled;
use crate::network::{Duplex, Peer};
use crate::packing::Packer;

const MAX_LINKS: usize = 256;
/// Two nodes may dial each other at once, and one may dial again before the other has seen the old link end.
const MAX_LINKS_PER_NODE: usize = 4;
const MAX_QUEUED: usize = 4096;
/// A mesh pings every few seconds, so a link that is silent for this long is dead.
const SILENCE: Duration = Duration::from_secs(20);

pub(super) struct Lanes {
    pub(super) messages: Box<dyn Duplex>,
    pub(super) pieces: Box<dyn Duplex>,
}

/// One end of a link.
pub(super) struct LinkEnd {
    pub(super) inner: Arc<Inner>,
    pub(super) peer: Peer,
    pub(super) link: LinkId,
}

impl Inner {
    pub(super) fn add_link(self: &Arc<Self>, peer: Peer, lanes: Lanes) -> io::Result<LinkId> {
        self.hub.change(|state, now| {
            let to_node = state.links.iter().filter(|(_, link)| link.node == peer.node);
            let mut earlier: BTreeSet<LinkId> = to_node.map(|(&id, _)| id).collect();
            if earlier.len() >= MAX_LINKS_PER_NODE {
                earlier.pop_first().into_iter().for_each(|oldest| state.remove_link(oldest, now));
            } else if state.links.len() >= MAX_LINKS {
                return Err(io::Error::other("this node has too many links"));
            }
            state.links_made += 1;
            let id = state.links_made;
            let (messages, queued_messages) = mpsc::channel(MAX_QUEUED);
            let (uploads, queued_uploads) = mpsc::channel(MAX_QUEUED);
            let end = LinkEnd { inner: self.clone(), peer, link: id };
            let task =
                AbortOnDropHandle::new(self.runtime.spawn(end.run(lanes, queued_messages, queued_uploads)));
            let link = Link {
                node: peer.node,
                messages,
                uploads,
                opening: BTreeSet::new(),
                used_at: now,
                _task: task,
            };
            state.links.insert(id, link);
            state.mesh.add_link(id, now);
            self.keep_ticking(state);
            Ok(id)
        })
    }
}

/// Reads the length of the next frame, and gives a buffer that starts with it.
async fn start_frame(
    lane: &mut (impl AsyncRead + Unpin),
    most: impl FnOnce() -> usize,
) -> io::Result<(usize, Vec<u8>)> {
    let len = lane.read_u32().await?;
    if len as usize > most() {
        return Err(io::Error::other(format!("a frame of {len} bytes is too large")));
    }
    let mut frame = Vec::with_capacity(PREFIX_BYTES + len as usize);
    frame.extend(len.to_be_bytes());
    Ok((len as usize, frame))
}

/// Appends a frame, after one that names its torrent if the last frame was about another.
fn put(out: &mut Vec<u8>, current: &mut Option<TorrentId>, (torrent, frame): Outgoing) {
    if let Some(id) = torrent
        && current.replace(id) != Some(id)
    {
        Frame::About(id).encode(out);
    }
    frame.encode(out);
}

async fn write_messages(
    mut lane: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Outgoing>,
) -> io::Result<()> {
    let (mut batch, mut current) = (Vec::new(), None);
    while queue.recv_many(&mut batch, MAX_QUEUED).await > 0 {
        let mut out = Vec::new();
        batch.drain(..).for_each(|outgoing| put(&mut out, &mut current, outgoing));
        lane.write_all(&out).await?;
        lane.flush().await?;
    }
    Ok(())
}

fn out_of_place() -> io::Error {
    io::Error::other("a frame is out of place")
}

impl LinkEnd {
    async fn run(
        self,
        lanes: Lanes,
        messages: mpsc::Receiver<Outgoing>,
        uploads: mpsc::Receiver<(TorrentId, u32)>,
    ) {
        let (from_messages, to_messages) = tokio::io::split(lanes.messages);
        let (from_pieces, to_pieces) = tokio::io::split(lanes.pieces);
        // Unlike `select!`, this polls only the part that has been woken.
        let mut parts = FuturesUnordered::from_iter([
            self.read_messages(BufReader::new(from_messages)).boxed(),
            write_messages(to_messages, messages).boxed(),
            self.read_pieces(from_pieces).boxed(),
            self.write_pieces(to_pieces, uploads).boxed(),
        ]);
        let ended = parts.next().await;
        tracing::debug!(node = ?self.peer.node, ?ended, "a link has ended");
        self.inner.hub.change(|state, now| state.remove_link(self.link, now));
    }

    async fn read_messages(&self, mut lane: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut current = None;
        loop {
            let read = async {
                let (len, mut frame) = start_frame(&mut lane, || MAX_MESSAGE_BYTES).await?;
                frame.resize(PREFIX_BYTES + len, 0);
                lane.read_exact(&mut frame[PREFIX_BYTES..]).await?;
                Frame::decode(&frame.into())
            };
            match (unless_stalled(SILENCE, read).await?, current) {
                (Frame::About(id), _) => current = Some(id),
                (Frame::Probe(probe), _) => {
                    self.inner.hub.change(|state, now| state.mesh.on_probe(self.link, probe, now))
                }
                (Frame::Open(blob, claim), Some(id)) => self.on_open(id, blob, claim),
                (Frame::Message(message), Some(id)) => self.on_message(id, message),
                (Frame::Skipped, _) => {}
                _ => return Err(out_of_place()),
            }
        }
    }

    async fn read_pieces(&self, mut lane: impl AsyncRead + Unpin) -> io::Result<()> {
        let Inner { hub, meter, .. } = &*self.inner;
        let mut current = None;
        loop {
            let largest = || hub.change(|state, _| state.largest_piece_bytes()) + OVERHEAD_BYTES;
            let (len, mut frame) = start_frame(&mut lane, largest).await?;
            let torrent =
                hub.change(|state, _| state.torrent(current?).filter(|_| state.mesh.expects_any(self.link)));
            let note_movement = || {
                torrent
                    .iter()
                    .flat_map(|torrent| &torrent.arrival)
                    .for_each(|arrival| arrival.note_movement())
            };
            meter
                .down
                .read(&mut lane, len, &mut frame, SILENCE.max(self.inner.stall_timeout()), note_movement)
                .await?;
            match (Frame::decode(&frame.into())?, current) {
                (Frame::About(id), _) => current = Some(id),
                (Frame::Piece { piece, bytes, is_packed }, Some(id)) => {
                    self.on_piece(id, piece, bytes, is_packed);
                }
                (Frame::Skipped, _) => {}
                _ => return Err(out_of_place()),
            }
        }
    }

    async fn write_pieces(
        &self,
        mut lane: impl AsyncWrite + Unpin,
        mut queue: mpsc::Receiver<(TorrentId, u32)>,
    ) -> io::Result<()> {
        let (mut packer, mut current) = (Packer::default(), None);
        let flow = &self.inner.meter.up;
        while let Some((id, piece)) = queue.recv().await {
            match self.load_piece(id, piece, &mut packer) {
                Ok(frame) => {
                    let mut out = Vec::new();
                    put(&mut out, &mut current, (Some(id), frame));
                    let mut rest = out.as_slice();
                    while let Some(step) =
                        rest.split_off(..flow.step_bytes().min(rest.len())).filter(|step| !step.is_empty())
                    {
                        flow.wait_for_limit(step.len()).await;
                        lane.write_all(step).await?;
                        lane.flush().await?;
                    }
                }
                Err(error) => {
                    tracing::debug!(node = ?self.peer.node, %error, "cannot send a piece");
                    self.give_up_neighbour(id);
                }
            }
        }
        Ok(())
    }
}
