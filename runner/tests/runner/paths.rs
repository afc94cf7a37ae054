//! Inputs and outputs, with namespaces and without.

use std::process::Command;
use std::{fs, io};

use troc_model::internal::{FailureKind, Outcome};
use troc_runner::internal::{output_failure, unstorable_output_failure};

use crate::fixture::*;

#[tokio::test]
async fn inputs_appear_as_typed() {
    let inputs = ["a", "./b c/50%.dat", "../up", "../../troc0/a", "x/../y", "-x", "é\nz", "../work/a"];
    for fixture in Fixture::all() {
        let task = fixture.task(&inputs, &[]);
        assert_eq!(run(&task, &[&["cat", "--"], &inputs[..]].concat()).await, Outcome::Exited(0));
        assert_eq!(read(task.stdout_path()), inputs.concat());
    }
}

#[tokio::test]
async fn inputs_keep_their_mode_and_time() {
    for fixture in Fixture::all() {
        let printed = sh(&fixture.task(&["d/a", "data/"], &[]), "stat -c '%a %Y' d/a data data/in.txt").await;
        assert_eq!(printed, format!("640 {MODIFIED}\n555 {MODIFIED}\n644 {MODIFIED}\n"));
    }
}

#[tokio::test]
async fn gzip_gives_the_bytes_of_a_local_run() {
    let local = tempfile::tempdir().unwrap();
    write(&local.path().join("a.log"), "logs/a.log", 0o640);
    assert!(Command::new("gzip").arg(local.path().join("a.log")).status().unwrap().success());
    for fixture in Fixture::all() {
        let task = fixture.task(&["logs/a.log"], &[path("logs/a.log.gz")]);
        assert_eq!(run(&task, &["gzip", "-k", "logs/a.log"]).await, Outcome::Exited(0));
        assert_eq!(fs::read(produced(&task, 0)).unwrap(), fs::read(local.path().join("a.log.gz")).unwrap());
    }
}

#[tokio::test]
async fn an_input_inside_another_comes_with_it() {
    for fixture in Fixture::all() {
        let task = fixture.task(&["data/in.txt", "data/", "./data/", "database"], &[]);
        let own: Vec<_> = (0..4).map(|index| task.input_path(index).is_some()).collect();
        assert_eq!(own, [false, true, false, true]);
        assert_eq!(sh(&task, "cat data/in.txt database").await, "indatabase");
    }
}

#[tokio::test]
async fn the_working_folder_and_its_parent_can_be_inputs() {
    for fixture in Fixture::all() {
        assert_eq!(sh(&fixture.task(&["./"], &[]), "cat in.txt").await, "in");
        assert_eq!(sh(&fixture.task(&["a", "../"], &[path("o")]), "cat a ../in.txt; touch o").await, "ain");
    }
}

#[tokio::test]
async fn outputs_can_be_written_beside_inside_and_over_inputs() {
    for fixture in Fixture::all() {
        let outputs =
            [path("../new/deep/o"), path("data/sub/o"), path("a"), glob("", "m*/*.o"), path("empty")];
        let task = fixture.task(&["data/", "a", "more/"], &outputs);
        let script = "echo 1 > ../new/deep/o; echo 2 > data/sub/o; echo 3 >> a; chmod u+w more; : > more/x.o; \
                      mkdir empty";
        sh(&task, script).await;
        assert_eq!([0, 1, 2].map(|index| read(produced(&task, index))), ["1\n", "2\n", "a3\n"]);
        assert_eq!(matches(&task, 3), ["more/x.o"]);
        assert!(produced(&task, 4).is_dir());
    }
}

