//! Getting blobs into the cache: which are needed, in what order, and what to try when one fails.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use troc_cache::internal::has_intact;
use troc_cache::{ArrivalError, Hold, Pins, Refusal, Restorer};
use troc_model::{BlobRef, Content, Digest, Input, NodeId, Scope, SiteId};

use crate::access::{Claim, ShareId};
use crate::attempts::{Attempts, downloads_at_once};
use crate::crowd::SwarmWish;
use crate::download::{Download, is_own_fault};
use crate::manager::{DataManager, Inner, SHUN_TIME};
use crate::wire::{Ask, Request, Update};

/// A crowd's downloads end together, and announcing their copies must not hold up the start of their tasks.
const ANNOUNCE_PAUSE: Duration = Duration::from_millis(1500);
/// After [`ANNOUNCE_PAUSE`], a swarm's receiver also waits for a random part of this time. An announcement costs a
/// lookup and a message to 20 nodes, and all receivers would otherwise send theirs to the same nodes at once. Meanwhile
/// the tracker knows of their copies.
const ANNOUNCE_SPREAD: Duration = Duration::from_secs(20);
/// A smaller result comes as soon by stream, which saves trying a port that a firewall may hide.
const WORTH_FTP_BYTES: u64 = 8 << 20;

/// Why a blob is not in the cache.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// Nobody has it for this node.
    #[error(
        "no live node holds {0} for this site or grid; is its holder running, and was it put with `--grid`?"
    )]
    NotFound(Digest),
    /// Its holders could not deliver it.
    #[error("cannot fetch blob {0:.12}: {1}")]
    Unavailable(Digest, String),
    /// What they delivered was something else.
    #[error(
        "cannot fetch blob {0:.12}: its holders sent bytes that do not match its digest; run `troc cache verify` there"
    )]
    Corrupt(Digest),
    /// What was sent as a folder is none.
    #[error("cannot read a folder's listing: {0}")]
    Listing(io::Error),
    /// The node that it is for, or from, has had its share of bytes.
    #[error(transparent)]
    OverLimit(io::Error),
    /// It can never fit.
    #[error(transparent)]
    NoRoom(#[from] Refusal),
    /// This node cannot store or read it.
    #[error("the cache failed: {0}")]
    Disk(#[from] io::Error),
}

/// Where and by what right to ask for blobs, and what to keep them for.
pub(crate) struct Origin {
    pub(crate) claim: Claim,
    pub(crate) scope: Scope,
    /// Who can direct the transfer, the best first.
    pub(crate) holders: Vec<NodeId>,
}

impl DataManager {
    /// Pins all blobs of a task's inputs, and fetches those that its site has not sent before.
    pub async fn stage(
        &self,
        inputs: Vec<Input>,
        owner: NodeId,
        site: SiteId,
        share: ShareId,
    ) -> Result<Pins, FetchError> {
        let supplies = vec![Supply { inputs, node: owner, share }];
        stage_and_pin(self, supplies, BTreeSet::new(), site).await.map_err(|error| error.cause)
    }

    /// Fetches a task's results from the share of the node that ran it, and holds them. The supplier
    /// needs no open port.
    pub async fn collect(
        &self,
        blobs: Vec<BlobRef>,
        tree: Option<Content>,
        supplier: NodeId,
        share: ShareId,
    ) -> Result<Hold, FetchError> {
        let claim = Claim::Share { origin: supplier, id: share };
        self.run(|inner| async move {
            let mut hold = inner.store.hold(blobs);
            inner.collect_all(hold.blobs(), supplier, claim).await?;
            if let Some(tree) = tree {
                let tree = Restorer::new(&inner.store).tree(&tree).map_err(FetchError::Listing)?;
                tree.blobs().into_iter().for_each(|blob| hold.add(blob));
                inner.collect_all(hold.blobs(), supplier, claim).await?;
            }
            Ok(hold)
        })
        .await
    }
}

/// Inputs that come from one share of one node.
pub struct Supply {
    /// The inputs.
    pub inputs: Vec<Input>,
    /// The node that has them.
    pub node: NodeId,
    /// Its share.
    pub share: ShareId,
}

/// Why the inputs of several supplies are not in the cache.
#[derive(Debug)]
pub struct SupplyError {
    /// The index of the supply that was being fetched, if any was.
    pub supply: Option<usize>,
    /// What went wrong.
    pub cause: FetchError,
}

/// Does what [`DataManager::stage`] does for several supplies of one site's job. The entries in `extra_pins` are
/// pinned together with the inputs' blobs, but are not fetched.
pub async fn stage_and_pin(
    transfers: &DataManager,
    supplies: Vec<Supply>,
    extra_pins: BTreeSet<BlobRef>,
    site: SiteId,
) -> Result<Pins, SupplyError> {
    let origin_of = |&Supply { node, share, .. }: &Supply| Origin {
        claim: Claim::Share { origin: node, id: share },
        scope: Scope::Jobs(site),
        holders: vec![node],
    };
    let origins: Vec<Origin> = supplies.iter().map(origin_of).collect();
    let gathering = transfers.run(|inner| async move {
        let parts = Vec::from_iter(supplies.iter().map(|supply| &supply.inputs[..]).zip(&origins));
        inner.gather(&parts, extra_pins).await
    });
    gathering.await
}

async fn for_each<F, E>(blobs: &BTreeSet<BlobRef>, work: impl Fn(BlobRef) -> F) -> Result<(), E>
where
    F: Future<Output = Result<(), E>>,
{
    futures::stream::iter(blobs.clone()).map(Ok).try_for_each_concurrent(downloads_at_once(blobs), work).await
}

impl Inner {
    /// Pins and fetches inputs, each from its origin.
    pub(crate) async fn gather(
        self: &Arc<Self>,
        supplies: &[(&[Input], &Origin)],
        mut extra_pins: BTreeSet<BlobRef>,
    ) -> Result<Pins, SupplyError> {
        let mut supply_of_blob = BTreeMap::new();
        for (index, &(inputs, origin)) in supplies.iter().enumerate() {
            for input in inputs {
                let listed = self.fetch_listing(input, origin).await;
                let blobs = listed.map_err(|cause| SupplyError { supply: Some(index), cause })?;
                supply_of_blob.extend(blobs.into_iter().map(|blob| (blob, index)));
            }
        }
        let blobs = BTreeSet::from_iter(supply_of_blob.keys().copied());
        extra_pins.extend(&blobs);
        let pins = self.reserve(&extra_pins).await.map_err(|cause| SupplyError { supply: None, cause })?;
        let supply_of_blob = &supply_of_blob;
        let fetching = for_each(&blobs, |blob| async move {
            let index = supply_of_blob[&blob];
            self.fetch(blob, supplies[index].1)
                .await
                .map_err(|cause| SupplyError { supply: Some(index), cause })
        });
        fetching.await?;
        Ok(pins)
    }

    /// Gives the blobs of an input. A folder's listing is unpinned again, as waiting for room while holding some could
    /// deadlock.
    async fn fetch_listing(
        self: &Arc<Self>,
        input: &Input,
        origin: &Origin,
    ) -> Result<BTreeSet<BlobRef>, FetchError> {
        let listing = matches!(input, Input::Folder { .. }).then(|| input.content().blob()).flatten();
        let _pins = match listing {
            Some(listing) => Some(self.pin_and_fetch(listing, origin).await?),
            None => None,
        };
        Restorer::new(&self.store).blobs(input).map_err(FetchError::Listing)
    }

    pub(crate) async fn pin_and_fetch(
        self: &Arc<Self>,
        blob: BlobRef,
        origin: &Origin,
    ) -> Result<Pins, FetchError> {
        let pins = self.reserve(&[blob].into()).await?;
        self.fetch(blob, origin).await?;
        Ok(pins)
    }

    async fn reserve(&self, blobs: &BTreeSet<BlobRef>) -> Result<Pins, FetchError> {
        let reserved = troc_cache::internal::reserve_on_disk(&self.store, blobs.clone()).await?;
        reserved.map_err(|lack| FetchError::Disk(lack.into()))
    }

    fn has(&self, blob: BlobRef, origin: &Origin) -> bool {
        match (origin.claim, origin.scope) {
            (Claim::Share { origin: owner, .. }, Scope::Jobs(site)) => self.serves_site(blob, owner, site),
            (_, scope) => self.store.levels(|levels| levels.scopes(blob).contains(&scope)),
        }
    }

    async fn fetch(self: &Arc<Self>, blob: BlobRef, origin: &Origin) -> Result<(), FetchError> {
        let _turn = self.turns.take(blob).await;
        if self.has(blob, origin) && has_intact(&self.store, blob).await? {
            self.totals.add(blob, false, None, Duration::ZERO);
            return Ok(());
        }
        if let Claim::Share { origin: owner, .. } = origin.claim {
            self.network.spend(owner, blob.size).map_err(FetchError::OverLimit)?;
        }
        let own = self.network.identity().node;
        let mut holders: Vec<NodeId> =
            origin.holders.iter().copied().filter(|&holder| holder != own).collect();
        let mut error = FetchError::Unavailable(blob.digest, "it is no longer in this node's cache".into());
        let _permit = self.download_permits.acquire().await;
        let mut attempts = Attempts::new(holders.len());
        while !attempts.are_used_up() {
            holders.sort_by_key(|&holder| self.shunned.contains(holder));
            let mut kept_bytes = 0;
            match self.attempt(blob, origin, &holders, attempts, &mut kept_bytes).await {
                // A holder that has sent wrong bytes soon drops them, and then only says that it has none.
                Err(FetchError::Unavailable(..)) if matches!(error, FetchError::Corrupt(_)) => {}
                Err(failure @ (FetchError::Unavailable(..) | FetchError::Corrupt(_))) => error = failure,
                finished => return finished,
            }
            attempts.count_failure(kept_bytes);
            holders.rotate_left(1);
        }
        if let (Claim::Share { origin: owner, .. }, FetchError::Unavailable(..)) = (origin.claim, &error) {
            self.network.refund(owner, blob.size.saturating_sub(attempts.most_received()));
        }
        Err(error)
    }

    /// If the routes fail, this sets `kept_bytes` to the bytes from which the next attempt can go on.
    async fn attempt(
        self: &Arc<Self>,
        blob: BlobRef,
        origin: &Origin,
        holders: &[NodeId],
        attempts: Attempts,
        kept_bytes: &mut u64,
    ) -> Result<(), FetchError> {
        let mut incoming = self.store.receive(blob).await?;
        let _listed = self.list(&incoming, Some(origin.scope));
        let received = incoming.received();
        let tracker = holders[0];
        let others = holders[1..].iter().copied().filter(|&other| !self.shunned.contains(other));
        let holders = others.collect();
        let unavailable =
            |error: io::Error| FetchError::Unavailable(blob.digest, format!("node {tracker:.12}: {error}"));
        let (_, mut wire) = self.open_wire(tracker).await.map_err(unavailable)?;
        let wishes = attempts.wishes(&self.policy.read(), self.torrents.is_usable());
        let ask = if attempts.may_swarm()
            && self.network.knows_swarms(tracker)
            && !self.shunned.contains(tracker)
        {
            let swarm_wish = SwarmWish {
                has_scattered_pieces: incoming.file().metadata()?.len() > received,
                has_company: self.hub.has_company(),
            };
            Ask::JoinOrSwarm { wishes, swarm_wish, received, holders }
        } else {
            Ask::Join { wishes, received, holders }
        };
        let join = Request::About { blob, claim: origin.claim, ask };
        let key: Option<Digest> = wire.request(&join).await.map_err(unavailable)?;
        let mut used = BTreeSet::new();
        let followed = self.follow(&mut incoming, origin.claim, tracker, &mut wire, &mut used).await;
        if let Err(error) = followed {
            *kept_bytes = self.downloads.lock().get(&blob).map_or(0, Download::received);
            return Err(error);
        }
        let is_from_swarm = self.downloads.lock().get(&blob).is_some_and(Download::is_by_bittorrent);
        let spread = if is_from_swarm { ANNOUNCE_SPREAD } else { Duration::ZERO };
        let committed = self.commit(incoming, Some(origin.scope)).await;
        let update = match committed {
            Ok(()) => Some(Update::Done),
            // After resuming, the wrong bytes may be those that were here before.
            Err(FetchError::Corrupt(_)) if received == 0 => {
                if let Some(&source) = used.first()
                    && used.len() == 1
                {
                    self.shunned.add(source, SHUN_TIME);
                }
                Some(Update::Corrupt)
            }
            Err(_) => None,
        };
        if let Some(update) = update {
            _ = async { wire.send(&update).await.and(wire.close().await) }.await;
        }
        if let (Ok(()), Some(key)) = (&committed, key) {
            let inner = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(ANNOUNCE_PAUSE + spread.mul_f64(fastrand::f64())).await;
                if inner.store.levels(|levels| levels.contains(blob)) {
                    inner.announce_as(blob, key).await;
                }
            });
        }
        committed
    }

    async fn commit(&self, incoming: troc_cache::Incoming, scope: Option<Scope>) -> Result<(), FetchError> {
        let (blob @ BlobRef { digest, .. }, own) = (incoming.blob(), self.network.identity().node);
        let transfer =
            self.downloads.lock().get(&blob).map(|download| (download.progress(blob, own), download.time()));
        incoming.commit(scope).await.map_err(|error| match error {
            ArrivalError::Disk(error) => FetchError::Disk(error),
            ArrivalError::Corrupt => {
                tracing::warn!(%digest, "rejected a download that does not match its digest");
                self.meter.rejected.fetch_add(1, Ordering::Relaxed);
                FetchError::Corrupt(digest)
            }
        })?;
        self.note_verified(blob);
        if let Some((transfer, time)) = transfer {
            self.totals.add(blob, scope.is_none(), transfer.protocol, time);
            self.history.add(transfer);
        }
        Ok(())
    }

    pub(crate) async fn collect_all(
        &self,
        blobs: &BTreeSet<BlobRef>,
        supplier: NodeId,
        claim: Claim,
    ) -> Result<(), FetchError> {
        let _room = self.reserve(blobs).await?;
        for_each(blobs, |blob| async move {
            let _turn = self.turns.take(blob).await;
            let mut attempts = Attempts::new(1);
            loop {
                if has_intact(&self.store, blob).await? {
                    return Ok(());
                }
                self.network.spend(supplier, blob.size).map_err(FetchError::OverLimit)?;
                let _permit = self.download_permits.acquire().await;
                let mut incoming = self.store.receive(blob).await?;
                let _listed = self.list(&incoming, None);
                let mut kept_bytes = 0;
                let read = match blob.size {
                    WORTH_FTP_BYTES.. => self.read_by_ftp_or_stream(supplier, &mut incoming, claim).await,
                    _ => self.read_stream(supplier, &mut incoming, claim).await,
                };
                let result = match read {
                    Ok(()) => self.commit(incoming, None).await,
                    Err(error) if is_own_fault(&error) => return Err(error.into()),
                    Err(error) => {
                        kept_bytes = incoming.received();
                        self.network.refund(supplier, blob.size.saturating_sub(kept_bytes));
                        Err(FetchError::Unavailable(blob.digest, error.to_string()))
                    }
                };
                attempts.count_failure(kept_bytes);
                if result.is_ok() || attempts.are_used_up() {
                    return result;
                }
            }
        })
        .await
    }
}
