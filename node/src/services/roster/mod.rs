//! The *roster* of a site: its nodes and its tree, read from the tree's agents.
//!
//! In a large grid, a census would connect the asking node to every other. A request for a roster goes to a site's
//! master instead. Each agent passes it on to the agents under it, over connections that it has anyway, and adds what
//! its workers have last told it.

mod members;
mod questions;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use troc_discovery::internal::is_label;
use troc_discovery::{Member, Rental, Stream};
use troc_model::internal::{Build, Capability};
use troc_model::{NodeId, SiteId};
use troc_scheduler::internal::{Branch, Peer, Role, RoleId, WorkerStatus};

pub(crate) use self::members::OtherMember;
pub(crate) use self::questions::Question;
use super::one_shot::{read_to_end, write_and_close};
use super::scheduler_handle::SchedulerHandle;
use super::swarm::Swarm;
use super::watchdog::Watchdog;

const MAX_REQUEST_BYTES: u64 = 1024;
/// This is enough for about 100,000 nodes.
const MAX_ANSWER_BYTES: u64 = 96 << 20;
/// Anyone can make any number of sites in a public grid.
const MAX_ANSWER_BYTES_OF_STRANGER: u64 = 1 << 20;
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A request is passed on at most this often, which ends it even if the tree has a cycle.
const MAX_HOPS: u8 = 16;
/// One request sets all agents to work, so the requests of other sites take turns of at least this length.
const TURN_OF_OTHER_SITE: Duration = Duration::from_millis(200);

/// Nodes send the three types below to each other as JSON, so they may gain only optional fields.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Request {
    /// The number of the receiver's role whose branch is wanted. Without it, the whole site is.
    role: Option<u32>,
    /// The site of the node that first asked, and whether that node is a stranger.
    viewer_site: SiteId,
    is_viewer_stranger: bool,
    hops_left: u8,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub(crate) roles: Vec<Role>,
    pub(crate) nodes: Vec<ListedNode>,
}

/// A node, as its agent knows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListedNode {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    slots: u32,
    address: SocketAddr,
    build: Build,
    /// For a rented node, its manager and its ticket.
    rental: Option<(NodeId, u64)>,
    declines_to_relay: bool,
    /// This is `None` until the node has sent its agent a status, which a node of version 0.1.0 never does.
    status: Option<WorkerStatus>,
}

impl ListedNode {
    fn rental(&self) -> Option<Rental> {
        self.rental.map(|(manager, ticket)| Rental { manager, ticket })
    }
}

#[derive(Clone)]
pub(crate) struct Rosters {
    swarm: Swarm,
    scheduler: SchedulerHandle,
    turn_of_other_sites: Arc<Mutex<()>>,
}

impl Rosters {
    pub(crate) fn new(swarm: Swarm, scheduler: SchedulerHandle) -> Self {
        Self { swarm, scheduler, turn_of_other_sites: Arc::default() }
    }

    /// The roster of this node's site, with this node. Gives `None` if the caller must ask every node instead: in a
    /// small grid, while the tree heals, or if one of its agents is of the first release.
    pub(crate) async fn of_own_site(&self) -> Option<Roster> {
        if !self.swarm.discovery().is_grid_large() {
            return None;
        }
        let read = self.read(self.first_request()).await;
        read.inspect_err(|error| tracing::debug!("cannot read the site's roster: {error:#}")).ok()
    }

    fn first_request(&self) -> Request {
        Request {
            role: None,
            viewer_site: self.swarm.own_site(),
            is_viewer_stranger: false,
            hops_left: MAX_HOPS,
        }
    }

