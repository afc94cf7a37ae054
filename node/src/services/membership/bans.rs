//! Banning nodes and sites by the names or ids that users give, and lifting bans.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_client::internal::api::{Ban, BanEffect, BanKind, BanRequest};
use troc_discovery::Member;
use troc_model::Digest;

use super::file::MembershipFile;
use crate::failure::{refuse, refused};
use crate::services::ledger::Ledger;
use crate::services::site_records::{KnownMembers, LiveSite};
use crate::services::swarm::{Swarm, abbreviates};

#[derive(Clone)]
pub(crate) struct Bans {
    swarm: Swarm,
    file: MembershipFile,
    /// The ledger knows the names of sites that have no live node.
    ledger: Ledger,
}

/// A node or a site that is banned, or is to be.
struct Subject {
    id: Digest,
    label: String,
}

impl Bans {
    pub(crate) fn new(swarm: Swarm, file: MembershipFile, ledger: Ledger) -> Self {
        Self { swarm, file, ledger }
    }

    pub(crate) fn list(&self) -> Vec<Ban> {
        self.swarm.credentials().bans().into_iter().map(|ban| Ban { id: ban.id, label: ban.label }).collect()
    }

    pub(crate) async fn ban(&self, request: BanRequest) -> Result<()> {
        self.record(self.find_subject(&request).await?, true).await
    }

    /// Says what a ban would do.
    pub(crate) async fn preview(&self, request: BanRequest) -> Result<BanEffect> {
        let Subject { id, label } = self.find_subject(&request).await?;
        let known_members = KnownMembers::of(&self.swarm.credentials());
        let names = self.swarm.discovery().cut_off_by_ban(id).map_err(refused)?;
        let mut cut_off =
            Vec::from_iter(names.into_iter().map(|(id, name)| known_members.describe(id, &name)));
        cut_off.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(BanEffect { ban: Ban { id, label }, cut_off })
    }

    async fn find_subject(&self, request: &BanRequest) -> Result<Subject> {
        let typed = &request.subject;
        match (sole_match(typed, self.find_matches(request).await?)?, typed.parse()) {
            (Some(subject), _) => Ok(subject),
            (None, Ok(id)) => Ok(Subject { id, label: "by its id".into() }),
            (None, Err(_)) => refuse!("no known node or other site is named `{typed}`; give its whole id"),
        }
    }

    pub(crate) async fn lift(&self, typed: &str) -> Result<()> {
        let as_site = site_label(typed);
        let as_node_of_any_site = node_label(typed, "");
        let is_meant = |ban: &Ban| {
            abbreviates(typed, ban.id) || ban.label == as_site || ban.label.starts_with(&as_node_of_any_site)
        };
        let matches = self.list().into_iter().filter(is_meant).map(|ban| (ban.id, ban.label));
        let Some(subject) = sole_match(typed, matches.collect())? else {
            refuse!("`{typed}` is not banned; `troc grid ban` lists the bans");
        };
        self.record(subject, false).await
    }

    async fn record(&self, subject: Subject, is_in_force: bool) -> Result<()> {
        let file = self.file.lock().await;
        self.swarm.discovery().ban(subject.id, subject.label, is_in_force).await.map_err(refused)?;
        file.save(self.swarm.membership()).await
    }

    /// The label of each node and site that a request may mean, by id. If a site and one of its nodes both
    /// match, only the site counts.
    async fn find_matches(&self, request: &BanRequest) -> Result<BTreeMap<Digest, String>> {
        let discovery = self.swarm.discovery();
        LiveSite::find_and_compare(&self.swarm).await;
        let contacts = discovery.contacts().into_iter();
        let members: Vec<Member> = contacts.filter_map(|contact| discovery.member(contact.id)).collect();
        let mut sites = self.ledger.recorded_site_names().await?;
        sites.extend(members.iter().map(|member| (member.site, member.site_name.clone())));
        sites.remove(&self.swarm.own_site());

        let is_meant = |kind: BanKind, id: Digest, name: &str| {
            request.kind.is_none_or(|meant| meant == kind)
                && (name == request.subject || abbreviates(&request.subject, id))
        };
        sites.retain(|site, name| is_meant(BanKind::Site, Digest(site.0), name));
        let mut matches: BTreeMap<Digest, String> =
            sites.iter().map(|(site, name)| (Digest(site.0), site_label(name))).collect();
        for member in &members {
            let id = Digest(member.id.0);
            if is_meant(BanKind::Node, id, &member.name) && !sites.contains_key(&member.site) {
                matches.insert(id, node_label(&member.name, &member.site_name));
            }
        }
        // A lost machine is likely to be off.
        let own = self.swarm.credentials();
        let known_members = KnownMembers::of(&own);
        let recorded = known_members.machines().filter(|machine| machine.id.0 != self.swarm.own_id().0);
        if matches.is_empty() {
            let meant = recorded.filter(|machine| is_meant(BanKind::Node, machine.id, &machine.name));
            matches.extend(meant.map(|machine| (machine.id, node_label(&machine.name, own.site_name()))));
        }
        Ok(matches)
    }
}

fn node_label(name: &str, site: &str) -> String {
    format!("the node {name} of {site}")
}

fn site_label(name: &str) -> String {
    format!("the site {name}")
}

/// Refuses a name that has several matches.
fn sole_match(typed: &str, matches: BTreeMap<Digest, String>) -> Result<Option<Subject>> {
    if matches.len() > 1 {
        let all: Vec<String> = matches.iter().map(|(id, label)| format!("{id:.12} ({label})")).collect();
        refuse!("`{typed}` is ambiguous; give one of the ids {}", all.join(", "));
    }
    Ok(matches.into_iter().next().map(|(id, label)| Subject { id, label }))
}
