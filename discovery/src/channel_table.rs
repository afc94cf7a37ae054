//! The channel on which this node sends to each peer.

use std::collections::HashMap;
use std::io;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use troc_model::NodeId;
use troc_model::internal::Build;

use crate::Member;

const QUEUE_MESSAGES: usize = 4096;

/// A message that is encoded once the receiver's build is known. `None` means that nothing is sent.
pub(crate) type Outgoing = Box<dyn FnOnce(Build) -> Option<Vec<u8>> + Send>;

/// What a peer proved and stated in one greeting.
#[derive(Clone)]
pub(crate) struct Greeted {
    pub(crate) member: Member,
    pub(crate) build: Build,
    pub(crate) incarnation: u64,
}

pub(crate) enum State {
    Opening,
    Open(Box<Greeted>),
    Failed(String),
}

/// The end of a channel that senders hold.
#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) queue: mpsc::Sender<Outgoing>,
    state: watch::Receiver<State>,
}

/// The end of a channel that its task holds. The channel counts as closed once `outgoing` is dropped.
pub(crate) struct TaskEnd {
    pub(crate) outgoing: mpsc::Receiver<Outgoing>,
    pub(crate) state: watch::Sender<State>,
}

impl Channel {
    pub(crate) fn new(state: State) -> (Self, TaskEnd) {
        let (queue, outgoing) = mpsc::channel(QUEUE_MESSAGES);
        let (state_sender, state) = watch::channel(state);
        (Self { queue, state }, TaskEnd { outgoing, state: state_sender })
    }

    /// Waits for the peer to prove its membership.
    pub(crate) async fn until_open(mut self) -> io::Result<Member> {
        match self.state.wait_for(|state| !matches!(state, State::Opening)).await.as_deref() {
            Ok(State::Open(greeted)) => Ok(greeted.member.clone()),
            Ok(State::Failed(reason)) => Err(io::Error::other(reason.clone())),
            _ => Err(io::Error::other("the node is stopping")),
        }
    }

    /// Whether the channel leads to this incarnation of its peer, or may yet do so.
    fn may_reach(&self, incarnation: u64) -> bool {
        if self.queue.is_closed() {
            return false;
        }
        match &*self.state.borrow() {
            State::Opening => true,
            State::Open(greeted) => greeted.incarnation == incarnation,
            State::Failed(_) => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct ChannelTable(Mutex<HashMap<NodeId, Channel>>);

impl ChannelTable {
    /// The channel to a node. If there is none, one is added, and `start_task` must then open it.
    pub(crate) fn get_or_add(&self, node: NodeId, start_task: impl FnOnce(TaskEnd)) -> Channel {
        let mut channels = self.0.lock();
        if let Some(channel) = channels.get(&node).filter(|channel| !channel.queue.is_closed()) {
            return channel.clone();
        }
        let (channel, task_end) = Channel::new(State::Opening);
        channels.insert(node, channel.clone());
        start_task(task_end);
        channel
    }

    /// Sends from now on through a channel that a node has opened, unless this node has a live one to the
    /// same incarnation. If both nodes open a channel at once, each keeps its own, so order is kept.
    pub(crate) fn adopt_unless_connected(&self, node: NodeId, incarnation: u64, channel: &Channel) {
        let mut channels = self.0.lock();
        if !channels.get(&node).is_some_and(|known| known.may_reach(incarnation)) {
            channels.insert(node, channel.clone());
        }
    }

    pub(crate) fn is_open(&self, node: NodeId) -> bool {
        let is_open = |channel: &Channel| matches!(*channel.state.borrow(), State::Open(_));
        self.0.lock().get(&node).is_some_and(is_open)
    }

    pub(crate) fn remove(&self, node: NodeId) {
        self.0.lock().remove(&node);
    }

    pub(crate) fn remove_if_closed(&self, node: NodeId) {
        let mut channels = self.0.lock();
        if channels.get(&node).is_some_and(|channel| channel.queue.is_closed()) {
            channels.remove(&node);
        }
    }
}
