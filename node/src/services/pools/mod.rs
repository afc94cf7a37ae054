//! The pools that this node manages. This service gives each pool its events, and carries out its actions.

mod rented;
mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use troc_client::internal::api::PoolStatus;
use troc_discovery::internal::records::rental_ticket;
use troc_discovery::{Member, Role};
use troc_model::{Digest, NodeId};
use troc_scheduler::pool::internal::{Listed, handle_list, numbers};
use troc_scheduler::pool::{Action, Book, Event, Load, Number, Orders, Pool, Report};

pub(crate) use self::rented::RentedNode;
use super::clock;
use super::roster::{Question, Rosters};
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::site_records::LiveSite;
use super::swarm::Swarm;
use super::watchdog::Watchdog;
use crate::caller::Caller;
use crate::config::PoolConfig;
use crate::home::Home;
use crate::journal::pools::PoolRecord;
use crate::journal::{self, Journal};
use crate::pools::Provider;

const TICK: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Pools(Arc<Shared>);

struct Shared {
    pools: Mutex<BTreeMap<String, ManagedPool>>,
    /// The date at which the node's clock began. Pools add the clock's reading to it, so that setting the
    /// system's date does not change a bill.
    clock_origin: Duration,
    /// The path of this program. It is found at the start, because an upgrade may replace the file.
    program: PathBuf,
    home: Home,
    journal: Journal,
    settings: Settings,
    swarm: Swarm,
    rosters: Rosters,
    scheduler: SchedulerHandle,
    watchdog: Watchdog,
}

struct ManagedPool {
    pool: Pool,
    config: PoolConfig,
    /// True if the settings no longer have the pool, or give it another provider. The pool then only gives
    /// its nodes back.
    is_closing: bool,
}

impl ManagedPool {
    fn new(now: Duration, config: PoolConfig, book: Book) -> Self {
        Self { pool: Pool::new(now, config.terms.clone(), book), config, is_closing: false }
    }

    fn has_nodes(&self) -> bool {
        self.pool.rentals().next().is_some()
    }

    fn configure(&mut self, wanted: Option<&PoolConfig>) {
        // Only the provider that started a node can stop it.
        let wanted = wanted.filter(|wanted| wanted.provider == self.config.provider || !self.has_nodes());
        let mut config = wanted.unwrap_or(&self.config).clone();
        self.is_closing = wanted.is_none();
        if self.is_closing {
            config.terms.min = 0;
            config.terms.max = 0;
        }
        if config != self.config {
            self.pool.configure(config.terms.clone());
            self.config = config;
        }
    }
}

/// What came of one of a pool's actions.
enum Answer {
    Event(Event),
    /// The provider's list, which says more than [`Event::Listed`] can.
    List(Result<BTreeMap<Number, Listed>, String>),
}

fn ticket(pool: &str, number: Number) -> u64 {
    rental_ticket(pool_hash(pool), number)
}

fn pool_hash(pool: &str) -> u32 {
    let [a, b, c, d, ..] = Digest::of(pool.as_bytes()).0;
    u32::from_le_bytes([a, b, c, d])
}

