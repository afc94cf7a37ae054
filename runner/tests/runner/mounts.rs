//! What only mounts give: read-only inputs that need no copy, and absolute paths.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use troc_model::Output;
use troc_runner::{Mode, Runner, Trust, Workspace};

use crate::fixture::*;

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_task_cannot_change_its_inputs() {
    for fixture in Fixture::with_namespaces() {
        let task = fixture.task(&["a", "data/", "/troc-test/b"], &[glob("", "out*/*"), path("beside")]);
        let script = "for try in 'chmod 777 a' 'echo >> a' 'rm -f a' 'mv data d' 'echo >> data/in.txt' \
                  'chmod 777 data' 'echo >> /troc-test/b'; do if sh -c \"$try\"; then echo $try; fi; done; \
                  touch beside; cat a";
        assert_eq!(sh(&task, script).await, "a");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn absolute_paths_are_merged_with_the_host_and_leave_it_untouched() {
    for fixture in Fixture::with_namespaces() {
        let host = tempfile::tempdir().unwrap();
        let at = |name: &str| format!("{}/{name}", host.path().display());
        let names = ["a", "beside", "old.gz", "out"];
        for name in names {
            write(at(name).as_ref(), "host", 0o644);
        }
        let inputs =
            [&at("a"), "/troc-test/data/", "/etc/troc-test", "/bin/troc-test", "../b", "/../troc-up"];
        let outputs = [path(&at("out")), glob(&at(""), "*.gz"), path("/troc-out/o"), path("o")];
        let task = fixture.task(&inputs, &outputs);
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
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_crowded_host_folder_shows_only_what_the_task_names() {
    for fixture in Fixture::with_namespaces() {
        let host = tempfile::tempdir().unwrap();
        for number in 0..300 {
            fs::write(host.path().join(number.to_string()), "host").unwrap();
        }
        let folder = host.path().display();
        let task = fixture.task(&[&format!("{folder}/1")], &[]);
        assert_eq!(sh(&task, &format!("ls {folder}; cat {folder}/2")).await, "1\n2\nhost");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn an_input_may_cover_the_folder_that_tasks_run_in() {
    for fixture in Fixture::with_namespaces() {
        let root = format!("{}/", fixture.home.path().display());
        assert_eq!(sh(&fixture.task(&[&root, "a"], &[]), &format!("ls {root}; cat a")).await, "in.txt\na");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn the_root_and_the_kernels_folders_are_refused() {
    for fixture in Fixture::with_namespaces() {
        for (typed, expected) in [
            ("/", "root"),
            ("/a/../..", "root"),
            ("/proc/a", "system"),
            ("/.troc", "system"),
            ("/proc/1/../../a", "system"),
        ] {
            let error = fixture.refusal(&[], &[path(typed)]);
            assert!(error.contains(expected), "{error}");
        }
    }
}

/// Prepares a task whose input is mounted from a file of the node's. An input that ends in `/` is a folder
/// with that file mounted as `a`.
fn task_with_mounted_input(fixture: &Fixture, input: &str, outputs: &[Output]) -> Workspace {
    let task = fixture.prepare(&[input], outputs).unwrap();
    let blob = fixture.home.path().join("blob");
    write(&blob, "mounted", 0o640);
    let mut path = task.input_path(0).unwrap();
    if input.ends_with('/') {
        fs::create_dir(&path).unwrap();
        path.push("a");
    }
    assert!(task.mount(0, &path, &blob).unwrap());
    task
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_mounted_input_is_the_nodes_own_file_and_cannot_be_changed() {
    for fixture in [Fixture::sandboxed(Trust::Guest), Fixture::with(Runner::new, Mode::None)] {
        for (input, file) in
            [("a", "a"), ("d/", "d/a"), ("/troc-test/a", "/troc-test/a"), ("/troc/", "/troc/a")]
        {
            let task = task_with_mounted_input(&fixture, input, &[]);
            let script = format!(
                "for try in 'chmod 777' 'echo >>' 'touch' 'rm -f' 'ln -t /tmp' 'ln -t $HOME'; do \
                 if sh -c \"$try {file}\"; then echo $try; fi; done; stat -c '%i %h %a %Y' {file}; gzip < {file} | zcat"
            );
            let printed = sh(&task, &script).await;
            let blob = fixture.home.path().join("blob");
            assert_eq!(printed, format!("{} 1 640 {MODIFIED}\nmounted", blob.metadata().unwrap().ino()));
            drop(task);
            assert_eq!(read(blob), "mounted");
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_mounted_input_that_is_moved_into_an_output_comes_back_whole() {
    for fixture in Fixture::with_namespaces() {
        let task = task_with_mounted_input(&fixture, "logs/a", &[path("out")]);
        sh(&task, "gzip -k logs/a; mv logs out").await;
        assert_eq!(read(produced(&task, 0).join("a")), "mounted");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn what_is_written_returned_or_busy_is_not_mounted() {
    let fixture = Fixture::sandboxed(Trust::Guest);
    let task = fixture.prepare(&["a", "b/c", "d", "e"], &[path("a"), path("b"), path("d/o")]).unwrap();
    assert_eq!([0, 1, 2, 3].map(|index| task.can_mount(index, index == 2)), [false, false, false, true]);
    let program = fixture.home.path().join("blob");
    write(&program, "#!/bin/sh", 0o755);
    let _writer = fs::File::options().append(true).open(&program).unwrap();
    assert!(!task.mount(3, &task.input_path(3).unwrap(), &program).unwrap());
    assert!(!Fixture::without_namespaces().prepare(&["a"], &[]).unwrap().can_mount(0, false));
}
