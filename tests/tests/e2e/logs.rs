//! The logs of tasks that still run.

use std::fs::File;

use crate::harness::{Bench, Node, Process, UNCONFINED, wait_until};

fn follow(bench: &Bench, node: &Node, words: &str) -> Process {
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(bench.path(name)).unwrap());
    Process(node.command(words).stdout(stdout).stderr(stderr).spawn().unwrap())
}

fn until_marked(bench: &Bench, mark: &str) -> String {
    format!("until [ -e {}{mark} ]; do sleep 0.05; done", bench.path("").display())
}

#[test]
fn a_task_on_another_node_is_followed_to_its_end_and_each_byte_comes_once() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", UNCONFINED);
    let script = format!("seq 100000; printf early >&2; {}; echo late; exit 3", until_marked(&bench, "go"));
    owner.script("submit --name n", &script).ok();
    let mut follower = follow(&bench, &supplier, "logs n 1 --follow");
    let start = bench.sh("seq 100000");
    wait_until("the start is shown", || bench.read("stdout") == start && bench.read("stderr") == "early");
    assert_eq!(owner.troc("logs n 1").fails(0, "still running"), start);
    bench.write("go", "");
    assert_eq!((follower.code(), bench.read("stdout")), (Some(0), start + "late\n"));
    assert!(bench.read("stderr").ends_with("exit code 3\n"));
}

#[test]
fn lines_of_several_tasks_stay_whole_and_a_rerun_is_announced() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    node.start(&format!("--slots 2 {UNCONFINED}"));
    let wait = until_marked(&bench, "go");
    let script =
        format!("echo try $TROC_ATTEMPT; printf ha; {wait}; printf 'lf\\nend'; [ $1$TROC_ATTEMPT != 21 ]");
    node.script("submit --retries 1 --range 1-2", &script).ok();
    let mut follower = follow(&bench, &node, "logs last --follow");
    wait_until("both have begun", || {
        bench.read("stdout") == "[1] try 1\n[2] try 1\n" || bench.read("stdout") == "[2] try 1\n[1] try 1\n"
    });
    bench.write("go", "");
    assert_eq!(follower.code(), Some(0));
    let of = |task: u8| bench.sh(&format!("sed -n 's/^.{task}. //p' stdout | xargs"));
    assert_eq!(of(1), "try 1 half end\n");
    assert!(of(2).starts_with("try 1 ha") && of(2).ends_with(" try 2 half end\n"), "{}", of(2));
    assert!(bench.read("stderr").contains("task 2 starts again, as attempt 2"));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_guest_is_followed_at_another_site() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let _lender = bench.guest("lender", &owner, "");
    owner.script("submit", "echo begun; sleep 600").ok();
    let mut follower = follow(&bench, &owner, "logs last --follow");
    wait_until("it is shown", || bench.read("stdout") == "begun\n");
    owner.troc("cancel last").ok();
    assert_eq!(follower.code(), Some(0));
}
