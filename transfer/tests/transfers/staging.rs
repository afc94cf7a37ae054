//! A job's inputs and results, by each protocol.

use std::time::{Duration, Instant};

use futures::future::join_all;
use troc_model::units::Size;
use troc_model::{BlobRef, SiteId};
use troc_transfer::{FetchError, Policy, Prefer, Protocol, ShareMode};

use crate::grid::Grid;
use crate::node::*;

pub(crate) fn by_torrent() -> Policy {
    Policy { share: ShareMode::Both, prefer: Prefer::Bittorrent, ..Policy::default() }
}

/// Stages files of awkward sizes and a folder, and gives the protocols that moved any bytes.
async fn stage_everything(policy: &Policy, has_closed_ports: bool) -> [bool; 3] {
    let grid = Grid::default();
    let [owner, supplier] = grid.nodes(policy).await;
    if has_closed_ports {
        grid.close_ports(owner.id);
    }
    let sizes = [0, 1, MIB, MIB + 1];
    for size in sizes {
        let bytes = random_bytes(size + 1, size);
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
    }
    assert_eq!(supplier.received_in_all(), sizes.iter().sum::<u64>());
    let folder = sample_folder();
    let job = owner.offer_stored(owner.store_path(folder.path()), 1, [&supplier]);
    let _pins = supplier.stage(&job).await.unwrap();
    supplier.assert_has_folder(&job.inputs[0], folder.path());
    until(|| owner.sent() == supplier.received_in_all()).await;
    supplier.received().map(|bytes| bytes > 0)
}

#[tokio::test]
async fn files_and_folders_arrive_by_ftp() {
    assert_eq!(stage_everything(&Policy::default(), false).await, [true, false, false]);
}

#[tokio::test]
async fn files_and_folders_arrive_by_bittorrent() {
    assert_eq!(stage_everything(&by_torrent(), false).await, [false, true, false]);
}

#[tokio::test]
async fn files_and_folders_arrive_by_stream_when_the_ports_are_closed() {
    assert_eq!(stage_everything(&Policy::default(), true).await, [false, false, true]);
}

#[tokio::test]
async fn a_closed_bittorrent_port_leads_to_a_stream_too() {
    assert_eq!(stage_everything(&by_torrent(), true).await, [false, false, true]);
}

#[tokio::test]
async fn a_node_that_does_not_listen_serves_by_stream() {
    let [owner, supplier] = Grid::default().nodes(&by_torrent()).await;
    owner.data.stop_listening().await;
    let bytes = random_bytes(1, MIB);
    supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
    assert_eq!(supplier.received(), [0, 0, MIB]);
}

#[tokio::test]
async fn a_file_of_middling_size_goes_by_bittorrent_only_if_ten_tasks_use_it() {
    let policy = Policy { small: Size(1000), prefer: Prefer::Bittorrent, ..Policy::default() };
    let [owner, supplier] = Grid::default().nodes(&policy).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    for (tasks, received) in [(9, [MIB, 0, 0]), (10, [MIB, MIB, 0])] {
        std::fs::write(&file, random_bytes(tasks, MIB)).unwrap();
        let job = owner.offer_stored(owner.store_path(file.path()), tasks, [&supplier]);
        drop(supplier.stage(&job).await.unwrap());
        assert_eq!(supplier.received(), received);
    }
}

#[tokio::test]
async fn each_site_sends_a_blob_once() {
    let (grid, policy) = (Grid::default(), Policy::default());
    let [owner, neighbour, supplier] = grid.nodes(&policy).await;
    let stranger = grid.node_of(SiteId([2; 32]), &policy).await;
    let bytes = random_bytes(1, MIB);
    for (owner, copies) in [(&owner, 1), (&neighbour, 1), (&stranger, 2), (&stranger, 2)] {
        let job = owner.offer(&bytes, [&supplier]);
        join_all([(); 3].map(|()| supplier.stage_file(&job, &bytes))).await;
        assert_eq!(supplier.received_in_all(), copies * MIB);
    }
}

#[tokio::test]
async fn an_owner_stages_its_own_inputs_without_moving_a_byte() {
    let owner = Grid::default().node(&Policy::default()).await;
    let bytes = random_bytes(1, 11 * MIB);
    owner.stage_file(&owner.offer(&bytes, []), &bytes).await;
    assert_eq!(owner.received_in_all(), 0);
}

#[tokio::test]
async fn three_tasks_of_six_mib_take_turns_in_a_cache_of_ten() {
    let [owner, supplier] = Grid::default().nodes(&Policy::default()).await;
    let files = [1, 2, 3].map(|seed| random_bytes(seed, 6 * MIB));
    let jobs = files.each_ref().map(|bytes| owner.offer(bytes, [&supplier]));
    join_all(jobs.iter().zip(&files).map(|(job, bytes)| supplier.stage_file(job, bytes))).await;
    assert_eq!(supplier.store.levels(|levels| levels.usage().copies), 6 * MIB);
}

