//! Keepers that are killed, frozen or signaled, and logs that cannot be written.

use std::fs;
use std::future::pending;

use rustix::process::{Pid, Signal, kill_process};
use troc_model::internal::{Exits, Outcome, SigtermReaction};
use troc_runner::Cue;
use troc_runner::internal::run_task;

use crate::fixture::*;

fn parent(process: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).ok()?;
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)
}

/// The keepers above the sleepers, the inner one first.
fn keepers(sleepers: &Sleepers) -> Vec<Pid> {
    let is_keeper = |id: &Pid| {
        fs::read(format!("/proc/{}/comm", id.as_raw_pid())).is_ok_and(|name| name == b"task-keeper\n")
    };
    std::iter::successors(sleepers.ids().next(), |&process| parent(process)).filter(is_keeper).collect()
}

#[tokio::test]
async fn a_task_whose_keeper_is_killed_or_frozen_is_lost_and_no_process_survives() {
    let lose = async |fixture: &Fixture, signal, is_outer: bool| {
        let task = fixture.task(&[], &[]);
        let sleepers = Sleepers::new();
        let script = format!("{} wait", sleepers.script());
        let harm = async {
            wait_until(|| sleepers.count() == 3).await;
            let keepers = keepers(&sleepers);
            kill_process(keepers[if is_outer { keepers.len() - 1 } else { 0 }], signal).unwrap();
            task.cue(Cue::Resume).await;
            pending().await
        };
        let ended = run_task(&task, launch(&["sh", "-c", &script]), harm).await;
        assert!(ended.is_lost && matches!(ended.outcome, Outcome::Unable(_)), "{ended:?}");
        drop(task);
        wait_until(|| sleepers.count() == 0).await;
    };
    for fixture in Fixture::all() {
        tokio::join!(
            lose(&fixture, Signal::KILL, false),
            lose(&fixture, Signal::KILL, true),
            lose(&fixture, Signal::STOP, false),
            lose(&fixture, Signal::STOP, true),
        );
    }
}

#[tokio::test]
async fn a_keeper_that_is_harmed_while_idle_fails_no_task() {
    for fixture in Fixture::all() {
        for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
            let task = fixture.task(&[], &[]);
            let sleepers = Sleepers::new();
            let go = task.stdout_path().with_file_name("task/work/go");
            let script = format!("{} until test -e go; do sleep 0.01; done", sleepers.script());
            let find_keeper = async {
                wait_until(|| sleepers.count() == 3).await;
                let keeper = keepers(&sleepers)[0];
                fs::write(&go, "").unwrap();
                keeper
            };
            let (_, keeper) = tokio::join!(sh(&task, &script), find_keeper);
            drop(task);
            // The pool may have ended the keeper already, for its age.
            let _ = kill_process(keeper, signal);
            let ended = run_task(&fixture.task(&[], &[]), launch(&["true"]), pending()).await;
            assert!(ended.is_lost || ended.was_keeper_signaled || ended.outcome.is_success(), "{ended:?}");
            assert_eq!(fixture.sh("echo next").await, "next\n");
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_task_cannot_pass_its_own_signal_off_as_one_from_outside() {
    for fixture in Fixture::with_namespaces() {
        let command = launch(&["sh", "-c", "kill 1; kill -HUP 1; sleep 0.1; exit 3"]);
        let ended = run_task(&fixture.task(&[], &[]), command, pending()).await;
        assert_eq!((ended.outcome, ended.was_keeper_signaled), (Outcome::Exited(3), false));
    }
}

#[tokio::test]
async fn a_task_whose_log_cannot_be_written_is_lost() {
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[]);
        fs::remove_file(task.stdout_path()).unwrap();
        let ended = run_task(&task, launch(&["echo", "result"]), pending()).await;
        assert!(ended.is_lost && ended.outcome.to_string().contains("cannot store what it printed"));
    }
}

#[tokio::test]
async fn the_exits_of_a_terminated_task_say_whether_it_saved_in_full() {
    for fixture in Fixture::all() {
        for (trap, expected) in [
            ("trap - TERM", Exits::DiedOfStopSignal),
            ("trap 'exit 0' TERM", Exits::Orderly),
            ("trap 'exit 143' TERM", Exits::DiedOfStopSignal),
            ("trap 'exit 1' TERM", Exits::Broken),
            ("trap 'kill -9 $$' TERM", Exits::Broken),
        ] {
            let task = fixture.task(&[], &[]);
            let inner = format!("{trap}; echo ready; while :; do sleep 0.1; done");
            let terminate = async {
                wait_until(|| read(task.stdout_path()) == "ready\n").await;
                task.cue(Cue::Terminate).await;
                pending().await
            };
            // The outer shell dies at once, so the inner one is not the first process.
            let ended =
                run_task(&task, launch(&["sh", "-c", "sh -c \"$0\" & wait", &inner]), terminate).await;
            assert_eq!(ended.exits, expected, "{trap}");
        }
    }
}

#[tokio::test]
async fn a_keeper_sees_what_sigterm_would_do_to_its_task() {
    let fixture = Fixture::without_namespaces();
    let reaction =
        async |argv: &[&str]| run_task(&fixture.task(&[], &[]), launch(argv), pending()).await.reaction;
    let reactions = tokio::join!(
        reaction(&["sleep", "2"]),
        reaction(&["sh", "-c", "sleep 2; true"]),
        reaction(&["sh", "-c", "trap 'exit 0' TERM; sleep 2; true"]),
    );
    assert_eq!(reactions, (SigtermReaction::Dies, SigtermReaction::Unknown, SigtermReaction::Traps));
}

#[tokio::test]
async fn a_checkpoint_is_not_copied_while_the_task_writes_it() {
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[path("state")]);
        let go = task.stdout_path().with_file_name("task/work/go");
        let script = "mkdir state; exec 3> state/n; echo half >&3; echo open
            until test -e go; do sleep 0.01; done; echo whole >&3; exec 3>&-; echo closed; sleep 60";
        let save = async {
            wait_until(|| read(task.stdout_path()).contains("open")).await;
            assert!(task.save(0).is_err_and(|error| error.to_string().contains("still writing `n`")));
            fs::write(&go, "").unwrap();
            wait_until(|| read(task.stdout_path()).contains("closed")).await;
            assert_eq!(read(task.save(0).unwrap().unwrap().path().join("n")), "half\nwhole\n");
        };
        run_task(&task, launch(&["sh", "-c", script]), save).await;
    }
}
