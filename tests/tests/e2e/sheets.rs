//! Tables and lists on the command line and in job files. The model's tests have the many ways to save one.

use std::fs::File;

use crate::harness::{Bench, Ran};

#[track_caller]
fn without_warning(ran: Ran) -> String {
    assert_eq!(ran.stderr, "");
    ran.ok()
}

#[test]
fn stray_quotes_stop_the_job_until_the_user_says_what_they_mean() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("s.tsv", "id\tnote\ns1\t\"fresh\ns2\tok\ns3\tdisc of 4\"\ns4\told\n");
    let ran = node.troc("run --table s.tsv -- echo {id} {note}");
    assert_eq!(ran.fails(2, "s.tsv: a quote on line 2 is closed only on line 4"), "");
    let ran = node.troc("run -k --quotes line --table s.tsv -- echo {id} {note}");
    assert_eq!(ran.ok(), "s1 \"fresh\ns2 ok\ns3 disc of 4\"\ns4 old\n");
    let ran = node.troc("run --dry-run --quotes csv --table s.tsv -- echo {id}");
    assert_eq!(without_warning(ran), "echo s1\necho s4\n");
}

#[test]
fn commented_rows_run_with_a_warning_and_are_skipped_on_request() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("s.csv", "#SampleID,colour\ns1,#ff0000\n#s2,b\ns3,c\n");
    bench.write("list", "a\n#b\nc\n");
    let warning = "s.csv: line 3, `#s2,b`, looks like a comment, but is run; `--comment '#'` skips such rows";
    let all = node.troc("run --dry-run --table s.csv -- echo {#SampleID}").fails(0, warning);
    assert_eq!(all, "echo s1\necho '#s2'\necho s3\n");
    for command in ["{#SampleID} {colour}", "{SampleID} {2}", "{1} {2}", ""] {
        let ran = node.troc(&format!("run --dry-run --comment # --table s.csv -- echo {command}"));
        assert_eq!(without_warning(ran), "echo s1 '#ff0000'\necho s3 c\n", "{command}");
    }

    let list = File::open(bench.path("list")).unwrap();
    Ran::of(node.command("run --dry-run -- echo :::: -").stdin(list)).fails(0, "stdin: line 2, `#b`");
    bench.write("plain.toml", "command = ['echo']\nlines = 'list'\n");
    bench.write("job.toml", "command = ['echo']\nlines = 'list'\ncomment = '#'\n");
    for words in ["--comment # -- echo :::: list", "--file job.toml", "--file plain.toml --comment #"] {
        assert_eq!(
            without_warning(node.troc(&format!("run --dry-run {words}"))),
            "echo a\necho c\n",
            "{words}"
        );
    }
    let ran = node.troc("run --dry-run --file job.toml --comment=");
    assert_eq!(without_warning(ran), "echo a\necho '#b'\necho c\n");
}

#[test]
fn only_a_name_in_a_placeholder_picks_the_header() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("t.csv", "a,b\n1,HOME\n2,x\n");
    let ran = node.troc("run --dry-run --table t.csv -- echo {1} ${HOME}");
    assert_eq!(without_warning(ran), "echo 1 '${HOME}'\necho 2 '${HOME}'\n");
    node.troc("run --dry-run --table t.csv --table t.csv -- echo {b}")
        .fails(0, "several tables have a column `b`");
}

#[test]
fn a_list_that_gives_no_values_is_refused_by_its_name() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("list", "# none yet\n");
    node.troc("run --comment # -- echo :::: list").fails(2, "list has no values");
    bench.sh("find . -print0 > ../found; gzip -k list");
    node.troc("run -- echo :::: ../found").fails(2, "give `find` -print, not -print0");
    node.troc("run -- echo :::: list.gz").fails(2, "list.gz: it is not text, but compressed");
}

#[test]
fn paired_lists_that_skip_different_lines_get_a_warning() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("names", "a\n\nc\nd\n");
    for (numbers, is_warned) in [("1\n2\n\n4\n", true), ("1\n#2\n\n3\n4\n", false), ("1\n3\n4\n\n", false)] {
        bench.write("numbers", numbers);
        let ran = node.troc("run --dry-run --comment # -- echo :::: names ::::+ numbers");
        assert_eq!(ran.stderr.contains("out of step"), is_warned, "{numbers:?}: {}", ran.stderr);
        ran.ok();
    }
}