    /// Reads what a request asks of this node. It fails unless the roster is whole.
    fn read(&self, request: Request) -> BoxFuture<'_, Result<Roster>> {
        async move {
            let hops_left = request.hops_left.min(MAX_HOPS).checked_sub(1).context("the tree has a cycle")?;
            let read_under = |role: RoleId| {
                let request = Request { role: Some(role.number), hops_left, ..request };
                if role.node == self.swarm.own_id() {
                    self.read(request)
                } else {
                    self.ask(role.node, request).boxed()
                }
            };
            let Some(number) = request.role else {
                let master = self.scheduler.ask(|scheduler| scheduler.master()).await;
                return read_under(master.context("this node is in no tree")?).await;
            };
            let viewer = Peer {
                node: self.swarm.own_id(),
                site: request.viewer_site,
                is_stranger: request.is_viewer_stranger,
                build: Build::CURRENT,
            };
            let branch = self.scheduler.ask(move |scheduler| scheduler.branch(number, viewer)).await;
            let Branch { role, workers, agents, .. } =
                branch.filter(|branch| !branch.is_changing).context("the tree is changing")?;
            let mut roster = Roster { roles: vec![role], nodes: Vec::new() };
            for (role, status) in workers {
                roster.nodes.push(self.describe(&role, status).context("a worker is no longer a member")?);
                roster.roles.push(role);
            }
            for under in try_join_all(agents.into_iter().map(read_under)).await? {
                roster.roles.extend(under.roles);
                roster.nodes.extend(under.nodes);
            }
            Ok(roster)
        }
        .boxed()
    }

    fn describe(&self, worker: &Role, status: Option<WorkerStatus>) -> Option<ListedNode> {
        let (id, discovery) = (worker.id.node, self.swarm.discovery());
        let (name, address, build, rental) = if id == self.swarm.own_id() {
            (self.swarm.own_name().into(), discovery.listen_address(), Build::CURRENT, self.swarm.rental())
        } else {
            let member = discovery.member(id)?;
            let address = discovery.address_in_use(&member);
            (member.name, address, self.swarm.build_of(id), member.rental)
        };
        let rental = rental.map(|rental| (rental.manager, rental.ticket));
        let declines_to_relay = discovery.declines_to_relay(id);
        Some(ListedNode { id, name, slots: worker.slots, address, build, rental, declines_to_relay, status })
    }

    async fn ask(&self, node: NodeId, request: Request) -> Result<Roster> {
        let discovery = self.swarm.discovery();
        let exchange = async {
            let mut stream = discovery.open_for_roster(node).await?;
            write_and_close(&mut stream, &serde_json::to_vec(&request)?).await?;
            let is_stranger = discovery.member(node).is_none_or(|member| member.is_stranger);
            read_answer(&mut stream, is_stranger).await
        };
        let is_too_old = discovery.build_of(node).is_some_and(|build| !build.has(Capability::Rosters));
        ensure!(!is_too_old, "{} is too old to give a roster", self.swarm.name_of(node));
        let mut roster = timeout(ANSWER_TIME, exchange).await??;
        // A node does not know at which address others reach it.
        if let Some(listed) = roster.nodes.iter_mut().find(|listed| listed.id == node)
            && let Some(member) = discovery.member(node)
        {
            listed.address = discovery.address_in_use(&member);
            listed.declines_to_relay = discovery.declines_to_relay(node);
        }
        Ok(roster)
    }

    /// Answers the requests of other nodes.
    pub(crate) async fn serve(self, mut streams: mpsc::Receiver<(Member, Stream)>, watchdog: Watchdog) {
        while let Some((asker, stream)) = streams.recv().await {
            let rosters = self.clone();
            watchdog.spawn_connection("a request for the site's roster", async move {
                // The asker sees a failure as a broken stream, and takes a census instead.
                _ = timeout(ANSWER_TIME, rosters.answer(asker, stream)).await;
            });
        }
    }

    async fn answer(&self, asker: Member, mut stream: Stream) -> Result<()> {
        let request = serde_json::from_slice(&read_to_end(&mut stream, MAX_REQUEST_BYTES).await?)?;
        let read = if asker.site == self.swarm.own_site() {
            self.read(request).await
        } else {
            let _turn = self.turn_of_other_sites.lock().await;
            let request = Request {
                viewer_site: asker.site,
                is_viewer_stranger: asker.is_stranger,
                ..self.first_request()
            };
            let (read, ()) = tokio::join!(self.read(request), tokio::time::sleep(TURN_OF_OTHER_SITE));
            // The shape of a site's tree is its own business.
            read.map(|roster| Roster { roles: Vec::new(), ..roster })
        };
        let bytes = serde_json::to_vec(&read.map_err(|error| format!("{error:#}")))?;
        self.swarm.discovery().spend(asker.id, bytes.len() as u64)?;
        Ok(write_and_close(&mut stream, &bytes).await?)
    }
}

/// Reads another node's answer to a request. It fails if the roster is too large, or has a name that is unfit to show.
async fn read_answer(stream: &mut (impl AsyncRead + Unpin), is_from_stranger: bool) -> Result<Roster> {
    let limit = if is_from_stranger { MAX_ANSWER_BYTES_OF_STRANGER } else { MAX_ANSWER_BYTES };
    // A longer answer is cut off at the limit, and is then no valid JSON.
    let answer: Result<Roster, String> = serde_json::from_slice(&read_to_end(stream, limit).await?)?;
    let roster = answer.map_err(anyhow::Error::msg)?;
    ensure!(roster.nodes.iter().all(|listed| is_label(&listed.name)), "a node's name is not fit to show");
    Ok(roster)
}
