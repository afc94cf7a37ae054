//! Asking the node to stop, and learning that it has been asked to.

use std::fs;

use tokio_util::sync::CancellationToken;

use crate::home::Home;

#[derive(Clone)]
pub(crate) struct Shutdown {
    requested: CancellationToken,
    home: Home,
}

impl Shutdown {
    pub(crate) fn new(home: Home) -> Self {
        Self { requested: CancellationToken::new(), home }
    }

    /// Stops the node. If a command started the node, the next command starts it again.
    pub(crate) fn request(&self) {
        self.requested.cancel();
    }

    /// Stops the node, so that no command starts it again unasked.
    pub(crate) fn request_for_good(&self) {
        _ = fs::remove_file(self.home.on_demand_marker());
        self.request();
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }

    pub(crate) async fn until_requested(&self) {
        self.requested.cancelled().await;
    }

    /// Gives the result of `work`, or nothing if the node is asked to stop first.
    pub(crate) async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.requested.run_until_cancelled(work).await
    }
}
