//! What troc's own crates share. It is not offered to other programs, and may change in any version.

use std::net::SocketAddr;
use std::ops::Deref;

use troc_model::internal::Build;
use troc_model::{Digest, NodeId};

pub use crate::inbox::{Inbox, Incoming};
pub use crate::tasks::LoopFailure;
pub use crate::twins::Twin;
use crate::{Address, Credentials, Key, Settings, StartError, channel, start, twins};

/// The same membership for a new key. The present key signs for the new one, as if it had invited it.
pub fn with_new_key(own: &Credentials) -> Result<Credentials, String> {
    if own.rental().is_some() {
        return Err("a rented node cannot change its identity; let its pool start a new node".into());
    }
    let node_key = Key::generate();
    let node_chain = own.node_chain.extended(node_key.node_id(), None, &own.node_key);
    let renewed = Credentials { node_key, node_chain, ..own.clone() };
    renewed.check()?;
    Ok(renewed)
}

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

    /// Like [`crate::Discovery::provide`], but with half the messages, as it does not wait for the announcement
    /// to arrive.
    pub async fn start_providing(&self, key: Digest) {
        self.attached().await;
        self.context.swarm.start_providing(key).await;
    }

    /// Waits until other nodes can find what this node has started to provide under a key.
    pub async fn until_findable(&self, key: Digest) {
        self.context.swarm.until_findable(key).await;
    }

    /// The other nodes that run with this node's key.
    pub fn twins(&self) -> Vec<Twin> {
        self.context.twins.current()
    }

    /// Where this node can be dialed without a relay.
    pub fn own_sockets(&self) -> Vec<SocketAddr> {
        self.addresses().iter().filter_map(Address::socket).collect()
    }

    /// Starts to look for [twins](Self::twins) where this node has listened before. If its home folder is a
    /// copy, the original may still listen there.
    pub fn look_for_twins(&self, former_sockets: &[SocketAddr]) {
        twins::look_at(&self.context, None, former_sockets);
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
