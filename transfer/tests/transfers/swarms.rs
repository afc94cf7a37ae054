//! One blob to many nodes that know swarms, and blobs in blocks.

use std::time::{Duration, Instant};

use futures::future::join_all;
use troc_model::units::{Size, Span};
use troc_model::{BlobRef, Scope, SiteId};
use troc_transfer::{FetchError, Policy, Prefer, Protocol, ShareMode};

use crate::grid::Grid;
use crate::node::*;
use crate::staging::by_torrent;

const SIZE: u64 = 2 * MIB;

/// Text that shrinks to a small part of its size.
fn text(size: u64) -> Vec<u8> {
    let lines = (0..).flat_map(|number| {
        format!("read {number} has passed all of the checks that there are\n").into_bytes()
    });
    lines.take(size as usize).collect()
}

async fn stage_all(crowd: &[Node], job: &Job, bytes: &[u8]) {
    join_all(crowd.iter().map(|node| node.stage_file(job, bytes))).await;
}

#[tokio::test]
async fn a_crowd_swarms_even_for_a_small_file_and_a_slow_origin_sends_about_one_copy() {
    let grid = Grid::with_swarms();
    let owner = grid.node(&sending_at(MIB)).await;
    let crowd = grid.nodes::<6>(&Policy::default()).await;
    let bytes = random_bytes(1, SIZE + 1);
    stage_all(&crowd, &owner.offer(&bytes, &crowd), &bytes).await;
    assert!(owner.sent() < 2 * SIZE, "{}", owner.sent());
    assert!(
        crowd.iter().all(|node| node.received()[1] > SIZE / 2),
        "{:?}",
        crowd.each_ref().map(Node::received)
    );
    until(|| owner.data.finished_transfers().len() == crowd.len()).await;
    for node in crowd.iter().chain([&owner]) {
        let transfer = node.data.finished_transfers().remove(0).transfer;
        assert_eq!((transfer.protocol, transfer.received), (Some(Protocol::Bittorrent), SIZE + 1));
        assert!(!transfer.from.is_empty());
    }
}

#[tokio::test]
async fn ftp_stays_the_way_for_one_receiver_for_a_tiny_file_and_where_the_settings_say_so() {
    let check = async |policy: Policy, receivers: usize, size: u64| {
        let [owner, crowd @ ..] =
            Grid::with_swarms().nodes::<4>(&Policy { max_upload_rate: Size(4 * MIB), ..policy }).await;
        let bytes = random_bytes(1, size);
        stage_all(&crowd[..receivers], &owner.offer(&bytes, &crowd), &bytes).await;
        assert!(crowd[..receivers].iter().all(|node| node.received() == [size, 0, 0]));
    };
    tokio::join!(
        check(Policy { share: ShareMode::Both, ..Policy::default() }, 1, SIZE),
        check(Policy::default(), 3, 100_000),
        check(Policy { share: ShareMode::Ftp, ..Policy::default() }, 3, SIZE),
        check(Policy { prefer: Prefer::Ftp, ..Policy::default() }, 3, SIZE),
        check(Policy { relay: false, ..Policy::default() }, 3, SIZE),
    );
}

#[tokio::test]
async fn a_swarm_needs_no_open_port_and_works_where_encryption_is_required() {
    for has_ports in [true, false] {
        let nodes =
            Grid::with_swarms().nodes::<4>(&Policy { require_encryption: true, ..by_torrent() }).await;
        for node in nodes.iter().filter(|_| !has_ports) {
            node.data.stop_listening().await;
        }
        let [owner, crowd @ ..] = &nodes;
        for size in [1, MIB, MIB + 1] {
            let bytes = random_bytes(size, size);
            stage_all(crowd, &owner.offer(&bytes, crowd), &bytes).await;
        }
        assert!(crowd.iter().all(|node| matches!(node.received(), [0, (SIZE..), 0])));
    }
}

#[tokio::test]
async fn released_nodes_get_the_same_file_by_ftp_beside_a_swarm() {
    let grid = Grid::with_swarms();
    let [owner, crowd @ ..] = grid.nodes::<5>(&sending_at(SIZE)).await;
    crowd[..2].iter().for_each(|node| grid.make_released(node.id));
    let bytes = random_bytes(1, SIZE);
    stage_all(&crowd, &owner.offer(&bytes, &crowd), &bytes).await;
    assert_eq!(crowd.each_ref().map(|node| node.received()[1] > 0), [false, false, true, true]);
}

