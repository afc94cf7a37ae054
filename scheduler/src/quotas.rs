//! The most that one user, or one other site, may have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troc_model::SiteId;
use troc_model::units::Size;

/// Limits on what one user or one other site has at once. What is `None` has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    /// The most slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,
    /// The most GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// The most bytes on the node's disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<Size>,
}

impl Quota {
    /// Whether the quota has no limit at all.
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// This quota, with the limits of a more particular one in place of its own.
    fn overridden_by(self, particular: Option<&Self>) -> Self {
        let Self { slots, gpus, stored } = particular.copied().unwrap_or_default();
        Self { slots: slots.or(self.slots), gpus: gpus.or(self.gpus), stored: stored.or(self.stored) }
    }
}

/// The `[quotas]` settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    /// The quota of every user, as far as `users` gives no other.
    #[serde(skip_serializing_if = "Quota::is_unlimited")]
    pub each_user: Quota,
    /// The quota of every other site, as far as `sites` gives no other.
    #[serde(skip_serializing_if = "Quota::is_unlimited")]
    pub each_site: Quota,
    /// The quotas of particular users, by their login names in lower case.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub users: BTreeMap<String, Quota>,
    /// The quotas of particular sites.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<SiteId, Quota>,
}

impl Quotas {
    /// One user's quota.
    pub fn of_user(&self, user: &str) -> Quota {
        if self.users.is_empty() {
            return self.each_user;
        }
        self.each_user.overridden_by(self.users.get(&user.to_lowercase()))
    }

    /// Whether the stored bytes of any user are limited.
    pub fn limits_storage_of_users(&self) -> bool {
        self.users.values().chain([&self.each_user]).any(|quota| quota.stored.is_some())
    }

    pub(crate) fn of_site(&self, site: SiteId) -> Quota {
        self.each_site.overridden_by(self.sites.get(&site))
    }
}

/// Which limit of a quota keeps a task waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaLimit {
    /// So many slots.
    Slots(u32),
    /// So many GPUs.
    Gpus(u32),
    /// So many bytes.
    Stored(u64),
}
