//! Links among inputs and outputs.

use crate::harness::{Bench, KIB};

#[test]
fn a_link_gets_a_warning_exactly_if_a_task_cannot_follow_it() {
    let bench = Bench::new();
    for name in ["data/real", "data/sub/deep", "other/file", "../disk/a.fq", "../disk/other/file"] {
        bench.write(name, name);
    }
    let (owner, _supplier) = bench.pair("", "");
    bench.sh("cd data; ln -s real alias; ln -s sub folder");
    let absolute = bench.path("data/real").display().to_string();
    let cases = [
        ("real", "", true),
        ("alias", "", true),
        ("folder/deep", "", true),
        ("../data/sub/../real", "", true),
        ("/dev/null", "", true),
        ("../other/file", "-i other", true),
        ("../other/file", "-i other/file", true),
        (&absolute, &format!("-i {absolute}"), true),
        ("../other/file", "", false),
        ("../other/../data/real", "", false),
        ("../../disk/a.fq", "", false),
        ("../../disk/a.fq", "-i data/link", false),
        (&absolute, "", false),
        ("missing", "", false),
        ("link", "", false),
    ];
    for (target, more_inputs, can_follow) in cases {
        // Only the full sandbox gives a task absolute paths, and keeps it from the files of this machine.
        let is_tried = !target.starts_with('/');
        bench.sh(&format!("ln -sfn {target} data/link"));
        let mode = if is_tried { "" } else { "--dry-run" };
        let ran = owner.troc(&format!("run {mode} -i data {more_inputs} -- cat data/link"));
        let warning = format!("warning: the link data/link leads to {target},");
        assert_eq!(ran.stderr.contains(&warning), !can_follow, "{target} {more_inputs}: {}", ran.stderr);
        assert_eq!(ran.code == Some(0), can_follow || !is_tried, "{target} {more_inputs}: {}", ran.stderr);
    }

    // Here the link leads to one file, and in the task to another.
    bench.sh("mkdir ../disk/data; ln -s ../other/file ../disk/data/link; ln -s ../disk/data moved");
    owner.troc("run --dry-run -i moved -i other -- true").fails(0, "the link moved/link");
    bench.sh("rm data/link; for n in 1 2 3 4 5; do ln -s ../other/file data/$n; done");
    owner.troc("run --dry-run -i data -- true").fails(0, "2 more links");
    owner.troc("run --dry-run -i data -i {} -- true ::: other/file data/real").fails(0, "--follow-links");
}

#[test]
fn follow_links_ships_the_targets_with_their_modes() {
    let bench = Bench::new();
    bench.random_file("../disk/large", 200 * KIB);
    bench.write("../disk/folder/tool", "#!/bin/sh");
    bench.sh("mkdir data; chmod 750 ../disk/folder/tool; ln -s large ../disk/alias");
    bench.sh("ln -s $PWD/../disk/alias data/a.fq; ln -s ../../disk/folder data; cp -aL data expected");
    bench.write("job.toml", "follow_links = true");
    let (owner, _supplier) = bench.pair("", "");
    for (option, output) in [("--follow-links", "one"), ("--file job.toml", "two")] {
        let ran = owner.troc(&format!("run {option} -i data -o {output} -- cp -a data {output}"));
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
        assert_eq!(bench.tree(output), bench.tree("expected"));
    }
    assert!(owner.troc("run --dry-run --follow-links -i data -- true").ok().contains("200"));

    for (target, cause) in [("missing", "does not exist"), ("bad", "loop"), (".", "holds the link")] {
        bench.sh(&format!("ln -sfn {target} data/bad"));
        owner.troc("run --follow-links -i data -- true").fails(2, cause);
    }
}

#[test]
fn an_input_that_is_itself_a_link_is_shipped_as_its_target() {
    let bench = Bench::new();
    bench.write("../disk/folder/file", "text");
    bench.sh("ln -s ../disk/folder folder; ln -s folder/file file; ln -s gone broken");
    let (owner, _supplier) = bench.pair("", "");
    let ran = owner.troc("run -i folder -i file -- cat folder/file file");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("texttext", ""));
    owner.troc("run -i broken -- true").fails(2, "broken, a link to gone");
}

#[test]
fn a_returned_link_gets_a_warning_unless_its_target_came_back_or_is_an_input() {
    let bench = Bench::new();
    bench.write("input", "input");
    bench.write("stale", "from an earlier run");
    let (owner, _supplier) = bench.pair("", "");
    let script =
        "mkdir -p out/empty; cd out; : > file; ln -s file a; ln -s a b; ln -s empty c; ln -s ../input d";
    let ran = owner.script("run -i input -o out", script);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));

    for target in ["scratch", "stale", "$PWD/scratch", "link"] {
        let script = format!("echo new | tee scratch > stale; ln -s {target} link");
        owner.script("run --overwrite -o link", &script).fails(0, "warning: the link link leads to");
    }
    owner.script("run --results all -i input -o link", "ln -s input link").fails(0, "the link all/1/link");
    owner.script("run -o copy", "ln -s /etc/passwd copy").ok();
    assert!(bench.path("copy").is_symlink());
}

#[test]
fn published_data_gets_the_same_warning_and_the_same_option() {
    let bench = Bench::new();
    bench.write("../disk/a.fq", "reads");
    bench.sh("mkdir data; ln -s ../../disk/a.fq data");
    let node = bench.founder("node", "");
    node.troc("data put data").fails(0, "the link data/a.fq leads to ../../disk/a.fq, which is not shipped");
    node.troc(&format!("data get {} -o copy", node.put("--follow-links data"))).ok();
    assert!(bench.read("copy/a.fq") == "reads" && !bench.path("copy/a.fq").is_symlink());
}
