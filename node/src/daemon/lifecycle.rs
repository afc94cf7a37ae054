//! Starting and stopping a node.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use troc_cache::Store;
use troc_discovery::Inbox;
use troc_runner::Runner;
use troc_scheduler::{Event, Peer, Scheduler, Service};
use troc_transfer::{DataManager, Network};

use super::engine::Engine;
use super::grid::Grid;
use super::pools::Pools;
use super::{Node, capacity, logging};
use crate::api::GridChange;
use crate::config::{Config, Source};
use crate::failure::{Failure, unreachable};
use crate::home::{Home, Lock};
use crate::journal::{self, Journal};
use crate::membership::Membership;
use crate::{dashboard, server};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Foreground,
    Detached,
    /// Detached by a command that needed a node. It leaves when it has been idle.
    OnDemand,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Options {
    pub(crate) mode: Mode,
    pub(crate) source: Source,
    pub(crate) join: Option<GridChange>,
}

/// Runs a node until it is told to stop. It calls `ready` once its API answers.
pub(crate) fn run(home: Home, options: Options, ready: impl FnOnce()) -> Result<()> {
    let config = options.source.load()?;
    let lock = home.lock()?;
    logging::start(config.log.format, (options.mode != Mode::Foreground).then(|| home.log()))?;
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
    let runtime =
        |name| Builder::new_multi_thread().worker_threads(threads).thread_name(name).enable_all().build();
    // Bulk data has threads of its own, so that it never holds up a lease.
    let (control, data) = (runtime("control")?, runtime("data")?);
    let result = control.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut signaled = async || {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        };
        let node = tokio::select! {
            started = start(home, lock, options, config, data.handle().clone()) => started,
            () = signaled() => return Err(Failure::Interrupted.into()),
        };
        let node = node.map_err(|error| if error.is::<Failure>() { error } else { unreachable(error) })?;
        ready();
        tokio::select! { () = signaled() => {}, () = node.stop.cancelled() => {} }
        node.stop.cancel();
        // A further signal does not wait for the tasks to be handed over.
        tokio::select! { biased; _ = node.serve_as(Service::Leaving) => {}, () = signaled() => {} }
        node.shut_down().await;
        Ok(node)
    });
    data.shutdown_background();
    control.shutdown_background();
    // The home stays locked until the process has gone, and its ports with it.
    result.map(std::mem::forget)
}

async fn start(
    home: Home,
    lock: Lock,
    options: Options,
    config: Config,
    runtime: Handle,
) -> Result<Arc<Node>> {
    // It may come while the node joins.
    let warning = signal(SignalKind::user_defined1())?;
    let journal = Journal::open(&home.journal())?;
    let owned = journal.call(journal::owned_blobs).await?;
    let store = Store::open(&home.cache(), config.cache.limits(), owned).context("cannot open the cache")?;
    let runner = Runner::new(&home.work(), home.root(), config.sandbox.clone())
        .context("cannot prepare the folder for tasks")?;
    if let Some(reason) = runner.weakness() {
        tracing::warn!("this node takes no guests: {reason}");
    }

    let mut membership = Membership::load(&home, &lock)?;
    let mut is_new = false;
    if let Some(join) = &options.join
        && let Some(joined) = membership.changed(join, &config.node).await?
    {
        (membership, is_new) = (joined, true);
    }
    let ((messages, message_queue), (streams, stream_queue)) = (mpsc::channel(256), mpsc::channel(256));
    let ((site_streams, site_queue), (log_streams, log_queue)) = (mpsc::channel(256), mpsc::channel(256));
    let inbox = Inbox { messages, streams, site_streams, log_streams };
    let (grid, ports) = Grid::start(membership.clone(), &config, inbox).await?;
    let data = DataManager::new(store.clone(), grid.clone(), config.transfer.clone(), runtime)?;
    data.listen(ports).await?;
    if is_new {
        membership.save(&home, &lock)?;
    }

    let sockets = server::Sockets::open(&home, &config.node.shared_socket)?;
    match options.mode {
        Mode::OnDemand => fs::write(home.on_demand_marker(), "")?,
        _ => _ = fs::remove_file(home.on_demand_marker()),
    }
    let own = Peer { node: grid.id, site: grid.identity().site, is_stranger: false };
    let capacity = capacity::measure(&home, &config.node);
    let rental = membership.credentials.rental();
    let scheduler = Scheduler::new(own, journal.incarnation, capacity, config.scheduling(rental.is_some()));
    grid.discovery().set_limits(config.public);
    let node = Arc::new(Node {
        home,
        lock,
        mode: options.mode,
        config_file: options.source.file.clone(),
        source: Mutex::new(options.source),
        config: RwLock::new(config),
        store,
        journal,
        grid,
        data,
        runner,
        engine: Mutex::new(Engine::new(scheduler, own.site)),
        changing: Default::default(),
        changing_site_rules: Default::default(),
        sensing: Default::default(),
        pools: Pools::new()?,
        result_stored: Default::default(),
        job_closed: Default::default(),
        fetches: Default::default(),
        clients: Default::default(),
        dashboard: Default::default(),
        runs: Default::default(),
        runs_ended: Default::default(),
        live_logs: Default::default(),
        stop: Default::default(),
    });
    tokio::spawn(node.clone().serve_streams(stream_queue));
    tokio::spawn(node.clone().keep_membership());
    node.take_up_rules()?;
    node.remember_attendance();
    node.load_ledger().await?;
    node.resume_jobs().await?;
    node.load_pools().await?;
    tokio::spawn(node.clone().drive(message_queue));
    tokio::spawn(node.clone().keep_up());
    tokio::spawn(node.clone().keep_gauging());
    tokio::spawn(server::serve_site(node.clone(), site_queue));
    tokio::spawn(node.clone().serve_logs(log_queue));
    tokio::spawn(node.clone().keep_pools());
    if let Some(rental) = rental {
        tokio::spawn(node.clone().serve_rented(rental.manager, warning));
    }
    dashboard::start(&node).await?;
    node.until_placed().await;
    tokio::spawn(sockets.serve(node.clone()));
    let status = node.status();
    tracing::info!(name = status.name, listen = %status.listen, grid = status.grid, slots = status.slots, "ready");
    Ok(node)
}

impl Node {
    /// Stops the node, so that it stays stopped.
    pub(crate) fn stop_for_good(&self) {
        _ = fs::remove_file(self.home.on_demand_marker());
        self.stop.cancel();
    }

    async fn shut_down(self: &Arc<Self>) {
        tracing::info!("stopping");
        _ = fs::remove_file(self.home.socket());
        _ = fs::remove_file(&self.config.read().node.shared_socket);
        self.handle(Event::Stopping);
        self.runs.close();
        // The pause lets the last messages and answers leave.
        let tidy = async { tokio::join!(self.runs.wait(), tokio::time::sleep(Duration::from_millis(50))) };
        _ = tokio::time::timeout(Duration::from_secs(10), tidy).await;
        self.save_attendance();
        _ = self.grid.membership().save(&self.home, &self.lock);
        self.grid.discovery().stop().await;
    }
}
