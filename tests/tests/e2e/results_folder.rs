//! `--results`, `--skip-existing`, and how long results are kept.

use serde_json::json;

use crate::harness::{Bench, wait_until};

/// The first cells of each row.
fn sheet(bench: &Bench, cells: usize) -> Vec<String> {
    let start = |row: &str| row.split(',').take(cells).collect::<Vec<_>>().join(",");
    bench.read("out/tasks.csv").lines().map(start).collect()
}

#[test]
fn a_folder_gets_each_tasks_files_logs_and_row() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("cases.csv", "state,code\n=1+1,0\n-2.5,3\n");
    let script = ["--", "echo {state} | tee d/x; [ {code} = 0 ] || echo bad >&2; exit {code}"];
    let run = |more: &str| {
        node.troc_with(&format!("run --shell --table cases.csv -o d/* --results out {more}"), &script)
    };
    assert_eq!(run("").fails(1, "task 2 (-2.5 3) failed"), "");
    assert_eq!(
        bench.sh("cd out; find . -type f | sort | xargs"),
        "./1.out ./1/d/x ./2.err ./2.out ./tasks.csv\n"
    );
    assert_eq!(
        [bench.read("out/1/d/x"), bench.read("out/2.out"), bench.read("out/2.err")],
        ["=1+1\n", "-2.5\n", "bad\n"]
    );
    let name = node.status()["name"].as_str().unwrap().to_string();
    assert_eq!(
        sheet(&bench, 7),
        [
            "task,value1,code,state,exit_code,error,node".into(),
            format!("1,'=1+1,0,succeeded,0,,{name}"),
            format!("2,-2.5,3,failed,3,exit code 3,{name}"),
        ]
    );
    run("").fails(2, "tasks.csv exists already");
    node.troc("results last --results again").fails(1, "task 2");
    assert_eq!(bench.tree("again"), bench.tree("out"));

    bench.write("cases.csv", "state,code\nother,0\n-2.5,0\n");
    run("--skip-existing").fails(2, "task 1 had other values then");
    run("--overwrite").ok();
    assert!(!bench.path("out/2.err").exists() && bench.read("out/1/d/x") == "other\n");
}

#[test]
fn a_run_that_was_cut_off_goes_on_with_what_is_missing() {
    let bench = Bench::new();
    let node = bench.node("a");
    let run = |limit: u32, more: &str| {
        let options =
            format!("run --shell -k --range 1-6 --max-running 1 --results out --env LIMIT={limit} {more}");
        node.troc_with(&options, &["--", "echo $LIMIT {#}; [ {} -le $LIMIT ]"])
    };
    run(3, "--halt-after 1").fails(1, "task 4");
    assert_eq!(sheet(&bench, 3)[3..], ["3,3,succeeded", "4,4,failed", "5,5,canceled", "6,6,canceled"]);

    // The user has looked at the sheet and saved it again, and has removed a result.
    bench.write(
        "out/tasks.csv",
        format!("\u{feff}{}", bench.read("out/tasks.csv").replace(',', ";").replace('\n', "\r\n")),
    );
    bench.sh("rm out/2.out");
    run(9, "--skip-existing").ok();
    assert_eq!(bench.sh("cat out/?.out | xargs"), "3 1 9 2 3 3 9 4 9 5 9 6\n");
    assert!(
        sheet(&bench, 3)[1..].iter().zip(1..).all(|(row, task)| *row == format!("{task},{task},succeeded"))
    );
    let counts =
        json!({ "queued": 0, "running": 0, "succeeded": 4, "failed": 0, "canceled": 0, "skipped": 2 });
    assert_eq!(node.json("status last")["tasks"], counts);
    assert_eq!(node.json("explain last 3")["state"], "skipped");

    run(0, "--skip-existing").ok();
    assert_eq!(node.json("jobs").as_array().unwrap().len(), 2);
}

#[test]
fn tasks_whose_outputs_exist_are_not_run_and_their_inputs_are_not_needed() {
    let bench = Bench::new();
    let (mut owner, mut supplier) = bench.pair("", "");
    supplier.kill();
    bench.random_file("b", 100_000);
    bench.random_file("d", 100_000);
    for name in ["a.1", "a.2", "b.1", "c.1", "c.2"] {
        bench.write(name, "old");
    }
    let words = "run -k --shell --skip-existing -i {} -o {}.1 -o {}.2";
    let mut command = owner.command(words);
    command.args(["--", "echo {#} | tee {}.1 > {}.2; echo {}", ":::", "a", "b", "c", "d"]);
    let run = crate::harness::Process(command.stderr(std::process::Stdio::null()).spawn().unwrap());
    wait_until("it is submitted", || owner.json("jobs") != json!([]));
    drop(run);
    // What is skipped stays so over a restart.
    owner.kill();
    owner.start("--slots 1");
    assert_eq!(owner.troc("results last -k --skip-existing").ok(), "b\nd\n");
    assert_eq!(bench.sh("cat a.2 b.1 b.2 d.1"), "oldold2\n4\n");
    owner.troc("run --skip-existing -- true").fails(2, "name those with -o");
}

#[test]
fn a_job_is_forgotten_once_it_has_ended_for_long_enough() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    node.start("");
    bench.random_file("input", 100_000);
    node.troc("run -i input -- true").ok();
    node.troc("submit --name open --cpus 4096 -- true").ok();
    node.troc("cache prune").ok();
    assert_eq!(node.column("jobs", "state"), ["queued", "succeeded"]);
    node.troc("config set node.keep_jobs 0s").ok();
    assert_eq!(node.json("cache prune")["freed_bytes"], 100_000);
    assert_eq!(node.column("jobs", "name"), ["open"]);
}
