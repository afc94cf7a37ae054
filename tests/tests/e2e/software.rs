//! Environments and programs that travel with a job.

use crate::blind_nodes::{blind_node, blind_pair, unpacked_trees};
use crate::harness::{Bench, MIB, UNCONFINED, wait_until};

/// Builds `tool/bin/answer`, which finds one library beside it, and another only through `LD_LIBRARY_PATH`.
fn build_tool(bench: &Bench) {
    bench.sh(r#"mkdir -p tool/bin tool/lib elsewhere
        echo 'int six(void) { return 6; }' | cc -shared -fPIC -xc - -o tool/lib/libsix.so
        echo 'int seven(void) { return 7; }' | cc -shared -fPIC -xc - -o elsewhere/libseven.so
        echo 'int six(void), seven(void), printf(const char *, ...);
              int main(void) { printf("%d", six() * seven()); }' |
            cc -xc - -o tool/bin/answer -Ltool/lib -Lelsewhere -lsix -lseven '-Wl,-rpath,$ORIGIN/../lib'"#);
}

/// Makes the environment `env`, with a program that prints `state.txt` of the environment.
fn make_small_environment(bench: &Bench) {
    bench.write("env/bin/state", format!("#!/bin/sh\ncat {}\n", bench.path("env/state.txt").display()));
    bench.write("env/state.txt", "first");
    bench.sh("chmod +x env/bin/state");
}

#[test]
#[ignore = "needs root, user namespaces and python3"]
fn a_venv_travels_with_its_interpreter_and_the_importable_part_of_an_editable_install() {
    let bench = Bench::new();
    bench.write(
        "project/model/__init__.py",
        "from pathlib import Path\nSEED = (Path(__file__).parent / 'seed').read_text()",
    );
    bench.write("project/model/seed", "42");
    for private in [".env", ".git/config", "model/.env", "model/.git/config", "patients.csv"] {
        bench.write(&format!("project/{private}"), "secret");
    }
    bench.write(
        "train.py",
        "import model, os, sqlite3, ssl, sys\n\
         print(model.SEED, model.__file__, os.path.realpath(sys.prefix), sys.version, os.environ['VIRTUAL_ENV'], ssl.OPENSSL_VERSION)",
    );
    bench.sh("python3 -m venv --without-pip .venv; echo $PWD/project >$(echo .venv/lib/*/site-packages)/project.pth");
    let (owner, _supplier) = blind_pair(&bench, "", "");
    let activated = |command: &str| owner.shell(&format!(". .venv/bin/activate; {command}"));

    let direct = activated("python train.py").ok();
    assert!(direct.starts_with("42 "));
    assert_eq!(activated("troc run --software active -i train.py -- python train.py").ok(), direct);
    assert_eq!(owner.troc("run --software .venv -i train.py -- .venv/bin/python train.py").ok(), direct);

    let project = bench.path("project").display().to_string();
    let visible =
        owner.script("run --software .venv", &format!("cd {project}; find . -type f ! -name '*.pyc' | sort"));
    assert_eq!(visible.ok(), "./model/__init__.py\n./model/seed\n");
    let listed = activated("troc run --dry-run --software active -- true").ok();
    assert!(listed.contains("project/model/seed\n") && listed.contains("glibc"), "{listed}");
    assert!(
        !listed.contains("/.env") && !listed.contains(".git") && !listed.contains("patients"),
        "{listed}"
    );
    owner.script("run --software .venv", "touch $VIRTUAL_ENV/new").fails(1, "Read-only");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_conda_environment_is_activated_without_the_submitters_other_variables() {
    let bench = Bench::new();
    make_small_environment(&bench);
    bench.write("env/conda-meta/state", r#"{"env_vars": {"STATED": "yes"}}"#);
    bench
        .write("env/etc/conda/activate.d/tool.sh", "export TOOL_HOME=$CONDA_PREFIX/tool LEAK=${TOKEN:-none}");
    bench.write(
        "job.toml",
        "command = ['sh', '-c', 'state; echo \" $STATED $TOOL_HOME $LEAK\"']\nsoftware = 'active'",
    );
    let (owner, _supplier) = blind_pair(&bench, "", "");
    let printed =
        owner.shell("unset VIRTUAL_ENV; TOKEN=secret CONDA_PREFIX=$PWD/env troc run --file job.toml").ok();
    assert_eq!(printed, format!("first yes {} none\n", bench.path("env/tool").display()));
    owner.shell("unset VIRTUAL_ENV CONDA_PREFIX; troc run --file job.toml").fails(2, "environment is active");
}

#[test]
#[ignore = "needs root, user namespaces and a C compiler"]
fn a_program_brings_its_libraries_and_a_script_its_interpreter_also_to_another_site() {
    let bench = Bench::new();
    build_tool(&bench);
    bench.write("scripts/ask", format!("#!{}\n", bench.path("tool/bin/answer").display()));
    bench.sh("chmod +x scripts/ask");
    let owner = bench.founder("owner", "--slots 0");
    let _guest_host = blind_node(&bench, "other", &owner.troc("grid invite --new-site").ok(), "", "");
    let from_shell = |command: &str| {
        owner.shell(&format!(
            "export PATH=$PWD/tool/bin:$PWD/scripts:$PATH LD_LIBRARY_PATH=$PWD/elsewhere; {command}"
        ))
    };
    from_shell("troc run -- answer").fails(1, "--software");
    assert_eq!(from_shell("troc run --software answer -- answer").ok(), "42");
    assert_eq!(from_shell("troc run --software ask -- ask").ok(), "42");
    assert_eq!(from_shell("troc run --software scripts/ask -- scripts/ask").ok(), "42");
    owner.troc("run --software answr -- answer").fails(2, "no such program in PATH");
    assert!(owner.troc("run --dry-run --software tool/bin/answer -- true").stderr.contains("libseven.so"));
}

#[test]
#[ignore = "needs root, user namespaces, curl and a C compiler"]
fn a_system_tool_displaces_neither_another_program_nor_its_library() {
    let bench = Bench::new();
    bench.sh(
        r#"mkdir mine lib
        echo 'const char *zlibVersion(void) { return "mine"; }' | cc -shared -fPIC -xc - -o lib/libz.so.1
        echo 'const char *zlibVersion(void); int puts(const char *); int main(void) { puts(zlibVersion()); }' |
            cc -xc - -o mine/sort -Llib -l:libz.so.1 -Wl,--enable-new-dtags,-rpath,$PWD/lib"#,
    );
    let uninstall = "mount -n --bind /dev/null $(ldd /usr/bin/curl | grep -o '/[^ ]*/libcurl[^ ]*')";
    let (owner, _supplier) = blind_pair(&bench, uninstall, "");
    assert_ne!(owner.troc("run -- /usr/bin/curl --version").code, Some(0));
    let printed =
        owner.script("run --software /usr/bin/curl --software mine/sort", "sort; curl --version").ok();
    assert_eq!(printed, format!("mine\n{}", bench.sh("/usr/bin/curl --version")));
}

#[test]
#[ignore = "needs root and user namespaces"]
fn software_above_the_current_folder_is_found_by_the_path_that_was_typed() {
    let bench = Bench::new();
    make_small_environment(&bench);
    bench.write("runs/in.txt", " input");
    let (owner, _supplier) = blind_pair(&bench, "", "");
    for inputs in ["", "-i in.txt", "-i in.txt -i $PWD/in.txt"] {
        let script = format!(
            "cd runs; troc run --software ../env {inputs} -- sh -c '../env/bin/state; cat in.txt || true'"
        );
        assert_eq!(owner.shell(&script).ok(), if inputs.is_empty() { "first" } else { "first input" });
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_program_that_is_replaced_during_a_job_stays_as_it_was_on_its_users_own_node() {
    let bench = Bench::new();
    bench.write("mine/tool", "#!/bin/sh\necho old");
    bench.sh("chmod -R a+rx ..");
    let node = bench.founder("node", "--slots 1");
    let go = bench.path("go").display().to_string();
    node.script(
        "submit --software mine/tool",
        &format!("tool; until test -e {go}; do sleep 0.05; done; tool"),
    )
    .ok();
    wait_until("the task has begun", || node.troc("logs last 1").stdout.contains("old"));
    bench.sh("sed -i s/old/new/ mine/tool; touch go");
    assert_eq!(node.troc("results last").ok(), "old\nold\n");
}

#[test]
fn a_folder_that_a_variable_names_and_that_does_not_travel_is_warned_of() {
    let bench = Bench::new();
    bench.write("modules/model.py", "");
    let warnings = |options: &str| {
        bench
            .node("fresh")
            .shell(&format!("troc run --dry-run --env PYTHONPATH=$PWD/modules {options} -- true"))
            .stderr
    };
    assert!(warnings("").contains("add -i"));
    assert_eq!(warnings("-i $PWD/modules"), "");
}

#[test]
#[ignore = "needs root, user namespaces and figlet"]
fn a_debian_tool_runs_by_its_name_on_a_node_that_lacks_it() {
    let bench = Bench::new();
    let uninstall =
        "mount -n --bind /dev/null /usr/bin/figlet-figlet; mount -n -t tmpfs none /usr/share/figlet";
    let (owner, _supplier) = blind_pair(&bench, uninstall, "");
    assert_ne!(owner.troc("run -- figlet troc").code, Some(0));
    assert_eq!(owner.troc("run --software figlet -- figlet troc").ok(), bench.sh("figlet troc"));
}

#[test]
#[ignore = "needs root, user namespaces and a C compiler"]
fn a_node_whose_c_library_is_too_old_takes_no_task_and_explain_says_why() {
    let bench = Bench::new();
    build_tool(&bench);
    bench.write("getconf", "#!/bin/sh\necho glibc 2.1");
    bench.sh("chmod 755 getconf; cp elsewhere/* tool/lib");
    let (owner, _old) = blind_pair(&bench, "mount -n --bind getconf /usr/bin/getconf", "");
    owner.troc("submit --software tool/bin/answer -- answer").ok();
    wait_until("the old node is named", || owner.troc("explain last").ok().contains("glibc 2.1"));
    assert!(owner.troc("explain last").ok().contains(std::env::consts::ARCH));
    let _new = bench.member("new", &owner, "");
    assert_eq!(owner.troc("results last").ok(), "42");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn software_is_unpacked_once_and_after_a_small_change_little_is_sent() {
    let bench = Bench::new();
    make_small_environment(&bench);
    for number in 0..40 {
        bench.random_file(&format!("env/lib/part{number}"), MIB / 2);
    }
    bench.sh("touch -d yesterday env/lib/*");
    let (owner, supplier) = blind_pair(&bench, "", "--slots 2");
    assert_eq!(owner.troc("run --software ./env --range 1-4 -- state").ok(), "first".repeat(4));
    let (trees, received) = (unpacked_trees(&supplier), supplier.received());
    assert!(trees.len() == 1 && (20 * MIB..21 * MIB).contains(&received), "{trees:?} {received}");
    assert!(supplier.troc("cache ls").ok().contains("unpacked"));

    assert_eq!(owner.troc("run --software ./env -- state").ok(), "first");
    assert_eq!((unpacked_trees(&supplier), supplier.received()), (trees, received));

    // The file keeps its size and its time.
    bench.sh("touch -r env/state.txt time; printf later >env/state.txt; touch -r time env/state.txt");
    assert_eq!(owner.troc("run --software ./env -- state").ok(), "later");
    assert!(supplier.received() - received < 3 * MIB);
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_damaged_tree_is_unpacked_again_and_a_whole_one_outlasts_a_restart() {
    let bench = Bench::new();
    make_small_environment(&bench);
    let (owner, mut supplier) = blind_pair(&bench, "", "");
    assert_eq!(owner.troc("run --software ./env -- state").ok(), "first");
    let damage = |tree: &std::path::Path| {
        let file = tree.join(bench.path("env/state.txt").strip_prefix("/").unwrap());
        bench.sh(&format!("touch -r {0} time; printf wrong >{0}; touch -r time {0}", file.display()));
    };
    damage(&unpacked_trees(&supplier)[0]);
    assert_eq!(owner.troc("run --software ./env -- state").ok(), "first");

    wait_until("the damaged tree is gone", || unpacked_trees(&supplier).len() == 1);
    let trees = unpacked_trees(&supplier);
    supplier.kill();
    supplier.start("");
    assert_eq!(owner.troc("run --software ./env -- state").ok(), "first");
    assert_eq!(unpacked_trees(&supplier), trees);

    supplier.kill();
    damage(&trees[0]);
    supplier.start("");
    assert_eq!(owner.troc("run --software ./env -- state").ok(), "first");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn trees_are_evicted_to_keep_the_cache_within_its_limit() {
    let bench = Bench::new();
    make_small_environment(&bench);
    let (owner, supplier) = blind_pair(&bench, "", "--set cache.max_bytes=10MiB");
    for round in 0..4 {
        bench.write("env/zeros", vec![0; 4 * MIB]);
        bench.write("env/state.txt", round.to_string());
        assert_eq!(owner.troc("run --software ./env -- state").ok(), round.to_string());
    }
    wait_until("the oldest trees are gone", || unpacked_trees(&supplier).len() == 2);
    bench.write("env/zeros", vec![0; 11 * MIB]);
    owner.troc("run --software ./env -- state").fails(1, "cache");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_job_keeps_its_software_as_it_was_at_submission_through_a_restart_of_its_own_node() {
    let bench = Bench::new();
    make_small_environment(&bench);
    let mut node = bench.founder("node", "--slots 0");
    node.troc("submit --software ./env -- state").ok();
    node.kill();
    bench.write("env/state.txt", "later");
    node.start("--slots 1");
    assert_eq!(node.troc("results last").ok(), "first");
}

#[test]
#[ignore = "needs a C compiler"]
fn without_a_sandbox_a_users_program_finds_its_libraries_where_they_are() {
    let bench = Bench::new();
    build_tool(&bench);
    let node = bench.founder("node", UNCONFINED);
    assert_eq!(
        node.shell("LD_LIBRARY_PATH=elsewhere troc run --software tool/bin/answer -- answer").ok(),
        "42"
    );
}

#[test]
#[ignore = "needs python3"]
fn a_users_own_packages_stay_behind_if_python_is_told_to_ignore_them() {
    let bench = Bench::new();
    let script = "export HOME=$PWD/home; unset PYTHONNOUSERSITE PYTHONUSERBASE; python3 -m venv --without-pip --system-site-packages venv
        packages=$(venv/bin/python -m site --user-site); mkdir -p $packages; touch $packages/private.py
        for off in '' 1; do PYTHONNOUSERSITE=$off troc run --dry-run --software venv -- true | grep -c $packages || true; done";
    assert_eq!(bench.node("fresh").shell(script).ok(), "1\n0\n");
}

#[test]
fn without_a_sandbox_a_node_runs_only_its_own_users_software() {
    let bench = Bench::new();
    make_small_environment(&bench);
    let (owner, supplier) = bench.pair("", UNCONFINED);
    assert_eq!(supplier.troc("run --software ./env -- state").ok(), "first");
    owner.troc("run --software env -- state").fails(2, "both a program and a folder");
    owner.troc("submit --software ./env -- state").ok();
    wait_until("the reason is given", || owner.troc("explain last").ok().contains("need the full sandbox"));
}
