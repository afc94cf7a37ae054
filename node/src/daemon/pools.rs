//! Gives each pool its events, and carries out its actions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use troc_discovery::{Member, Role};
use troc_model::Digest;
use troc_scheduler::pool::{Action, Book, Decision, Event, Load, Number, Orders, Pool, Rental, Report};

use super::{Node, engine};
use crate::api::{PoolDecision, PoolProblem, PoolStatus, RentedNode};
use crate::config::PoolConfig;
use crate::pools::{self, Provider};
use crate::{journal, server};

const TICK: Duration = Duration::from_millis(500);
const NO_GRID: &str =
    "this node is in no grid for rented nodes to join; make one with `troc grid create NAME`";

pub(super) struct Pools {
    managed: Mutex<BTreeMap<String, Managed>>,
    /// The date at which the scheduler's clock read 0, so that a change of the date bills nothing.
    epoch: Duration,
    /// Found at the start, as an upgrade may replace it.
    troc: PathBuf,
}

struct Managed {
    pool: Pool,
    config: PoolConfig,
    /// The settings no longer have it, or give it another provider. It only gives its nodes back.
    is_closing: bool,
}

impl Pools {
    pub(super) fn new() -> Result<Self> {
        let epoch = SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(engine::now());
        Ok(Self { managed: Mutex::default(), epoch, troc: std::env::current_exe()? })
    }

    fn now(&self) -> Duration {
        self.epoch + engine::now()
    }

    pub(super) fn has_nodes(&self) -> bool {
        self.managed.lock().values().any(Managed::has_nodes)
    }
}

impl Managed {
    fn new(now: Duration, config: PoolConfig, book: Book) -> Self {
        Self { pool: Pool::new(now, config.terms.clone(), book), config, is_closing: false }
    }

    fn has_nodes(&self) -> bool {
        self.pool.rentals().next().is_some()
    }

    /// Only the provider that started a node can stop it.
    fn configure(&mut self, wanted: Option<&PoolConfig>) {
        let wanted = wanted.filter(|wanted| wanted.provider == self.config.provider || !self.has_nodes());
        let mut config = wanted.unwrap_or(&self.config).clone();
        self.is_closing = wanted.is_none();
        if self.is_closing {
            (config.terms.min, config.terms.max) = (0, 0);
        }
        if config != self.config {
            self.pool.configure(config.terms.clone());
            self.config = config;
        }
    }
}

/// What a rented node's certificate says of it: its pool in the upper half, and its number in the lower.
fn ticket(pool: &str, number: Number) -> u64 {
    let [a, b, c, d, ..] = Digest::of(pool.as_bytes()).0;
    u64::from(u32::from_le_bytes([a, b, c, d])) << 32 | u64::from(number)
}

fn date(time: Duration) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + time).to_string()
}

impl Node {
    /// This must come before any rented node is heard, or that would be told to leave.
    pub(super) async fn load_pools(&self) -> Result<()> {
        let (saved, now) = (self.journal.call(journal::pools::all).await?, self.pools.now());
        let managed = saved.into_iter().map(|(name, config, book)| (name, Managed::new(now, config, book)));
        *self.pools.managed.lock() = managed.collect();
        self.configure_pools();
        Ok(())
    }

    pub(super) fn configure_pools(&self) {
        let (config, mut managed) = (self.config.read(), self.pools.managed.lock());
        let is_own = |pool: &&PoolConfig| pool.manager.is_empty() || pool.manager == config.node.name;
        let is_rented = self.rental().is_some();
        let wanted = |name: &String| config.pools.get(name).filter(is_own).filter(|_| !is_rented);
        for (name, pool) in config.pools.keys().filter_map(|name| Some((name, wanted(name)?))) {
            managed
                .entry(name.clone())
                .or_insert_with(|| Managed::new(self.pools.now(), pool.clone(), Book::default()));
        }
        managed.iter_mut().for_each(|(name, pool)| pool.configure(wanted(name)));
    }

