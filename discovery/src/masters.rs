//! Finding the masters of sites.
//!
//! A master is a provider, in Kademlia, of one key for its site and two keys for each grid. Any node of a
//! site knows the way to its master. So a record that is out of date still helps, and so does a member that
//! is known already.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use troc_model::{Digest, GridId, NodeId, SiteId, codec};

use crate::context::Context;
use crate::peers::PeerTable;
use crate::{Credentials, Member, channel, streams};

/// Kademlia keeps only so many providers for a key, so each master also provides one of these shards.
const SHARDS: u8 = 32;
/// The shards are searched only once a grid's main key has given more providers than this. An answer names
/// at most 20, and those of released nodes all name the same 20, so a search may never find more than that.
const PROVIDERS_BEFORE_SHARDS: usize = 15;
const OWN_SITE_PROVIDERS: usize = 16;
const OWN_SITE_KNOWN_MEMBERS: usize = 8;
const KNOWN_MEMBERS_PER_OTHER_SITE: usize = 2;
const SEARCH_TIME: Duration = Duration::from_millis(1500);
/// The time given to a node whose last dial failed.
const GREETING_TIME_AFTER_FAILURE: Duration = Duration::from_millis(300);
const GREETINGS_AT_ONCE: usize = 64;

pub(crate) fn site_key(secret: Digest) -> Digest {
    Digest::of(&codec::encode(&("troc master 1", secret)))
}

/// The key of one shard of a grid's masters, or without a shard the grid's main key.
pub(crate) fn grid_key(grid: GridId, shard: Option<u8>) -> Digest {
    Digest::of(&codec::encode(&("troc masters 1", grid, shard)))
}

/// The keys that this node provides while it is its site's master.
pub(crate) fn own_keys(own: &Credentials) -> Vec<Digest> {
    let shard = own.site().0[0] % SHARDS;
    let mut keys = Vec::new();
    for grid in own.grid_ids() {
        keys.push(grid_key(grid, None));
        keys.push(grid_key(grid, Some(shard)));
    }
    if own.is_in_a_grid() {
        keys.push(site_key(own.site_secret()));
    }
    keys
}

pub(crate) async fn find_in_own_site(context: &Arc<Context>, found: impl FnMut(Member)) {
    let own = context.local.credentials();
    let site = own.site();
    let candidates = async {
        context.local.has_tried_to_attach.cancelled().await;
        let mut known = members_by_site(&context.peers.lock()).remove(&site).unwrap_or_default();
        known.truncate(OWN_SITE_KNOWN_MEMBERS);
        // Any one member leads a starting node to its site's tree. If all nodes of a large site looked up the same key
        // as they started, each would dial the same twenty. A node that stays a master searches again within a second.
        let is_first_search = !context.local.has_searched_own_site.swap(true, Ordering::Relaxed);
        if is_first_search && known.len() == OWN_SITE_KNOWN_MEMBERS {
            return stream::iter(known).boxed();
        }
        let providers = distinct_providers(context, site_key(own.site_secret()));
        stream::iter(known).chain(providers.take(OWN_SITE_PROVIDERS)).boxed()
    };
    greet_candidates(context, candidates, |member| member.site == site, found).await;
}

pub(crate) async fn find_in_other_sites(context: &Arc<Context>, found: impl FnMut(Member)) {
    let site = context.local.credentials().site();
    let candidates = async {
        context.local.has_tried_to_attach.cancelled().await;
        let mut sites = members_by_site(&context.peers.lock());
        sites.remove(&site);
        let mut known = Vec::new();
        for members in sites.into_values() {
            known.extend(members.into_iter().take(KNOWN_MEMBERS_PER_OTHER_SITE));
        }
        let grids = context.local.credentials().grid_ids();
        let providers = stream::select_all(grids.into_iter().map(|grid| masters_of_grid(context, grid)));
        stream::iter(known).chain(providers).boxed()
    };
    greet_candidates(context, candidates, |member| member.site != site, found).await;
}

/// The known members of each site, in random order, but with those whose last dial failed at the end.
fn members_by_site(peers: &PeerTable) -> BTreeMap<SiteId, Vec<NodeId>> {
    let mut members = peers.member_ids();
    fastrand::shuffle(&mut members);
    members.sort_by_key(|&node| peers.last_dial_failed(node));
    let mut sites: BTreeMap<SiteId, Vec<NodeId>> = BTreeMap::new();
    for member in members.into_iter().filter_map(|node| peers.member(node)) {
        sites.entry(member.site).or_default().push(member.id);
    }
    sites
}

/// The providers of a grid's main key, and if there are many, those of its shards too.
fn masters_of_grid(context: &Context, grid: GridId) -> BoxStream<'_, NodeId> {
    let with_shards_if_crowded = move |(earlier_providers, node): (usize, NodeId)| {
        let mut sources = vec![stream::iter([node]).boxed()];
        if earlier_providers == PROVIDERS_BEFORE_SHARDS {
            sources.extend((0..SHARDS).map(|shard| distinct_providers(context, grid_key(grid, Some(shard)))));
        }
        stream::select_all(sources)
    };
    let main_providers = distinct_providers(context, grid_key(grid, None));
    main_providers.enumerate().flat_map_unordered(None, with_shards_if_crowded).boxed()
}

/// Each provider of a key, once.
fn distinct_providers(context: &Context, key: Digest) -> BoxStream<'_, NodeId> {
    let search = context.swarm.find_providers(key);
    let providers =
        search.map(|mut found| stream::poll_fn(move |task| found.poll_recv(task))).flatten_stream();
    let mut seen = HashSet::new();
    providers.filter(move |&node| std::future::ready(seen.insert(node))).boxed()
}

/// Greets each candidate once, and calls `found` for the wanted members, until [`SEARCH_TIME`] is over.
async fn greet_candidates<'a>(
    context: &'a Arc<Context>,
    candidates: impl Future<Output = BoxStream<'a, NodeId>>,
    is_wanted: impl Fn(&Member) -> bool,
    mut found: impl FnMut(Member),
) {
    if !context.local.credentials().is_in_a_grid() {
        return;
    }
    let mut seen = HashSet::from([context.local.id]);
    let search = async {
        let unseen = candidates.await.filter(|&node| std::future::ready(seen.insert(node)));
        let mut greeted = unseen.map(|node| greet(context.clone(), node)).buffer_unordered(GREETINGS_AT_ONCE);
        while let Some(answer) = greeted.next().await {
            if let Some(member) = answer
                && is_wanted(&member)
            {
                found(member);
            }
        }
    };
    _ = tokio::time::timeout(SEARCH_TIME, search).await;
}

async fn greet(context: Arc<Context>, node: NodeId) -> Option<Member> {
    let last_dial_failed = context.peers.lock().last_dial_failed(node);
    let time_limit = if last_dial_failed { GREETING_TIME_AFTER_FAILURE } else { SEARCH_TIME };
    streams::within(time_limit, channel::current_member(&context, node)).await.ok()
}
