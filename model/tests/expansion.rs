//! Sweeps and placeholders, from a description to the arguments that a process gets.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::{Group, JobSpec, Output, Plan, RangeSet, Table, Text, Tree, codec};

fn texts(words: &[&str]) -> Vec<Text> {
    words.iter().map(|&word| word.into()).collect()
}

fn values(words: &[&str]) -> Group {
    Group::Values(texts(words))
}

fn range(text: &str) -> Group {
    Group::Range(text.parse().unwrap())
}

fn spec(command: &[&str], sweep: Vec<Group>) -> JobSpec {
    JobSpec { command: texts(command), sweep, ..JobSpec::default() }
}

/// Each task's arguments, joined by `|`.
#[track_caller]
fn check(spec: JobSpec, expected: &[&str]) {
    let plan = Plan::new(spec).unwrap();
    let line = |task| plan.argv(task).iter().map(Text::to_string).collect::<Vec<_>>().join("|");
    assert_eq!((1..=plan.tasks()).map(line).collect::<Vec<_>>(), expected);
}

#[test]
fn groups_cross_with_the_last_varying_fastest() {
    check(spec(&["e"], vec![values(&["a", "b"]), range("1-2")]), &["e|a|1", "e|a|2", "e|b|1", "e|b|2"]);
    check(spec(&["e", "{}"], vec![]), &["e|{}"]);
}

#[test]
fn paired_groups_move_together() {
    let sweep = vec![values(&["a", "b"]), Group::Paired(texts(&["x", "y"])), values(&["1", "2"])];
    check(spec(&["{1}{2}{3}"], sweep), &["ax1", "ax2", "by1", "by2"]);
}

#[test]
fn ranges_step_pad_and_go_below_zero() {
    check(spec(&["{}"], vec![range("1-10:4")]), &["1", "5", "9"]);
    check(spec(&["{}"], vec![range("08-10")]), &["08", "09", "10"]);
    check(spec(&["{}"], vec![range("-2--1")]), &["-2", "-1"]);
    for bad in ["5-1", "1-5:0", "1..5", "a-b", "7", ""] {
        assert!(bad.parse::<troc_model::Range>().is_err(), "{bad}");
    }
}

#[test]
fn placeholders_cut_paths() {
    let all = ["{}", "{.}", "{/}", "{//}", "{/.}", "{1/.}", "{#}"];
    let sweep = vec![values(&["d.x/a.tar.gz", "plain", "/top", "d.x/sub/"])];
    let expected = [
        "d.x/a.tar.gz|d.x/a.tar|a.tar.gz|d.x|a.tar|a.tar|1",
        "plain|plain|plain|.|plain|plain|2",
        "/top|/top|top|/|top|top|3",
        "d.x/sub/|d.x/sub/||d.x|||4",
    ];
    check(spec(&all, sweep), &expected);
}

#[test]
fn other_braces_stay_as_typed() {
    let command = ["{print $1}", "${1}", "{2}", "{0}", "{{}}", "{"];
    check(spec(&command, vec![values(&["v"])]), &["{print $1}|${1}|{2}|{0}|{v}|{"]);
    check(JobSpec { no_placeholders: true, ..spec(&["e", "{}"], vec![values(&["v"])]) }, &["e|{}|v"]);
    check(spec(&["e", "{}", "{2}"], vec![values(&["{2}"]), values(&["{1}"])]), &["e|{2}|{1}|{1}"]);
}

#[test]
fn a_table_gives_its_columns_by_name_and_position() {
    let table = Table { columns: texts(&["File", "n"]), rows: vec![texts(&["d/a.txt", "7"])] };
    let sweep = vec![Group::Table(table), values(&["z"])];
    check(spec(&["{file/.}", "{n}", "{2}", "{3}", "{other}"], sweep), &["a|7|7|z|{other}"]);
}

