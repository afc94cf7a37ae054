//! Inputs and outputs.

use std::fs;

use crate::harness::{Bench, KIB, MIB, Ran};

#[test]
fn with_no_set_up_gzip_leaves_the_same_files_as_a_local_loop() {
    let bench = Bench::new();
    bench.write("grid/a b.log", "some text\n".repeat(5000));
    bench.write("grid/deep/empty.log", "");
    bench.random_file("grid/c.log", 300 * KIB);
    bench.sh("cp -a grid loop; cd loop; for f in 'a b.log' deep/empty.log c.log; do gzip -k \"$f\"; done");
    let node = bench.node("fresh");
    let mut run = node.command("run -i {} -o {}.gz -- gzip -k {} ::: deep/empty.log c.log");
    assert_eq!(Ran::of(run.arg("a b.log").current_dir(bench.path("grid"))).ok(), "");
    assert_eq!(bench.tree("grid"), bench.tree("loop"));
    let modified = |name| bench.path(name).metadata().unwrap().modified().unwrap();
    assert_eq!(modified("grid/c.log.gz"), modified("loop/c.log.gz"));
}

#[test]
fn a_folder_with_odd_names_empty_things_and_links_is_the_same_both_ways() {
    let bench = Bench::new();
    for name in ["a b.txt", "50%.dat", "-x", "é", "new\nline", "deep/er/file"] {
        bench.write(&format!("in/{name}"), name.repeat(700));
    }
    bench.random_file("in/large", 200 * KIB);
    bench.sh("cd in; : > empty; mkdir hollow; ln -s /nowhere link; chmod 751 ./-x; chmod 700 deep");
    let (owner, _supplier) = bench.pair("", "");
    owner.troc("run -i in -o out -- cp -a in out").ok();
    assert_eq!(bench.tree("out"), bench.tree("in"));

    owner
        .script("run -i in/empty -i in/hollow -o none -o void", "cp in/empty none; cp -r in/hollow void")
        .ok();
    assert_eq!((bench.read("none"), bench.tree("void").len()), (String::new(), 1));
}

#[test]
fn a_script_keeps_its_mode_alone_and_in_a_folder() {
    let bench = Bench::new();
    let script = format!("#!/bin/sh\necho ran\n#{}\n", "x".repeat(5000));
    ["run.sh", "plain.sh", "tools/run.sh"].iter().for_each(|name| bench.write(name, &script));
    bench.sh("chmod 755 run.sh tools/run.sh; chmod 644 plain.sh");
    let (owner, _supplier) = bench.pair("", "");
    assert_eq!(owner.troc("run -i run.sh -- ./run.sh").ok(), "ran\n");
    assert_eq!(owner.troc("run -i tools -- tools/run.sh").ok(), "ran\n");
    assert_eq!(owner.troc("run -i run.sh -i plain.sh -- stat -c %a run.sh plain.sh").ok(), "755\n644\n");
}

#[test]
fn fifty_tasks_that_write_one_path_give_fifty_results() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    node.script("run -o out.txt --range 1-50", "echo $1 > out.txt")
        .fails(0, "several tasks returned out.txt");
    (1..=50).for_each(|task| assert_eq!(bench.read(&format!("out.txt.{task}")), format!("{task}\n")));
    assert_eq!(bench.tree("").len(), 51);
    node.script("run -o out.txt --range 1-50", "true").fails(2, "out.txt.1 exists already");
}

#[test]
fn a_task_that_changes_its_input_harms_neither_other_tasks_nor_the_cache() {
    let bench = Bench::new();
    let digest = bench.random_file("data", 100 * KIB);
    let (owner, supplier) = bench.pair("", "--slots 2");
    let sums =
        owner.script("run -i data --range 1-6", "sha256sum data; chmod 777 data; echo x >> data; true").ok();
    assert_eq!(sums, format!("{digest}  data\n").repeat(6));
    assert_eq!(supplier.json("cache verify"), serde_json::json!({ "checked": 1, "damaged": [] }));
}

