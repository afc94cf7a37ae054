//! What only namespaces give.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::bench::*;

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_task_cannot_change_its_inputs() {
    let bench = Bench::with_namespaces();
    let task = bench.task(&["a", "data/", "/troc-test/b"], &[glob("", "out*/*"), path("beside")]);
    let script = "for try in 'chmod 777 a' 'echo >> a' 'rm -f a' 'mv data d' 'echo >> data/in.txt' \
                  'chmod 777 data' 'echo >> /troc-test/b'; do if sh -c \"$try\"; then echo $try; fi; done; \
                  touch beside; cat a";
    assert_eq!(sh(&task, script).await, "a");
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_task_keeps_the_nodes_user_and_has_process_ids_of_its_own() {
    let bench = Bench::with_namespaces();
    let printed = sh(&bench.task(&["a"], &[]), "echo /proc/[0-9]*; id -u").await;
    assert_eq!(printed, format!("/proc/1 /proc/2\n{}\n", rustix::process::geteuid().as_raw()));
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn absolute_paths_are_merged_with_the_host_and_leave_it_untouched() {
    let (bench, host) = (Bench::with_namespaces(), tempfile::tempdir().unwrap());
    let at = |name: &str| format!("{}/{name}", host.path().display());
    let names = ["a", "beside", "old.gz", "out"];
    for name in names {
        write(at(name).as_ref(), "host", 0o644);
    }
    let inputs = [&at("a"), "/troc-test/data/", "/etc/troc-test", "/bin/troc-test", "../b", "/../troc-up"];
    let outputs = [path(&at("out")), glob(&at(""), "*.gz"), path("/troc-out/o"), path("o")];
    let task = bench.task(&inputs, &outputs);
    let script = format!(
        "cat /troc-test/data/in.txt /etc/troc-test /bin/troc-test ../b /troc-up; test -s /etc/passwd; \
         test -d /proc/$$; touch o /troc-out/o $HOME/h $TMPDIR/t; cd {}; cat beside a > out; gzip -k a; \
         ! sh -c 'echo > beside' 2> /dev/null",
        at("")
    );
    assert_eq!(sh(&task, &script).await, "in/etc/troc-test/bin/troc-test../b/../troc-up");
    assert_eq!(read(produced(&task, 0)), format!("host{}", at("a")));
    assert_eq!(matches(&task, 1), ["a.gz"]);
    assert!(produced(&task, 2).is_file() && produced(&task, 3).is_file());
    drop(task);
    assert_eq!(host.path().read_dir().unwrap().count(), names.len());
    assert_eq!(names.map(|name| read(at(name))), ["host"; 4]);
    assert!(["/troc-test", "/troc-out", "/etc/troc-test"].iter().all(|path| !Path::new(path).exists()));
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_crowded_host_folder_shows_only_what_the_task_names() {
    let (bench, host) = (Bench::with_namespaces(), tempfile::tempdir().unwrap());
    for number in 0..300 {
        fs::write(host.path().join(number.to_string()), "host").unwrap();
    }
    let folder = host.path().display();
    let task = bench.task(&[&format!("{folder}/1")], &[]);
    assert_eq!(sh(&task, &format!("ls {folder}; cat {folder}/2")).await, "1\n2\nhost");
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn an_input_may_cover_the_folder_that_tasks_run_in() {
    let bench = Bench::with_namespaces();
    let root = format!("{}/", bench.root.path().display());
    assert_eq!(sh(&bench.task(&[&root, "a"], &[]), &format!("ls {root}; cat a")).await, "in.txt\na");
}

#[test]
#[ignore = "needs user namespaces"]
fn the_root_and_the_kernels_folders_are_refused() {
    let bench = Bench::with_namespaces();
    for (typed, expected) in
        [("/", "root"), ("/a/../..", "root"), ("/proc/a", "system"), ("/.troc", "system")]
    {
        let error = bench.runner.prepare(&[], &[path(typed)], terms()).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
#[ignore = "needs root, and user namespaces"]
fn every_test_passes_for_an_ordinary_user() {
    const NOBODY: u32 = 65534;
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    // A copy made by another process is never open for writing in a fork of this one.
    let copy = folder.path().join("tests");
    assert!(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status().unwrap().success());
    let mut tests = Command::new(copy);
    tests.args(["--include-ignored", "--skip", "ordinary_user"]).current_dir("/").uid(NOBODY).gid(NOBODY);
    let output = tests.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("cannot_change_its_inputs ... ok"), "{printed}");
}
