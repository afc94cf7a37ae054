//! The other members of this node's grids: from the sites' rosters in a large grid, and otherwise by asking each one.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use troc_discovery::Member;
use troc_model::NodeId;
use troc_model::internal::{Build, Capability};
use troc_scheduler::internal::{Portrait, WorkerStatus};

use super::{ListedNode, Rosters};

const SITES_ASKED_AT_ONCE: usize = 16;

/// What this node has learned of another member.
pub(crate) struct OtherMember {
    pub(crate) member: Member,
    pub(crate) build: Build,
    pub(crate) declines_to_relay: bool,
    pub(crate) status: Option<MemberStatus>,
    /// Whether all this is a roster's word, as the member itself was not asked.
    pub(crate) is_from_roster: bool,
}

/// What a member has said of itself, either to this node or to its agent.
pub(crate) struct MemberStatus {
    pub(crate) running: u32,
    pub(crate) unavailable: Option<String>,
    pub(crate) performance: Option<f64>,
    pub(crate) mobility: f64,
    /// The cost of the link to the member, which is known only if this node has asked the member itself.
    pub(crate) link: Option<f64>,
}

impl From<Portrait> for MemberStatus {
    fn from(Portrait { running, unavailable, performance, mobility, link, .. }: Portrait) -> Self {
        Self { running, unavailable, performance, mobility, link: Some(link) }
    }
}

impl From<WorkerStatus> for MemberStatus {
    fn from(WorkerStatus { running, unavailable, performance, mobility, .. }: WorkerStatus) -> Self {
        Self { running, unavailable, performance, mobility, link: None }
    }
}

/// A node of some site's roster, and that node as a member of this node's grids.
pub(super) struct ListedMember {
    pub(super) member: Member,
    pub(super) node: ListedNode,
}

impl Rosters {
    /// All other live members of this node's grids.
    pub(crate) async fn other_members(&self) -> Vec<OtherMember> {
        match self.listed_members().await {
            Some(listed) => join_all(listed.into_iter().map(|listed| self.read_or_ask(listed))).await,
            None => {
                join_all(self.swarm.members().await.into_iter().map(|member| self.ask_member(member))).await
            }
        }
    }

    async fn read_or_ask(&self, ListedMember { member, node }: ListedMember) -> OtherMember {
        // An older node tells its agent nothing, so it is asked.
        if !node.build.has(Capability::Rosters) && !member.is_stranger {
            return self.ask_member(member).await;
        }
        OtherMember {
            member,
            build: node.build,
            declines_to_relay: node.declines_to_relay,
            status: node.status.map(MemberStatus::from),
            is_from_roster: true,
        }
    }

    async fn ask_member(&self, member: Member) -> OtherMember {
        let status = self.scheduler.peer_status(member.id).await;
        let discovery = self.swarm.discovery();
        OtherMember {
            build: self.swarm.build_of(member.id),
            declines_to_relay: discovery.declines_to_relay(member.id),
            member: Member { address: discovery.address_in_use(&member), ..member },
            status: status.map(MemberStatus::from),
            is_from_roster: false,
        }
    }

    /// All other members of this node's grids as the rosters list them, or `None` if the caller must take a census instead.
    async fn listed_members(&self) -> Option<Vec<ListedMember>> {
        let own = self.swarm.credentials();
        let own_site = self.of_own_site().await?;
        let mut listed = Vec::new();
        for node in own_site.nodes.into_iter().filter(|node| node.id != self.swarm.own_id()) {
            let member = Member {
                id: node.id,
                name: node.name.clone(),
                site: own.site(),
                site_name: own.site_name().into(),
                grids: own.grid_ids(),
                is_stranger: false,
                rental: node.rental(),
                slots: node.slots,
                address: node.address,
            };
            listed.push(ListedMember { member, node });
        }

        let mut contacts: Vec<Member> = Vec::new();
        let add_contact = |found: Member| {
            if contacts.iter().all(|contact| contact.site != found.site) {
                contacts.push(found);
            }
        };
        self.swarm.discovery().find_masters(add_contact).await;
        // Only a node's own certificates show whether one of this site's bans covers it.
        if !contacts.is_empty() && !own.bans().is_empty() {
            return None;
        }
        let reads = Vec::from_iter(contacts.into_iter().map(|contact| self.members_of_site(contact)));
        let of_others: Result<Vec<_>> =
            futures::stream::iter(reads).buffer_unordered(SITES_ASKED_AT_ONCE).try_concat().await;
        let of_others =
            of_others.inspect_err(|error| tracing::debug!("cannot read a site's roster: {error:#}")).ok()?;
        add_of_other_sites(&mut listed, of_others, self.swarm.own_id());
        Some(listed)
    }

    async fn members_of_site(&self, contact: Member) -> Result<Vec<ListedMember>> {
        let roster = self.ask(contact.id, self.first_request()).await?;
        let as_member = |node: ListedNode| {
            let ListedNode { id, slots, address, .. } = node;
            let rental = node.rental();
            ListedMember {
                member: Member { id, name: node.name.clone(), slots, address, rental, ..contact.clone() },
                node,
            }
        };
        Ok(roster.nodes.into_iter().map(as_member).collect())
    }
}

/// Adds the nodes of other sites' rosters to a list. Such a roster is only its site's own word, and so cannot claim
/// this node, or a node that is already listed.
pub(super) fn add_of_other_sites(
    listed: &mut Vec<ListedMember>,
    of_others: Vec<ListedMember>,
    own_id: NodeId,
) {
    let mut ids: BTreeSet<NodeId> = listed.iter().map(|listed| listed.member.id).collect();
    ids.insert(own_id);
    listed.extend(of_others.into_iter().filter(|listed| ids.insert(listed.member.id)));
}
