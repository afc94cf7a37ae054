//! Giving the scheduler this node's properties and rules, and keeping the site's rules on disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use troc_model::SiteId;
use troc_model::rules::{RuleSpec, Value};
use troc_scheduler::internal::{Event, Rulebook, SiteRules};

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::swarm::Swarm;
use super::watchdog::Watchdog;
use crate::blocking::blocking;
use crate::config;
use crate::home::{Home, Lock};
use crate::journal::now_ms;

const SITE_RULES_FILE: &str = "site-rules.json";

/// The content of the file. Every later version reads it, so no field may be renamed.
#[derive(Serialize, Deserialize)]
struct SavedSiteRules {
    site: SiteId,
    /// The site rules that this node's own settings last had. The node states them to the site again only
    /// when they change.
    stated: Vec<RuleSpec>,
    /// The settings file that had those rules. Starting the node with another file, which has no site
    /// rules, does not withdraw them.
    stated_in: PathBuf,
    current: SiteRules,
}

#[derive(Clone)]
pub(crate) struct Rules(Arc<Shared>);

struct Shared {
    home: Home,
    home_lock: Arc<Lock>,
    /// Held from reading the file until it has been written.
    changing_file: Mutex<()>,
    settings: Settings,
    swarm: Swarm,
    scheduler: SchedulerHandle,
    watchdog: Watchdog,
}

impl Rules {
    pub(crate) fn new(
        home: Home,
        home_lock: Arc<Lock>,
        settings: Settings,
        swarm: Swarm,
        scheduler: SchedulerHandle,
        watchdog: Watchdog,
    ) -> Self {
        let changing_file = Mutex::new(());
        Self(Arc::new(Shared { home, home_lock, changing_file, settings, swarm, scheduler, watchdog }))
    }

    /// What rules know as `node.KEY`.
    pub(crate) fn properties(&self) -> BTreeMap<String, Value> {
        let config = self.0.settings.current();
        let mut properties = BTreeMap::new();
        for (key, text) in &config.properties {
            if let Ok(value) = text.parse() {
                properties.insert(key.clone(), value);
            }
        }
        // The default settings offer the whole machine.
        let machine = config::Node::default();
        let built_in = [
            ("name", Value::Text(config.node.name.clone())),
            ("site", Value::Text(self.0.swarm.credentials().site_name().into())),
            ("arch", Value::Text(std::env::consts::ARCH.into())),
            ("cores", Value::number(machine.slots)),
            ("slots", Value::number(config.node.slots)),
            ("memory", Value::bytes(machine.memory.0)),
        ];
        properties.extend(built_in.map(|(key, value)| (key.into(), value)));
        properties
    }

    /// Gives the scheduler all rules. Call this at the start, and after a change of settings or of the site.
    pub(crate) async fn apply(&self) -> Result<()> {
        let config = self.0.settings.current();
        let rulebook = Rulebook {
            rules: config.node_rules(),
            properties: self.properties(),
            sensors: config.sensors.keys().cloned().collect(),
        };
        self.0.scheduler.tell(Event::RulebookChanged(rulebook.into())).await;
        let rules = self.clone();
        let site_rules = blocking(move || rules.state_site_rules(&config.site_rules)).await?;
        self.0.scheduler.tell(Event::SiteRulesStated(site_rules)).await;
        Ok(())
    }

    /// Gives the site's current rules. If the site rules in this node's settings have changed, they first
    /// become the current rules. This blocks.
    fn state_site_rules(&self, stated: &[RuleSpec]) -> Result<SiteRules> {
        let _changing = self.0.changing_file.lock();
        let mut saved = self.read_file();
        let settings_file = self.0.settings.file();
        if saved.stated != stated && (!stated.is_empty() || saved.stated_in == settings_file) {
            // The version is at least the date, so that it also exceeds any version that another node has
            // stated while this node was away.
            let version = saved.current.version.saturating_add(1).max(now_ms() as u64);
            saved.current = SiteRules { version, rules: stated.to_vec() };
            saved.stated = stated.to_vec();
            saved.stated_in = settings_file.into();
            self.write_file(&saved)?;
        }
        Ok(saved.current)
    }

    /// Starts to save site rules that another node has sent.
    pub(super) fn save_site_rules(&self, received: SiteRules) {
        tracing::info!(count = received.rules.len(), "the site has new rules");
        let rules = self.clone();
        self.0.watchdog.spawn_blocking("saving the site's rules", move || {
            let _changing = rules.0.changing_file.lock();
            let saved = rules.read_file();
            if received.version > saved.current.version
                && let Err(error) = rules.write_file(&SavedSiteRules { current: received, ..saved })
            {
                tracing::warn!("{error:#}");
            }
        });
    }

    /// Reads the saved rules. A file that was saved while the node was in another site is ignored.
    fn read_file(&self) -> SavedSiteRules {
        let site = self.0.swarm.own_site();
        match self.0.home.state::<SavedSiteRules>(SITE_RULES_FILE) {
            Some(saved) if saved.site == site => saved,
            _ => SavedSiteRules {
                site,
                stated: Vec::new(),
                stated_in: PathBuf::new(),
                current: SiteRules::default(),
            },
        }
    }

    fn write_file(&self, saved: &SavedSiteRules) -> Result<()> {
        self.0.home.save_state(&self.0.home_lock, SITE_RULES_FILE, saved)
    }
}
