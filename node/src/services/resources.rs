//! The node's GPUs and other counted resources, which it tells the scheduler of.

use std::collections::BTreeMap;
use std::sync::Arc;

use troc_model::internal::{GPUS, Stock};
use troc_scheduler::internal::Event;

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::gpus::Gpus;

#[derive(Clone)]
pub(crate) struct CountedResources {
    /// The cards are found once, at the node's start.
    pub(crate) gpus: Arc<Gpus>,
    pub(crate) settings: Settings,
    pub(crate) scheduler: SchedulerHandle,
}

impl CountedResources {
    /// Each resource of which the node has any.
    pub(crate) fn stocks(&self) -> BTreeMap<String, Stock> {
        let config = self.settings.current();
        let mut stocks = BTreeMap::new();
        for (name, &total) in &config.resources {
            stocks.insert(
                name.clone(),
                Stock { total, for_guests: config.guest_resources.get(name).copied().unwrap_or(0) },
            );
        }
        let cards = &self.gpus.cards;
        let for_guests = cards.iter().filter(|card| card.is_for_guests).count() as u32;
        stocks.insert(GPUS.into(), Stock { total: cards.len() as u32, for_guests });
        stocks.retain(|_, stock| stock.total > 0);
        stocks
    }

    /// Tells the scheduler what the node has under its current settings.
    pub(crate) async fn apply(&self) {
        self.scheduler.tell(Event::StocksChanged(self.stocks())).await;
    }
}
