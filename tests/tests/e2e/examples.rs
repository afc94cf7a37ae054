//! The examples, run by the commands in their README, on a grid.

use crate::harness::{Bench, repository, shell_blocks, wait_until};

/// Gives what the commands print.
fn run(bench: &Bench, name: &str) -> String {
    let (owner, _supplier) = bench.pair("", "");
    bench.sh(&format!("cp -r '{}/examples/{name}' .", repository().display()));
    let blocks = shell_blocks("examples/README.md");
    owner.shell(blocks.iter().find(|block| block.starts_with(&format!("cd {name}\n"))).unwrap()).ok()
}

#[test]
fn files_are_hashed() {
    let bench = Bench::new();
    assert_eq!(run(&bench, "hash").matches(": OK").count(), 3);
    assert_eq!(bench.read("hash/sums"), bench.sh("cd hash; sha256sum texts/*.txt"));
}

#[test]
#[ignore = "needs python3"]
fn the_monte_carlo_sweep_finds_the_volumes() {
    let printed = run(&Bench::new(), "monte-carlo");
    assert_eq!(printed.lines().count(), 4);
    for line in printed.lines().skip(1) {
        let numbers: Vec<f64> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
        assert!((numbers[1] / numbers[2] - 1.0).abs() < 0.02, "{printed}");
    }
}

#[test]
#[ignore = "needs python3 and ncbi-blast+"]
fn blast_finds_where_each_query_came_from() {
    let printed = run(&Bench::new(), "blast");
    assert_eq!(printed.lines().count(), 240);
    for hit in printed.lines() {
        let cells: Vec<&str> = hit.split('\t').collect();
        assert!(cells[0].ends_with(&format!("_of_{}", cells[1])), "{hit}");
    }
}

#[test]
#[ignore = "needs python3"]
fn the_pipeline_gives_the_same_result_as_by_hand_also_if_its_intermediates_are_lost() {
    let bench = Bench::new();
    assert!(run(&bench, "kmers").starts_with("GATTAC "));

    // The first worker has too few slots for the last step, so it is killed with all counts on its disk.
    let owner = bench.founder("second-owner", "--slots 0");
    let mut doomed = bench.member("doomed", &owner, "--slots 1");
    owner.shell("cd kmers; rm top.txt; troc submit --file job.toml").ok();
    wait_until("all counts are made", || owner.count("succeeded") == 16);
    doomed.kill();
    let _heir = bench.member("heir", &owner, "--slots 2");
    owner.shell("cd kmers; troc results last").ok();
    assert_eq!(bench.read("kmers/top.txt"), bench.read("kmers/by-hand.txt"));
    assert!(owner.results().iter().all(|task| task["node"] == "heir"));
}
