//! Running a node: starting its services, waiting until it must stop, and stopping it in good order.

mod logging;
mod start_up;
mod wiring;

use std::fs;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Handle, Runtime};
use troc_client::internal::api::GridChange;
use troc_scheduler::internal::{Event, Service};

use self::start_up::StartedNode;
use crate::config::Source;
use crate::failure::{Failure, cannot_reach};
use crate::home::{Home, Lock};
use crate::services::draining::Asker;
use crate::services::settings::Settings;
use crate::services::stop_signals;
use crate::services::watchdog::Watchdog;

const CONTROL_THREADS: &str = "control";
const DATA_THREADS: &str = "data";
const MIN_THREADS: usize = 2;
const MAX_THREADS: usize = 8;
/// How long a stopping node gives its last messages and answers to leave.
const LAST_MESSAGES_DELAY: Duration = Duration::from_millis(50);
/// How long a stopping node waits for its runs to end, and for its last writes.
const FINISHING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Foreground,
    Detached,
    /// Detached by a command that needed a node. Such a node leaves when it has been idle.
    OnDemand,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Options {
    pub(crate) mode: Mode,
    pub(crate) source: Source,
    pub(crate) join: Option<GridChange>,
}

/// What a node has before anything is opened or started.
struct Launch {
    home: Home,
    home_lock: Arc<Lock>,
    mode: Mode,
    join: Option<GridChange>,
    settings: Settings,
    /// Bulk data has threads of its own, so that it never holds up a lease.
    data_runtime: Handle,
    watchdog: Watchdog,
}

/// Runs a node until it is told to stop, or until one of its services fails.
/// `ready` is called once the API answers.
pub(crate) fn run(home: Home, options: Options, ready: impl FnOnce()) -> Result<()> {
    let Options { mode, mut source, join } = options;
    let config = source.load_for(&home)?;
    let home_lock = Arc::new(home.lock()?);
    logging::start(config.log.format, (mode != Mode::Foreground).then(|| home.log()))?;
    raise_limits(config.node.slots);
    let control_runtime = runtime(CONTROL_THREADS)?;
    let data_runtime = runtime(DATA_THREADS)?;
    let launch = Launch {
        home,
        home_lock: home_lock.clone(),
        mode,
        join,
        settings: Settings::new(source, config),
        data_runtime: data_runtime.handle().clone(),
        watchdog: Watchdog::default(),
    };
    // The runtimes' threads survive a panic, and their tasks are watched one by one.
    launch.watchdog.watch_library_threads(|name| ![CONTROL_THREADS, DATA_THREADS].contains(&name));
    let ended = control_runtime.block_on(start_and_serve(launch, ready));
    data_runtime.shutdown_background();
    control_runtime.shutdown_background();
    // The home folder stays locked until the process has gone, and its ports with it.
    std::mem::forget(home_lock);
    ended
}

fn raise_limits(slots: u32) {
    troc_runner::internal::raise_open_files_limit();
    let most_runs = troc_runner::internal::most_runs();
    if most_runs < slots {
        tracing::warn!(
            "using only {most_runs} of {slots} slots, as the node may have too few open files or processes; raise \
             `ulimit -Hn` and `ulimit -u`, or LimitNOFILE and LimitNPROC in its systemd unit"
        );
    }
}

fn runtime(thread_name: &str) -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(MIN_THREADS, usize::from);
    let threads = cores.clamp(MIN_THREADS, MAX_THREADS);
    Builder::new_multi_thread().worker_threads(threads).thread_name(thread_name).enable_all().build()
}

async fn start_and_serve(launch: Launch, ready: impl FnOnce()) -> Result<()> {
    let mut signals = stop_signals::Listener::new()?;
    let watchdog = launch.watchdog.clone();
    let node = tokio::select! {
        started = start_up::start(launch) => {
            started.map_err(|error| if error.is::<Failure>() { error } else { cannot_reach(error) })?
        }
        _ = signals.next() => return Err(Failure::Interrupted.into()),
        failure = watchdog.until_failed() => return Err(failure),
    };
    ready();
    tokio::select! {
        () = serve_and_stop(&node, &mut signals) => Ok(()),
        failure = watchdog.until_failed() => {
            // No task is handed back, because that may need the service that failed. The journal has all
            // that was acknowledged, so the next start goes on as after a loss of power.
            tracing::error!("{failure}");
            remove_sockets(&node);
            Err(failure)
        }
    }
}

async fn serve_and_stop(node: &StartedNode, signals: &mut stop_signals::Listener) {
    let services = &node.services;
    tokio::select! {
        _ = signals.next() => services.shutdown.request(),
        () = services.shutdown.until_requested() => {}
    }
    // Batch systems signal a node more than once, so only another Ctrl-C cuts the handing back short.
    tokio::select! {
        biased;
        _ = services.drains.set(Asker::Local, Service::Leaving) => {}
        () = signals.until_forced() => {}
    }
    tracing::info!("stopping");
    remove_sockets(node);
    services.scheduler.tell(Event::Stopping).await;
    services.scheduler.catch_up().await;
    services.usage.save_at_stop();
    let finished =
        async { tokio::join!(services.watchdog.finish_work(), tokio::time::sleep(LAST_MESSAGES_DELAY)) };
    _ = tokio::time::timeout(FINISHING_TIMEOUT, finished).await;
    if let Some(indices) = &node.indices {
        indices.save_attendance().await;
    }
    services.seen_peers.save().await;
    services.grids.disconnect().await;
}

fn remove_sockets(node: &StartedNode) {
    _ = fs::remove_file(node.services.home.socket());
    _ = fs::remove_file(&node.services.settings.current().node.shared_socket);
}