#[test]
fn inputs_are_snapshots_taken_at_submission() {
    let bench = Bench::new();
    bench.write("data", "before");
    let owner = bench.founder("owner", "--slots 0");
    owner.troc("submit -i data -- cat data").ok();
    bench.write("data", "after");
    let _supplier = bench.member("supplier", &owner, "");
    assert_eq!(owner.troc("results last").ok(), "before");
}

#[test]
fn globs_and_folders_of_several_tasks_merge() {
    let bench = Bench::new();
    bench.write("seed.txt", "seed");
    let (owner, _supplier) = bench.pair("", "");
    let script = "mkdir -p out; echo $1 > out/$1; echo > $1.txt; echo > plots/$1.svg; echo > plots/$1.tmp";
    owner.script("run -i seed.txt -o out -o *.txt -o plots/*.svg --range 1-2", script).ok();
    let files: Vec<_> = bench.tree("").into_keys().map(|path| path.display().to_string()).collect();
    let expected =
        ["", "1.txt", "2.txt", "out", "out/1", "out/2", "plots", "plots/1.svg", "plots/2.svg", "seed.txt"];
    assert_eq!(files, expected);
    owner.script("run -o plots/*.svg", "true").fails(2, "plots/1.svg exists already");
}

#[test]
fn an_output_that_exists_is_replaced_only_on_request() {
    let bench = Bench::new();
    bench.write("out", "mine");
    let node = bench.node("fresh");
    node.script("run -o out", "echo new > out").fails(2, "out exists already; --overwrite");
    assert!(bench.read("out") == "mine" && !node.home.exists());
    node.script("run -o out --overwrite", "echo new > out").ok();
    assert_eq!(bench.read("out"), "new\n");
}

#[test]
fn a_missing_output_fails_the_task() {
    let bench = Bench::new();
    bench.node("fresh").troc("run -o result.csv -- true").fails(1, "result.csv");
}

#[test]
fn an_input_above_the_current_folder_appears_as_typed() {
    let bench = Bench::new();
    bench.write("../above", "from above");
    let (owner, _supplier) = bench.pair("", "");
    owner.troc("run -i ../above -o ../made/copy -- cp ../above ../made/copy").ok();
    assert_eq!(bench.read("../made/copy"), "from above");
}

#[test]
#[ignore = "needs user namespaces"]
fn absolute_paths_appear_as_typed_and_hold_the_snapshot() {
    let bench = Bench::new();
    bench.write("in", "absolute");
    let owner = bench.founder("owner", "--slots 0");
    let (input, output) = (bench.path("in").display().to_string(), bench.path("out").display().to_string());
    owner.troc(&format!("submit -i {input} -o {output} -- cp {input} {output}")).ok();
    fs::remove_file(&input).unwrap();
    let _supplier = bench.member("supplier", &owner, "");
    owner.troc("wait last").ok();
    assert!(!bench.path("out").exists());
    owner.troc("results last").ok();
    assert_eq!(bench.read("out"), "absolute");
}

#[test]
fn a_local_file_that_is_no_input_gets_a_warning() {
    let bench = Bench::new();
    bench.write("data.csv", "");
    let node = bench.node("fresh");
    node.troc("run -- cat data.csv")
        .fails(1, "data.csv is a local file that is no input; to ship it, add -i data.csv");
    assert_eq!(node.troc("run -i data.csv -- cat data.csv").stderr, "");
}

#[test]
fn a_large_binary_stdout_arrives_exactly() {
    let bench = Bench::new();
    let digest = bench.random_file("data", 24 * MIB);
    let (owner, _supplier) = bench.pair("", "");
    Ran::of(owner.command("run -i data -- cat data").stdout(fs::File::create(bench.path("out")).unwrap()))
        .ok();
    assert_eq!(bench.digest("out"), digest);
}
