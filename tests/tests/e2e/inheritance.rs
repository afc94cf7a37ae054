//! What a task inherits from the shell of its submitter, and the shell that runs its script.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use troc_model::internal::Inherited;

use crate::harness::{Bench, Node, Ran};

/// Runs a command from a shell whose only settings of locale and time zone are among `variables`.
fn troc_from(variables: &[(&str, &str)], node: &Node, words: &str, more: &[&str]) -> Ran {
    let mut command = node.command(words);
    for name in Inherited::variable_names() {
        command.env_remove(name);
    }
    Ran::of(command.args(more).envs(variables.iter().copied()))
}

/// Makes a folder with a program `tool` that prints the folder's name, and gives a `PATH` that starts there.
fn environment(bench: &Bench, name: &str) -> String {
    bench.write(&format!("{name}/tool"), format!("#!/bin/sh\necho {name}\n"));
    bench.sh(&format!("chmod -R a+rx .. {name}"));
    format!("{}:/usr/bin:/bin", bench.path(name).display())
}

fn variables(printed: &str) -> BTreeMap<&str, &str> {
    printed.lines().filter_map(|line| line.split_once('=')).collect()
}

#[test]
fn each_job_finds_programs_by_the_path_of_its_own_submitter() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    for name in ["first", "second"] {
        let path = environment(&bench, name);
        assert_eq!(troc_from(&[("PATH", &path)], &node, "run -- tool", &[]).ok(), format!("{name}\n"));
    }
    troc_from(&[("PATH", "/usr/bin:/bin")], &node, "run -- tool", &[]).fails(1, "no such program");
    let given = format!("run --env PATH={} -- tool", bench.path("first").display());
    assert_eq!(troc_from(&[("PATH", &environment(&bench, "second"))], &node, &given, &[]).ok(), "first\n");
}

