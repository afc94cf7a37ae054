//! Tasks that are paused, asked to end, or resumed from a checkpoint.

use std::fs;
use std::time::Duration;

use troc_model::internal::Outcome;
use troc_runner::internal::run_task;
use troc_runner::{Cue, Workspace};

use crate::fixture::{Fixture, Sleepers, launch, path, read, sh, wait_until};

fn has_printed(task: &Workspace, text: &str) -> bool {
    read(task.stdout_path()).contains(text)
}

#[tokio::test]
async fn a_pause_stops_every_process_and_the_clock() {
    for mut fixture in Fixture::all() {
        fixture.terms.time = Some(Duration::from_secs(3600));
        let task = fixture.task(&[], &[]);
        let sleepers = Sleepers::new();
        let script = format!("{} wait", sleepers.script());
        let started = std::time::Instant::now();
        let mut paused = Duration::ZERO;
        let send_cues = async {
            wait_until(|| sleepers.count() == 3).await;
            task.cue(Cue::Pause).await;
            let since = std::time::Instant::now();
            wait_until(|| sleepers.stopped() == 3).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            paused = since.elapsed();
            task.cue(Cue::Resume).await;
            wait_until(|| sleepers.stopped() == 0).await;
        };
        let ended = run_task(&task, launch(&["sh", "-c", &script]), send_cues).await;
        assert!(!ended.was_terminated && ended.elapsed + paused <= started.elapsed(), "{ended:?}");
    }
}

#[tokio::test]
async fn a_paused_task_that_is_asked_to_end_may_save_after_its_shell_has_gone() {
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[path("state")]);
        let inner = "trap 'sleep 0.1; echo saved > state; exit' TERM; echo ready; while :; do sleep 1; done";
        let send_cues = async {
            wait_until(|| has_printed(&task, "ready")).await;
            assert!(task.save(0).unwrap().is_none());
            task.cue(Cue::Pause).await;
            task.cue(Cue::Terminate).await;
            std::future::pending().await
        };
        assert!(
            run_task(&task, launch(&["sh", "-c", "sh -c \"$0\"; true", inner]), send_cues)
                .await
                .was_terminated
        );
        assert_eq!(read(task.save(0).unwrap().unwrap().path()), "saved\n");
    }
}

#[tokio::test]
async fn a_cue_after_the_end_changes_nothing() {
    let fixture = Fixture::without_namespaces();
    let task = fixture.task(&[], &[]);
    let ended = run_task(&task, launch(&["true"]), std::future::pending()).await;
    task.cue(Cue::Terminate).await;
    assert_eq!((ended.outcome, ended.was_terminated), (Outcome::Exited(0), false));
}

#[tokio::test]
async fn a_checkpoint_replaces_what_was_shipped_and_can_be_written() {
    for fixture in Fixture::all() {
        for (input, state) in [("state", "state"), ("data/", "data/in.txt"), ("other", "deep/state")] {
            let task = fixture.task(&[input], &[path(state)]);
            fs::write(task.restore_path(0), "41").unwrap();
            assert_eq!(sh(&task, &format!("echo +1 >> {state}; cat {state}")).await, "41+1\n");
        }
    }
}

#[tokio::test]
async fn saving_follows_no_link_and_waits_for_no_pipe() {
    let fixture = Fixture::without_namespaces();
    let task = fixture.task(&[], &["folder", "link", "via/passwd", "pipe"].map(path));
    let script = "mkdir -p folder/in; echo x > folder/in/x; ln -s /etc folder/etc
        ln -s /etc/passwd link; rmdir via; ln -s /etc via; mkfifo pipe";
    sh(&task, script).await;
    let folders = fixture.count_folders();
    let saved = task.save(0).unwrap().unwrap();
    assert_eq!(read(saved.path().join("in/x")), "x\n");
    assert_eq!(fs::read_link(saved.path().join("etc")).unwrap().as_os_str(), "/etc");
    assert!((1..4).all(|index| task.save(index).is_err()));
    drop(saved);
    assert_eq!(fixture.count_folders(), folders);
}
