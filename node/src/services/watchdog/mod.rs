//! Starts the node's async tasks, and notices when a task that the node needs panics or ends.

#[cfg(test)]
mod tests;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

type Panic = Box<dyn Any + Send>;

/// Records the first failure of a service. Without that service, a node would answer its API and do
/// nothing. So whoever runs the node awaits [`until_failed`](Self::until_failed), and exits with that error.
#[derive(Clone, Default)]
pub(crate) struct Watchdog(Arc<Shared>);

#[derive(Default)]
struct Shared {
    first_failure: OnceLock<String>,
    failed: CancellationToken,
    /// The work that a node finishes before it exits in good order.
    work_to_finish: TaskTracker,
}

impl Watchdog {
    /// Starts a loop that must run as long as the node. The node fails if the loop panics or ends.
    pub(crate) fn spawn_loop(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let watchdog = self.clone();
        tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(move |ended| match ended {
            Ok(()) => watchdog.fail(format!("{name} ended unexpectedly")),
            Err(panic) => watchdog.fail(describe(name, &panic)),
        }));
    }

    /// Starts work that a service waits for. The node fails if the work panics.
    pub(crate) fn spawn(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.guard(name, work));
    }

    /// Like [`spawn`](Self::spawn), for work that a stopping node finishes first.
    pub(crate) fn spawn_to_finish(
        &self,
        name: &'static str,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        self.0.work_to_finish.spawn(self.guard(name, work));
    }

    /// Like [`spawn_to_finish`](Self::spawn_to_finish), for work that blocks its thread.
    pub(crate) fn spawn_blocking(&self, name: &'static str, work: impl FnOnce() + Send + 'static) {
        let watchdog = self.clone();
        self.0.work_to_finish.spawn_blocking(move || {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                watchdog.fail(describe(name, &panic));
            }
        });
    }

    /// Serves one connection of a client or a peer. A panic there ends only that connection.
    pub(crate) fn spawn_connection(
        &self,
        name: &'static str,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(move |ended| {
            if let Err(panic) = ended {
                tracing::error!("{}; the connection was closed", describe(name, &panic));
            }
        }));
    }

    /// Wraps work so that its panic fails the node, for a caller that spawns the work itself.
    pub(crate) fn guard<F: Future<Output = ()>>(
        &self,
        name: &'static str,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let watchdog = self.clone();
        AssertUnwindSafe(work).catch_unwind().map(move |ended| {
            if let Err(panic) = ended {
                watchdog.fail(describe(name, &panic));
            }
        })
    }

    /// Fails the node if a thread panics that a library has started for a loop of its own, as the cache does.
    /// `is_watched` tells such a thread by its name.
    pub(crate) fn watch_library_threads(&self, is_watched: fn(&str) -> bool) {
        let watchdog = self.clone();
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print(panic);
            if let Some(name) = std::thread::current().name()
                && is_watched(name)
            {
                watchdog.fail(format!("the thread `{name}` panicked"));
            }
        }));
    }

    /// Fails the node. Later failures usually follow from the first, so only the first is kept.
    pub(crate) fn fail(&self, cause: String) {
        self.0.first_failure.get_or_init(|| cause);
        self.0.failed.cancel();
    }

    pub(crate) async fn until_failed(&self) -> anyhow::Error {
        self.0.failed.cancelled().await;
        let cause = self.0.first_failure.get().map_or("", String::as_str);
        anyhow!(
            "the node has stopped because {cause}; this is a bug in troc. Start the node again, and its jobs go on"
        )
    }

    /// Waits for the work that a stopping node finishes first.
    pub(crate) async fn finish_work(&self) {
        self.0.work_to_finish.close();
        self.0.work_to_finish.wait().await;
    }
}

fn describe(name: &str, panic: &Panic) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    match formatted.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(message) => format!("{name} panicked ({message})"),
        None => format!("{name} panicked"),
    }
}