    pub(super) async fn keep_pools(self: Arc<Self>) {
        while !self.stop.is_cancelled() {
            // A pool that is closing takes up its new provider once its nodes have gone.
            if self.pools.managed.lock().values().any(|managed| managed.is_closing) {
                self.configure_pools();
            }
            let is_in_a_grid = self.grid.discovery().credentials().is_in_a_grid();
            for (name, managed) in self.pools.managed.lock().iter_mut() {
                if managed.has_nodes() || is_in_a_grid && !managed.is_closing {
                    self.step_pool(name, managed, |pool, now| pool.handle(now, Event::Tick));
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Takes a rented node's word, and gives its answer.
    pub(crate) fn hear_rented(self: &Arc<Self>, from: &Member, report: Report) -> Orders {
        let Some(rental) = from.rental.filter(|rental| rental.manager == self.grid.id) else {
            return Orders::Leave;
        };
        let (number, mut managed) = (rental.ticket as Number, self.pools.managed.lock());
        match managed.iter_mut().find(|(name, _)| ticket(name, number) == rental.ticket) {
            Some((name, managed)) => {
                self.step_pool(name, managed, |pool, now| pool.report(now, number, from.id, report))
            }
            None => Orders::Leave,
        }
    }

    fn step_pool<T>(
        self: &Arc<Self>,
        name: &str,
        managed: &mut Managed,
        step: impl FnOnce(&mut Pool, Duration) -> T,
    ) -> T {
        let answer = step(&mut managed.pool, self.pools.now());
        self.carry_out_for_pool(name, managed);
        answer
    }

    fn carry_out_for_pool(self: &Arc<Self>, name: &str, managed: &mut Managed) {
        while let Some(action) = managed.pool.poll() {
            let provider = Provider {
                pool: name.into(),
                config: managed.config.clone(),
                manager: self.grid.id,
                listen: self.grid.discovery().listen_address().ip(),
                troc: self.pools.troc.clone(),
                homes: self.home.rented(),
                folder: self.config_folder().into(),
            };
            let node = self.clone();
            tokio::spawn(async move {
                let event = node.perform_for_pool(&provider, action).await;
                if let Some(managed) = node.pools.managed.lock().get_mut(&provider.pool) {
                    node.step_pool(&provider.pool, managed, |pool, now| pool.handle(now, event));
                }
            });
        }
    }

    async fn perform_for_pool(self: &Arc<Self>, provider: &Provider, action: Action) -> Event {
        let pool = provider.pool.as_str();
        let explain = |error: anyhow::Error| {
            tracing::warn!(pool, "{error:#}");
            format!("{error:#}")
        };
        match action {
            Action::Measure => {
                let mut loads = server::site_loads(self).await;
                loads.push((self.grid.id, self.task_load()));
                Event::Measured(loads)
            }
            Action::Record(book) => {
                let (name, config) = (pool.to_string(), provider.config.clone());
                let saved = self.journal.call(move |db| journal::pools::save(db, &name, &config, &book));
                Event::Recorded(saved.await.map_err(explain))
            }
            Action::List => Event::Listed(provider.list().await.map_err(explain)),
            Action::Start(number) => {
                tracing::info!(pool, number, "requesting a node");
                let started = async {
                    let (discovery, role) =
                        (self.grid.discovery(), Role::Rented { ticket: ticket(pool, number) });
                    discovery.settled().await;
                    let token = discovery.invite(role, None, provider.config.terms.join_timeout.0);
                    provider.start(number, &token.map_err(anyhow::Error::msg)?.to_string()).await
                };
                Event::Started(number, started.await.map_err(explain))
            }
            Action::Stop(number) => {
                tracing::info!(pool, number, "stopping a rented node");
                Event::Stopped(number, provider.stop(number).await.map_err(explain))
            }
        }
    }

    pub(crate) fn task_load(&self) -> Load {
        self.engine.lock().scheduler.load()
    }

    pub(crate) fn pool_statuses(&self) -> Vec<PoolStatus> {
        let (managed, is_in_a_grid) =
            (self.pools.managed.lock(), self.grid.discovery().credentials().is_in_a_grid());
        let shown = managed.iter().filter(|(_, managed)| !managed.is_closing || managed.has_nodes());
        let status = |(name, Managed { pool, config, .. }): (&String, &Managed)| {
            let named = |number: &Number| format!("{}{number}", pools::prefix(name, self.grid.id));
            let problem = |(text, pause): (&str, Duration)| PoolProblem {
                text: text.into(),
                retry_in_ms: pause.as_millis() as u64,
            };
            let node = |(number, rental): (Number, &Rental)| RentedNode {
                name: named(&number),
                id: rental.node,
                state: rental.stage,
                running: rental.report.running,
                requested: date(rental.requested),
                cost: rental.cost(self.pools.now()),
            };
            let decision = |decision: &Decision| PoolDecision {
                time: date(decision.time),
                action: decision.step,
                nodes: decision.nodes.iter().map(named).collect(),
                reason: decision.reason.clone(),
            };
            PoolStatus {
                name: name.clone(),
                provider: config.provider,
                min: config.terms.min,
                max: config.terms.max,
                release: config.terms.release.to_string(),
                cost: pool.cost(),
                budget: Some(config.terms.budget).filter(|&budget| budget > 0.0),
                delay_ms: pool.finding().map(|(delay, _)| delay.as_millis() as u64),
                verdict: pool.finding().map(|(_, verdict)| verdict.into()),
                problems: pool
                    .problems()
                    .chain((!is_in_a_grid).then_some((NO_GRID, Duration::ZERO)))
                    .map(problem)
                    .collect(),
                nodes: pool.rentals().map(node).collect(),
                decisions: pool.decisions().rev().map(decision).collect(),
            }
        };
        shown.map(status).collect()
    }
}
