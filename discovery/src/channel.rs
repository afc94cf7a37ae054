//! The long-lived channel to each peer. Opening it is also how two nodes prove their membership.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, watch};
use troc_model::NodeId;
use troc_model::codec::MAX_MESSAGE_BYTES;

use crate::book::Member;
use crate::greeting::Greeted;
use crate::handle::Shared;
use crate::streams::{self, Stream};

const QUEUE_MESSAGES: usize = 4096;
/// A channel that carries nothing for this long is closed, so that an idle grid is silent.
const IDLE_TIME: Duration = Duration::from_secs(120);

#[derive(Clone)]
enum State {
    Opening,
    Open(Box<Greeted>),
    Failed(String),
}

/// The sending end of a channel.
#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) queue: mpsc::Sender<Vec<u8>>,
    state: watch::Receiver<State>,
}

impl Channel {
    /// Waits for the other end to prove who it is.
    pub(crate) async fn member(mut self) -> io::Result<Member> {
        match self.state.wait_for(|state| !matches!(state, State::Opening)).await.as_deref() {
            Ok(State::Open(greeted)) => Ok(greeted.member.clone()),
            Ok(State::Failed(reason)) => Err(io::Error::other(reason.clone())),
            _ => Err(io::Error::other("the node is stopping")),
        }
    }
}

impl Shared {
    /// The channel to a node, which is opened if there is none.
    pub(crate) fn channel(self: &Arc<Self>, node: NodeId) -> Channel {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(&node).filter(|channel| !channel.queue.is_closed()) {
            return channel.clone();
        }
        let ((queue, outgoing), (announce, state)) =
            (mpsc::channel(QUEUE_MESSAGES), watch::channel(State::Opening));
        let channel = Channel { queue, state };
        channels.insert(node, channel.clone());
        let shared = self.clone();
        self.spawn(async move {
            match shared.greet(node).await {
                Ok((stream, greeted)) => {
                    announce.send_replace(State::Open(greeted.into()));
                    shared.carry(node, stream, outgoing).await;
                }
                Err(error) => {
                    tracing::debug!(?node, %error, "cannot open a channel");
                    drop(outgoing);
                    announce.send_replace(State::Failed(error.to_string()));
                }
            }
            shared.forget_closed(node);
        });
        channel
    }

    /// Serves a channel that another node opened.
    pub(crate) async fn accept_channel(self: Arc<Self>, node: NodeId, mut stream: Stream) -> io::Result<()> {
        let greeted = self.answer_greeting(node, &mut stream).await?;
        let incarnation = greeted.incarnation;
        let (_announce, state) = watch::channel(State::Open(greeted.into()));
        let (queue, outgoing) = mpsc::channel(QUEUE_MESSAGES);
        // If both opened a channel at once, each keeps sending on its own, so order is kept.
        let is_current = |channel: &Channel| match *channel.state.borrow() {
            _ if channel.queue.is_closed() => false,
            State::Open(ref known) => known.incarnation == incarnation,
            State::Opening => true,
            State::Failed(_) => false,
        };
        let channel = Channel { queue, state };
        {
            let mut channels = self.channels.lock();
            if !channels.get(&node).is_some_and(is_current) {
                channels.insert(node, channel.clone());
            }
        }
        self.carry(node, stream, outgoing).await;
        drop(channel);
        self.forget_closed(node);
        Ok(())
    }

    fn forget_closed(&self, node: NodeId) {
        let mut channels = self.channels.lock();
        if channels.get(&node).is_some_and(|channel| channel.queue.is_closed()) {
            channels.remove(&node);
        }
    }

    /// Moves messages both ways until the stream breaks or falls idle.
    async fn carry(&self, node: NodeId, stream: Stream, mut outgoing: mpsc::Receiver<Vec<u8>>) {
        let (reader, mut writer) = tokio::io::split(stream);
        let used = AtomicBool::new(false);
        let read = async {
            let mut reader = BufReader::new(reader);
            loop {
                let message = streams::read_frame(&mut reader, MAX_MESSAGE_BYTES).await?;
                used.store(true, Ordering::Relaxed);
                self.spend(node, message.len() as u64)?;
                self.pace(node).await;
                let Some(member) = self.member(node) else { return io::Result::Ok(()) };
                self.inbox.messages.send((member, message)).await.map_err(io::Error::other)?;
            }
        };
        let write = async {
            let mut batch = Vec::new();
            while outgoing.recv_many(&mut batch, 64).await > 0 {
                let mut buffer = Vec::new();
                batch.drain(..).for_each(|message| streams::put_frame(&mut buffer, &message));
                writer.write_all(&buffer).await?;
                writer.flush().await?;
                used.store(true, Ordering::Relaxed);
            }
            Ok(())
        };
        let idle = async {
            tokio::time::sleep(IDLE_TIME).await;
            while used.swap(false, Ordering::Relaxed) {
                tokio::time::sleep(IDLE_TIME).await;
            }
            Ok(())
        };
        let ended = tokio::select! { ended = read => ended, ended = write => ended, ended = idle => ended };
        tracing::debug!(?node, ?ended, "channel closed");
    }
}
