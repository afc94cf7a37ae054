//! `--file`.

use crate::harness::Bench;

#[test]
fn a_file_means_what_the_same_options_do_however_it_is_saved() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("data/a b.txt", "x\n");
    bench.write("data/c.txt", "y\n");
    bench.write("data/.hidden.txt", "");
    let clean = "name = 'n'\ncommand = ['sh', '-c', 'echo $A $0 $1; cat \"$0\"']\nfiles = 'data/*.txt'\ninput = '{1}'\n\
                 keep_order = true\nretries = 2\nenv = { A = 1.10 }\n[[sweep]]\nvalues = [7, ':::']\npaired = true\n";
    let typed = clean
        .replace("input", "Inputs")
        .replace("keep_order = true", "Keep-Order = 'TRUE'")
        .replace("= 2", "= '2'");
    let typed = format!("\u{feff}# a note\r\n\r\n{}", typed.replace('\n', "\r\n"));
    let wide: Vec<u8> = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [clean.into(), typed.into_bytes(), wide] {
        bench.write("job.toml", bytes);
        assert_eq!(node.troc("run --file job.toml").ok(), "1.10 data/a b.txt 7\nx\n1.10 data/c.txt :::\ny\n");
        assert_eq!(node.get("/jobs/n/spec")["retries"], 2);
    }
    node.troc("submit --retries 5 --file job.toml --env A=typed ::: p q").ok();
    let spec = node.get("/jobs/last/spec");
    assert_eq!((spec["retries"].as_u64(), node.json("status last")["total"].as_u64()), (Some(5), Some(4)));
    assert!(node.troc("results last").ok().starts_with("typed data/"));
}

#[test]
fn unlike_tasks_run_on_other_nodes_with_their_own_files() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let (both, own) = (bench.random_file("both", 100_000), bench.random_file("own", 200_000));
    bench.write(
        "job.toml",
        r#"
        input = "both"
        env = ["WHO=job"]
        [[tasks]]
        command = "sha256sum * > sums.{#}"
        input = "own"
        output = "sums.{#}"
        [[tasks]]
        command = ["sh", "-c", "echo $WHO; ls"]
        env.WHO = "task"
        [[tasks]]
        command = ["sleep", "60"]
        time = "100ms"
        "#,
    );
    assert_eq!(owner.troc("run -k --file job.toml").fails(1, "task 3 failed"), "task\nboth\n");
    assert_eq!(bench.read("sums.1"), format!("{both}  both\n{own}  own\n"));
    owner.troc("run --file job.toml -- true").fails(2, "give no command");
    owner.troc("run --file job.toml --range 1-2").fails(2, "either a list of tasks");
}

#[test]
fn an_error_points_at_the_line_and_suggests_the_key() {
    let bench = Bench::new();
    let node = bench.node("a");
    for (rest, message) in [
        (&b"retrys = 1"[..], "line 2: unknown key `retrys`; did you mean `retries`?"),
        (b"max_runing = 1", "did you mean `max_running`?"),
        (b"memory = 'lots'", "line 2: bad value for `memory`: `lots` is not a size"),
        (b"\nmemory = 512", "line 3: --memory must be at least 1MiB"),
        (b"cpus = [1, 2]", "line 2: bad value for `cpus`: expected one value"),
        (b"network = 'maybe'", "line 2: bad value for `network`: expected true or false"),
        (b"input = 'a'\ninputs = 'b'", "line 3: `inputs` is given twice"),
        (b"files = '*.none'", "line 2: bad value for `files`: nothing in the current folder matches"),
        (b"lines = 'absent'", "line 2: bad value for `lines`: cannot read absent"),
        (b"[[tasks]]\ncommand = 'x'\ncpus = 2", "line 4: unknown key `cpus`; a task has"),
        (b"[[tasks]]\ninput = 'x'", "line 3: this task has no command"),
        (b"[[sweep]]\nvalues = 1\nlines = 'x'", "line 4: bad value for `lines`: a [[sweep]] has one of"),
        (b"name = plain", "line 2"),
        ("name = \u{201c}x\u{201d}".as_bytes(), "curly quotes"),
        (b"name = 'caf\xe9'", "line 2: it is not UTF-8"),
    ] {
        bench.write("job.toml", [b"command = 'true'\n", rest].concat());
        node.troc("run --file job.toml").fails(2, message);
    }
    node.troc("run --file absent.toml").fails(2, "no job file absent.toml");
    assert!(!node.home.exists());
}
