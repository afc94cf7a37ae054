//! A running node from whose home folder a cleaner or a user deletes things.

use crate::harness::{Bench, is_running, wait_until};

#[test]
fn a_run_whose_log_is_cut_or_deleted_is_repeated() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1");
    for damage in ["truncate -c -s 2", "rm"] {
        node.script("submit", "echo start; [ $TROC_ATTEMPT = 1 ] && sleep 2.08301; echo end").ok();
        wait_until("it runs", || is_running("2.08301"));
        let logs = format!("{}/work/*/stdout", node.home.display());
        bench.sh(&format!("until log=$(grep -l start {logs}); do sleep 0.01; done; {damage} $log"));
        assert_eq!(node.troc("results last").ok(), "start\nend\n", "{damage}");
    }
}

#[test]
fn folders_that_are_deleted_are_made_again() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "");
    bench.random_file("input", 100_000);
    let copy = || owner.troc("run -i input -o copy --overwrite -- cp input copy").ok();
    copy();
    let folders = [owner.home.join("cache/tmp"), owner.home.join("cache/partial")];
    let folders = [folders, [supplier.home.join("work"), supplier.home.join("cache")]].concat();
    for folder in &folders {
        // The node may be writing there, so the folder is moved away in one step.
        std::fs::rename(folder, bench.path(&format!("removed-{}", folder.file_name().unwrap().display())))
            .unwrap();
    }
    wait_until("they are back", || folders.iter().all(|folder| folder.exists()));
    bench.random_file("input", 200_000);
    copy();
    bench.sh("cmp input copy");
}

#[test]
fn a_node_whose_journal_is_deleted_takes_no_job_and_still_gives_its_results() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1");
    node.troc("run -- echo kept").ok();
    bench.sh(&format!("rm {}/state/journal.sqlite*", node.home.display()));
    node.troc("run -- true").fails(1, "has been deleted");
    assert_eq!(node.troc("results last").ok(), "kept\n");
}