#[test]
fn a_job_keeps_all_its_options_when_its_node_restarts() {
    let bench = Bench::new();
    let path = environment(&bench, "conda");
    bench.write("a.txt", "Müller");
    let mut node = bench.founder("node", "--slots 0");
    let script = "tool; [[ -w a.txt ]] && rm a.txt; wc -m <<< Müller";
    troc_from(&[("PATH", &path), ("LANG", "C.UTF-8")], &node, "submit --bash -w *.txt --", &[script]).ok();
    node.kill();
    node.start("--slots 1");
    assert_eq!(node.troc("results last").ok(), "conda\n7\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn another_node_of_the_site_searches_the_submitters_path_and_then_its_own() {
    let bench = Bench::new();
    let [hidden, shared, own] = ["hidden", "shared", "own"].map(|name| environment(&bench, name));
    let owner = bench.founder("owner", "--slots 0");
    let mut supplier = bench.node("supplier");
    supplier.env.push(("PATH", own));
    let exposed = ["shared", "own"].map(|name| bench.path(name).display().to_string()).join(",");
    supplier.start(&format!("--join {} --set sandbox.expose={exposed}", owner.troc("grid invite").ok()));
    assert_eq!(troc_from(&[("PATH", &shared)], &owner, "run -- tool", &[]).ok(), "shared\n");
    assert_eq!(troc_from(&[("PATH", &hidden)], &owner, "run -- tool", &[]).ok(), "own\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn another_site_learns_only_the_folders_of_the_path_that_the_job_uses() {
    let bench = Bench::new();
    let path = format!("/home/ada/secret-project/bin:{}", environment(&bench, "shared"));
    let owner = bench.founder("owner", "--slots 0");
    let _lender =
        bench.guest("lender", &owner, &format!("--set sandbox.expose={}", bench.path("shared").display()));
    let printed =
        troc_from(&[("PATH", &path)], &owner, "run --use shared --shell --", &["tool; echo $PATH"]).ok();
    assert!(printed.starts_with("shared\n") && !printed.contains("secret-project"), "{printed}");
    let path = environment(&bench, "shipped");
    let shipping = format!("run -i {} -- tool", bench.path("shipped").display());
    assert_eq!(troc_from(&[("PATH", &path)], &owner, &shipping, &[]).ok(), "shipped\n");
}

#[test]
fn the_locale_and_the_time_zone_travel_and_no_other_variable_does() {
    let bench = Bench::new();
    bench.write("name", "Müller");
    let (owner, _supplier) = bench.pair("", "");
    let count = |shell: &[(&str, &str)], options: &str| {
        let ran = troc_from(shell, &owner, &format!("run -i name {options} -- wc -m name"), &[]);
        assert_eq!(ran.stderr, "");
        ran.ok()
    };
    assert_eq!(count(&[("LANG", "C.UTF-8")], ""), "6 name\n");
    assert_eq!(count(&[], ""), "7 name\n");
    assert_eq!(count(&[("LANG", "C.UTF-8"), ("LC_ALL", "C")], ""), "7 name\n");
    assert_eq!(count(&[("LC_ALL", "C.UTF-8")], "--env LANG=C"), "7 name\n");
    assert_eq!(count(&[("LC_ALL", "C")], "--env LC_CTYPE=C.UTF-8"), "6 name\n");
    assert_eq!(count(&[("LANG", "xx_XX.UTF-8")], ""), "6 name\n");
    assert_eq!(count(&[("LC_CTYPE", "UTF-8")], ""), "6 name\n");
    assert_eq!(troc_from(&[("TZ", "XYZ-3")], &owner, "run -- date -d @0 +%H%Z", &[]).ok(), "03XYZ\n");

    let private = ["LC_TOKEN", "AWS_SECRET_ACCESS_KEY", "LD_LIBRARY_PATH", "PYTHONPATH", "OMP_NUM_THREADS"];
    let printed = troc_from(&private.map(|name| (name, "hush")), &owner, "run -- env", &[]).ok();
    assert!(!printed.contains("hush"), "{printed}");
}

#[test]
fn a_node_that_lacks_the_locale_or_the_time_zone_keeps_utf8_and_says_so_once() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let inherited = json!({ "variables": { "LANG": "xx_XX.UTF-8", "TZ": "Mars/Olympus" } });
    let spec = json!({
        "command": ["printf Müller | wc -m #"],
        "shell": true,
        "sweep": [{ "values": ["a", "b"] }],
        "options": { "inherited": inherited },
    });
    assert_eq!(owner.api("POST", "/v1/jobs", &json!({ "spec": spec }).to_string()).0, 200);
    let ran = owner.troc("results last");
    for note in ["lacks the locale xx_XX.UTF-8 and uses C.UTF-8", "lacks the time zone Mars/Olympus"] {
        assert_eq!(ran.stderr.matches(note).count(), 1, "{}", ran.stderr);
    }
    assert_eq!(ran.ok(), "6\n6\n");
}

#[test]
#[ignore = "needs Java"]
fn java_opens_a_file_whose_name_is_not_ascii() {
    let bench = Bench::new();
    bench.write("Müller.txt", "read");
    let main = "System.out.print(java.nio.file.Files.readString(java.nio.file.Path.of(paths[0])));";
    bench.write(
        "Cat.java",
        format!("class Cat {{ public static void main(String[] paths) throws Exception {{ {main} }} }}"),
    );
    let (owner, _supplier) = bench.pair("", "");
    let run = "run -i Cat.java -i Müller.txt -- java Cat.java Müller.txt";
    assert_eq!(troc_from(&[("LANG", "C.UTF-8")], &owner, run, &[]).ok(), "read");
}

#[test]
fn new_files_get_the_modes_that_the_submitters_umask_gives() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 1");
    for (umask, folder_mode, file_mode) in
        [("077", 0o700, 0o600), ("002", 0o775, 0o664), ("022", 0o755, 0o644)]
    {
        owner
            .shell(&format!(
                "umask {umask}; troc run --shell -o {umask} -- 'mkdir {umask}; : > {umask}/file'"
            ))
            .ok();
        let mode = |name: &str| fs::metadata(bench.path(name)).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(umask), mode(&format!("{umask}/file"))), (folder_mode, file_mode), "{umask}");
    }
}

