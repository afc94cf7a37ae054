//! The node's swarm, which is replaced when the node enters its first grid or leaves one.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::RwLock;
use tokio::sync::mpsc;
use troc_discovery::{Address, Discovery, Inbox, Member, Role, Settings, Stream};
use troc_model::{Digest, GridId, NodeId};
use troc_scheduler::Event;
use troc_transfer::{Duplex, Identity, Network, Peer, Ports};

use super::{Node, blocking};
use crate::api::{GridChange, Invitation, Invite, RelayInfo};
use crate::config::Config;
use crate::failure::{refuse, refused, unreachable};
use crate::membership::Membership;

pub(crate) struct Grid {
    pub(crate) id: NodeId,
    discovery: RwLock<Discovery>,
    inbox: Inbox,
}

impl Grid {
    pub(super) async fn start(
        membership: Membership,
        config: &Config,
        inbox: Inbox,
    ) -> Result<(Arc<Self>, Ports)> {
        let id = membership.credentials.node_key().node_id();
        let (discovery, ports) = listen(membership, config, inbox.clone()).await?;
        Ok((Arc::new(Self { id, discovery: RwLock::new(discovery), inbox }), ports))
    }

    pub(crate) fn discovery(&self) -> Discovery {
        self.discovery.read().clone()
    }

    pub(super) fn membership(&self) -> Membership {
        let discovery = self.discovery();
        let mut contacts = discovery.contacts();
        // A rented node finds its manager itself, for as long as it lasts.
        contacts.retain(|contact| discovery.member(contact.id).is_none_or(|member| member.rental.is_none()));
        Membership { credentials: (*discovery.credentials()).clone(), contacts }
    }

    /// The other live members.
    pub(crate) async fn members(&self) -> Vec<Member> {
        let mut members = Vec::new();
        self.discovery().census(|member| members.push(member)).await;
        members.sort_by(|a, b| (&a.site_name, &a.name, a.id).cmp(&(&b.site_name, &b.name, b.id)));
        members
    }

    fn peer(&self, member: &Member) -> Peer {
        let ip = self.discovery().can_dial(member.id).then(|| member.address.ip());
        Peer { node: member.id, site: member.site, ip }
    }

    pub(crate) async fn invite(
        &self,
        Invite { new_site, may_invite, grid, expires }: Invite,
    ) -> Result<Invitation> {
        let role = if new_site { Role::Site { may_invite } } else { Role::Machine };
        self.discovery().settled().await;
        Ok(Invitation {
            token: self.discovery().invite(role, grid.as_deref(), expires.0).map_err(refused)?.to_string(),
        })
    }
}

async fn listen(membership: Membership, config: &Config, inbox: Inbox) -> Result<(Discovery, Ports)> {
    let in_use =
        |error: &dyn std::error::Error| unreachable(format!("{error}; choose another with --listen"));
    let Membership { credentials, contacts } = membership;
    let (node, network) = (&config.node, config.network.clone());
    let listen = node.listen.address(credentials.is_in_a_grid()).await?;
    let settings =
        Settings { credentials, name: node.name.clone(), slots: node.slots, listen, network, contacts };
    let discovery = Discovery::start(settings, inbox).await.map_err(|error| in_use(&error))?;
    match Ports::bind(listen) {
        Ok(ports) => Ok((discovery, ports)),
        Err(error) => {
            discovery.stop().await;
            Err(in_use(&error))
        }
    }
}

#[async_trait::async_trait]
impl Network for Grid {
    fn identity(&self) -> Identity {
        let own = self.discovery.read().credentials();
        Identity { node: self.id, site: own.site(), site_secret: own.site_secret() }
    }

    fn shared_grids(&self, node: NodeId) -> Vec<GridId> {
        match node == self.id {
            true => self.discovery().credentials().grid_ids(),
            false => self.discovery().member(node).map(|member| member.grids).unwrap_or_default(),
        }
    }

    fn spend(&self, node: NodeId, bytes: u64) -> io::Result<()> {
        self.discovery().spend(node, bytes)
    }

    async fn open(&self, node: NodeId) -> io::Result<(Peer, Box<dyn Duplex>)> {
        let (member, stream) = self.discovery().open(node).await?;
        Ok((self.peer(&member), Box::new(stream)))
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
            self.data.serve(self.grid.peer(&member), Box::new(stream));
        }
    }

    /// Saves the members that the current swarm has met, its grids and its bans, for as
    /// long as it runs.
    pub(super) async fn keep_membership(self: Arc<Self>) {
        let discovery = self.grid.discovery();
        let mut saved_terms = None;
        while discovery.changed().await {
            discovery.take_expelled().into_iter().for_each(|node| self.handle(Event::Expelled(node)));
            let _changing = self.changing.lock().await;
            let (node, membership) = (self.clone(), self.grid.membership());
            let terms = Some((membership.credentials.grid_ids(), membership.credentials.bans()));
            let has_changed = terms != saved_terms;
            let saved = blocking(move || match has_changed {
                true => membership.save(&node.home, &node.lock).map(|()| node.data.announce_all()),
                false => node.home.save_contacts(&node.lock, &membership.contacts),
            });
            match saved.await {
                Ok(()) => saved_terms = terms,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }

    /// Enters or leaves a grid. If the new ports cannot be had, the node stays where it was.
    pub(crate) async fn change_grid(self: &Arc<Self>, change: GridChange) -> Result<()> {
        let _changing = self.changing.lock().await;
        let (old, settings) = (self.grid.membership(), self.config.read().clone());
        let Some(mut new) = old.changed(&change, &settings.node).await? else { return Ok(()) };
        if new.credentials.rental().is_some() && old.credentials.rental().is_none() {
            refuse!("this token is for a rented node; start one with `troc node --join`");
        }
        // A further grid interrupts nothing.
        if old.credentials.is_in_a_grid() && !matches!(change, GridChange::Leave { .. }) {
            new.save(&self.home, &self.lock)?;
            let contacts = new.contacts.split_off(old.contacts.len());
            return self.grid.discovery().enter(new.credentials.grids(), contacts).await.map_err(refused);
        }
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

    async fn move_to(self: &Arc<Self>, membership: Membership, settings: &Config) -> Result<()> {
        self.data.stop_listening().await;
        self.grid.discovery().stop().await;
        let (old, new) = (self.grid.discovery().credentials(), &membership.credentials);
        let moved_to =
            (old.site() != new.site() || old.grids().len() > new.grids().len()).then(|| new.site());
        let (discovery, ports) = listen(membership, settings, self.grid.inbox.clone()).await?;
        discovery.set_limits(self.config.read().public);
        *self.grid.discovery.write() = discovery;
        if let Some(site) = moved_to {
            self.handle(Event::Moved(site));
            self.load_ledger().await?;
        }
        let node = self.clone();
        blocking(move || node.take_up_rules()).await?;
        tokio::spawn(self.clone().keep_membership());
        self.data.listen(ports).await?;
        self.until_placed().await;
        Ok(())
    }

    pub(crate) fn relay_info(&self, (id, address): (NodeId, Address)) -> RelayInfo {
        RelayInfo { id, name: self.names(id).0, address }
    }

    /// The name of this node or of another member, and its site's.
    pub(crate) fn names(&self, node: NodeId) -> (String, String) {
        let discovery = self.grid.discovery();
        if node == self.grid.id {
            return (self.config.read().node.name.clone(), discovery.credentials().site_name().into());
        }
        discovery
            .member(node)
            .map_or_else(|| (format!("{node:.12}"), String::new()), |m| (m.name, m.site_name))
    }
}
