//! The node's swarm, which is replaced when the node enters or leaves a grid.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::RwLock;
use tokio::sync::mpsc;
use troc_discovery::{Discovery, Inbox, Member, Role, Settings, Stream};
use troc_model::{Digest, NodeId};
use troc_scheduler::Event;
use troc_transfer::{Duplex, Identity, Network, Peer, Ports};

use super::{Node, blocking};
use crate::api::{GridChange, Invitation, Invite};
use crate::config;
use crate::failure::{refused, unreachable};
use crate::membership::Membership;

pub(crate) struct Grid {
    pub(crate) id: NodeId,
    discovery: RwLock<Discovery>,
    inbox: Inbox,
}

impl Grid {
    pub(super) async fn start(
        membership: Membership,
        node: &config::Node,
        inbox: Inbox,
    ) -> Result<(Arc<Self>, Ports)> {
        let id = membership.credentials.node_key().node_id();
        let (discovery, ports) = listen(membership, node, inbox.clone()).await?;
        Ok((Arc::new(Self { id, discovery: RwLock::new(discovery), inbox }), ports))
    }

    pub(crate) fn discovery(&self) -> Discovery {
        self.discovery.read().clone()
    }

    /// The other live members.
    pub(crate) async fn members(&self) -> Vec<Member> {
        let mut members = Vec::new();
        self.discovery().census(|member| members.push(member)).await;
        members.sort_by(|a, b| (&a.site_name, &a.name, a.id).cmp(&(&b.site_name, &b.name, b.id)));
        members
    }

    pub(crate) fn invite(&self, Invite { new_site, may_invite, expires }: Invite) -> Result<Invitation> {
        let role = if new_site { Role::Site { may_invite } } else { Role::Machine };
        Ok(Invitation { token: self.discovery().invite(role, expires.0).map_err(refused)?.to_string() })
    }
}

async fn listen(membership: Membership, node: &config::Node, inbox: Inbox) -> Result<(Discovery, Ports)> {
    let in_use =
        |error: &dyn std::error::Error| unreachable(format!("{error}; choose another with --listen"));
    let Membership { credentials, contacts } = membership;
    let listen = node.listen.address(credentials.grid_name().is_some());
    let settings = Settings { credentials, name: node.name.clone(), slots: node.slots, listen, contacts };
    let discovery = Discovery::start(settings, inbox).await.map_err(|error| in_use(&error))?;
    match Ports::bind(listen) {
        Ok(ports) => Ok((discovery, ports)),
        Err(error) => {
            discovery.stop().await;
            Err(in_use(&error))
        }
    }
}

fn peer(member: &Member) -> Peer {
    Peer { node: member.id, site: member.site, ip: member.address.ip() }
}

#[async_trait::async_trait]
impl Network for Grid {
    fn identity(&self) -> Identity {
        let discovery = self.discovery.read();
        let own = discovery.credentials();
        Identity { node: self.id, site: own.site(), grid: own.grid(), site_secret: own.site_secret() }
    }

    async fn open(&self, node: NodeId) -> io::Result<(Peer, Box<dyn Duplex>)> {
        let (member, stream) = self.discovery().open(node).await?;
        Ok((peer(&member), Box::new(stream)))
    }

    async fn provide(&self, key: Digest) {
        self.discovery().provide(key).await;
    }

    async fn withdraw(&self, key: Digest) {
        self.discovery().withdraw(key).await;
    }

    async fn providers(&self, key: Digest) -> mpsc::Receiver<NodeId> {
        self.discovery().providers(key).await
    }
}

impl Node {
    pub(super) async fn serve_streams(self: Arc<Self>, mut streams: mpsc::Receiver<(Member, Stream)>) {
        while let Some((member, stream)) = streams.recv().await {
            self.data.serve(peer(&member), Box::new(stream));
        }
    }

    /// Saves the members that the current swarm has met, for as long as it runs.
    pub(super) async fn keep_contacts(self: Arc<Self>) {
        let discovery = self.grid.discovery();
        while discovery.contacts_changed().await {
            let _changing = self.changing.lock().await;
            let (node, contacts) = (self.clone(), self.grid.discovery().contacts());
            if let Err(error) = blocking(move || node.home.save_contacts(&node.lock, &contacts)).await {
                tracing::warn!("{error:#}");
            }
        }
    }

    /// Enters or leaves a grid. If the new ports cannot be had, the node stays where it was.
    pub(crate) async fn change_grid(self: &Arc<Self>, change: GridChange) -> Result<()> {
        let _changing = self.changing.lock().await;
        let (discovery, settings) = (self.grid.discovery(), self.config.read().node.clone());
        let old = Membership { credentials: discovery.credentials().clone(), contacts: discovery.contacts() };
        let Some(new) = old.changed(&change, &settings).await? else { return Ok(()) };
        let moved = async {
            self.move_to(new.clone(), &settings).await.and_then(|()| new.save(&self.home, &self.lock))
        };
        let moved = moved.await;
        if moved.is_err()
            && let Err(error) = self.move_to(old, &settings).await
        {
            tracing::error!("cannot listen again: {error:#}");
            self.stop.cancel();
        }
        moved
    }

    async fn move_to(self: &Arc<Self>, membership: Membership, settings: &config::Node) -> Result<()> {
        self.data.stop_listening().await;
        self.grid.discovery().stop().await;
        let site = membership.credentials.site();
        let (discovery, ports) = listen(membership, settings, self.grid.inbox.clone()).await?;
        *self.grid.discovery.write() = discovery;
        self.handle(Event::Moved(site));
        tokio::spawn(self.clone().keep_contacts());
        Ok(self.data.listen(ports).await?)
    }

    /// The name of this node or of another member, and its site's.
    pub(super) fn names(&self, node: NodeId) -> (String, String) {
        let discovery = self.grid.discovery();
        if node == self.grid.id {
            return (self.config.read().node.name.clone(), discovery.credentials().site_name().into());
        }
        discovery
            .member(node)
            .map_or_else(|| (format!("{node:.12}"), String::new()), |m| (m.name, m.site_name))
    }
}
