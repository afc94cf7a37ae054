//! Reading the site's records, and bringing all its live nodes' copies up to date.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::StreamExt;
use troc_client::internal::api::{MachineOrSite, Unreached};
use troc_discovery::internal::{self, Descendant};
use troc_discovery::{Credentials, Member};
use troc_model::internal::Capability;
use troc_model::{Digest, NodeId};

use super::swarm::{Swarm, abbreviates};
use crate::failure::refuse;

const NODES_AT_ONCE: usize = 64;

/// The site's machines and the sites that they have invited, by their ids, as far as a node has heard of them.
pub(crate) struct KnownMembers(BTreeMap<Digest, MachineOrSite>);

impl KnownMembers {
    pub(crate) fn of(own: &Credentials) -> Self {
        let mut known_members = BTreeMap::new();
        for Descendant { invitee, exclusion, .. } in internal::descendants(own) {
            // One that was invited twice is a member if either invitation holds.
            if exclusion.is_none() || !known_members.contains_key(&invitee.id) {
                let excluded = exclusion.map(|exclusion| exclusion.to_string());
                known_members.insert(
                    invitee.id,
                    MachineOrSite { excluded, is_site: invitee.is_site, ..named(invitee.id, invitee.name) },
                );
            }
        }
        Self(known_members)
    }

    /// What is known of an id. `name` stands in if the records have none.
    pub(crate) fn describe(&self, id: Digest, name: &str) -> MachineOrSite {
        self.0.get(&id).cloned().unwrap_or_else(|| named(id, name.into()))
    }

    pub(crate) fn machines(&self) -> impl Iterator<Item = &MachineOrSite> {
        self.0.values().filter(|invitee| !invitee.is_site)
    }

    /// The sorted names of the machines that are members and are not in `apart`.
    pub(crate) fn names_apart_from(&self, apart: &BTreeSet<NodeId>) -> Vec<String> {
        let others = self
            .machines()
            .filter(|machine| machine.excluded.is_none() && !apart.contains(&NodeId(machine.id.0)));
        let mut names = Vec::from_iter(others.map(|machine| machine.name.clone()));
        names.sort();
        names
    }
}

fn named(id: Digest, name: String) -> MachineOrSite {
    MachineOrSite {
        id,
        name: if name.is_empty() { format!("{id:.12}") } else { name },
        is_site: false,
        excluded: None,
    }
}

/// Finds the one machine among `candidates` whose name is `typed`, or whose id starts with it. A member is preferred to
/// a machine that has been shut out.
pub(crate) fn find_machine(
    typed: &str,
    candidates: impl Iterator<Item = MachineOrSite>,
) -> Result<MachineOrSite> {
    let is_meant = |machine: &MachineOrSite| machine.name == typed || abbreviates(typed, machine.id);
    let mut found: BTreeMap<Digest, MachineOrSite> =
        candidates.filter(is_meant).map(|machine| (machine.id, machine)).collect();
    if found.values().any(|machine| machine.excluded.is_none()) {
        found.retain(|_, machine| machine.excluded.is_none());
    }
    if found.len() > 1 {
        let ids = Vec::from_iter(found.keys().map(|id| format!("{id:.12}"))).join(", ");
        refuse!(
            "several machines of this site are named `{typed}`; give one of the ids {ids}, which `troc peers --all` shows"
        );
    }
    match found.pop_first() {
        Some((_, machine)) => Ok(machine),
        None => refuse!(
            "no machine of this site is named `{typed}`; give a name from `troc peers --all`, or eight or more digits of an id"
        ),
    }
}

/// The other nodes of the site that were live a moment ago.
pub(crate) struct LiveSite {
    swarm: Swarm,
    pub(crate) members: Vec<Member>,
}

impl LiveSite {
    pub(crate) async fn find(swarm: &Swarm) -> Self {
        Self { swarm: swarm.clone(), members: swarm.site_members().await }
    }

    /// Finds the live nodes, and compares records with each. Also gives the machines that were not reached.
    pub(crate) async fn find_and_compare(swarm: &Swarm) -> (Self, Unreached) {
        let site = Self::find(swarm).await;
        let unreached = site.compare_records().await;
        (site, unreached)
    }

    pub(crate) fn known_members(&self) -> KnownMembers {
        KnownMembers::of(&self.swarm.credentials())
    }

    /// The machines in the records, then the live nodes, and then this node. A machine may occur twice. The records
    /// have no rented nodes, so one of those occurs only if it is live or is this node.
    pub(crate) fn machines(&self) -> impl Iterator<Item = MachineOrSite> {
        let live = self.members.iter().map(|member| (member.id, member.name.as_str()));
        let live = live.chain([(self.swarm.own_id(), self.swarm.own_name())]);
        let recorded = Vec::from_iter(self.known_members().machines().cloned());
        recorded.into_iter().chain(live.map(|(id, name)| named(Digest(id.0), name.into())))
    }

    pub(crate) fn is_too_old(&self, node: NodeId) -> bool {
        !self.swarm.build_of(node).has(Capability::SiteRecords)
    }

    /// Gives each live node this node's records, and takes over theirs.
    pub(crate) async fn compare_records(&self) -> Unreached {
        let discovery = &self.swarm.discovery();
        let still_members = self.members.iter().filter(|member| discovery.member(member.id).is_some());
        let (too_old, able): (Vec<&Member>, Vec<&Member>) =
            still_members.partition(|member| self.is_too_old(member.id));
        let compare =
            |node: NodeId| async move { discovery.compare_records_with(node).await.ok().map(|()| node) };
        let comparisons = Vec::from_iter(able.iter().map(|member| compare(member.id)));
        let reached: Vec<Option<NodeId>> =
            futures::stream::iter(comparisons).buffer_unordered(NODES_AT_ONCE).collect().await;
        let not_off = reached.into_iter().flatten().chain(too_old.iter().map(|member| member.id));
        Unreached {
            off: self.known_members().names_apart_from(&not_off.chain([self.swarm.own_id()]).collect()),
            too_old: too_old.iter().map(|member| member.name.clone()).collect(),
        }
    }
}
