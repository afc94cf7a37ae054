//! Warnings of mistyped placeholders, and of characters that look like others.

use crate::harness::{Bench, Node};

const TABLE: &str = "--table s.csv";

fn node_with_table(bench: &Bench) -> Node {
    bench.write("s.csv", "sample,Read Length,text\ns1,100,a\n");
    bench.node("a")
}

/// What a dry run prints on stderr. It must succeed.
#[track_caller]
fn warnings(node: &Node, options: &str, command: &[&str]) -> String {
    let ran = node.troc_with(&format!("run --dry-run {options} --"), command);
    let stderr = ran.stderr.clone();
    ran.ok();
    stderr
}

#[test]
fn a_mistyped_placeholder_gets_its_likely_meaning() {
    let bench = Bench::new();
    let node = node_with_table(&bench);
    for (word, meaning) in [
        (
            "{smaple}",
            "`{smaple}` in the command is no placeholder, and stays as typed; did you mean `{sample}`?",
        ),
        ("out/{samples/.}.txt", "did you mean `{sample/.}`?"),
        ("{read_length}", "did you mean `{Read Length}`?"),
        ("{Read Lenght}", "did you mean `{Read Length}`?"),
        ("{wildcards.sample}", "did you mean `{sample}`?"),
        ("{{ sample }}", "did you mean `{sample}`?"),
        ("{{sample}}", "a second pair of braces"),
        ("${sample}", "leave out the `$`"),
        ("{patient}", "the columns are `{sample}`, `{Read Length}`, `{text}`"),
        ("{input}", "Snakemake"),
        ("{threads}", "did you mean `{cpus}`?"),
        ("{CPUS}", "did you mean `{cpus}`?"),
        ("{%}", "`{#}` is the task's number"),
        ("{-1}", "did you mean `{3}`?"),
        ("{-3/}", "did you mean `{1/}`?"),
        ("{0}", "counted from 1"),
        ("{4}", "a task has 3 values, so the last is `{3}`"),
        ("out{4.}.txt", "the last is `{3}`"),
        ("{..}", "`{.}` without the extension"),
        ("{1%.fq}", "`{1.}` without the extension"),
        ("{text:03d}", "the forms are `{text}`"),
        ("{= s/a/b/ =}", "no Perl"),
    ] {
        let script = format!("echo {word} | cat");
        for printed in [
            warnings(&node, TABLE, &["echo", word]),
            warnings(&node, &format!("{TABLE} --shell"), &[&script]),
            warnings(&node, TABLE, &["sh", "-ec", &script]),
        ] {
            assert!(printed.contains(meaning) && printed.lines().count() == 1, "{word}: {printed}");
        }
    }
    for command in [
        &["awk", "{print \"{smaple}\"}"][..],
        &["awk", "-v", "s={smaple}", "{print s}"],
        &["jq", ".", "{smaple}.json"],
        &["python3", "-c", "open('{smaple}')"],
        &["find", "{smaple}", "-exec", "wc", "{}", "+"],
    ] {
        assert!(warnings(&node, TABLE, command).contains("did you mean `{sample}`?"), "{command:?}");
    }
}

#[test]
fn placeholders_are_checked_wherever_they_are_typed() {
    let bench = Bench::new();
    let node = node_with_table(&bench);
    node.troc("run --dry-run --table s.csv -i {smaple}.fq -- true").fails(2, "`{smaple}` in an input");
    node.troc("run --dry-run --table s.csv -w {smaple}* -- true").fails(2, "`{smaple}` in an input");
    node.troc("run --dry-run --table s.csv --bash -- echo {smaple}").fails(0, "`{smaple}` in the command");
    node.troc("run --dry-run --table s.csv -o {smaple}.bam -- true").fails(0, "`{smaple}` in an output");
    node.troc("run --dry-run --table s.csv --env S={sample} -- true").fails(0, "`{sample}` in --env S");
    node.troc("run --dry-run -- echo {name} ::: a").fails(0, "only a --table gives names");
    assert_eq!(
        node.shell("seq 3 | troc run -- echo {}").fails(0, "`:::: -` to read them from stdin"),
        "{}\n"
    );
    bench
        .write("job.toml", "[[tasks]]\ncommand = 'true'\n[[tasks]]\ncommand = 'sort --parallel={threads}'\n");
    node.troc("submit --dry-run --file job.toml").fails(0, "did you mean `{cpus}`?");
}

#[test]
fn the_braces_of_other_programs_get_no_warning() {
    let bench = Bench::new();
    let node = node_with_table(&bench);
    for script in [
        "awk '{print $1}'",
        "awk -F '\t' 'NR == 1 {next} {print}'",
        "awk '{n++}END{print n}'",
        "echo ${HOME} ${1} ${x:-a}",
        "for sample in a b; do echo ${sample}; done",
        "find . -exec wc {} +",
        "ls | xargs -I {} sh -c 'cp {} {}.bak'",
        "parallel echo {%} {-1}",
        "jq '{name}'",
        "jq -r '.[] | {samples, id: .x} | {texts}'",
        "echo {a,b} {1..5} {a..z} x{,.bak}",
        "grep -E 'A{4}' | grep -E '[0-9]{5}' | sed -E 's/.{4}//'",
        "trim -a 'A{100}'",
        "curl -w '%{http_code}'",
        "git show HEAD@{9}",
        "python3 -c 'samples = {}; print(f\"{samples} {x}\", \"{0}\".format(1))'",
        "echo '{\"a\": 1}'",
        "docker ps --format '{{.Names}}'",
        "f() { true; }; { f; }",
        "echo {#} {cpus}",
    ] {
        for options in ["--shell", "--shell --range 1-2", "--shell --table s.csv"] {
            assert_eq!(warnings(&node, options, &[script]), "", "{options}: {script}");
        }
    }
    assert_eq!(
        warnings(&node, TABLE, &["awk", "{print $1}", "{SAMPLE}", "{read length/.}", "{3//}", "{}"]),
        ""
    );
    assert_eq!(warnings(&node, "", &["find", ".", "-exec", "wc", "{}", "+"]), "");
    assert_eq!(warnings(&node, "--no-placeholders --table s.csv", &["echo", "{smaple}"]), "");
}

#[test]
fn a_word_processors_characters_in_a_command_are_named() {
    let bench = Bench::new();
    let node = bench.node("a");
    for (script, name) in [
        ("sort \u{2013}n", "`\u{2013}n` in the command has a typographic dash (U+2013)"),
        ("grep \u{201c}a b\u{201d}", "curly quotes"),
        ("sort\u{a0}-n", "a no-break space"),
        ("sort\u{200b} -n", "an invisible zero-width space"),
    ] {
        assert!(warnings(&node, "--shell", &[script]).contains(name), "{script}");
    }
    assert_eq!(warnings(&node, "--shell", &["echo Ann\u{2019}s runs \u{2013} 1\u{2013}5"]), "");
}

#[test]
fn a_value_in_a_range_of_bash_gets_a_warning() {
    let bench = Bench::new();
    let node = bench.node("a");
    for (range, is_warned) in
        [("{1..{}}", true), ("{{1}..9}", true), ("{1..{cpus}}", false), ("{1..3} ../{}", false)]
    {
        let printed =
            warnings(&node, "--bash --range 2-3", &[&format!("for i in {range}; do echo $i {{}}; done")]);
        assert_eq!(printed.contains("$(seq 1 {})"), is_warned, "{range}: {printed}");
    }
}
