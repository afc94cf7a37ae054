//! Sweeps, placeholders and the task's environment.

use std::fs::File;

use crate::harness::{Bench, Ran, UNCONFINED};

#[test]
fn each_sweep_form_gives_its_tasks_in_order() {
    let bench = Bench::new();
    bench.write("list", "\u{feff}a\r\nb\r\n\r\nc");
    bench.write("clean.csv", "rate,label\n1,x y\n2,z\n");
    bench.write("saved.csv", "\u{feff}My sweep;\r\n;\r\nRate;Label\r\n1;\"x y\"\r\n;\r\n2;z\r\n");
    let node = bench.node("fresh");
    for (words, expected) in [
        ("-- echo alone", "alone\n"),
        ("-- echo ::: a b ::: 1 2", "a 1\na 2\nb 1\nb 2\n"),
        ("-- echo {2}{1} ::: a b :::+ 1 2", "1a\n2b\n"),
        ("-- echo {#}{} :::: list", "1a\n2b\n3c\n"),
        ("--range 1-5:2 -- echo {1}{2} ::: x", "1x\n3x\n5x\n"),
        ("--table clean.csv -- echo {label}={rate}", "x y=1\nz=2\n"),
        ("--table saved.csv -- echo {label}={rate}", "x y=1\nz=2\n"),
        ("--table clean.csv --range 7-8 -- echo {rate}{3}", "17\n18\n27\n28\n"),
        ("-- echo {.} {/} {//} {/.} {7} ${1} ::: d/f.txt", "d/f f.txt d f {7} ${1}\n"),
        ("--no-placeholders -- echo {} ::: a", "{} a\n"),
    ] {
        assert_eq!(node.troc(&format!("run -k {words}")).ok(), expected, "{words}");
    }
    let list = File::open(bench.path("list")).unwrap();
    assert_eq!(Ran::of(node.command("run -k -- echo :::: -").stdin(list)).ok(), "a\nb\nc\n");
}

#[test]
fn a_padded_line_and_a_row_of_totals_get_a_warning() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    bench.write("list", "a\nb \n");
    bench.write("table", "name,mesh,steps\nfine,a.msh,100\nTotal,,100\n");
    let listed =
        node.troc("run --dry-run -- echo :::: list").fails(0, "list: the spaces around 'b ' are kept");
    assert_eq!(listed, "echo a\necho 'b '\n");
    node.troc("run --dry-run --table table -- echo {mesh}").fails(0, "table: row 2 has no mesh");
}

#[test]
fn values_arrive_as_text_with_and_without_a_shell() {
    let bench = Bench::new();
    let (node, values) = (bench.node("fresh"), ["a b", "it's", "$HOME", "; rm x", "{}", "\"`id`\\", "-n"]);
    let expected: String = values.iter().map(|value| format!("[{value}]")).collect();
    let commands: [&[&str]; 4] = [
        &["--", "printf", "[%s]", "{}"],
        &["--shell", "--", "printf '[%s]' {}"],
        &["--shell", "--", "printf '[%s]' '{}'"],
        &["--shell", "--", "printf '[%s]' \"{}\""],
    ];
    for command in commands {
        assert_eq!(
            node.troc_with("run -k", &[command, &[":::"], &values].concat()).ok(),
            expected,
            "{command:?}"
        );
    }
}

#[test]
fn keep_order_prints_by_task_and_not_by_ending() {
    let bench = Bench::new();
    let mut node = bench.node("alone");
    node.start(&format!("--slots 2 {UNCONFINED}"));
    let gate = bench.path("gate").display().to_string();
    // The second slot reaches task 3 only after task 2 has been reported.
    let script =
        format!("case $1 in 1) until [ -e {gate} ]; do sleep 0.05; done;; 3) touch {gate};; esac; echo $1");
    assert_eq!(node.script("run -k --range 1-3", &script).ok(), "1\n2\n3\n");
    assert!(node.troc("results last").ok().starts_with("2\n"));
    assert_eq!(node.troc("results -k last").ok(), "1\n2\n3\n");
}

#[test]
fn a_task_gets_a_clean_environment() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    let mut run = node.command("run --env GIVEN=a=b --env PASSED -- env");
    for name in troc_model::internal::Inherited::variable_names() {
        run.env_remove(name);
    }
    let env = Ran::of(run.env("PASSED", "on").env("SECRET", "x")).ok();
    let mut names: Vec<_> = env.lines().map(|line| line.split_once('=').unwrap().0).collect();
    names.sort_unstable();
    let expected =
        "GIVEN HOME LOGNAME PASSED PATH TMPDIR TROC_ATTEMPT TROC_CPUS TROC_JOB TROC_NODE TROC_TASK USER";
    assert_eq!(names.join(" "), expected);
    let job = node.json("status last")["id"].as_str().unwrap().to_string();
    for line in ["GIVEN=a=b", "PASSED=on", "TROC_TASK=1", "TROC_ATTEMPT=1", &format!("TROC_JOB={job}")] {
        assert!(env.lines().any(|other| other == line), "{line} is not in {env}");
    }
}
