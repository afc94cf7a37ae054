//! Jobs of several steps, whose temporaries stay on the workers.

use crate::harness::{Bench, MIB, wait_until};

#[test]
fn temporaries_stay_on_the_workers_and_a_steps_output_wins_over_a_local_file() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 1");
    let _other = bench.member("other", &owner, "--slots 1");
    bench.write("1.part", "stale");
    bench.write("extra.part", "four");
    bench.write(
        "job.toml",
        "[[steps]]\nname = 'make'\nrange = '1-4'\ncommand = 'head -c 1M /dev/urandom > {}.part; mkdir d{}; echo {} > d{}/n'\n\
         temporary = '{}.part'\noutput = 'd{}'\n\
         [[steps]]\nname = 'sum'\ncommand = 'cat *.part | wc -c > total; cat d*/n >> total'\ninput = ['*.part', 'd?']\noutput = 'total'",
    );
    assert!(owner.troc("run --file job.toml --dry-run").ok().contains("# step sum: 1 task, waits for make"));
    owner.troc("run --file job.toml").ok();
    assert_eq!(bench.read("total"), format!("{}\n1\n2\n3\n4\n", 4 * MIB + 4));
    assert!(owner.received() < MIB && !bench.path("2.part").exists());
    assert_eq!(owner.get("/jobs/last/steps")[1]["waits_for"][0], "make");
}

#[test]
fn a_failure_skips_only_what_depends_on_it_and_a_retry_goes_on_from_there() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 2");
    bench.write(
        "job.toml",
        "[[steps]]\nname = 'a'\nvalues = ['x', 'y']\ncommand = 'echo {} > {}.a'\ntemporary = '{}.a'\n\
         [[steps]]\nname = 'b'\nvalues = ['x', 'y']\ncommand = '[[ {} = x || $TROC_CPUS = 2 ]]; cp {}.a {}.b'\ninput = '{}.a'\noutput = '{}.b'\n\
         [[steps]]\nname = 'c'\nvalues = ['x', 'y']\ncommand = 'cat {}.b'\ninput = '{}.b'\n\
         [[steps]]\nname = 'd'\ncommand = ['echo', 'end']\nafter = ['c']",
    );
    let ran = owner.troc("run --file job.toml");
    assert_eq!(ran.stdout, "x\n");
    ran.fails(1, "4 succeeded, 1 failed, 2 skipped");
    assert!(owner.troc("explain last 6").ok().contains("has failed or was canceled"));
    assert_eq!(owner.troc("debug last 4 cat y.a").ok(), "y\n");
    owner.troc("retry last --cpus 2").ok();
    owner.troc("results last --skip-existing").fails(2, "out of date");
    assert_eq!(owner.troc("results last -k --overwrite").ok(), "x\ny\nend\n");
}

#[test]
fn a_temporary_that_is_made_again_with_other_bytes_has_its_earlier_readers_run_again() {
    let bench = Bench::new();
    let (mut owner, mut doomed) = bench.pair("", "--slots 1");
    bench.write(
        "job.toml",
        "[[steps]]\nname = 'draw'\ncommand = 'od -N8 /dev/urandom > lot'\ntemporary = 'lot'\n\
         [[steps]]\nname = 'early'\ncommand = 'cp lot early'\ninput = 'lot'\noutput = 'early'\n\
         [[steps]]\nname = 'late'\ncommand = 'cp lot late'\ninput = 'lot'\noutput = 'late'\ncpus = 2",
    );
    owner.troc("submit --file job.toml").ok();
    wait_until("the first reader has ended", || owner.count("succeeded") == 2);
    doomed.kill();
    owner.kill();
    owner.start("--slots 0");
    let _heir = bench.member("heir", &owner, "--slots 2");
    owner.troc("results last").ok();
    assert_eq!(bench.read("early"), bench.read("late"));
    assert!(owner.results().iter().all(|task| task["node"] == "heir"));
}

#[test]
fn a_pipeline_that_cannot_run_is_refused_before_anything_does() {
    let bench = Bench::new();
    let node = bench.node("node");
    let step = |name: &str, keys: &str| format!("[[steps]]\nname = '{name}'\ncommand = 'true'\n{keys}\n");
    for (first, second, message) in [
        ("input = 'y'\noutput = 'x'", "input = 'x'\noutput = 'y'", "cycle"),
        ("after = 'b'", "after = 'a'", "a → b → a"),
        ("output = 'x'", "input = 'z'", "z, which neither exists nor is made by a step"),
        ("output = 'x'", "temporary = './x'", "both make x"),
        ("output = 'x'\nrange = '1-2'", "", "both make x"),
        ("", "after = 'c'", "no step has that name"),
        ("", "priority = 1", "holds for the whole job"),
    ] {
        bench.write("job.toml", step("a", first) + &step("b", second));
        node.troc("run --file job.toml").fails(2, message);
    }
    assert!(!node.home.exists());
}

#[test]
fn a_file_that_an_earlier_run_has_left_is_never_read_in_silence() {
    let bench = Bench::new();
    let node = bench.node("node");
    bench.sh("mkdir sub; echo old > x.txt; echo old > left.txt; ln -s x.txt link");
    let absolute = format!("input = '{}'", bench.path("x.txt").display());
    let dry_run = |first: &str, second: &str| {
        let step = |name: &str, keys: &str| format!("[[steps]]\nname = '{name}'\ncommand = 'true'\n{keys}\n");
        bench.write("job.toml", step("a", first) + &step("b", second));
        node.troc("run --file job.toml --dry-run")
    };
    for reader in [&*absolute, "input = 'sub/../x.txt'", "input = 'link'"] {
        dry_run("output = 'x.txt'", reader).fails(2, "spell the input as that step spells its output");
    }
    for reader in ["lines = 'x.txt'", "files = '*.txt'", "software = 'sub'"] {
        dry_run("output = ['x.txt', 'sub/bin/tool']", reader).fails(2, "those are read at submission");
    }
    for (first, second, warning) in [
        ("output = 'x.txt'", "input = '*.txt'", "also left.txt from this machine"),
        ("input = 'x.txt'", "output = 'x.*'", "put b above a"),
        ("temporary = 'x.txt'", "", "thrown away"),
    ] {
        dry_run(first, second).fails(0, warning);
    }
    assert_eq!(dry_run("output = 'x.txt'", "input = ['./x.txt', 'left.txt']").stderr, "");
}
