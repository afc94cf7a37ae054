//! Tasks that go over their limits. Each would end by itself, with success, if nothing stopped it.

use std::time::Duration;

use troc_model::internal::{FailureKind, Outcome};
use troc_model::units::Size;
use troc_runner::{Trust, Workspace};

use crate::fixture::*;

const MIB: u64 = 1 << 20;
const OVER_64_MIB: &str = "it used more than its 64.0 MiB of memory; raise --memory";

/// Asserts that a script goes over a limit. Nodes of different versions compare the message, so it must stay
/// exactly as it is.
async fn assert_over(task: &Workspace, script: &str, kind: FailureKind, message: &str) {
    let outcome = run(task, &["sh", "-c", script]).await;
    assert_eq!(outcome, Outcome::failed(kind, message), "{script}: {}", read(task.stderr_path()));
}

/// Makes a script that holds memory for a while: `dd` fills a buffer, and keeps it while it waits for the pipe.
fn hold_memory(mib: u32, seconds: u32) -> String {
    format!("dd if=/dev/zero bs={mib}M count=1 | sleep {seconds}")
}

#[tokio::test]
async fn only_the_task_that_takes_too_much_memory_fails() {
    for mut fixture in Fixture::all() {
        fixture.terms.memory = Some(64 * MIB);
        let greedy = fixture.task(&[], &[]);
        let modest = fixture.task(&[], &[]);
        let scripts = [hold_memory(512, 60), hold_memory(16, 1)];
        tokio::join!(
            assert_over(&greedy, &scripts[0], FailureKind::OutOfMemory, OVER_64_MIB),
            sh(&modest, &scripts[1])
        );
        let together = format!("for _ in 1 2 3 4; do ({} &); done; sleep 60", hold_memory(30, 60));
        assert_over(&fixture.task(&[], &[]), &together, FailureKind::OutOfMemory, OVER_64_MIB).await;
    }
}

#[tokio::test]
async fn memory_that_forks_share_counts_once() {
    for mut fixture in Fixture::all() {
        fixture.terms.memory = Some(64 * MIB);
        let script = "a=$(head -c 10000000 /dev/zero | tr '\\0' a); \
                      for _ in 1 2 3 4 5 6 7 8 9 10; do (sleep 1; :) & done; wait; echo ${#a}";
        assert_eq!(fixture.sh(script).await, "10000000\n");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, python3, and a kernel with kcmp"]
async fn memory_that_a_starting_child_borrows_counts_once() {
    let mut fixture = Fixture::sandboxed(Trust::Guest);
    fixture.terms.memory = Some(64 * MIB);
    // The child waits, before it executes, for the pipe to be opened.
    let code = "import os; a = b'a' * (40 << 20)\n\
                os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'pipe', 0, 0)])";
    fixture.sh(&format!("mkfifo pipe; (sleep 2; : > pipe) & /usr/bin/python3 -c \"{code}\"")).await;
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn files_in_memory_count_as_memory() {
    let mut fixture = Fixture::sandboxed(Trust::Guest);
    fixture.terms.memory = Some(64 * MIB);
    let unnamed = "import os, time\nf = os.memfd_create('a')\nfor _ in range(128): os.write(f, bytes(1 << 20))\n\
                   time.sleep(60)";
    let scripts = [
        "head -c 128M /dev/zero > /dev/shm/a; true",
        "head -c 40M /dev/zero | tee /tmp/a > /dev/shm/a",
        &format!("/usr/bin/python3 -c \"{unnamed}\""),
    ];
    for script in scripts {
        assert_over(&fixture.task(&[], &[]), script, FailureKind::OutOfMemory, OVER_64_MIB).await;
    }
}

#[tokio::test]
async fn a_task_is_held_to_its_disk() {
    let scripts = [
        "head -c 64M /dev/zero > a; sleep 60",
        r#"for f in a ../b "$HOME/c" "$TMPDIR/d"; do head -c 300K /dev/zero > "$f"; done"#,
        "truncate -s 1500K a",
        "exec 3> a; rm a; head -c 1500K /dev/zero >&3; sleep 60",
    ];
    for mut fixture in Fixture::all() {
        fixture.terms.disk = Some(MIB);
        for script in scripts {
            let message = "it used more than its 1.0 MiB of disk; raise --disk";
            assert_over(&fixture.task(&[], &[]), script, FailureKind::OutOfDisk, message).await;
        }
        let task = fixture.prepare(&["input"], &[]).unwrap();
        write(&task.input_path(0).unwrap(), vec![1; 2 << 20], 0o644);
        sh(&task, "head -c 900K input > a").await;
    }
}

#[tokio::test]
async fn a_task_is_held_to_its_processes() {
    for fixture in Fixture::all() {
        fixture.configure(|settings| settings.max_processes = 8);
        let script = |count| format!("i=0; while [ $i -lt {count} ]; do sleep 60 & i=$((i + 1)); done");
        fixture.sh(&script(7)).await;
        let message = "it had more than 8 processes and threads; raise the node's sandbox.max_processes";
        let too_many = format!("{}; wait", script(40));
        assert_over(&fixture.task(&[], &[]), &too_many, FailureKind::TooManyProcesses, message).await;
    }
}

#[tokio::test]
async fn what_a_task_prints_is_cut_at_the_limit() {
    for fixture in Fixture::all() {
        fixture.configure(|settings| settings.max_output = Size::mib(1));
        assert_eq!(fixture.sh("head -c 1M /dev/zero").await.len() as u64, MIB);
        for script in ["head -c 64M /dev/zero", "head -c 1M /dev/zero; echo >&2"] {
            let task = fixture.task(&[], &[]);
            let message = "it printed more than 1.0 MiB, and its output is cut there; write to a file and name \
                           it with `-o`, or raise the node's sandbox.max_output";
            assert_over(&task, script, FailureKind::TooMuchOutput, message).await;
            assert_eq!((read(task.stdout_path()).len() + read(task.stderr_path()).len()) as u64, MIB);
        }
    }
}

#[tokio::test]
async fn a_task_is_held_to_its_time_and_no_process_survives() {
    for mut fixture in Fixture::all() {
        fixture.terms.time = Some(Duration::from_millis(300));
        let task = fixture.task(&[], &[]);
        let sleepers = Sleepers::new();
        let script = format!("trap '' TERM; {} wait", sleepers.script());
        let message = "it ran for longer than its 300ms; raise --time";
        assert_over(&task, &script, FailureKind::OutOfTime, message).await;
        assert_eq!(sleepers.count(), 0);
    }
}
