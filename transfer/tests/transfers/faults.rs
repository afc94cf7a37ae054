//! Sources that stop, hide or lie.

use futures::future::join_all;
use troc_model::units::{Size, Span};
use troc_model::{BlobRef, Scope};
use troc_transfer::{FetchError, Policy};

use crate::grid::Grid;
use crate::node::*;
use crate::staging::by_torrent;

const SIZE: u64 = 2 * MIB;

fn impatient(policy: Policy) -> Policy {
    Policy { stall_timeout: Span::secs(3), ..policy }
}

#[tokio::test]
async fn a_transfer_resumes_when_its_source_comes_back() {
    let check = async |policy: Policy| {
        let slow = Policy { max_upload_rate: Size(MIB / 4), ..policy.clone() };
        let [mut owner, supplier] = Grid::default().nodes(&slow).await;
        let bytes = random_bytes(1, SIZE);
        let job = owner.offer(&bytes, [&supplier]);
        let killing = async {
            until(|| supplier.data.transfers().iter().any(|progress| progress.received >= MIB / 4)).await;
            owner.kill().await;
        };
        let (staged, ()) = tokio::join!(supplier.stage(&job), killing);
        assert!(matches!(staged, Err(FetchError::Unavailable(..))) && !supplier.has(&bytes));
        drop(job);
        let owner = owner.restart(&policy).await;
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
        assert!(owner.sent() <= SIZE - MIB / 4, "{}", owner.sent());
    };
    join_all([Policy::default(), by_torrent()].map(impatient).map(check)).await;
}

#[tokio::test]
async fn a_transfer_resumes_after_the_receiver_restarts_also_by_another_protocol() {
    let check = async |policy: Policy| {
        let [owner, supplier] = Grid::default().nodes(&sending_at(MIB / 4)).await;
        let bytes = random_bytes(1, SIZE);
        let job = owner.offer(&bytes, [&supplier]);
        tokio::select! {
            _ = supplier.stage(&job) => panic!("it ended too soon"),
            () = until(|| supplier.received_in_all() > MIB / 4) => {}
        }
        let supplier = supplier.restart(&policy).await;
        assert!(!supplier.has(&bytes));
        owner.data.set_policy(policy);
        supplier.stage_file(&job, &bytes).await;
        assert!(supplier.received_in_all() <= SIZE - MIB / 4, "{:?}", supplier.received());
    };
    join_all([Policy::default(), by_torrent()].map(check)).await;
}

#[tokio::test]
async fn a_damaged_start_of_a_download_is_fetched_again() {
    for policy in [Policy::default(), by_torrent()] {
        let [owner, supplier] = Grid::default().nodes(&policy).await;
        let bytes = random_bytes(1, SIZE);
        let mut start = supplier.store.receive(BlobRef::of(&bytes)).await.unwrap();
        start.append(random_bytes(2, 100_000).into()).await.unwrap();
        drop(start);
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
    }
}

#[tokio::test]
async fn holders_that_are_dead_emptied_or_closed_cost_no_result() {
    for fault in ["dead", "emptied", "closed"] {
        let grid = Grid::default();
        let [owner, mut holder, supplier] = grid.nodes(&Policy::default()).await;
        let bytes = random_bytes(1, SIZE);
        let job = owner.offer(&bytes, [&holder, &supplier]);
        holder.stage_file(&job, &bytes).await;
        until(|| owner.data.transfers().is_empty()).await;
        match fault {
            "dead" => holder.kill().await,
            "emptied" => drop(holder.store.clear()),
            _ => grid.close_ports(holder.id),
        }
        supplier.stage_file(&job, &bytes).await;
        assert_eq!(supplier.received(), if fault == "closed" { [0, 0, SIZE] } else { [SIZE, 0, 0] });
    }
}

