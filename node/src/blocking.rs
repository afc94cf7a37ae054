//! Keeping work that blocks away from the threads that keep the node responsive.

use anyhow::Result;

/// Runs `work` on a thread that may block. A panic there becomes an error.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
