//! Commands that no node can launch.

use crate::harness::{Bench, is_running, wait_until};

#[test]
fn a_mistyped_command_fails_with_most_of_its_tasks_never_launched() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 2");
    for command in ["-- no-such-program {}", "--shell -- no-such-program {}"] {
        owner.troc(&format!("run --range 1-100 {command}")).fails(1, "100 failed");
        let launched = owner.results().iter().filter(|result| result["attempt"] != 0).count();
        assert!((8..=12).contains(&launched), "{launched}");
    }
}

#[test]
fn a_program_that_the_submitter_lacks_too_fails_while_other_nodes_are_busy() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 1");
    owner.troc("submit --name long -- sleep 82401").ok();
    wait_until("the long job runs", || is_running("82401"));
    let _idle = bench.member("idle", &owner, "--slots 1");
    owner.troc("run --range 1-100 -- no-such-program").fails(1, "100 failed");
    assert_eq!(owner.json("status long")["tasks"]["running"], 1);
}
