//! Finding the masters of sites. A master is a provider, in Kademlia, of one key for its site and two for each
//! grid. Any node of a site knows the way to its master, so a record that is out of date still serves, as does a
//! member that is known already.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use troc_model::{Digest, GridId, NodeId, SiteId, codec};

use crate::book::Member;
use crate::swarm::MAX_PROVIDERS;
use crate::{Discovery, streams};

/// A key has only so many providers, so a large grid's masters are also spread over this many more.
const SHARDS: u8 = 32;
const MATES: usize = 16;
const KNOWN_PER_SITE: usize = 2;
const SEARCH_TIME: Duration = Duration::from_millis(1500);
/// For a node that could not be dialed the last time.
const DOUBTFUL_TIME: Duration = Duration::from_millis(300);
const AT_ONCE: usize = 64;

pub(crate) fn site_key(secret: Digest) -> Digest {
    Digest::of(&codec::encode(&("troc master 1", secret)))
}

pub(crate) fn grid_key(grid: GridId, shard: Option<u8>) -> Digest {
    Digest::of(&codec::encode(&("troc masters 1", grid, shard)))
}

impl Discovery {
    /// Has Kademlia name this node as its site's master, or no longer.
    pub async fn announce(&self, is_master: bool) {
        let own = self.credentials();
        let shards = [None, Some(own.site().0[0] % SHARDS)];
        let keys = own.grid_ids().into_iter().flat_map(|grid| shards.map(|shard| grid_key(grid, shard)));
        let change = async |key| if is_master { self.provide(key).await } else { self.withdraw(key).await };
        let site = own.is_in_a_grid().then(|| site_key(own.site_secret()));
        futures::future::join_all(keys.chain(site).map(change)).await;
    }

    /// Tells of a few other nodes of this site, among them those that lately were masters.
    pub async fn find_mates(&self, found: impl FnMut(Member)) {
        let site = self.credentials().site();
        let hints = async {
            self.attached().await;
            let mut known = self.known().remove(&site).unwrap_or_default();
            known.truncate(MATES / 2);
            stream::iter(known)
                .chain(self.named(site_key(self.credentials().site_secret())).take(MATES))
                .boxed()
        };
        self.greet_each(hints, |member| member.site == site, found).await;
    }

    /// Tells of a node or more of each other site.
    pub async fn find_masters(&self, found: impl FnMut(Member)) {
        let site = self.credentials().site();
        let of_grid = |grid| {
            // The shards are asked only once the first key proves crowded.
            let first = self.named(grid_key(grid, None)).enumerate();
            first.flat_map_unordered(None, move |(count, node)| {
                let shards = (0..SHARDS).filter(|_| count == MAX_PROVIDERS / 2);
                let all: SelectAll<_> = shards.map(|shard| self.named(grid_key(grid, Some(shard)))).collect();
                stream::iter([node]).chain(all)
            })
        };
        let hints = async {
            self.attached().await;
            let others = self.known().into_iter().filter(|(other, _)| *other != site);
            let known = Vec::from_iter(others.flat_map(|(_, nodes)| nodes.into_iter().take(KNOWN_PER_SITE)));
            stream::iter(known)
                .chain(stream::select_all(self.credentials().grid_ids().into_iter().map(of_grid)))
                .boxed()
        };
        self.greet_each(hints, |member| member.site != site, found).await;
    }

    /// The members that have proved themselves, by site, in random order but with the likely dead last.
    fn known(&self) -> BTreeMap<SiteId, Vec<NodeId>> {
        let (book, mut sites) = (self.0.book.lock(), BTreeMap::<_, Vec<_>>::new());
        let mut members = book.members();
        fastrand::shuffle(&mut members);
        members.sort_by_key(|&node| book.get(node).is_some_and(|page| page.dial_failed));
        for member in members.into_iter().filter_map(|node| book.member(node)) {
            sites.entry(member.site).or_default().push(member.id);
        }
        sites
    }

    /// Each provider of a key, once.
    fn named(&self, key: Digest) -> BoxStream<'_, NodeId> {
        let mut seen = HashSet::new();
        let found =
            self.providers(key).map(|mut found| stream::poll_fn(move |context| found.poll_recv(context)));
        found.flatten_stream().filter(move |&node| std::future::ready(seen.insert(node))).boxed()
    }

    async fn greet_each<'a>(
        &'a self,
        hints: impl Future<Output = BoxStream<'a, NodeId>>,
        is_wanted: impl Fn(&Member) -> bool,
        mut found: impl FnMut(Member),
    ) {
        let mut seen = HashSet::from([self.0.id()]);
        let greet = |node| {
            let shared = Arc::clone(&self.0);
            async move {
                let is_doubtful = shared.book.lock().get(node).is_some_and(|page| page.dial_failed);
                let time = if is_doubtful { DOUBTFUL_TIME } else { SEARCH_TIME };
                let greeted = streams::within(time, shared.channel(node).member()).await.ok()?;
                // It may have entered a grid since the channel was opened.
                Some(shared.member(node).unwrap_or(greeted))
            }
        };
        let search = async {
            let new = hints.await.filter(|&node| std::future::ready(seen.insert(node)));
            let mut greeted = new.map(greet).buffer_unordered(AT_ONCE);
            while let Some(member) = greeted.next().await {
                member.filter(&is_wanted).map(&mut found);
            }
        };
        if self.credentials().is_in_a_grid() {
            _ = tokio::time::timeout(SEARCH_TIME, search).await;
        }
    }
}