#[tokio::test]
async fn a_dead_holder_of_many_blobs_is_waited_for_only_once() {
    let grid = Grid::default();
    let [owner, mut holder, supplier] = grid.nodes(&Policy::default()).await;
    let files = [1, 2, 3].map(|seed| random_bytes(seed, SIZE));
    let jobs = files.each_ref().map(|bytes| owner.offer(bytes, [&holder, &supplier]));
    for (job, bytes) in jobs.iter().zip(&files) {
        holder.stage_file(job, bytes).await;
    }
    until(|| owner.data.transfers().is_empty()).await;
    holder.kill().await;
    for (job, bytes) in jobs.iter().zip(&files) {
        supplier.stage_file(job, bytes).await;
    }
    assert_eq!(grid.0.lock().failed_opens, 1);
}

#[tokio::test]
async fn a_holder_that_lies_costs_a_crowd_time_but_no_wrong_result() {
    let check = async |policy: Policy, size: u64| {
        let [owner, liar, crowd @ ..] = Grid::default().nodes::<5>(&policy).await;
        let bytes = random_bytes(1, SIZE);
        let job = owner.offer(&bytes, crowd.iter().chain([&liar]));
        liar.stage_file(&job, &bytes).await;
        until(|| owner.data.transfers().is_empty()).await;
        liar.falsify(&bytes, &random_bytes(2, size));
        join_all(crowd.iter().map(|node| node.stage_file(&job, &bytes))).await;
        crowd.iter().map(|node| node.data.counters().rejected).sum::<u64>()
    };
    assert!(check(Policy::default(), SIZE).await > 0);
    check(Policy::default(), SIZE / 2).await;
    assert_eq!(check(by_torrent(), SIZE).await, 0);
}

#[tokio::test]
async fn a_corrupt_download_is_rejected_and_evicts_nothing() {
    let check = async |policy: Policy| {
        let [owner, supplier] = Grid::default().nodes(&policy).await;
        let (kept, wanted) = (random_bytes(1, 9 * MIB), random_bytes(2, SIZE));
        supplier.stage_file(&owner.offer(&kept, [&supplier]), &kept).await;
        let job = owner.offer(&wanted, [&supplier]);
        owner.falsify(&wanted, &random_bytes(3, SIZE));
        let error = supplier.stage(&job).await.err().unwrap();
        assert!(matches!(error, FetchError::Corrupt(_)), "{error}");
        assert!(supplier.has(&kept) && !supplier.has(&wanted) && supplier.data.counters().rejected > 0);
    };
    join_all([Policy::default(), by_torrent()].map(check)).await;
}

#[tokio::test]
async fn a_torrent_cannot_rewrite_the_start_of_a_resumed_download() {
    let [owner, supplier] = Grid::default().nodes(&by_torrent()).await;
    let bytes = random_bytes(1, SIZE);
    let mut start = supplier.store.receive(BlobRef::of(&bytes)).await.unwrap();
    start.append(bytes[..MIB as usize].to_vec().into()).await.unwrap();
    drop(start);
    let job = owner.offer(&bytes, [&supplier]);
    owner.falsify(&bytes, &[b"damaged", &bytes[7..]].concat());
    supplier.stage_file(&job, &bytes).await;
}

#[tokio::test]
async fn get_turns_from_a_lying_holder_to_an_honest_one() {
    let check = async |policy: Policy| {
        let [liar, honest, asker] = Grid::default().nodes(&policy).await;
        let bytes = random_bytes(1, SIZE);
        let blob = liar.put(&bytes, Scope::Site).await;
        honest.put(&bytes, Scope::Site).await;
        liar.falsify(&bytes, &random_bytes(2, SIZE));
        let _got = in_time(asker.data.get(blob.digest)).await.unwrap();
        asker.assert_has(&bytes);
        assert!(liar.sent() > 0);
    };
    join_all([Policy::default(), by_torrent()].map(check)).await;
}

#[tokio::test]
async fn a_corrupt_result_is_not_collected() {
    let [owner, supplier] = Grid::default().nodes(&Policy::default()).await;
    let bytes = random_bytes(1, MIB);
    let results = supplier.offer(&bytes, [&owner]);
    supplier.falsify(&bytes, &random_bytes(2, MIB));
    let collected =
        in_time(owner.data.collect(vec![BlobRef::of(&bytes)], None, supplier.id, results.id)).await;
    assert!(matches!(collected, Err(FetchError::Corrupt(_))) && !owner.has(&bytes));
}
