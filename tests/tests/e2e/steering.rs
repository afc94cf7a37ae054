//! Seeing what tasks use, and changing a job while it runs or after it has failed.

use serde_json::Value;

use crate::harness::{Bench, MIB, Node, wait_until};

/// Takes as many MiB as the task's value, for a second.
const TAKE_MEMORY: &str = "head -c {}M /dev/zero | tail | { sleep 1; wc -c; }";

fn tasks(node: &Node, flags: &str) -> Vec<Value> {
    node.troc(&format!("tasks last --json {flags}"))
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_task_that_ran_out_of_memory_is_listed_and_succeeds_when_retried_with_more() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let command = ["--shell", TAKE_MEMORY, ":::", "20", "150"];
    owner.troc_with("run --memory 80MiB --results out", &command).fails(1, "task 2 (150) failed");
    let listed = owner.troc("tasks last --failed").ok();
    assert!(
        listed.lines().count() == 2 && listed.contains("supplier") && listed.contains("memory"),
        "{listed}"
    );
    assert!(owner.troc("explain last 2").ok().contains("--memory SIZE"));
    let peak = tasks(&owner, "")[0]["result"]["peak_memory_bytes"].as_u64().unwrap() as usize;
    assert!((20 * MIB..80 * MIB).contains(&peak), "{peak}");
    assert!(bench.read("out/tasks.csv").contains(&format!(",{peak},")));
    assert!(owner.troc("status last").ok().contains("of 80.0 MiB asked"));

    owner.troc("retry last 3").fails(2, "numbered from 1 to 2");
    owner.troc("retry last 2 --memory 400MiB").ok();
    owner.troc("wait last").ok();
    assert_eq!(owner.get("/jobs/last/attempts")[0]["kind"], "out_of_memory");
}

#[test]
fn limits_double_for_a_task_that_runs_out_and_stop_at_their_most() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let printed = owner.troc_with("run --memory 32MiB..256MiB --shell", &[TAKE_MEMORY, ":::", "100"]).ok();
    assert_eq!(printed.trim(), (100 * MIB).to_string());
    owner.troc_with("run --time 100ms..300ms", &["sleep", "100"]).fails(1, "300ms");
    assert_eq!(owner.results()[0]["attempt"], 3);
    owner.troc("run --time 2s..1s true").fails(2, "shrinks");
}

#[test]
fn a_task_that_runs_out_of_time_goes_on_from_its_checkpoint() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let script =
        "if [ -e state ]; then cat state; else trap 'echo saved > state; exit' TERM; sleep 100 & wait; fi";
    assert_eq!(owner.script("run --time 2s..1m --checkpoint state", script).ok(), "saved\n");
}

#[test]
fn a_held_job_starts_nothing_and_keeps_its_changes_across_a_restart() {
    let bench = Bench::new();
    let mut node = bench.founder("node", "--slots 2");
    let id = node
        .troc_with("submit --cpus 64 --range 1-3 --shell", &[": {}; printenv TROC_CPUS"])
        .ok()
        .trim()
        .to_owned();
    node.troc("hold last").ok();
    node.troc("update last --cpus 2 --priority 3").ok();
    node.troc("cancel last 2").ok();
    node.kill();
    node.start("--slots 2");
    assert_eq!(node.troc("run echo other").ok(), "other\n");

    let status = node.json(&format!("status {id}"));
    assert_eq!((&status["tasks"]["queued"], &status["tasks"]["canceled"]), (&2.into(), &1.into()));
    node.troc(&format!("release {id}")).ok();
    let ran = node.troc(&format!("results {id}"));
    assert_eq!((ran.code, &*ran.stdout), (Some(1), "2\n2\n"));
    node.troc(&format!("update {id} --cpus 1")).fails(2, "has ended");
    node.troc(&format!("retry {id} --cpus 1")).ok();
    assert_eq!(node.troc(&format!("results -k {id}")).ok(), "2\n1\n2\n");
}

#[test]
fn a_canceled_task_keeps_its_log_and_the_others_go_on() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 2");
    owner.troc_with("submit --shell", &["echo began {}; exec sleep 100", ":::", "a", "b"]).ok();
    wait_until("both print", || {
        ["1", "2"].iter().all(|task| owner.troc(&format!("logs last {task}")).stdout.contains("began"))
    });
    owner.troc("cancel last 1").ok();
    assert_eq!(owner.troc("logs last 1").ok(), "began a\n");
    assert_eq!(
        Vec::from_iter(tasks(&owner, "--running").iter().map(|task| task["task"].as_u64())),
        [Some(2)]
    );
    owner.troc("cancel last").ok();
    assert_eq!(owner.troc("logs last").ok(), "began a\nbegan b\n");
}

#[test]
fn a_failed_tasks_folder_comes_back_and_its_sandbox_can_be_entered() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    bench.write("input", "given\n");
    bench.write("private", "secret\n");
    owner
        .script("run --keep-failed -i input --env COLOUR=red -o done", "echo half > work; exit 3")
        .fails(1, "troc-failed/");
    assert_eq!(bench.sh("cd troc-failed/*/1; ls; cat work"), "work\nhalf\n");
    let inside = format!(
        "cat input; echo $COLOUR $TROC_TASK; test ! -e {} && ! touch input 2>/dev/null",
        bench.path("private").display()
    );
    assert_eq!(owner.script("debug last 1", &inside).ok(), "given\nred 1\n");
    assert_eq!(owner.shell(r#"echo 'eval "$TROC_COMMAND"; cat work' | troc debug last 1"#).ok(), "half\n");
}

#[test]
fn a_job_waits_for_an_earlier_one_and_is_skipped_if_that_fails() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1");
    node.troc("submit --name first --cpus 64 true").ok();
    node.troc("submit --name second --after first echo second").ok();
    assert!(node.troc("explain second").ok().contains("waits until job"));
    node.troc("cancel first").ok();
    node.troc("wait second").fails(1, "was skipped");
    node.troc("retry first --cpus 1").ok();
    node.troc("retry second").ok();
    assert_eq!(node.troc("results second").ok(), "second\n");
}
