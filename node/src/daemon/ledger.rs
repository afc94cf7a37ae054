//! The site's ledger, between the scheduler and the journal.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use troc_model::SiteId;
use troc_scheduler::{Account, Event, Favours};
use troc_transfer::Network;

use super::Node;
use crate::api::LedgerLine;
use crate::journal::accounts;

impl Node {
    /// Gives the scheduler the accounts of the site that the node is now of.
    pub(super) async fn load_ledger(self: &Arc<Self>) -> Result<()> {
        let book = self.grid.identity().site;
        self.handle(Event::Recorded(self.journal.call(move |db| accounts::load(db, book)).await?));
        Ok(())
    }

    pub(super) async fn record(
        self: Arc<Self>,
        book: SiteId,
        changed: Vec<Account>,
        names: Vec<(SiteId, String)>,
    ) {
        let recorded = self.journal.call(move |db| {
            names.iter().try_for_each(|(site, name)| accounts::name_site(db, *site, name))?;
            accounts::raise(db, book, &changed)
        });
        if let Err(error) = recorded.await {
            tracing::warn!("cannot record the ledger: {error:#}");
        }
    }

    pub(crate) async fn ledger(&self) -> Result<Vec<LedgerLine>> {
        let mut names: HashMap<SiteId, String> = self.journal.call(accounts::site_names).await?;
        let totals: Vec<(SiteId, Favours)> = self.engine.lock().scheduler.ledger().collect();
        // This node may know of a site only through the other nodes of its own.
        if totals.iter().any(|(site, _)| !names.contains_key(site)) {
            names.extend(self.grid.members().await.into_iter().map(|member| (member.site, member.site_name)));
        }
        let seconds = |ms: u64| ms as f64 / 1000.0;
        let line = |(site_id, favours): (SiteId, Favours)| LedgerLine {
            site: names.remove(&site_id).unwrap_or_else(|| format!("{site_id:.12}")),
            site_id,
            received: seconds(favours.received),
            supplied: seconds(favours.supplied),
            owed: seconds(favours.owed()),
        };
        let mut lines: Vec<LedgerLine> = totals.into_iter().map(line).collect();
        lines.sort_by(|a, b| b.owed.total_cmp(&a.owed).then_with(|| a.site.cmp(&b.site)));
        Ok(lines)
    }
}
