//! The network between schedulers.

use std::time::Duration;

use anyhow::Result;
use troc_model::NodeId;
use troc_scheduler::{Event, Message, Peer};

use super::node::index_of;
use super::world::{Step, World};

/// Longer than an owner waits for a supplier by default.
const LONGEST_DELAY: Duration = Duration::from_secs(15);

impl World<'_> {
    fn is_cut(&self, from: usize, to: usize) -> bool {
        from != to && [from, to].iter().any(|&node| self.now < self.nodes[node].offline_until)
            || self.partitions.values().any(|is_muted| is_muted[from] && !is_muted[to])
    }

    /// Whether two nodes can hold a connection, which takes both directions.
    pub(super) fn connects(&self, one: usize, other: usize) -> bool {
        [(one, other), (other, one)]
            .into_iter()
            .all(|(from, to)| self.nodes[from].is_awake(self.now) && !self.is_cut(from, to))
    }

    pub(super) fn send(&mut self, from: usize, to: NodeId, message: Message) {
        self.summary.messages += 1;
        self.nodes[from].messages += 1;
        let (faults, sender) = (&self.scenario.faults, self.nodes[from].peer);
        if self.is_cut(from, index_of(to)) || self.befalls(faults.lost) {
            return;
        }
        let copy = self.befalls(faults.repeated).then(|| message.clone());
        for message in [message].into_iter().chain(copy) {
            let is_late = self.befalls(faults.late);
            let delay = if is_late { LONGEST_DELAY.mul_f64(self.rng.f64()) } else { Duration::ZERO };
            self.plan(self.scenario.latency.0 + delay, Step::Deliver(to, sender, Box::new(message)));
        }
    }

    /// A message reaches whichever life of the node is up. After a short suspension, it is still in
    /// the socket.
    pub(super) fn deliver(&mut self, to: NodeId, from: Peer, message: Box<Message>) -> Result<()> {
        let index = index_of(to);
        let node = &self.nodes[index];
        let sleep = node.asleep_until.saturating_sub(self.now);
        if node.peer.node == to && node.is_awake(self.now) {
            self.nodes[index].messages += 1;
            self.tell(index, Event::Received(from, *message))?;
        } else if !sleep.is_zero() && sleep < LONGEST_DELAY {
            self.plan(sleep, Step::Deliver(to, from, message));
        }
        Ok(())
    }
}