impl Pools {
    pub(crate) fn new(
        home: Home,
        journal: Journal,
        settings: Settings,
        swarm: Swarm,
        rosters: Rosters,
        scheduler: SchedulerHandle,
        watchdog: Watchdog,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            pools: Mutex::default(),
            clock_origin: SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(clock::now().reading()),
            program: std::env::current_exe()?,
            home,
            journal,
            settings,
            swarm,
            rosters,
            scheduler,
            watchdog,
        })))
    }

    /// The time since 1970.
    fn date(&self) -> Duration {
        self.0.clock_origin + clock::now().reading()
    }

    /// Reads the pools from the journal. Call this before answering rented nodes, because a node of an
    /// unknown pool is told to leave.
    pub(crate) async fn load(&self) -> Result<()> {
        for PoolRecord { name, config, book } in self.0.journal.call(journal::pools::all).await? {
            self.0.pools.lock().insert(name, ManagedPool::new(self.date(), config, book));
        }
        self.apply_settings();
        Ok(())
    }

    pub(crate) fn apply_settings(&self) {
        let mut pools = self.0.pools.lock();
        let config = self.0.settings.current();
        let is_rented = self.0.swarm.rental().is_some();
        let is_managed_here =
            |pool: &PoolConfig| !is_rented && (pool.manager.is_empty() || pool.manager == config.node.name);
        for (name, wanted) in &config.pools {
            if is_managed_here(wanted) && !pools.contains_key(name) {
                pools.insert(name.clone(), ManagedPool::new(self.date(), wanted.clone(), Book::default()));
            }
        }
        for (name, managed) in pools.iter_mut() {
            managed.configure(config.pools.get(name).filter(|wanted| is_managed_here(wanted)));
        }
    }

    pub(super) fn has_nodes(&self) -> bool {
        self.0.pools.lock().values().any(ManagedPool::has_nodes)
    }

    pub(crate) fn statuses(&self) -> Vec<PoolStatus> {
        let pools = self.0.pools.lock();
        let shown = pools.iter().filter(|(_, managed)| !managed.is_closing || managed.has_nodes());
        shown.map(|(name, managed)| status::describe(name, managed, &self.0.swarm, self.date())).collect()
    }

    pub(crate) async fn keep_ticking(self) {
        loop {
            self.tick();
            tokio::time::sleep(TICK).await;
        }
    }

    fn tick(&self) {
        // A pool that is closing takes up its new provider once its nodes have gone.
        if self.0.pools.lock().values().any(|managed| managed.is_closing) {
            self.apply_settings();
        }
        let is_in_a_grid = self.0.swarm.credentials().is_in_a_grid();
        for (name, managed) in self.0.pools.lock().iter_mut() {
            if managed.has_nodes() || (is_in_a_grid && !managed.is_closing) {
                managed.pool.handle(self.date(), Event::Tick);
                self.start_actions(name, managed);
            }
        }
    }

    /// Takes a rented node's report, and gives the node its orders.
    pub(crate) fn answer_report(&self, sender: &Member, report: Report) -> Orders {
        let Some(rental) = sender.rental.filter(|rental| rental.manager == self.0.swarm.own_id()) else {
            return Orders::Leave;
        };
        let number = rental.ticket as Number;
        let mut pools = self.0.pools.lock();
        let Some((name, managed)) = pools.iter_mut().find(|(name, _)| ticket(name, number) == rental.ticket)
        else {
            return Orders::Leave;
        };
        let orders = managed.pool.report(self.date(), number, sender.id, report);
        self.start_actions(name, managed);
        orders
    }

    fn start_actions(&self, name: &str, managed: &mut ManagedPool) {
        while let Some(action) = managed.pool.poll() {
            let provider = Provider {
                pool: name.into(),
                config: managed.config.clone(),
                manager: self.0.swarm.own_id(),
                listen: self.0.swarm.discovery().listen_address().ip(),
                troc: self.0.program.clone(),
                homes: self.0.home.rented(),
                folder: self.0.settings.folder().into(),
            };
            self.0.watchdog.spawn("a pool's action", self.clone().perform_and_report(provider, action));
        }
    }

    async fn perform_and_report(self, provider: Provider, action: Action) {
        let answer = self.perform(&provider, action).await;
        if let Some(managed) = self.0.pools.lock().get_mut(&provider.pool) {
            match answer {
                Answer::Event(event) => managed.pool.handle(self.date(), event),
                Answer::List(list) => handle_list(&mut managed.pool, self.date(), list),
            }
            self.start_actions(&provider.pool, managed);
        }
    }

    async fn perform(&self, provider: &Provider, action: Action) -> Answer {
        let pool = provider.pool.as_str();
        let log_and_describe = |error: anyhow::Error| {
            tracing::warn!(pool, "{error:#}");
            format!("{error:#}")
        };
        Answer::Event(match action {
            Action::Measure => Event::Measured(self.site_loads().await),
            Action::Record(book) => {
                self.record_rentals(pool, &book).await;
                let record = PoolRecord { name: pool.into(), config: provider.config.clone(), book };
                let saved = self.0.journal.call(move |db| journal::pools::save(db, &record)).await;
                Event::Recorded(saved.map_err(log_and_describe))
            }
            Action::List => return Answer::List(provider.list().await.map_err(log_and_describe)),
            Action::Start(number) => {
                tracing::info!(pool, number, "requesting a node");
                Event::Started(number, self.start_node(provider, number).await.map_err(log_and_describe))
            }
            Action::Stop(number) => {
                tracing::info!(pool, number, "stopping a rented node");
                Event::Stopped(number, provider.stop(number).await.map_err(log_and_describe))
            }
        })
    }

    /// Tells the site which of a pool's nodes are still rented, so that the certificates of the others stop working.
    async fn record_rentals(&self, pool: &str, book: &Book) {
        let swarm = self.0.swarm.clone();
        let (last, rented) = numbers(book);
        let (discovery, manager) = (swarm.discovery(), swarm.own_id());
        let recording = discovery.change_records(|records| {
            let before = records.checksum();
            records
                .set_rentals(manager, pool_hash(pool), last, rented, journal::now_ms() as u64)
                .map(|()| records.checksum() != before)
        });
        match recording.await {
            Ok(true) => self.0.watchdog.spawn("telling the site of rented nodes", async move {
                LiveSite::find_and_compare(&swarm).await;
            }),
            Ok(false) => {}
            Err(error) => tracing::warn!(pool, "{error}"),
        }
    }

    async fn start_node(&self, provider: &Provider, number: Number) -> Result<()> {
        let discovery = self.0.swarm.discovery();
        discovery.settled().await;
        let role = Role::Rented { ticket: ticket(&provider.pool, number) };
        let token = discovery.invite(role, None, provider.token_lifetime()).map_err(anyhow::Error::msg)?;
        provider.start(number, &token.to_string()).await
    }

    /// The loads of this node and of the site's other nodes that answer. A rented node has no say in what
    /// is rented.
    async fn site_loads(&self) -> Vec<(NodeId, Load)> {
        let question = Question {
            path: "/load",
            answer_from_status: |status| (!status.has_owned_tasks).then(Load::default),
            includes_rented_nodes: false,
        };
        let mut loads = self.0.rosters.answers_to(question, &Caller::own()).await;
        loads.push((self.0.swarm.own_id(), self.0.scheduler.ask(|scheduler| scheduler.load()).await));
        loads
    }
}