#[tokio::test]
async fn an_input_that_can_never_fit_is_refused_with_the_sizes() {
    let [owner, supplier] = Grid::default().nodes(&Policy::default()).await;
    let error = supplier.stage(&owner.offer(&random_bytes(1, 11 * MIB), [&supplier])).await.err().unwrap();
    assert!(matches!(error, FetchError::NoRoom(_)) && error.to_string().contains("11"), "{error}");
    assert_eq!(supplier.received_in_all(), 0);
}

#[tokio::test]
async fn results_are_collected_from_a_supplier_with_no_open_port() {
    let [owner, supplier] = Grid::default().nodes(&Policy::default()).await;
    supplier.data.stop_listening().await;
    let folder = sample_folder();
    let results = supplier.offer_stored(supplier.store_path(folder.path()), 1, [&owner]);
    let tree = results.inputs[0].content();
    let collecting =
        owner.data.collect(vec![tree.blob().unwrap()], Some(tree.clone()), supplier.id, results.id);
    let hold = in_time(collecting).await.unwrap();
    owner.assert_has_folder(&results.inputs[0], folder.path());
    assert_eq!(owner.received(), [0, 0, hold.blobs().iter().map(|blob| blob.size).sum()]);
    drop(hold);
    assert_eq!(owner.store.levels(|levels| levels.list().count()), 0);
}

#[tokio::test]
async fn a_result_whose_supplier_dies_on_the_way_never_appears() {
    let [owner, mut supplier] = Grid::default().nodes(&sending_at(MIB)).await;
    let bytes = random_bytes(1, 5 * MIB);
    let results = supplier.offer(&bytes, [&owner]);
    let collecting = owner.data.collect(vec![BlobRef::of(&bytes)], None, supplier.id, results.id);
    let killing = async {
        until(|| owner.received_in_all() > 0).await;
        supplier.kill().await;
    };
    let (collected, ()) = tokio::join!(in_time(collecting), killing);
    assert!(matches!(collected, Err(FetchError::Unavailable(..))));
    assert!(!owner.has(&bytes));
}

#[tokio::test]
async fn rate_limits_hold_for_every_protocol_in_both_directions() {
    let check = async |policy: Policy, has_closed_ports: bool, is_upload: bool| {
        let grid = Grid::default();
        let [owner, supplier] = grid.nodes(&policy).await;
        if has_closed_ports {
            grid.close_ports(owner.id);
        }
        match is_upload {
            true => owner.data.set_policy(Policy { max_upload_rate: Size(MIB / 4), ..policy }),
            false => supplier.data.set_policy(Policy { max_download_rate: Size(MIB / 4), ..policy }),
        }
        let (bytes, started) = (random_bytes(1, MIB * 3 / 4), Instant::now());
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
        // BitTorrent's limiter starts with a second's allowance. A slow machine only adds to the time.
        assert!(started.elapsed() > Duration::from_millis(1900), "{:?}", supplier.received());
    };
    let cases = [(Policy::default(), false), (Policy::default(), true), (by_torrent(), false)];
    join_all(
        cases.iter().flat_map(|(policy, closed)| [true, false].map(|up| check(policy.clone(), *closed, up))),
    )
    .await;
}

#[tokio::test]
async fn a_limit_can_be_lifted_during_a_transfer() {
    let [owner, supplier] = Grid::default().nodes(&sending_at(32 << 10)).await;
    let bytes = random_bytes(1, 8 * MIB);
    let job = owner.offer(&bytes, [&supplier]);
    let lifting = async {
        until(|| supplier.data.transfers().iter().any(|progress| progress.received > 0)).await;
        let transfer = supplier.data.transfers().remove(0);
        assert_eq!((transfer.from, transfer.protocol), (vec![owner.id], Some(Protocol::Ftp)));
        assert!(transfer.bytes_per_second > 0);
        owner.data.set_policy(Policy::default());
    };
    tokio::join!(supplier.stage_file(&job, &bytes), lifting);
    until(|| owner.data.transfers().is_empty() && supplier.data.transfers().is_empty()).await;
}

#[tokio::test]
async fn both_ends_remember_a_finished_transfer_and_the_receiver_how_it_really_came() {
    let cases = [
        (Policy::default(), false, Protocol::Ftp),
        (by_torrent(), false, Protocol::Bittorrent),
        (Policy::default(), true, Protocol::Stream),
    ];
    for (policy, has_closed_ports, protocol) in cases {
        let grid = Grid::default();
        let [owner, supplier] = grid.nodes(&policy).await;
        if has_closed_ports {
            grid.close_ports(owner.id);
        }
        let bytes = random_bytes(1, MIB);
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
        until(|| !owner.data.finished_transfers().is_empty()).await;
        let [sent, got] = [&owner, &supplier].map(|node| node.data.finished_transfers().remove(0).transfer);
        assert_eq!(got.protocol, Some(protocol));
        for transfer in [sent, got] {
            assert_eq!((transfer.received, transfer.to, transfer.from), (MIB, supplier.id, vec![owner.id]));
            assert!(transfer.bytes_per_second > 0);
        }
    }
}
