//! Getting an input of this node's own job back from the copy that another node keeps.

use std::io;
use std::time::Duration;

use troc_model::{BlobRef, NodeId, Scope};

use crate::access::{Claim, ShareId};
use crate::fetch::FetchError;
use crate::manager::DataManager;
use crate::wire::{Request, Stat};

const ANSWER_TIME: Duration = Duration::from_secs(5);
const MAX_ASKED: usize = 256;

/// Fetches a blob of one of this node's shares. The caller must hold the blob. This asks up to 256 of `nodes`,
/// and then the nodes that announce the blob. Says whether the blob is now in the cache. An error is of this node's
/// own disk.
pub async fn recover(
    manager: &DataManager,
    blob: BlobRef,
    share: ShareId,
    nodes: Vec<NodeId>,
) -> io::Result<bool> {
    let recovering = manager.run(|inner| async move {
        let own = inner.network.identity();
        let claim = Claim::Share { origin: own.node, id: share };
        let (inner, wanted) = (&inner, &[blob].into());
        let if_holder = |node| async move {
            let request = Request::Stat { digest: blob.digest, claim };
            let answer = tokio::time::timeout(ANSWER_TIME, inner.ask::<Stat>(node, &request)).await;
            matches!(answer, Ok(Ok(_))).then_some(node)
        };
        let answers = futures::future::join_all(nodes.into_iter().take(MAX_ASKED).map(if_holder)).await;
        for node in answers.into_iter().flatten() {
            if has_arrived(inner.collect_all(wanted, node, claim).await)? {
                return Ok(true);
            }
        }
        let mut scopes = inner.data_scopes();
        scopes.push((claim, Scope::Jobs(own.site)));
        for holder in inner.search(blob.digest, &scopes, false).await {
            if has_arrived(inner.collect_all(wanted, holder.node, holder.claim).await)? {
                return Ok(true);
            }
        }
        // The user may have stored the same file again meanwhile.
        Ok(inner.store.levels(|levels| levels.contains(blob)))
    });
    recovering.await
}

/// A holder's failure leaves other holders to ask, but a failure of this node's disk does not.
fn has_arrived(fetched: Result<(), FetchError>) -> io::Result<bool> {
    match fetched {
        Err(FetchError::Disk(error)) => Err(error),
        fetched => Ok(fetched.is_ok()),
    }
}