#[test]
fn cpus_sets_the_thread_variables_that_the_job_does_not_give() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 3");
    assert_eq!(owner.troc("run --cpus 1 -- nproc").ok(), "1\n");
    assert!(!owner.troc("run -- env").ok().contains("THREADS"));

    let printed = owner.troc("run --cpus 3 --env GOMAXPROCS=7 -- env").ok();
    let set = variables(&printed);
    for library in ["OMP", "OPENBLAS", "MKL", "NUMEXPR", "RAYON", "JULIA"] {
        assert_eq!(set[&*format!("{library}_NUM_THREADS")], "3");
    }
    assert_eq!(set["GOMAXPROCS"], "7");

    // OpenBLAS heeds OMP_NUM_THREADS only while its own variable is not set.
    let printed = owner.troc("run --cpus 3 --env OMP_NUM_THREADS=1 -- env").ok();
    let set = variables(&printed);
    assert_eq!((set["OMP_NUM_THREADS"], set.get("OPENBLAS_NUM_THREADS")), ("1", None));

    owner.troc("run --cpus 2 -o {}.{cpus} -- touch {}.{cpus} ::: a").ok();
    assert!(bench.path("a.2").exists());
}

#[test]
fn bash_stops_at_the_first_failure_and_sh_does_not() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    node.troc_with("run --shell --", &["false | cat; true"]).ok();
    node.troc_with("run --bash -o out --", &["missing | gzip > out"]).fails(1, "exit code 127");
    assert!(!bench.path("out").exists());
    assert_eq!(node.troc_with("run --bash --", &["false; echo on"]).fails(1, "exit code 1"), "");
    node.troc_with("run --bash --", &["echo $UNSET"]).fails(1, "UNSET");
    let script = "cat <(echo {}) | wc -w";
    assert_eq!(node.troc_with("run --bash --", &[script, ":::", "a b; c"]).ok(), "3\n");
    assert_eq!(node.json("status last")["command"], script);
}

#[test]
fn a_job_file_gives_the_options_to_the_job_or_to_one_task() {
    let bench = Bench::new();
    bench.write("a.txt", "a\n");
    bench.write("b.txt", "b\n");
    bench.write(
        "tasks.toml",
        r#"cpus = 1
           [[tasks]]
           command = "echo $0 {cpus} $OMP_NUM_THREADS *.txt"
           input = "*.txt"
           [[tasks]]
           command = "rm a.txt; echo $0"
           bash = true
           writable_input = "a.txt""#,
    );
    bench.write("job.toml", "bash = true\nwritable_inputs = ['*.txt']\ncommand = 'rm ?.txt; echo $0'");
    let node = bench.node("fresh");
    assert_eq!(node.troc("run -k --file tasks.toml").ok(), "sh 1 1 a.txt b.txt\nbash\n");
    assert_eq!(node.troc("run --file job.toml").ok(), "bash\n");
    bench.write(
        "mixed.toml",
        "bash = true
         tasks = [{ command = 'echo $0' }, { command = ['echo', 'a  $0'] }, { command = 'echo $0', bash = false }]",
    );
    assert_eq!(node.troc("run -k --file mixed.toml").ok(), "bash\na  $0\nsh\n");
}

#[test]
fn the_api_gives_options_only_on_request_and_refuses_those_that_it_does_not_know() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    let submit = |options| {
        let job = json!({ "spec": { "command": ["echo $0"], "options": options } });
        let (status, body) = node.api("POST", "/v1/jobs", &job.to_string());
        (status, String::from_utf8(body).unwrap())
    };
    for (options, cause) in [
        (json!({ "gpus": 1 }), "gpus"),
        (json!({ "writable_inputs": ["a"] }), "among the `inputs`"),
        (json!({ "inherited": { "variables": { "HOME": "/" } } }), "HOME"),
        (json!({ "tasks": [{}] }), "more tasks"),
    ] {
        let (status, body) = submit(options);
        assert!(status >= 400 && body.contains(cause), "{status} {body}");
    }
    assert_eq!(submit(json!({ "bash": true })).0, 200);
    assert_eq!(node.troc("results last").ok(), "bash\n");
    assert_eq!(node.get("/jobs/last/spec").get("options"), None);
    assert_eq!(node.get("/jobs/last/spec?options=true")["options"], json!({ "bash": true }));
}

#[test]
fn the_variables_name_the_tasks_user_and_its_own_stderr_is_never_left_out() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let script = r#": {}; [ "$USER $LOGNAME" = "$(id -un) $(id -un)" ] && echo 'troc: its own line' >&2"#;
    let ran = owner.script("run --range 1-2", script);
    assert_eq!(ran.stderr, "troc: its own line\n".repeat(2));
    ran.ok();
}