#[tokio::test]
async fn a_swarm_outlives_half_of_its_receivers() {
    let [owner, mut crowd @ ..] =
        Grid::with_swarms().nodes::<7>(&Policy { max_upload_rate: Size(MIB / 2), ..by_torrent() }).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, &crowd);
    let (doomed, living) = crowd.split_at_mut(3);
    let killing = async {
        tokio::select! {
            _ = join_all(doomed.iter().map(|node| node.stage(&job))) => panic!("it ended too soon"),
            () = until(|| doomed.iter().all(|node| node.received_in_all() > 0)) => {}
        }
        join_all(doomed.iter_mut().map(Node::kill)).await;
        living.iter().chain([&owner]).for_each(|node| node.data.set_policy(by_torrent()));
    };
    tokio::join!(stage_all(living, &job, &bytes), killing);
}

#[tokio::test]
async fn a_holder_that_lies_costs_one_piece() {
    let grid = Grid::with_swarms();
    let [owner, receiver] = grid.nodes(&by_torrent()).await;
    let liar = grid.node(&Policy::default()).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, [&liar, &receiver]);
    liar.stage_file(&job, &bytes).await;
    until(|| owner.data.transfers().is_empty()).await;
    liar.falsify(&bytes, &random_bytes(2, SIZE));
    owner.data.set_policy(Policy { max_upload_rate: Size(MIB), ..by_torrent() });
    receiver.stage_file(&job, &bytes).await;
    assert_eq!(receiver.data.counters().rejected, 1);
    assert_eq!(receiver.received(), [0, SIZE + (64 << 10), 0]);
}

#[tokio::test]
async fn a_damaged_origin_gives_an_error_and_no_blob() {
    let [owner, crowd @ ..] = Grid::with_swarms().nodes::<3>(&by_torrent()).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, &crowd);
    owner.falsify(&bytes, &random_bytes(2, SIZE));
    for staged in join_all(crowd.iter().map(|node| node.stage(&job))).await {
        assert!(matches!(staged, Err(FetchError::Unavailable(..) | FetchError::Corrupt(_))));
    }
    assert!(!crowd.iter().any(|node| node.has(&bytes)));
}

#[tokio::test]
async fn scattered_pieces_survive_a_restart_even_if_nobody_else_is_fetching_by_then() {
    let slow = Policy { max_upload_rate: Size(MIB / 2), ..by_torrent() };
    let [owner, supplier] = Grid::with_swarms().nodes(&slow).await;
    let bytes = random_bytes(1, 2 * SIZE);
    let job = owner.offer(&bytes, [&supplier]);
    tokio::select! {
        _ = supplier.stage(&job) => panic!("it ended too soon"),
        () = until(|| supplier.data.transfers().iter().any(|progress| progress.received >= MIB)) => {}
    }
    let supplier = supplier.restart(&Policy::default()).await;
    owner.data.set_policy(Policy::default());
    supplier.stage_file(&job, &bytes).await;
    assert!(supplier.received_in_all() <= 2 * SIZE - MIB, "{:?}", supplier.received());
}

#[tokio::test]
async fn a_wrong_start_from_an_earlier_attempt_is_fetched_again_and_passed_to_nobody() {
    for wrong_bytes in [1000, 100_000] {
        let [owner, crowd @ ..] = Grid::with_swarms().nodes::<3>(&by_torrent()).await;
        let bytes = random_bytes(1, SIZE);
        let mut start = crowd[0].store.receive(BlobRef::of(&bytes)).await.unwrap();
        start.append(random_bytes(2, wrong_bytes).into()).await.unwrap();
        drop(start);
        stage_all(&crowd, &owner.offer(&bytes, &crowd), &bytes).await;
        assert_eq!(crowd.each_ref().map(|node| node.data.counters().rejected), [1, 0]);
    }
}