#[test]
fn a_wrong_description_is_refused_with_the_cause() {
    let huge = || range("1-1000000");
    for (spec, cause) in [
        (spec(&["e"], vec![values(&["a"]), Group::Paired(texts(&["x", "y"]))]), "equally many"),
        (spec(&["e"], vec![Group::Paired(texts(&["x"]))]), "a group before it"),
        (spec(&["e"], vec![values(&[])]), "no values"),
        (spec(&["e"], vec![huge(), huge(), huge(), huge()]), "limit for one job"),
        (spec(&["e"], vec![values(&["a\0b"])]), "NUL"),
        (spec(&[], vec![]), "no command"),
        (JobSpec { outputs: texts(&["a[.txt"]), ..spec(&["e"], vec![]) }, "not a glob"),
    ] {
        let error = Plan::new(spec).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_billion_tasks_are_never_listed() {
    let sweep = vec![range("1-500000000"), values(&["a", "b"])];
    let plan = Plan::new(JobSpec { inputs: texts(&["db", "{2}"]), ..spec(&["e"], sweep) }).unwrap();
    assert_eq!(plan.argv(1_000_000_000), texts(&["e", "500000000", "b"]));
    let uses = [("a".into(), 500_000_000), ("b".into(), 500_000_000), ("db".into(), 1_000_000_000)];
    assert_eq!(plan.sharing().unwrap(), BTreeMap::from(uses));
}

#[test]
fn wildcards_in_values_are_not_globs() {
    let outputs = texts(&["{}.gz", "{}/part-*"]);
    let plan = Plan::new(JobSpec { outputs, ..spec(&["e"], vec![values(&["a[1]*"])]) }).unwrap();
    let glob = Output::Glob { base: "a[1]*/".into(), pattern: "part-*".into() };
    assert_eq!(plan.outputs(1), [Output::Path("a[1]*.gz".into()), glob.clone()]);
    let matcher = glob.matcher().unwrap().unwrap();
    assert!(matcher.matches("part-1".as_ref()) && !matcher.matches("part-1/x".as_ref()));
}

#[test]
fn an_address_becomes_a_file_name_and_loses_its_password() {
    let address = "ftp://me:s3cret@host/pub/a%20b.txt";
    let mut spec = JobSpec { inputs: texts(&["{}"]), ..spec(&["wc", "--in={}"], vec![values(&[address])]) };
    spec.strip_logins(&texts(&[address]));
    assert!(!format!("{spec:?}").contains("s3cret"));
    check(spec, &["wc|--in=a b.txt"]);
}

fn shell(script: &str, value: &[u8]) -> Vec<u8> {
    let sweep = vec![Group::Values(vec![value.into()])];
    let argv = Plan::new(JobSpec { shell: true, ..spec(&[script], sweep) }).unwrap().argv(1);
    let output =
        Command::new(argv[0].as_os_str()).args(argv[1..].iter().map(Text::as_os_str)).output().unwrap();
    assert!(output.status.success(), "{argv:?}: {output:?}");
    output.stdout
}

#[test]
fn a_value_works_in_arithmetic_and_here_documents() {
    assert_eq!(shell("echo $(( ({} + 1) * 2 ))", b"20"), b"42\n");
    assert_eq!(shell("cat <<END\nit's {}\nEND\nprintf %s {}", b"a  b"), b"it's a  b\na  b");
    for word in ["'END'", " \"END\"", "\\END", "- 'END'"] {
        let script = format!("cat <<{word} | cat\n$HOME `x` $(y \\n \\{{}} ' \\\nEND\nprintf %s {{}}");
        assert_eq!(shell(&script, b"$a `b"), b"$HOME `x` $(y \\n \\$a `b ' \\\n$a `b", "{word}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_value_stays_text_in_a_script(value in r#"([ a'"$`\\;*(){}#\n]|\$HOME|\{\}|é){0,8}x"#) {
        for script in [
            "printf %s {}",
            "printf %s '{}'",
            r#"printf %s "{}""#,
            r#"printf %s "$(printf %s {})""#,
            "# don't\nf() { printf %s {}; }; f other",
            "printf %s\n",
        ] {
            prop_assert_eq!(shell(script, value.as_bytes()), value.as_bytes(), "{}", script);
        }
    }

    #[test]
    fn sharing_agrees_with_counting_every_task(lengths in [1..4u8, 1..4u8, 1..4u8], used in "(\\{[1-4#]\\}){0,3}x") {
        let group = |index: usize| (0..lengths[index]).map(|value| Text::from(value.to_string())).collect();
        let sweep = vec![Group::Values(group(0)), Group::Paired(group(0)), Group::Values(group(1)), Group::Values(group(2))];
        let plan = Plan::new(JobSpec { inputs: texts(&[&used, "{3}x"]), ..spec(&["e"], sweep) }).unwrap();
        let mut counted = BTreeMap::new();
        for path in (1..=plan.tasks()).flat_map(|task| plan.input_paths(task)) {
            *counted.entry(path).or_default() += 1;
        }
        prop_assert_eq!(plan.sharing().unwrap(), counted);
    }

    #[test]
    fn a_range_set_is_a_set(steps in prop::collection::vec((any::<bool>(), 0..40u64, 0..6u64), 0..60)) {
        let (mut set, mut plain) = (RangeSet::default(), BTreeSet::new());
        for (add, start, len) in steps {
            if add {
                set.insert_range(start..start + len);
                plain.extend(start..start + len);
            } else {
                prop_assert_eq!(set.remove(start), plain.remove(&start));
            }
            prop_assert_eq!(set.len(), plain.len() as u64);
            prop_assert!(set.ranges().flatten().eq(plain.iter().copied()));
        }
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_round_trip(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        if let Ok(tree) = Tree::decode(&[Tree::MAGIC, &bytes].concat()) {
            prop_assert_eq!(Tree::decode(&tree.encode()).unwrap(), tree);
        }
        if let Ok(task) = codec::decode::<troc_model::Task>(&bytes) {
            prop_assert_eq!(codec::decode::<troc_model::Task>(&codec::encode(&task)).unwrap(), task);
        }
    }
}
