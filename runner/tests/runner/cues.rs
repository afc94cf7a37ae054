//! Tasks that are paused, asked to end, and carried over.

use std::fs;
use std::time::Duration;

use troc_model::Outcome;
use troc_runner::{Cue, Workspace};

use crate::bench::{Bench, Sleepers, launch, path, read, sh, until};

fn has_printed(task: &Workspace, text: &str) -> bool {
    read(task.stdout_path()).contains(text)
}

#[tokio::test]
async fn a_pause_stops_every_process_and_the_clock() {
    for mut bench in Bench::all() {
        bench.terms.time = Some(Duration::from_secs(3600));
        let (task, sleepers) = (bench.task(&[], &[]), Sleepers::new());
        let script = format!("{} wait", sleepers.script());
        let (started, mut paused) = (std::time::Instant::now(), Duration::ZERO);
        let steer = async {
            until(|| sleepers.count() == 3).await;
            task.cue(Cue::Pause).await;
            let since = std::time::Instant::now();
            until(|| sleepers.stopped() == 3).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            paused = since.elapsed();
            task.cue(Cue::Resume).await;
            until(|| sleepers.stopped() == 0).await;
        };
        let ended = task.run(launch(&["sh", "-c", &script]), steer).await;
        assert!(!ended.was_terminated && ended.elapsed + paused <= started.elapsed(), "{ended:?}");
    }
}

#[tokio::test]
async fn a_paused_task_that_is_asked_to_end_may_save_after_its_shell_has_gone() {
    for bench in Bench::all() {
        let task = bench.task(&[], &[path("state")]);
        let inner = "trap 'sleep 0.1; echo saved > state; exit' TERM; echo ready; while :; do sleep 1; done";
        let steer = async {
            until(|| has_printed(&task, "ready")).await;
            assert!(task.save(0).unwrap().is_none());
            task.cue(Cue::Pause).await;
            task.cue(Cue::Terminate).await;
            std::future::pending().await
        };
        assert!(task.run(launch(&["sh", "-c", "sh -c \"$0\"; true", inner]), steer).await.was_terminated);
        assert_eq!(read(task.save(0).unwrap().unwrap().path()), "saved\n");
    }
}

#[tokio::test]
async fn a_cue_after_the_end_changes_nothing() {
    let bench = Bench::bare();
    let task = bench.task(&[], &[]);
    let ended = task.run(launch(&["true"]), std::future::pending()).await;
    task.cue(Cue::Terminate).await;
    assert_eq!((ended.outcome, ended.was_terminated), (Outcome::Exited(0), false));
}

#[tokio::test]
async fn a_checkpoint_replaces_what_was_shipped_and_can_be_written() {
    for bench in Bench::all() {
        for (input, state) in [("state", "state"), ("data/", "data/in.txt"), ("other", "deep/state")] {
            let task = bench.task(&[input], &[path(state)]);
            fs::write(task.restore_path(0), "41").unwrap();
            assert_eq!(sh(&task, &format!("echo +1 >> {state}; cat {state}")).await, "41+1\n");
        }
    }
}

#[tokio::test]
async fn saving_follows_no_link_and_waits_for_no_pipe() {
    let bench = Bench::bare();
    let task = bench.task(&[], &["folder", "link", "via/passwd", "pipe"].map(path));
    let script = "mkdir -p folder/in; echo x > folder/in/x; ln -s /etc folder/etc
        ln -s /etc/passwd link; rmdir via; ln -s /etc via; mkfifo pipe";
    sh(&task, script).await;
    let (folders, saved) = (bench.folders(), task.save(0).unwrap().unwrap());
    assert_eq!(read(saved.path().join("in/x")), "x\n");
    assert_eq!(fs::read_link(saved.path().join("etc")).unwrap().as_os_str(), "/etc");
    assert!((1..4).all(|index| task.save(index).is_err()));
    drop(saved);
    assert_eq!(bench.folders(), folders);
}
