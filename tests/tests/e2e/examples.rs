//! The examples, run by the commands in their README, on a grid.

use crate::harness::{Bench, repository, shell_blocks};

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
