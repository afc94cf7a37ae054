//! How two nodes prove their site and their grids to each other.

#[cfg(test)]
mod hostile;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use troc_model::NodeId;

use crate::bans::{Ancestry, Bans};
use crate::book::Member;
use crate::chain::{Lineage, Pass, is_label};
use crate::credentials::MAX_GRIDS;
use crate::handle::Shared;
use crate::nat::{self, Whereabouts};
use crate::streams::{self, Stream};
use crate::swarm::Command;
use crate::tags::Tags;

const NOTHING_IN_COMMON: &str = "it is in none of this node's grids";
const BANNED: &str = "this site has banned it, or one that invited it";
/// By then the connections to a node's earlier process have timed out, and two clocks may have drifted apart.
const JUST_STARTED: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) lineage: Lineage,
    pub(crate) passes: Vec<Pass>,
    /// Only for a node of the same site.
    pub(crate) bans: Bans,
    pub(crate) name: String,
    pub(crate) slots: u32,
    /// Differs for each start of a node.
    pub(crate) incarnation: u64,
    pub(crate) uptime: Duration,
    pub(crate) whereabouts: Whereabouts,
}

#[derive(Clone)]
pub(crate) struct Greeted {
    pub(crate) member: Member,
    pub(crate) incarnation: u64,
}

impl Shared {
    /// Opens a stream that can then serve as a channel.
    pub(crate) async fn greet(self: &Arc<Self>, node: NodeId) -> io::Result<(Stream, Greeted)> {
        let peer = self.connect(node).await?;
        let began = Instant::now();
        let mut stream = streams::open(&self.control, peer, streams::CHANNEL).await?;
        let (passes, is_own_site) = self.compare_tags(node, &mut stream).await?;
        streams::send(&mut stream, &self.hello(node, passes, is_own_site)).await?;
        let refused = |_| io::Error::other("it does not count this node as a member");
        let hello = streams::receive(&mut stream).await.map_err(refused)?;
        Ok((stream, self.admit(node, hello, began).await?))
    }

    /// The other end of [`Self::greet`]. A stranger gets only tags, which mean nothing to it.
    pub(crate) async fn answer_greeting(&self, node: NodeId, stream: &mut Stream) -> io::Result<Greeted> {
        let began = Instant::now();
        self.compare_tags(node, stream).await?;
        let greeted = self.admit(node, streams::receive(stream).await?, began).await?;
        let (own, Member { site, grids, .. }) = (self.credentials(), &greeted.member);
        let shown = own.passes.iter().filter(|pass| *site == own.site() || grids.contains(&pass.grid()));
        streams::send(stream, &self.hello(node, shown.cloned().collect(), *site == own.site())).await?;
        Ok(greeted)
    }

    /// Gives the passes that the other node may see, and whether it knows the site's secret. One that may
    /// see none is forgotten.
    async fn compare_tags(&self, node: NodeId, stream: &mut Stream) -> io::Result<(Vec<Pass>, bool)> {
        streams::send(stream, &Tags::new(&self.credentials(), node)).await?;
        let (tags, own) = (streams::receive::<Tags>(stream).await?, self.credentials());
        let passes = tags.passes_to_show(&own, node);
        if !passes.is_empty() {
            return Ok((passes, tags.are_of_site(&own, node)));
        }
        let mut book = self.book.lock();
        let page = book.page(node);
        page.member = None;
        if std::mem::take(&mut page.met) {
            self.changed.notify_one();
        }
        Err(io::Error::other(NOTHING_IN_COMMON))
    }

    fn hello(&self, to: NodeId, passes: Vec<Pass>, is_own_site: bool) -> Hello {
        let is_shown = |relay: &Member| passes.iter().any(|pass| relay.grids.contains(&pass.grid()));
        Hello {
            bans: if is_own_site { self.credentials().bans.clone() } else { Bans::default() },
            whereabouts: self.whereabouts(to, |book, relay| book.member(relay).is_some_and(is_shown)),
            lineage: self.credentials().lineage.clone(),
            passes,
            name: self.name.clone(),
            slots: self.slots,
            incarnation: self.incarnation,
            uptime: self.started.elapsed(),
        }
    }

    /// Gives the name of a node's site and how it came into the grids shared with it. From a node of this site, this
    /// one takes over the grids that it lacks.
    fn check(&self, node: NodeId, hello: &Hello) -> Result<(String, Ancestry), &'static str> {
        hello.lineage.verify(node)?;
        let descent = hello.lineage.descent();
        if self.credentials().bans.cover(&descent) {
            return Err(BANNED);
        }
        let (site, passes) = (hello.lineage.site, &hello.passes[..hello.passes.len().min(MAX_GRIDS)]);
        let own = self.credentials();
        let mut site_name = (site == own.site()).then(|| own.site_name().to_string());
        let may_choose = site == own.site() && hello.lineage.rental().is_none();
        for pass in passes.iter().filter(|pass| may_choose && !own.left.contains(&pass.grid())) {
            if let Err(reason) = self.enter(pass) {
                tracing::warn!(grid = pass.grid_name(), reason, "cannot enter a grid of this site");
            }
        }
        let mut sponsors = Vec::new();
        for grid in self.credentials().grid_ids() {
            if let Some(pass) = passes.iter().find(|pass| pass.grid() == grid) {
                pass.verify(site)?;
                site_name.get_or_insert_with(|| pass.site().name.clone());
                sponsors.push((grid, pass.sponsors()));
            }
        }
        Ok((site_name.ok_or(NOTHING_IN_COMMON)?, Ancestry { descent, sponsors }))
    }

    /// The greeting `began` before the other node wrote its hello.
    async fn admit(&self, node: NodeId, hello: Hello, began: Instant) -> io::Result<Greeted> {
        let refuse = |reason| io::Error::other(format!("it is not a member: {reason}"));
        let (site_name, ancestry) = self.check(node, &hello).map_err(refuse)?;
        if hello.lineage.site == self.credentials().site() {
            self.learn_bans(hello.bans).await;
        }
        if !is_label(&hello.name) {
            return Err(refuse("bad name"));
        }
        // A killed node closes no QUIC connection, and libp2p opens each stream on any that it has.
        if hello.uptime < JUST_STARTED
            && let Some(started) = began.checked_sub(hello.uptime)
        {
            self.command(Command::Nat(nat::Command::CloseBefore(node, started))).await;
        }
        let whereabouts = self.resolve(hello.whereabouts).await;
        let member = {
            let mut book = self.book.lock();
            // Read under the book's lock, so that a ban made meanwhile finds the page.
            let own = self.credentials();
            let grids = own.grids_left_to(&ancestry).ok_or_else(|| refuse(BANNED))?;
            let address = self.place(&mut book, node, whereabouts);
            let page = book.page(node);
            page.ancestry = Some(ancestry);
            let member = Member {
                id: node,
                name: hello.name,
                site: hello.lineage.site,
                site_name,
                is_stranger: own.is_stranger(hello.lineage.site, &grids),
                grids,
                rental: hello.lineage.rental(),
                slots: hello.slots,
                address,
            };
            if !page.met {
                self.changed.notify_one();
            }
            (page.member, page.met, page.silent) = (Some(member.clone()), true, false);
            member
        };
        self.route(node).await;
        Ok(Greeted { member, incarnation: hello.incarnation })
    }
}
