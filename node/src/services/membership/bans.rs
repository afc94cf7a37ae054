//! Banning nodes and sites by the names or ids that users give, and lifting bans.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_client::internal::api::{Ban, BanKind, BanRequest};
use troc_discovery::Member;
use troc_model::Digest;

use super::file::MembershipFile;
use crate::failure::{refuse, refused};
use crate::services::ledger::Ledger;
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
        let typed = &request.subject;
        let subject = match sole_match(typed, self.find_matches(&request).await?)? {
            Some(subject) => subject,
            None => match typed.parse() {
                Ok(id) => Subject { id, label: "by its id".into() },
                Err(_) => refuse!("no known node or other site is named `{typed}`; give its whole id"),
            },
        };
        self.record(subject, true).await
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
        discovery.census(drop).await;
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
