//! Commands that no node can launch.

use crate::harness::Bench;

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
