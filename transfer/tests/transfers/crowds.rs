//! One blob to many nodes.

use futures::future::join_all;
use troc_model::units::Size;
use troc_transfer::{Policy, ShareMode};

use crate::grid::Grid;
use crate::node::*;
use crate::staging::by_torrent;

const SIZE: u64 = 2 * MIB;

#[tokio::test]
async fn the_origin_of_a_relay_sends_about_one_copy() {
    let [owner, crowd @ ..] = Grid::default().nodes::<7>(&sending_at(SIZE)).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, &crowd);
    join_all(crowd.iter().map(|node| node.stage_file(&job, &bytes))).await;
    assert!(owner.sent() < SIZE * 3 / 2, "{}", owner.sent());
    assert_eq!(crowd.each_ref().map(Node::received), [[SIZE, 0, 0]; 6]);
}

#[tokio::test]
async fn without_a_relay_the_origin_sends_every_copy() {
    let [owner, crowd @ ..] = Grid::default().nodes::<4>(&Policy { relay: false, ..Policy::default() }).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, &crowd);
    join_all(crowd.iter().map(|node| node.stage_file(&job, &bytes))).await;
    assert_eq!(owner.sent(), 3 * SIZE);
}

#[tokio::test]
async fn a_few_passive_ports_serve_many_more_transfers() {
    let [owner, crowd @ ..] =
        Grid::default().nodes::<5>(&Policy { relay: false, ..sending_at(4 * MIB) }).await;
    owner.listen_on_a_range().await;
    let files: Vec<_> = (0..32).map(|seed| random_bytes(seed, MIB / 32)).collect();
    let jobs: Vec<_> = files.iter().map(|bytes| (owner.offer(bytes, &crowd), bytes)).collect();
    join_all(crowd.iter().flat_map(|node| jobs.iter().map(|(job, bytes)| node.stage_file(job, bytes)))).await;
    assert_eq!(crowd.each_ref().map(Node::received), [[MIB, 0, 0]; 4]);
}

#[tokio::test]
async fn a_relay_closes_up_when_a_link_dies() {
    for position in [0, 2] {
        let [owner, crowd @ ..] = Grid::default().nodes::<6>(&sending_at(MIB / 8)).await;
        let bytes = random_bytes(1, SIZE);
        let job = owner.offer(&bytes, &crowd);
        let mut staging = tokio::task::JoinSet::new();
        for node in &crowd {
            let (data, inputs, owner, site, id) =
                (node.data.clone(), job.inputs.clone(), owner.id, owner.site, job.id);
            staging.spawn(async move { data.stage(inputs, owner, site, id).await });
        }
        until(|| crowd.iter().all(|node| node.received_in_all() > 0)).await;
        let links = owner.data.transfers();
        let behind = |source| links.iter().find(|link| link.from == [source]).map(|link| link.to);
        let victim = std::iter::successors(behind(owner.id), |&node| behind(node)).nth(position).unwrap();
        let (mut dead, living): (Vec<_>, Vec<_>) = crowd.into_iter().partition(|node| node.id == victim);
        dead[0].kill().await;
        living.iter().chain([&owner]).for_each(|node| node.data.set_policy(sending_at(2 * SIZE)));
        for node in &living {
            drop(in_time(staging.join_next()).await.unwrap().unwrap().unwrap());
            until(|| node.has(&bytes)).await;
            node.assert_has(&bytes);
            assert_eq!(node.received(), [SIZE, 0, 0]);
        }
        assert!(owner.sent() < SIZE * 3 / 2, "{}", owner.sent());
    }
}

#[tokio::test]
async fn a_slow_node_does_not_hold_back_a_relay() {
    let grid = Grid::default();
    let [owner, crowd @ ..] = grid.nodes::<4>(&sending_at(SIZE)).await;
    let slow = grid.node(&Policy { max_download_rate: Size(32 << 10), ..Policy::default() }).await;
    let bytes = random_bytes(1, 2 * SIZE);
    let job = owner.offer(&bytes, crowd.iter().chain([&slow]));
    let others = async {
        until(|| slow.received_in_all() > 0).await;
        join_all(crowd.iter().map(|node| node.stage_file(&job, &bytes))).await
    };
    tokio::select! {
        _ = slow.stage(&job) => panic!("the slow node ended first"),
        _ = others => assert!(slow.received_in_all() < SIZE),
    }
}

#[tokio::test]
async fn bittorrent_receivers_seed_the_next_wave() {
    let policy = Policy { max_upload_rate: Size(SIZE * 3 / 4), ..by_torrent() };
    let [owner, crowd @ ..] = Grid::default().nodes::<8>(&policy).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, &crowd);
    join_all(crowd.iter().map(|node| node.stage_file(&job, &bytes))).await;
    assert_eq!(crowd.each_ref().map(Node::received), [[0, SIZE, 0]; 7]);
    assert!(owner.sent() <= 4 * SIZE, "{}", owner.sent());
}

#[tokio::test]
async fn a_latecomer_takes_bittorrent_from_several_holders_and_spares_the_origin() {
    let policy = Policy { share: ShareMode::Both, ..Policy::default() };
    let nodes @ [owner, first, second, late] = &Grid::default().nodes(&policy).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, nodes);
    for node in [first, second, late] {
        node.stage_file(&job, &bytes).await;
        until(|| owner.data.transfers().is_empty()).await;
    }
    assert_eq!((owner.sent(), second.received()), (SIZE, [SIZE, 0, 0]));
    assert!(matches!(late.received(), [0, (SIZE..), 0]), "{:?}", late.received());
}

#[tokio::test]
async fn a_receiver_that_has_gone_before_its_last_updates_are_read_counts_as_a_holder() {
    let nodes @ [owner, first, second] = &Grid::with_slow_requests().nodes(&sending_at(2 * SIZE)).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, nodes);
    first.stage_file(&job, &bytes).await;
    until(|| owner.data.transfers().is_empty()).await;
    assert_eq!(owner.data.finished_transfers().len(), 1);
    second.stage_file(&job, &bytes).await;
    assert_eq!([owner.sent(), first.sent()], [SIZE, SIZE]);
}