#[tokio::test]
async fn a_glob_matches_only_what_the_task_made_or_changed() {
    for fixture in Fixture::all() {
        let outputs = [glob("", "*"), glob("", "**/*.txt"), glob("data/", "*"), glob("../", "*")];
        let task = fixture.task(&["a.txt", "logs/a.log", "data/", "same/"], &outputs);
        sh(&task, "mkdir -p d/e; touch z.txt d/e/f.txt logs/new ../up; echo >> data/in.txt; mkfifo pipe")
            .await;
        assert_eq!(matches(&task, 0), ["d", "data/in.txt", "logs/new", "z.txt"]);
        assert_eq!(matches(&task, 1), ["d/e/f.txt", "data/in.txt", "z.txt"]);
        assert_eq!(matches(&task, 2), ["in.txt"]);
        assert_eq!(matches(&task, 3), ["up"]);
    }
}

#[tokio::test]
async fn an_output_that_is_not_there_is_named() {
    for fixture in Fixture::all() {
        let task = fixture.task(&["a.txt"], &[path("out/o"), glob("", "*.txt"), path("pipe")]);
        sh(&task, "mkfifo pipe").await;
        let expected = [
            "the task did not create its output `out/o`",
            "the task created nothing that matches its output `*.txt`",
            "cannot collect the output `pipe`: it is not a file, a folder or a link",
        ];
        assert_eq!([0, 1, 2].map(|index| task.output(index).unwrap_err().to_string()), expected);
        let failures = [0, 1, 2].map(|index| output_failure(&task.output(index).unwrap_err()));
        let kinds = [FailureKind::MissingOutput, FailureKind::MissingOutput, FailureKind::UnusableOutput];
        assert_eq!(failures.each_ref().map(|failure| failure.kind), kinds);
        assert_eq!(failures.map(|failure| failure.message), expected);
    }
}

#[test]
fn an_output_that_cannot_be_stored_is_named_without_the_nodes_folders() {
    let failure =
        unstorable_output_failure("/home/work/3/out/a.txt".as_ref(), &io::Error::other("it is a pipe"));
    assert_eq!(failure.kind, FailureKind::UnusableOutput);
    assert_eq!(failure.message, "cannot bring back a.txt: it is a pipe");
}

#[tokio::test]
async fn nothing_is_collected_through_a_link() {
    let outside = tempfile::tempdir().unwrap();
    write(&outside.path().join("o"), "outside", 0o600);
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[path("d/o"), glob("d/", "*"), glob("", "*/o"), path("d")]);
        sh(&task, &format!("rmdir d; ln -s {} d", outside.path().display())).await;
        for index in [0, 1] {
            assert!(task.output(index).unwrap_err().to_string().contains("`d` is a symbolic link"));
        }
        assert!(task.output(2).is_err());
        assert!(produced(&task, 3).is_symlink());
    }
}

#[tokio::test]
async fn nothing_is_created_through_a_link_in_an_input() {
    let outside = tempfile::tempdir().unwrap();
    for fixture in Fixture::all() {
        let task = fixture.prepare(&["data"], &[path("data/link/new/o")]).unwrap();
        let data = task.input_path(0).unwrap();
        fs::create_dir(&data).unwrap();
        std::os::unix::fs::symlink(outside.path(), data.join("link")).unwrap();
        let reason =
            "cannot make the folder of the output `data/link/new/o`: `link` is a symbolic link, not a folder";
        assert_eq!(run(&task, &["true"]).await, Outcome::failed(FailureKind::Other, reason));
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn paths_that_cannot_be_arranged_are_refused_and_leave_nothing() {
    let long = "x".repeat(256);
    let high = "../".repeat(65);
    let [best, _, bare] = Fixture::all();
    let cases = [
        (&best, "", "is empty"),
        (&best, "a\0b", "NUL"),
        (&best, &long, "too long"),
        (&best, &high, "goes up more than"),
        (&bare, "/data/a", "`/data/a` needs a mount namespace"),
    ];
    for (fixture, typed, expected) in cases {
        let error = fixture.refusal(&[typed], &[]);
        assert!(error.contains(expected), "{error}");
        assert_eq!(fixture.count_folders(), 0);
    }
    let error = best.refusal(&[], &[glob("", "[")]);
    assert!(error.contains("is not a glob"), "{error}");
}
