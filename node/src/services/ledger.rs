//! Loading, saving and showing the site's ledger of favours. The scheduler keeps the ledger itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use troc_client::internal::api::LedgerLine;
use troc_model::SiteId;
use troc_scheduler::internal::{Account, Event, Favours};

use super::scheduler_handle::SchedulerHandle;
use super::swarm::Swarm;
use super::watchdog::Watchdog;
use crate::journal::{Journal, accounts};

const MAX_SITE_NAMES: usize = 100_000;

#[derive(Clone)]
pub(crate) struct Ledger {
    /// The name of each site from which this node has had a message.
    site_names: Arc<Mutex<HashMap<SiteId, SiteName>>>,
    journal: Journal,
    swarm: Swarm,
    scheduler: SchedulerHandle,
    watchdog: Watchdog,
}

struct SiteName {
    name: String,
    is_in_journal: bool,
}

impl Ledger {
    pub(crate) fn new(
        journal: Journal,
        swarm: Swarm,
        scheduler: SchedulerHandle,
        watchdog: Watchdog,
    ) -> Self {
        Self { site_names: Arc::default(), journal, swarm, scheduler, watchdog }
    }

    /// Gives the scheduler the recorded accounts of the node's current site.
    pub(crate) async fn load(&self) -> Result<()> {
        let own_site = self.swarm.own_site();
        let recorded = self.journal.call(move |db| accounts::load(db, own_site)).await?;
        self.scheduler.tell(Event::AccountsSaved(recorded)).await;
        Ok(())
    }

    /// Starts to record accounts in the ledger of `own_site`.
    pub(super) fn save(&self, own_site: SiteId, changed: Vec<Account>) {
        let names = self.take_unrecorded_names(changed.iter().map(|account| account.site));
        let journal = self.journal.clone();
        self.watchdog.spawn_to_finish("saving the ledger", async move {
            let recorded = journal.call(move |db| {
                accounts::name_sites(db, &names)?;
                accounts::raise(db, own_site, &changed)
            });
            if let Err(error) = recorded.await {
                tracing::warn!("cannot record the ledger: {error:#}");
            }
        });
    }

    pub(super) fn learn_site_name(&self, site: SiteId, name: String) {
        let mut site_names = self.site_names.lock();
        if site_names.len() < MAX_SITE_NAMES {
            site_names.entry(site).or_insert(SiteName { name, is_in_journal: false });
        }
    }

    /// Gives the names of the given sites, apart from names that the journal has already. The caller must
    /// record them.
    pub(super) fn take_unrecorded_names(&self, sites: impl Iterator<Item = SiteId>) -> Vec<(SiteId, String)> {
        let mut site_names = self.site_names.lock();
        let mut unrecorded = Vec::new();
        for site in sites {
            if let Some(known) = site_names.get_mut(&site)
                && !known.is_in_journal
            {
                known.is_in_journal = true;
                unrecorded.push((site, known.name.clone()));
            }
        }
        unrecorded
    }

    pub(super) async fn recorded_site_names(&self) -> Result<BTreeMap<SiteId, String>> {
        self.journal.call(accounts::site_names).await
    }

    /// This site's dealings with each other site, the largest debt first.
    pub(crate) async fn lines(&self) -> Result<Vec<LedgerLine>> {
        let mut names = self.recorded_site_names().await?;
        let totals: Vec<(SiteId, Favours)> =
            self.scheduler.ask(|scheduler| scheduler.ledger().collect()).await;
        // This node may know of a site only from the accounts of the other nodes of its own site.
        if totals.iter().any(|(site, _)| !names.contains_key(site)) {
            names
                .extend(self.swarm.members().await.into_iter().map(|member| (member.site, member.site_name)));
        }
        let seconds = |ms: u64| ms as f64 / 1000.0;
        let mut lines = Vec::new();
        for (site_id, favours) in totals {
            lines.push(LedgerLine {
                site: names.remove(&site_id).unwrap_or_else(|| format!("{site_id:.12}")),
                site_id,
                received: seconds(favours.received),
                supplied: seconds(favours.supplied),
                owed: seconds(favours.owed()),
            });
        }
        lines.sort_by(|a, b| b.owed.total_cmp(&a.owed).then_with(|| a.site.cmp(&b.site)));
        Ok(lines)
    }
}