#[tokio::test]
async fn a_download_fails_when_its_only_source_dies_and_resumes_when_that_is_back() {
    let policy = Policy { stall_timeout: Span::secs(3), ..by_torrent() };
    let [mut owner, supplier] =
        Grid::with_swarms().nodes(&Policy { max_upload_rate: Size(MIB / 4), ..policy.clone() }).await;
    let bytes = random_bytes(1, SIZE);
    let job = owner.offer(&bytes, [&supplier]);
    let killing = async {
        until(|| supplier.data.transfers().iter().any(|progress| progress.received >= MIB / 4)).await;
        owner.kill().await;
    };
    let (staged, ()) = tokio::join!(supplier.stage(&job), killing);
    assert!(matches!(staged, Err(FetchError::Unavailable(..))));
    drop(job);
    let owner = owner.restart(&policy).await;
    supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
    assert!(owner.sent() <= SIZE - MIB / 4, "{}", owner.sent());
}

#[tokio::test]
async fn a_latecomer_takes_pieces_from_several_holders_and_spares_the_origin() {
    let policy = Policy { share: ShareMode::Both, ..sending_at(2 * SIZE) };
    let nodes @ [owner, first, second, late] = &Grid::with_swarms().nodes(&policy).await;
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
async fn a_swarm_admits_only_the_nodes_of_its_scope() {
    let grid = Grid::with_swarms();
    let [holder, mate, unadmitted] = grid.nodes(&by_torrent()).await;
    let outsider = grid.node_of(SiteId([2; 32]), &by_torrent()).await;
    let (published, input) = (random_bytes(1, SIZE), random_bytes(2, SIZE));
    let blob = holder.put(&published, Scope::Site).await;
    let job = holder.offer(&input, [&mate]);
    let _got = in_time(mate.data.get(blob.digest)).await.unwrap();
    mate.stage_file(&job, &input).await;
    assert!(in_time(outsider.data.get(blob.digest)).await.is_err() && unadmitted.stage(&job).await.is_err());
    assert_eq!([&outsider, &unadmitted].map(Node::received_in_all), [0, 0]);
}

#[tokio::test]
async fn rate_limits_hold_in_a_swarm_and_for_blocks_in_both_directions() {
    let check = async |policy: Policy, has_ports: bool, is_upload: bool| {
        let [owner, supplier] = Grid::with_swarms().nodes(&policy).await;
        if !has_ports {
            owner.data.stop_listening().await;
        }
        match is_upload {
            true => owner.data.set_policy(Policy { max_upload_rate: Size(MIB / 4), ..policy }),
            false => supplier.data.set_policy(Policy { max_download_rate: Size(MIB / 4), ..policy }),
        }
        let (bytes, started) = (random_bytes(1, MIB / 2), Instant::now());
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
        // A slow machine only adds to the time.
        assert!(started.elapsed() > Duration::from_millis(1900), "{:?}", supplier.received());
    };
    let cases =
        [(Policy::default(), true), (Policy::default(), false), (by_torrent(), true), (by_torrent(), false)];
    join_all(
        cases
            .iter()
            .flat_map(|(policy, has_ports)| [true, false].map(|up| check(policy.clone(), *has_ports, up))),
    )
    .await;
}

/// Uncompressed, these bytes would take over four minutes at this rate, and the test waits for one.
#[tokio::test]
async fn text_crosses_a_slow_link_compressed_by_ftp_by_stream_in_a_swarm_and_as_a_result() {
    const TEXT_SIZE: u64 = 8 * MIB;
    let bytes = text(TEXT_SIZE);
    let check = async |policy: Policy, has_ports: bool, is_result: bool| {
        let [sender, receiver] =
            Grid::with_swarms().nodes(&Policy { max_download_rate: Size(32 << 10), ..policy }).await;
        if !has_ports {
            sender.data.stop_listening().await;
        }
        let job = sender.offer(&bytes, [&receiver]);
        if is_result {
            let _hold = in_time(receiver.data.collect(vec![BlobRef::of(&bytes)], None, sender.id, job.id))
                .await
                .unwrap();
            receiver.assert_has(&bytes);
        } else {
            receiver.stage_file(&job, &bytes).await;
        }
        receiver.received().map(|bytes| bytes / TEXT_SIZE)
    };
    let cases = [
        (Policy::default(), true, false),
        (by_torrent(), true, false),
        (Policy::default(), false, false),
        (Policy::default(), true, true),
        (Policy::default(), false, true),
    ];
    let protocols =
        join_all(cases.map(|(policy, has_ports, is_result)| check(policy, has_ports, is_result))).await;
    assert_eq!(protocols, [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 1]]);
}
