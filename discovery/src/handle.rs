//! The running swarm, as the rest of a node sees it.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use troc_model::{Digest, NodeId};

use crate::context::Context;
use crate::{
    Address, Contact, Credentials, Limits, Member, Pass, Reachability, Relaying, Role, Stream, Token, census,
    channel, expulsion, join, masters, membership_loops, nat, peers, wire,
};

/// A cheap handle to a running swarm.
#[derive(Clone)]
pub struct Discovery {
    pub(crate) context: Arc<Context>,
}

/// The swarm's life, and this node's membership.
impl Discovery {
    /// Closes every connection and frees the port.
    pub async fn stop(&self) {
        self.context.local.has_tried_to_attach.cancel();
        self.context.tasks.stop().await;
    }

    /// Waits until the node has found the grid, or has tried once.
    pub async fn attached(&self) {
        self.context.local.has_tried_to_attach.cancelled().await;
    }

    /// The node's keys and certificates.
    pub fn credentials(&self) -> Arc<Credentials> {
        self.context.local.credentials()
    }

    /// Enters further grids of this site, and waits until some of their members have been greeted.
    pub async fn enter(&self, passes: &[Pass], contacts: Vec<Contact>) -> Result<(), String> {
        for pass in passes {
            self.context.local.enter_grid(pass)?;
        }
        membership_loops::greet_new_contacts(&self.context, contacts).await;
        Ok(())
    }

    /// Makes a token, which any number of machines can present to this node until it expires.
    ///
    /// Another site is invited to the grid that is named, or else to the node's only grid.
    pub fn invite(&self, role: Role, grid: Option<&str>, valid_for: Duration) -> Result<Token, String> {
        join::invite(&self.context, role, grid, valid_for, None)
    }

    /// The members ever met, to save for the next start.
    pub fn contacts(&self) -> Vec<Contact> {
        self.context.peers.lock().contacts()
    }

    /// Waits for the contacts or the credentials to change. Gives false once the swarm has stopped.
    pub async fn changed(&self) -> bool {
        self.context.tasks.until_stopped(self.context.local.needs_saving.notified()).await.is_some()
    }

    /// Makes this site ban a node or a site, with all the nodes that it invited. If `is_in_force` is false,
    /// the ban is lifted.
    pub async fn ban(&self, id: Digest, label: String, is_in_force: bool) -> Result<(), String> {
        expulsion::issue_ban(&self.context, id, label, is_in_force).await
    }

    /// The members that bans or removals have shut out since the last call.
    pub fn take_expelled(&self) -> HashSet<NodeId> {
        std::mem::take(&mut self.context.peers.lock().expelled)
    }
}

/// Finding members.
impl Discovery {
    /// What a node said of itself when it last proved its membership.
    pub fn member(&self, node: NodeId) -> Option<Member> {
        self.context.peers.lock().member(node).cloned()
    }

    /// Looks for all other live members, and calls `found` for each as it answers.
    pub async fn census(&self, found: impl FnMut(Member)) {
        self.context.tasks.until_stopped(census::take(&self.context, found)).await;
    }

    /// Makes Kademlia name this node as its site's master, or stop doing so.
    pub async fn announce(&self, is_master: bool) {
        let change = async |key| if is_master { self.provide(key).await } else { self.withdraw(key).await };
        futures::future::join_all(masters::own_keys(&self.credentials()).into_iter().map(change)).await;
    }

    /// Calls `found` for a few other nodes of this site, among them those that lately were masters.
    pub async fn find_mates(&self, found: impl FnMut(Member)) {
        masters::find_in_own_site(&self.context, found).await;
    }

    /// Calls `found` for one or more nodes of each other site.
    pub async fn find_masters(&self, found: impl FnMut(Member)) {
        masters::find_in_other_sites(&self.context, found).await;
    }

    /// Announces this node under a key, and waits until the nodes nearest to the key have been told.
    pub async fn provide(&self, key: Digest) {
        self.attached().await;
        self.context.swarm.start_providing(key).await;
        self.context.swarm.until_findable(key).await;
    }

