//! What troc's own crates share. It is not offered to other programs, and may change in any version.

use std::ops::Deref;

use troc_model::NodeId;
use troc_model::internal::Build;

pub use crate::inbox::{Inbox, Incoming};
pub use crate::tasks::LoopFailure;
use crate::{Settings, StartError, channel, start};

/// A cheap handle to a running swarm that tells members its [`Build`], and learns theirs.
///
/// It also has the methods of the released [`crate::Discovery`].
#[derive(Clone)]
pub struct Discovery(crate::Discovery);

impl Discovery {
    /// Listens, and starts to look for the members that the node knew.
    ///
    /// With [`Build::FIRST`] the node greets members exactly as the first release does.
    pub async fn start(settings: Settings, build: Build, inbox: Inbox) -> Result<Self, StartError> {
        let context = start::start(settings, build, inbox).await?;
        Ok(Self(crate::Discovery { context }))
    }

    /// Queues a message for a member. Messages arrive in order, but are lost when the member cannot
    /// be reached or does not keep up, so the sender must be able to repeat them.
    ///
    /// `encode` is given the build that the member stated on the channel that carries the message, so a
    /// member that has restarted as another version never gets bytes that were meant for the earlier one.
    /// If `encode` gives `None`, nothing is sent.
    pub fn send(&self, node: NodeId, encode: impl FnOnce(Build) -> Option<Vec<u8>> + Send + 'static) {
        channel::send(&self.context, node, Box::new(encode));
    }

    /// The build that a member stated in its latest greeting. It is known for every node that
    /// [`crate::Discovery::member`] knows.
    pub fn build_of(&self, node: NodeId) -> Option<Build> {
        Some(self.context.peers.lock().get(node)?.membership.as_ref()?.build)
    }

    /// Waits until a loop that the swarm needs has panicked or ended. The swarm does not recover from
    /// that. Gives `None` once the swarm has been stopped.
    pub async fn failure(&self) -> Option<LoopFailure> {
        self.context.tasks.failure().await
    }

    /// How many greetings, requests and answers this swarm could not decode. The messages that it
    /// delivers to the [`Inbox`] are for their receiver to count.
    pub fn undecodable_messages(&self) -> u64 {
        self.context.undecodable.count()
    }
}

impl Deref for Discovery {
    type Target = crate::Discovery;

    fn deref(&self) -> &crate::Discovery {
        &self.0
    }
}
