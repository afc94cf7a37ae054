//! `--reuse`: which stored results a job takes as its own.

use crate::harness::{Bench, Node};

/// Which of the last job's tasks were reused.
fn reused(node: &Node) -> Vec<u64> {
    let results = node.get("/jobs/last/results?order=task");
    let is_reused = |result: &&serde_json::Value| !result["reused_from"].is_null();
    results["results"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_reused)
        .map(|result| result["task"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_pipeline_runs_only_what_follows_from_a_changed_input_even_if_its_temporaries_are_gone() {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair("", "");
    bench.sh("echo a > a.in; echo b > b.in");
    bench.write(
        "job.toml",
        "reuse = true\n\
         [[steps]]\nname = 'upper'\nvalues = ['a', 'b']\ncommand = 'tr a-z A-Z < {}.in > {}.up'\ninput = '{}.in'\ntemporary = '{}.up'\n\
         [[steps]]\nname = 'twice'\nvalues = ['a', 'b']\ncommand = 'cat {}.up {}.up > {}.two'\ninput = '{}.up'\noutput = '{}.two'\n\
         [[steps]]\nname = 'join'\ncommand = 'cat *.two > all'\ninput = '*.two'\noutput = 'all'",
    );
    owner.troc("run --file job.toml").ok();
    supplier.kill();
    bench.sh("touch a.in; rm all");
    owner.troc("run --file job.toml").ok();
    assert_eq!((reused(&owner), bench.read("all")), (vec![1, 2, 3, 4, 5], "A\nA\nB\nB\n".into()));

    supplier.start("");
    bench.write("b.in", "c\n");
    owner.troc("run --file job.toml").ok();
    assert_eq!((reused(&owner), bench.read("all")), (vec![1, 3], "A\nA\nC\nC\n".into()));

    // The second step now needs temporaries that no node has, so their makers run again.
    bench.write("job.toml", bench.read("job.toml").replace("cat {}.up {}.up", "cat {}.up"));
    owner.troc("run --file job.toml").ok();
    assert_eq!(bench.read("all"), "A\nC\n");
}

#[test]
fn a_sweep_reuses_only_sealed_runs_of_the_same_task() {
    let bench = Bench::new();
    let node = bench.founder("node", "--set sandbox.network=true");
    let reuses = |flags: &str| {
        node.troc(&format!("run {flags} echo ::: a b")).ok();
        reused(&node).len()
    };
    assert_eq!(
        ["", "--reuse", "--reuse", "", "--reuse --env X=1", "--reuse --env X=1"].map(reuses),
        [0, 0, 2, 0, 0, 2]
    );
    assert_eq!(["--reuse --network", "--reuse --network"].map(reuses), [0, 0]);

    bench.write("private", "secret");
    let path = bench.path("private");
    node.troc_with("run cat", &[path.to_str().unwrap()]).ok();
    node.troc_with("run --reuse cat", &[path.to_str().unwrap()]).fails(1, "No such file");
}

#[test]
fn a_result_of_one_site_does_not_do_for_a_job_that_verifies_or_stays_on_its_site() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let _guest = bench.guest("guest", &owner, "");
    owner.troc("run --reuse echo x").ok();
    let _own = bench.member("own", &owner, "");
    for (flags, count) in [("--site-only", 0), ("--verify 2", 0), ("--verify 2", 1), ("", 1)] {
        owner.troc(&format!("run --reuse {flags} echo x")).ok();
        assert_eq!(reused(&owner).len(), count, "{flags}");
    }
}

#[test]
fn a_tasks_number_counts_if_its_script_names_it_and_so_do_its_rules() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    bench.write("seed.sh", "echo $1 $TROC_TASK");
    node.troc("run --reuse -i seed.sh sh seed.sh ::: b c").ok();
    assert_eq!(node.troc("run -k --reuse -i seed.sh sh seed.sh ::: a c b").ok(), "a 1\nc 2\nb 3\n");
    assert_eq!(reused(&node), [2]);
    node.troc_with("run --reuse -i seed.sh --require", &["node.slots >= 1", "sh", "seed.sh", ":::", "a"])
        .ok();
    assert!(reused(&node).is_empty());
}