    /// Stops announcing this node under a key. The records that others hold expire in an hour.
    pub async fn withdraw(&self, key: Digest) {
        self.context.swarm.stop_providing(key).await;
    }

    /// The nodes that announced themselves under a key, as they are found. A node may be repeated.
    pub async fn providers(&self, key: Digest) -> mpsc::Receiver<NodeId> {
        self.attached().await;
        self.context.swarm.find_providers(key).await
    }
}

/// Talking to members.
impl Discovery {
    /// Drops the connections to a member, so that the next message dials it anew. A node that only
    /// receives does not notice when either node has changed its address.
    pub fn redial(&self, node: NodeId) {
        self.context.swarm.try_disconnect(node);
    }

    /// Opens a stream to a member, apart from its channel.
    pub async fn open(&self, node: NodeId) -> io::Result<(Member, Stream)> {
        channel::open_stream(&self.context, node, wire::DATA).await
    }

    /// Opens a stream to a member, on which to ask what a task has printed.
    pub async fn open_for_logs(&self, node: NodeId) -> io::Result<Stream> {
        let (_, stream) = channel::open_stream(&self.context, node, wire::LOGS).await?;
        Ok(stream)
    }

    /// Opens a stream to a node of this site.
    pub async fn open_in_site(&self, node: NodeId) -> io::Result<Stream> {
        let (member, stream) = channel::open_stream(&self.context, node, wire::SITE).await?;
        if member.site != self.credentials().site() {
            return Err(io::Error::other("it is of another site"));
        }
        Ok(stream)
    }

    /// Changes what each stranger may cost this node.
    pub fn set_limits(&self, limits: Limits) {
        self.context.peers.lock().limits = limits;
    }

    /// Counts bytes that are to move to or from a member. Fails if the member is a stranger that would
    /// pass its limit.
    pub fn spend(&self, node: NodeId, bytes: u64) -> io::Result<()> {
        peers::spend_bytes(&self.context.peers, node, bytes, &self.context.local.name)
    }
}

/// Addresses, NAT and relays.
impl Discovery {
    /// Where this node listens.
    pub fn listen_address(&self) -> SocketAddr {
        self.context.local.listen
    }

    /// Whether members can dial this node.
    pub fn reachability(&self) -> Reachability {
        self.context.peers.lock().reachability.summary()
    }

    /// The addresses that this node tells members: those at its relays first, and loopback last.
    pub fn addresses(&self) -> Vec<Address> {
        self.context.peers.lock().own_addresses(|_, _| true)
    }

    /// The likeliest IP address for this node's data ports.
    pub fn ip(&self) -> Option<IpAddr> {
        let reported = self.addresses().iter().find_map(Address::socket);
        let socket = reported.or_else(|| self.context.peers.lock().own_sockets.first().copied())?;
        Some(socket.ip())
    }

    /// The relays at which this node has a reservation, and where they listen.
    pub fn relays(&self) -> Vec<(NodeId, Address)> {
        let relay = |address: &Address| Some((address.relay?, address.with_relay(None)));
        self.context.peers.lock().reachability.relayed_addresses.iter().filter_map(relay).collect()
    }

    /// What this node does as a relay.
    pub fn relaying(&self) -> Relaying {
        self.context.peers.lock().reachability.relaying
    }

    /// The relay through which a node is connected, unless the node is also connected directly.
    pub fn relay_to(&self, node: NodeId) -> Option<NodeId> {
        let peers = self.context.peers.lock();
        let connectivity = &peers.get(node)?.connectivity;
        if connectivity.direct_socket().is_some() { None } else { connectivity.relay() }
    }

    /// Whether a member's own ports are worth dialing from here.
    pub fn can_dial(&self, node: NodeId) -> bool {
        self.context.peers.lock().get(node).is_some_and(|peer| peer.connectivity.is_worth_dialing())
    }

    /// Gives a node that has just started behind a NAT a moment to find a relay.
    pub async fn settled(&self) {
        nat::wait_for_first_relay(&self.context).await;
    }
}
