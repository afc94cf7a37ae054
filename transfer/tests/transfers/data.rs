//! The data network without jobs.

use std::collections::BTreeSet;

use troc_cache::Level;
use troc_model::{Digest, NodeId, Scope, SiteId};
use troc_transfer::{FetchError, Policy};

use crate::grid::{GRID, Grid};
use crate::node::*;

async fn holders(asker: &Node, digest: Digest) -> BTreeSet<NodeId> {
    in_time(asker.data.find(digest)).await.iter().map(|holder| holder.node).collect()
}

#[tokio::test]
async fn a_blob_is_found_by_its_digest_after_its_publisher_has_gone() {
    let (grid, policy) = (Grid::default(), Policy::default());
    let [mut publisher, first, second] = grid.nodes(&policy).await;
    let bytes = random_bytes(1, MIB);
    let digest = publisher.put(&bytes, Scope::Site).await.digest;
    drop(in_time(first.data.get(digest)).await.unwrap());
    until(|| grid.announcements(first.id) == 1).await;
    assert_eq!(holders(&second, digest).await, [publisher.id, first.id].into());
    publisher.kill().await;
    let first = first.restart(&policy).await;
    assert_eq!(holders(&second, digest).await, [first.id].into());
    let _got = in_time(second.data.get(digest)).await.unwrap();
    second.assert_has(&bytes);
}

#[tokio::test]
async fn a_folder_is_got_whole_and_only_once() {
    let [publisher, asker] = Grid::default().nodes(&Policy::default()).await;
    let folder = sample_folder();
    let (input, hold) = publisher.store_path(folder.path());
    hold.blobs().iter().for_each(|&blob| publisher.store.share(blob, Scope::Site).unwrap());
    let root = input.content().blob().unwrap();
    publisher.data.announce(root, Scope::Site).await;
    for _ in 0..2 {
        let (got, _pins) = in_time(asker.data.get(root.digest)).await.unwrap();
        asker.assert_has_folder(&got, folder.path());
        assert_eq!(asker.received_in_all(), hold.blobs().iter().map(|blob| blob.size).sum::<u64>());
    }
}

#[tokio::test]
async fn another_site_finds_only_what_was_put_for_the_grid() {
    let (grid, policy) = (Grid::default(), Policy::default());
    let (publisher, stranger) = (grid.node(&policy).await, grid.node_of(SiteId([2; 32]), &policy).await);
    let (private, public) = (random_bytes(1, MIB), random_bytes(2, MIB));
    let digest = publisher.put(&private, Scope::Site).await.digest;
    assert_eq!(holders(&stranger, digest).await, [].into());
    assert!(matches!(stranger.data.get(digest).await, Err(FetchError::NotFound(_))));
    let digest = publisher.put(&public, Scope::Grid(GRID)).await.digest;
    let _got = in_time(stranger.data.get(digest)).await.unwrap();
    stranger.assert_has(&public);
}

#[tokio::test]
async fn an_evicted_blob_is_no_longer_announced() {
    let grid = Grid::default();
    let [publisher, asker] = grid.nodes(&Policy::default()).await;
    let digest = publisher.put(&random_bytes(1, MIB), Scope::Site).await.digest;
    drop(in_time(asker.data.get(digest)).await.unwrap());
    until(|| grid.announcements(asker.id) == 1).await;
    asker.store.clear();
    until(|| grid.announcements(asker.id) == 0).await;
}

#[tokio::test]
async fn a_push_fills_the_working_set_of_the_sites_own_nodes_only() {
    let (grid, policy) = (Grid::default(), Policy::default());
    let [publisher, neighbour] = grid.nodes(&policy).await;
    let stranger = grid.node_of(SiteId([2; 32]), &policy).await;
    let bytes = random_bytes(1, MIB);
    let digest = publisher.put(&bytes, Scope::Grid(GRID)).await.digest;
    in_time(publisher.data.push(digest, neighbour.id)).await.unwrap();
    assert_eq!(neighbour.store.levels(|levels| levels.list().next().unwrap().level), Level::Working);
    neighbour.stage_file(&publisher.offer(&bytes, [&neighbour]), &bytes).await;
    assert_eq!(neighbour.received_in_all(), MIB);
    assert!(in_time(publisher.data.push(digest, stranger.id)).await.is_err() && !stranger.has(&bytes));
}
