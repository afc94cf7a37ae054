//! What the nodes of a site must understand for its hard rules to hold.
//!
//! A node of the first release ignores a whole new version of its site's rules if it cannot read one of them,
//! and would run tasks that they forbid. So an owner sends such a node no task. An owner knows the rules of
//! its own site. Of another site it knows only what that site's newer nodes say in each of their messages.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::internal::{Capabilities, Capability, Instant};
use troc_model::rules::{ANY_NAME, MAX_RULES};
use troc_model::{NodeId, SiteId};

use crate::internal::{Peer, SiteRules};

/// How long a requirement stands after a node of its site has last stated it.
const MEMORY_TIME: Duration = Duration::from_secs(3600);
const MAX_SITES: usize = 100_000;

/// What a node must understand to obey the hard ones among these rules.
///
/// This version reads the same language of rules as the first release. A version that extends the
/// language must also require the capability for a rule that uses the extension.
pub(crate) fn required_to_obey(site: &SiteRules) -> Capabilities {
    let is_readable =
        site.rules.len() <= MAX_RULES && site.rules.iter().all(|rule| rule.parse(ANY_NAME).is_ok());
    if !is_readable && site.rules.iter().any(|rule| rule.hard) {
        Capabilities::of(&[Capability::UnreadableSiteRules])
    } else {
        Capabilities::default()
    }
}

struct Requirement {
    capabilities: Capabilities,
    stated_by: NodeId,
    stated_at: Instant,
}

/// What nodes have said that their sites' rules require. Nearly always, no site requires anything.
#[derive(Default)]
pub(crate) struct SiteRequirements(BTreeMap<SiteId, Requirement>);

impl SiteRequirements {
    pub(crate) fn of(&self, site: SiteId) -> Capabilities {
        self.0.get(&site).map_or_else(Capabilities::default, |requirement| requirement.capabilities)
    }

    /// Notes what a node says of its site. Returns whether that is a requirement where none was known.
    pub(crate) fn note(&mut self, from: Peer, capabilities: Capabilities, now: Instant) -> bool {
        let known = self.0.get(&from.site);
        if capabilities.is_empty() {
            // Only the node that last stated a requirement can withdraw it, as the site's other nodes may not
            // have heard of it yet.
            if known.is_some_and(|known| known.stated_by == from.node) {
                self.0.remove(&from.site);
            }
            return false;
        }
        if known.is_none() && self.0.len() >= MAX_SITES {
            return false;
        }
        self.0.insert(from.site, Requirement { capabilities, stated_by: from.node, stated_at: now }).is_none()
    }

    pub(crate) fn forget_stale(&mut self, now: Instant) {
        self.0.retain(|_, requirement| now < requirement.stated_at + MEMORY_TIME);
    }
}
