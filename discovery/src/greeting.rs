//! How two nodes prove their site and their grids to each other.

#[cfg(test)]
mod hostile;

use std::io;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use troc_model::{GridId, NodeId};

use crate::book::Member;
use crate::chain::{Lineage, Pass, is_label};
use crate::credentials::MAX_GRIDS;
use crate::handle::Shared;
use crate::streams::{self, Stream};
use crate::swarm::Command;
use crate::tags::Tags;
use crate::{address, key};

const NOTHING_IN_COMMON: &str = "it is in none of this node's grids";

#[derive(Serialize, Deserialize)]
struct Hello {
    lineage: Lineage,
    passes: Vec<Pass>,
    name: String,
    slots: u32,
    /// Differs for each start of a node.
    incarnation: u64,
    listen: SocketAddr,
    addresses: Vec<SocketAddr>,
}

#[derive(Clone)]
pub(crate) struct Greeted {
    pub(crate) member: Member,
    pub(crate) incarnation: u64,
}

impl Shared {
    /// Opens a stream that can then serve as a channel.
    pub(crate) async fn greet(&self, node: NodeId) -> io::Result<(Stream, Greeted)> {
        let peer = self.connect(node).await?;
        let mut stream = streams::open(&self.control, peer, streams::CHANNEL).await?;
        let passes = self.compare_tags(node, &mut stream).await?;
        streams::send(&mut stream, &self.hello(passes)).await?;
        let refused = |_| io::Error::other("it does not count this node as a member");
        let hello = streams::receive(&mut stream).await.map_err(refused)?;
        Ok((stream, self.admit(node, hello).await?))
    }

    /// The other end of [`Self::greet`]. A stranger gets only tags, which mean nothing to it.
    pub(crate) async fn answer_greeting(&self, node: NodeId, stream: &mut Stream) -> io::Result<Greeted> {
        self.compare_tags(node, stream).await?;
        let greeted = self.admit(node, streams::receive(stream).await?).await?;
        let (own, Member { site, grids, .. }) = (self.credentials(), &greeted.member);
        let shown = own.passes.iter().filter(|pass| *site == own.site() || grids.contains(&pass.grid()));
        streams::send(stream, &self.hello(shown.cloned().collect())).await?;
        Ok(greeted)
    }

    /// Gives the passes that the other node may see. One that may see none is forgotten.
    async fn compare_tags(&self, node: NodeId, stream: &mut Stream) -> io::Result<Vec<Pass>> {
        streams::send(stream, &Tags::new(&self.credentials(), node)).await?;
        let passes = streams::receive::<Tags>(stream).await?.passes_to_show(&self.credentials(), node);
        if !passes.is_empty() {
            return Ok(passes);
        }
        let mut book = self.book.lock();
        let page = book.page(node);
        page.member = None;
        if std::mem::take(&mut page.met) {
            self.changed.notify_one();
        }
        Err(io::Error::other(NOTHING_IN_COMMON))
    }

    fn hello(&self, passes: Vec<Pass>) -> Hello {
        Hello {
            lineage: self.credentials().lineage.clone(),
            passes,
            name: self.name.clone(),
            slots: self.slots,
            incarnation: self.incarnation,
            listen: self.listen,
            addresses: self.own_addresses(),
        }
    }

    /// Gives the name of a node's site and the grids shared with it. From a node of this site, this
    /// one takes over the grids that it lacks.
    fn check(&self, node: NodeId, hello: &Hello) -> Result<(String, Vec<GridId>), &'static str> {
        hello.lineage.verify(node)?;
        let (site, passes) = (hello.lineage.site, &hello.passes[..hello.passes.len().min(MAX_GRIDS)]);
        let own = self.credentials();
        let mut site_name = (site == own.site()).then(|| own.site_name().to_string());
        for pass in passes.iter().filter(|pass| site == own.site() && !own.left.contains(&pass.grid())) {
            if let Err(reason) = self.enter(pass) {
                tracing::warn!(grid = pass.grid_name(), reason, "cannot enter a grid of this site");
            }
        }
        let mut grids = Vec::new();
        for grid in self.credentials().grid_ids() {
            if let Some(pass) = passes.iter().find(|pass| pass.grid() == grid) {
                pass.verify(site)?;
                site_name.get_or_insert_with(|| pass.site().name.clone());
                grids.push(grid);
            }
        }
        Ok((site_name.ok_or(NOTHING_IN_COMMON)?, grids))
    }

    async fn admit(&self, node: NodeId, hello: Hello) -> io::Result<Greeted> {
        let refuse = |reason| io::Error::other(format!("it is not a member: {reason}"));
        let (site_name, grids) = self.check(node, &hello).map_err(refuse)?;
        let peer = key::peer_id(node).filter(|_| is_label(&hello.name)).ok_or_else(|| refuse("bad name"))?;
        let (member, addresses) = {
            let mut book = self.book.lock();
            let page = book.page(node);
            let is_near = page.seen_at.is_some_and(|ip| ip.is_loopback());
            let seen_at = page.seen_at.map(|ip| SocketAddr::new(ip, hello.listen.port()));
            let listen = Some(hello.listen).filter(|listen| !listen.ip().is_unspecified());
            let claimed = listen.into_iter().chain(seen_at).chain(hello.addresses);
            let addresses =
                address::distinct(claimed.filter(|address| is_near || !address.ip().is_loopback()));
            let reachable = addresses.iter().find(|&&address| address::may_dial(self.listen.ip(), address));
            let member = Member {
                id: node,
                name: hello.name,
                site: hello.lineage.site,
                site_name,
                grids,
                slots: hello.slots,
                address: reachable
                    .copied()
                    .or(seen_at)
                    .ok_or_else(|| io::Error::other("its connection is gone"))?,
            };
            if !page.met || page.addresses != addresses {
                self.changed.notify_one();
            }
            (page.member, page.met, page.silent) = (Some(member.clone()), true, false);
            page.addresses = addresses.clone();
            (member, addresses)
        };
        self.command(Command::Admit(peer, addresses)).await;
        Ok(Greeted { member, incarnation: hello.incarnation })
    }
}
