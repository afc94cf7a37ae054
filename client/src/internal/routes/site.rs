//! The routes for administering a site, and for what it has used.

use crate::internal::api::{
    AllQuery, BanEffect, BanRequest, DiskQuery, DiskUse, InvitationInfo, Override, Removal, RemovalRequest,
    RevocationRequest, Revoked, SettingChanged, SettingSources, SiteReport, SiteSettingChanged, TransferRow,
    UsageQuery, UsageRow,
};
use crate::internal::client::{query_string, url_encode};
use crate::internal::{Client, Result};

impl Client {
    /// Lists the site's invitations.
    pub fn invitations(&self, query: &AllQuery) -> Result<Vec<InvitationInfo>> {
        self.get(&format!("/v1/invitations{}", query_string(query)?))
    }

    /// Revokes an invitation at every node of the site.
    pub fn revoke(&self, request: &RevocationRequest) -> Result<Revoked> {
        self.post("/v1/revocations", request)
    }

    /// Says what removing a machine would do.
    pub fn preview_removal(&self, request: &RemovalRequest) -> Result<Removal> {
        self.post("/v1/previews/removal", request)
    }

    /// Removes a machine from the site.
    pub fn remove_node(&self, request: &RemovalRequest) -> Result<Removal> {
        self.post("/v1/removals", request)
    }

    /// Says what a ban would do.
    pub fn preview_ban(&self, request: &BanRequest) -> Result<BanEffect> {
        self.post("/v1/previews/ban", request)
    }

    /// Gets where the node's settings come from.
    pub fn setting_sources(&self) -> Result<SettingSources> {
        self.get("/v1/config/sources")
    }

    /// Takes a setting out of the node's own file.
    pub fn unset(&self, key: &str) -> Result<SettingChanged> {
        self.delete(&format!("/v1/config/keys/{}", url_encode(key)))
    }

    /// Changes a setting for the whole site.
    pub fn change_site_setting(&self, change: &Override) -> Result<SiteSettingChanged> {
        self.post("/v1/site/config", change)
    }

    /// Withdraws a setting of the whole site.
    pub fn unset_for_site(&self, key: &str) -> Result<SiteSettingChanged> {
        self.delete(&format!("/v1/site/config/keys/{}", url_encode(key)))
    }

    /// Sums what the site's jobs, and its guests, have used.
    pub fn usage(&self, query: &UsageQuery) -> Result<SiteReport<UsageRow>> {
        self.get(&format!("/v1/site/usage{}", query_string(query)?))
    }

    /// Sums the files that the site's nodes have fetched or found in their caches.
    pub fn transfer_totals(&self, query: &UsageQuery) -> Result<SiteReport<TransferRow>> {
        self.get(&format!("/v1/site/transfers{}", query_string(query)?))
    }

    /// Gets what takes the node's disk.
    pub fn disk_use(&self, query: &DiskQuery) -> Result<DiskUse> {
        self.get(&format!("/v1/disk{}", query_string(query)?))
    }
}
