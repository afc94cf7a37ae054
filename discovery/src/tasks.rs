//! The tokio tasks of one swarm. They stop together, and the failure of a long-lived loop is reported.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The panic or the end of a loop that must keep running until the swarm stops.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the network loop that {job} {cause}; restart the node")]
pub struct LoopFailure {
    job: &'static str,
    cause: String,
}

#[derive(Default)]
pub(crate) struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
    first_failure: watch::Sender<Option<LoopFailure>>,
}

impl Tasks {
    /// Runs work that may end, such as serving one stream. A panic ends only that work.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Runs a loop that must last until the swarm stops. `job` completes "the network loop that …".
    pub(crate) fn spawn_loop(&self, job: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let first_failure = self.first_failure.clone();
        let stop = self.stop.clone();
        self.spawn(async move {
            let cause = match AssertUnwindSafe(work).catch_unwind().await {
                // A loop may see another one stop before it is stopped itself.
                Ok(()) if stop.is_cancelled() => return,
                Ok(()) => "has ended".into(),
                Err(panic) => format!("has panicked: {}", panic_message(panic.as_ref())),
            };
            let failure = LoopFailure { job, cause };
            tracing::error!("{failure}");
            first_failure.send_modify(|first| {
                if first.is_none() {
                    *first = Some(failure);
                }
            });
        });
    }

    /// Waits for the first failure of a loop. Gives `None` once the tasks have been stopped.
    pub(crate) async fn failure(&self) -> Option<LoopFailure> {
        let mut first_failure = self.first_failure.subscribe();
        let failure = self.until_stopped(first_failure.wait_for(Option::is_some)).await?.ok()?;
        failure.clone()
    }

    /// Runs some work in the caller's task. Gives `None` if the tasks are stopped first.
    pub(crate) async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(work).await
    }

    /// Ends every task, and waits until each has let go of what it held.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_loop_that_panics_is_reported_with_its_message() {
        let tasks = Tasks::default();
        tasks.spawn_loop("counts", async { panic!("out of fingers") });
        let failure = tasks.failure().await.unwrap().to_string();
        assert!(failure.contains("that counts has panicked: out of fingers"), "{failure}");
    }

    #[tokio::test]
    async fn a_loop_that_ends_is_reported() {
        let tasks = Tasks::default();
        tasks.spawn_loop("counts", async {});
        assert!(tasks.failure().await.unwrap().to_string().contains("that counts has ended"));
    }

    #[tokio::test]
    async fn stopping_is_no_failure() {
        let tasks = Tasks::default();
        tasks.spawn_loop("waits", std::future::pending());
        let (failure, ()) = tokio::join!(tasks.failure(), tasks.stop());
        assert!(failure.is_none());
        assert!(tasks.first_failure.borrow().is_none());
    }
}
