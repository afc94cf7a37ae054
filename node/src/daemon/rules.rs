//! Giving the scheduler this node's properties and rules, and keeping those of its site.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use troc_model::SiteId;
use troc_model::rules::{RuleSpec, Value};
use troc_scheduler::{Event, Rulebook, SiteRules};

use super::Node;
use crate::config;
use crate::journal::now_ms;

const FILE: &str = "site-rules.json";

#[derive(Serialize, Deserialize)]
struct Recorded {
    site: SiteId,
    /// What this node's own settings last said. Only a change there is news to the site.
    stated: Vec<RuleSpec>,
    /// The file that those were. Another one that has no rules does not take these back.
    stated_in: PathBuf,
    current: SiteRules,
}

impl Node {
    pub(super) fn properties(&self) -> BTreeMap<String, Value> {
        let site = self.grid.discovery().credentials().site_name().to_string();
        let config = self.config.read();
        // The defaults are the machine's.
        let machine = config::Node::default();
        let built_in = [
            ("name", Value::Text(config.node.name.clone())),
            ("site", Value::Text(site)),
            ("arch", Value::Text(std::env::consts::ARCH.into())),
            ("cores", Value::number(machine.slots)),
            ("slots", Value::number(config.node.slots)),
            ("memory", Value::bytes(machine.memory.0)),
        ];
        let added =
            config.properties.iter().filter_map(|(key, text)| Some((key.clone(), text.parse().ok()?)));
        added.chain(built_in.map(|(key, value)| (key.into(), value))).collect()
    }

    /// After a start, or a change of settings or of the site. This blocks.
    pub(super) fn take_up_rules(self: &Arc<Self>) -> Result<()> {
        let (properties, config) = (self.properties(), self.config.read().clone());
        let book = Rulebook {
            rules: config.node_rules(),
            properties,
            sensors: config.sensors.into_keys().collect(),
        };
        self.handle(Event::Ruled(book.into()));
        let current = self.change_site_rules(|Recorded { stated, stated_in, current, .. }| {
            let is_news = *stated != config.site_rules
                && (!config.site_rules.is_empty() || *stated_in == self.config_file);
            if is_news {
                *stated_in = self.config_file.clone();
                // With the date as a floor, the latest statement wins also over those that this node has missed.
                let version = current.version.saturating_add(1).max(now_ms() as u64);
                (*current, *stated) =
                    (SiteRules { version, rules: config.site_rules.clone() }, config.site_rules);
            }
            is_news
        })?;
        self.handle(Event::SiteRuled(current));
        Ok(())
    }

    /// This blocks.
    pub(super) fn record_site_rules(&self, rules: SiteRules) {
        tracing::info!(count = rules.rules.len(), "the site has new rules");
        let recorded = self.change_site_rules(|Recorded { current, .. }| {
            (rules.version > current.version).then(|| *current = rules).is_some()
        });
        _ = recorded.inspect_err(|error| tracing::warn!("{error:#}"));
    }

    /// `change` says whether it has changed them.
    fn change_site_rules(&self, change: impl FnOnce(&mut Recorded) -> bool) -> Result<SiteRules> {
        let (_changing, site) = (self.changing_site_rules.lock(), self.grid.discovery().credentials().site());
        let recorded = self.home.state::<Recorded>(FILE).filter(|recorded| recorded.site == site);
        let mut recorded = recorded.unwrap_or(Recorded {
            site,
            stated: Vec::new(),
            stated_in: PathBuf::new(),
            current: SiteRules::default(),
        });
        if change(&mut recorded) {
            self.home.save_state(&self.lock, FILE, &recorded)?;
        }
        Ok(recorded.current)
    }
}
