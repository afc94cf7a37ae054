//! From a name that a user gave to the node or site that is to be banned, or no longer.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use troc_discovery::Ban;
use troc_model::{Digest, SiteId};

use super::Node;
use crate::api::{BanKind, BanRequest};
use crate::failure::{refuse, refused};
use crate::journal::accounts;

/// The fewest digits of an id that name something.
const MIN_ID_DIGITS: usize = 8;

fn label(kind: BanKind, name: &str, site: &str) -> String {
    match kind {
        BanKind::Node => format!("the node {name} of {site}"),
        BanKind::Site => format!("the site {name}"),
    }
}

fn starts_id(id: Digest, given: &str) -> bool {
    given.len() >= MIN_ID_DIGITS && id.to_string().starts_with(&given.to_lowercase())
}

fn only(subject: &str, found: BTreeMap<Digest, String>) -> Result<Option<(Digest, String)>> {
    if found.len() > 1 {
        let all: Vec<String> = found.iter().map(|(id, label)| format!("{id:.12} ({label})")).collect();
        refuse!("`{subject}` is ambiguous; give one of the ids {}", all.join(", "));
    }
    Ok(found.into_iter().next())
}

impl Node {
    pub(crate) async fn ban(self: &Arc<Self>, request: BanRequest) -> Result<Vec<Ban>> {
        let subject = &request.subject;
        let (id, label) = match (only(subject, self.candidates(&request).await?)?, subject.parse()) {
            (Some(found), _) => found,
            (None, Ok(id)) => (id, "by its id".into()),
            (None, Err(_)) => refuse!("no known node or other site is named `{subject}`; give its whole id"),
        };
        self.set_ban(id, label, true).await
    }

    pub(crate) async fn unban(self: &Arc<Self>, subject: &str) -> Result<Vec<Ban>> {
        let (site, node) = (label(BanKind::Site, subject, ""), label(BanKind::Node, subject, ""));
        let fits =
            |ban: &Ban| starts_id(ban.id, subject) || ban.label == site || ban.label.starts_with(&node);
        let bans = self.grid.discovery().credentials().bans().into_iter().filter(fits);
        let Some((id, label)) = only(subject, bans.map(|ban| (ban.id, ban.label)).collect())? else {
            refuse!("`{subject}` is not banned; `troc grid ban` lists the bans");
        };
        self.set_ban(id, label, false).await
    }

    async fn set_ban(&self, id: Digest, label: String, is_in_force: bool) -> Result<Vec<Ban>> {
        let (_changing, discovery) = (self.changing.lock().await, self.grid.discovery());
        discovery.ban(id, label, is_in_force).await.map_err(refused)?;
        self.grid.membership().save(&self.home, &self.lock)?;
        Ok(discovery.credentials().bans())
    }

    /// What a subject may mean. A site stands for those of its nodes that have its name.
    async fn candidates(
        &self,
        BanRequest { subject, kind }: &BanRequest,
    ) -> Result<BTreeMap<Digest, String>> {
        let discovery = self.grid.discovery();
        discovery.census(drop).await;
        let contacts = discovery.contacts().into_iter();
        let members: Vec<_> = contacts.filter_map(|contact| discovery.member(contact.id)).collect();
        let mut sites: BTreeMap<SiteId, String> = self.journal.call(accounts::site_names).await?;
        sites.extend(members.iter().map(|member| (member.site, member.site_name.clone())));
        sites.remove(&discovery.credentials().site());

        let fits = |id: [u8; 32], name: &str, is: BanKind| {
            kind.is_none_or(|kind| kind == is) && (name == subject || starts_id(Digest(id), subject))
        };
        sites.retain(|&SiteId(id), name| fits(id, name, BanKind::Site));
        let nodes = members.iter().filter(|member| fits(member.id.0, &member.name, BanKind::Node));
        let nodes = nodes
            .filter(|member| !sites.contains_key(&member.site))
            .map(|member| (Digest(member.id.0), label(BanKind::Node, &member.name, &member.site_name)));
        Ok(sites
            .iter()
            .map(|(id, name)| (Digest(id.0), label(BanKind::Site, name, "")))
            .chain(nodes)
            .collect())
    }
}
