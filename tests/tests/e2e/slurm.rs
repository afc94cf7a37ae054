//! Pools on a real Slurm: its signals, its queue, and what could hide a job from the pool.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Bench, Node, Ran, UNCONFINED, repository, wait_until};

/// Runs the calling test again beside a Slurm of its own, and gives true only in that second run.
pub(crate) fn is_beside_slurm() -> bool {
    if std::env::var_os("TROC_TEST_SLURM").is_some() {
        return true;
    }
    let mut again = Command::new(repository().join(".ci/with-slurm"));
    again.arg(std::env::current_exe().unwrap());
    again.args(["--exact", "--include-ignored", std::thread::current().name().unwrap()]);
    assert!(Ran::of(&mut again).ok().contains("1 passed"));
    false
}

/// A node without slots, whose Slurm pool has these keys. The rented nodes have their homes in `homes`.
fn manager(bench: &Bench, keys: &str, variables: &[(&'static str, &str)]) -> Node {
    let common = "provider = 'slurm'\ninterval = '1s'\nstartup = '1s'\nset = ['sandbox.mode=none']";
    bench.write("pool.toml", format!("[pools.p]\n{common}\n{keys}"));
    bench.sh("mkdir homes");
    let mut node = bench.node("manager");
    node.env.push(("TMPDIR", bench.path("homes").display().to_string()));
    node.env.extend(variables.iter().map(|&(name, value)| (name, value.into())));
    node.troc("grid create lab").ok();
    node.start("--slots 0 --config pool.toml");
    node
}

fn rented(manager: &Node) -> Vec<Value> {
    manager.get("/pools")[0]["nodes"].as_array().unwrap().clone()
}

fn wait_until_no_job_is_left(bench: &Bench) {
    wait_until("the jobs have ended", || bench.sh("squeue --all --noheader").is_empty());
    assert_eq!(bench.sh("ls homes"), "");
}

#[test]
#[ignore = "needs slurm-wlm, munge, iproute2 and namespaces"]
fn a_node_hands_over_once_and_cleans_up_whether_slurm_signals_its_shell_or_every_process() {
    if !is_beside_slurm() {
        return;
    }
    // Under this Slurm's proctrack/linuxproc, a plain `scancel` signals every process. `--batch` signals the
    // shell alone, as a plain `scancel` does under proctrack/cgroup.
    let ways = [
        "scancel $job",
        "scancel --full --signal=HUP $job",
        "scancel --batch --signal=TERM $job; scancel --batch --signal=TERM $job",
        "scancel --batch --signal=HUP $job",
    ];
    let bench = Bench::new();
    let folder = bench.path("").display().to_string();
    let manager = manager(&bench, &format!("min = 4\nmax = 4\nsbatch = ['--output={folder}/%x.log']"), &[]);
    // A task takes a while to save, so a node that stops in a hurry loses the checkpoint. It loops, because Slurm
    // may signal its `sleep` before its shell, which must not then end without saving.
    let task = format!(
        r#"[ -e state ] && exec cat state
        trap 'trap "" TERM HUP; sleep 1; echo $TROC_NODE > state; exit 0' TERM HUP
        echo $TROC_NODE >> {folder}/runs
        while :; do sleep 0.1; done"#
    );
    bench.write("runs", "");
    manager.script("submit --checkpoint state --range 1-4", &task).ok();
    wait_until("each node runs a task", || bench.read("runs").lines().count() == 4);
    let names = bench.sh("sort runs");
    for (name, way) in names.lines().zip(ways) {
        bench.sh(&format!("job=$(squeue --noheader --format=%i --name={name}); {way}"));
    }
    // So that no new job takes the place of these.
    bench.sh("scontrol update PartitionName=batch State=DRAIN");
    wait_until_no_job_is_left(&bench);
    for name in names.lines() {
        let log = bench.read(&format!("{name}.log"));
        assert_eq!(log.matches("handing over").count(), 1, "{log}");
    }

    let _successor = bench.member("successor", &manager, UNCONFINED);
    bench.write("saved", manager.troc("results last").ok());
    assert_eq!(bench.sh("sort saved"), names);
    assert_eq!(bench.sh("sort runs"), names);
}

#[test]
#[ignore = "needs slurm-wlm, munge, iproute2 and namespaces"]
fn a_job_outwaits_the_join_timeout_in_the_queue_and_nothing_hides_it() {
    if !is_beside_slurm() {
        return;
    }
    let bench = Bench::new();
    let keys = "min = 2\nmax = 2\njoin_timeout = '2s'\n\
                sbatch = ['--hold', '--partition=hidden', '--job-name=other', '--mem=1G']";
    let variables = [
        ("SBATCH_ARRAY_INX", "1-3"),
        ("SBATCH_CLUSTERS", "other"),
        ("SBATCH_JOB_NAME", "other"),
        ("SBATCH_WAIT", "1"),
        ("SLURM_CLUSTERS", "test,other"),
        ("SQUEUE_NAMES", "other"),
        ("SQUEUE_PARTITION", "batch"),
        ("SCANCEL_PARTITION", "batch"),
        ("SCANCEL_STATE", "SUSPENDED"),
    ];
    let manager = manager(&bench, keys, &variables);
    let held = || rented(&manager).into_iter().filter(|node| node["queue_reason"] == "JobHeldUser");
    wait_until("both jobs are queued", || held().count() == 2);
    let names: Vec<Value> = held().map(|node| node["name"].clone()).collect();
    let queued_at = Instant::now();
    wait_until("the time to join has long passed", || {
        assert!(held().map(|node| node["name"].clone()).eq(names.clone()));
        queued_at.elapsed() > Duration::from_secs(4)
    });
    assert!(manager.troc("pool status").ok().contains("starting (queued: JobHeldUser)"));

    // The token dates from before this change, which leaves a slow machine time to start the node.
    manager.troc("config set pools.p.join_timeout 1h").ok();
    bench.sh(&format!("scontrol release $(squeue --all --noheader --format=%i --name={})", names[0]));
    wait_until("the node joins", || rented(&manager)[0]["state"] == "ready");
    let joined = &rented(&manager)[0];
    assert_eq!((&joined["name"], &joined["queue_reason"]), (&names[0], &Value::Null));
    let home = fs::read_dir(bench.path("homes")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(manager.json(&format!("--home {} config show", home.display()))["node"]["memory"], "768MiB");

    manager.troc("config set pools.p.min 0").ok();
    wait_until_no_job_is_left(&bench);
}

#[test]
fn options_of_sbatch_that_would_hide_a_job_are_refused_however_they_are_written() {
    let bench = Bench::new();
    let node = bench.node("a");
    let check = |word: &str| {
        bench.write("c.toml", format!("[pools.p]\nprovider = 'slurm'\nmax = 1\nsbatch = ['{word}']"));
        node.troc("config check c.toml")
    };
    for word in "--cluster=b --clusters=b --cluster -M -Mb -vMb --arr=1-2 -HW --uid=7 -- :".split(' ') {
        check(word).fails(2, &format!("leave out `{word}`"));
    }
    for word in "--wait-all-nodes=1 --account=a -AM -pMain -Jname --comment=-M -H".split(' ') {
        check(word).ok();
    }
}
