//! How tasks start and end, and what they leave behind.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;

use troc_model::Text;
use troc_model::internal::Outcome;
use troc_runner::internal::run_task;
use troc_runner::{Launch, Runner};

use crate::fixture::*;

#[tokio::test]
async fn a_failure_keeps_its_status_and_its_logs() {
    for fixture in Fixture::all() {
        let task = fixture.task(&["a"], &[]);
        assert_eq!(run(&task, &["sh", "-c", "echo bad; echo worse >&2; exit 2"]).await, Outcome::Exited(2));
        assert_eq!((read(task.stdout_path()), read(task.stderr_path())), ("bad\n".into(), "worse\n".into()));
    }
}

#[tokio::test]
async fn signals_act_as_they_do_in_a_shell() {
    for fixture in Fixture::all() {
        for (script, signal) in [("kill $$", 15), ("kill -PIPE $$", 13), ("kill -INT 0", 2)] {
            assert_eq!(
                run(&fixture.task(&["a"], &[]), &["sh", "-c", script]).await,
                Outcome::Signaled(signal)
            );
        }
    }
}

#[tokio::test]
async fn a_task_finds_itself_in_proc_with_three_descriptors_and_no_input() {
    for fixture in Fixture::all() {
        let printed = sh(&fixture.task(&["a"], &[]), "cat - /proc/$$/comm; ls /proc/$$/fd; true").await;
        assert_eq!(printed, "sh\n0\n1\n2\n");
    }
}

#[tokio::test]
async fn a_program_that_cannot_start_is_named_with_the_cause() {
    let long = "x".repeat(1 << 20);
    let cases: [(&[&str], &str); 6] = [
        (&["no-such-program"], "cannot run `no-such-program`: no such program"),
        (&["./absent"], "cannot run `./absent`: it, or the interpreter"),
        (&["./a"], "cannot run `./a`: it is not an executable file"),
        (&["echo", "a\0b"], "cannot run `echo`: an argument"),
        (&["echo", &long], "cannot run `echo`: Argument list too long"),
        (&[], "the command is empty"),
    ];
    for fixture in Fixture::all() {
        for (argv, expected) in cases {
            let outcome = run(&fixture.task(&["a"], &[]), argv).await;
            assert!(matches!(&outcome, Outcome::Unable(reason) if reason.contains(expected)), "{outcome:?}");
        }
    }
}

#[tokio::test]
async fn the_environment_is_clean_and_its_defaults_give_way() {
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[]);
        let env = vec![("TROC_TASK".into(), "7".into()), ("HOME".into(), "/mine".into())];
        run_task(&task, Launch { env, ..launch(&["env"]) }, std::future::pending()).await;
        let tmp = task.stdout_path().with_file_name("task/tmp");
        let tmp = if fixture.runner.protections().starts_with("all") { "/.troc/tmp".into() } else { tmp };
        let path = std::env::var("PATH").unwrap();
        let expected = format!("HOME=/mine\nPATH={path}\nTMPDIR={}\nTROC_TASK=7\n", tmp.display());
        assert_eq!(read(task.stdout_path()), expected);
        for _ in 0..2 {
            let script = r#"find "$HOME" "$TMPDIR" . -mindepth 1; touch "$HOME/a" "$TMPDIR/b" c"#;
            assert_eq!(sh(&fixture.task(&[], &[]), script).await, "");
        }
    }
}

#[tokio::test]
async fn arguments_and_output_are_exact_bytes() {
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[]);
        let mut launch = launch(&["printf", "%s|", "a b", "it's", "$HOME", "; rm x", "{}", ""]);
        launch.argv.push(Text(vec![0xff, b'\r', b'\n']));
        run_task(&task, launch, std::future::pending()).await;
        assert_eq!(fs::read(task.stdout_path()).unwrap(), b"a b|it's|$HOME|; rm x|{}||\xff\r\n|");
    }
}

#[tokio::test]
async fn no_process_survives_a_stop() {
    for fixture in Fixture::all() {
        let task = fixture.task(&["a"], &[]);
        let sleepers = Sleepers::new();
        let script = format!("trap '' TERM; {} wait", sleepers.script());
        let ended =
            run_task(&task, launch(&["sh", "-c", &script]), wait_until(|| sleepers.count() == 3)).await;
        assert_eq!((ended.outcome, sleepers.count()), (Outcome::Signaled(9), 0));
    }
}

#[tokio::test]
async fn no_process_survives_the_end_of_the_task() {
    for fixture in Fixture::all() {
        let task = fixture.task(&["a"], &[]);
        let sleepers = Sleepers::new();
        let go = task.stdout_path().with_file_name("task/work/go");
        let script = format!("{} until test -e go; do sleep 0.01; done", sleepers.script());
        let release = async {
            wait_until(|| sleepers.count() == 3).await;
            fs::write(&go, "").unwrap();
        };
        tokio::join!(sh(&task, &script), release);
        assert_eq!(sleepers.count(), 0);
    }
}

#[tokio::test]
async fn no_process_survives_a_dropped_run() {
    for fixture in Fixture::all() {
        let task = fixture.task(&["a"], &[]);
        let sleepers = Sleepers::new();
        let script = format!("{} wait", sleepers.script());
        tokio::select! {
            _ = sh(&task, &script) => panic!("the task ended by itself"),
            () = wait_until(|| sleepers.count() == 3) => {}
        }
        wait_until(|| sleepers.count() == 0).await;
    }
}

/// The test runs itself again, as the node that is killed.
#[tokio::test]
async fn no_process_survives_the_death_of_the_node() {
    if let Ok(script) = std::env::var("NODE_SCRIPT") {
        let tasks = Fixture::all().map(|fixture| (fixture.task(&["a"], &[]), fixture));
        tokio::join!(sh(&tasks[0].0, &script), sh(&tasks[1].0, &script), sh(&tasks[2].0, &script));
        panic!("the node was not killed");
    }
    let sleepers = Sleepers::new();
    let folder = tempfile::tempdir().unwrap();
    let mut node = Command::new(std::env::current_exe().unwrap())
        .arg("no_process_survives_the_death_of_the_node")
        .env("NODE_SCRIPT", format!("{} wait", sleepers.script()))
        .env("TMPDIR", folder.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| sleepers.count() == 9).await;
    node.kill().unwrap();
    node.wait().unwrap();
    wait_until(|| sleepers.count() == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn fresh_scripts_run_side_by_side_and_keep_their_results_apart() {
    for fixture in Fixture::all().map(Arc::new) {
        let mut tasks = tokio::task::JoinSet::new();
        for number in 0..50 {
            let fixture = fixture.clone();
            tasks.spawn(async move {
                let task = fixture.prepare(&["run.sh"], &[path("out.txt")]).unwrap();
                let shebang = if number % 2 == 0 { "#!/bin/sh" } else { "" };
                write(&task.input_path(0).unwrap(), format!("{shebang}\necho {number} > out.txt"), 0o755);
                let argv: &[&str] = if number % 3 == 0 { &["sh", "-c", "./run.sh"] } else { &["./run.sh"] };
                assert_eq!(run(&task, argv).await, Outcome::Exited(0));
                assert_eq!(read(produced(&task, 0)), format!("{number}\n"));
            });
        }
        tasks.join_all().await;
    }
}

#[tokio::test]
async fn a_program_that_is_still_open_for_writing_starts_once_it_is_closed() {
    for fixture in Fixture::all() {
        let task = fixture.prepare(&["run.sh"], &[]).unwrap();
        write(&task.input_path(0).unwrap(), "#!/bin/sh\nexit 7", 0o755);
        let open = fs::File::options().append(true).open(task.input_path(0).unwrap()).unwrap();
        let mut holder = Command::new("sleep").arg("0.1").stdout(open).spawn().unwrap();
        assert_eq!(run(&task, &["./run.sh"]).await, Outcome::Exited(7));
        holder.wait().unwrap();
    }
}

#[tokio::test]
async fn folders_are_removed_whatever_a_task_left_in_them() {
    for fixture in Fixture::all() {
        let outside = tempfile::tempdir().unwrap();
        write(&outside.path().join("kept"), "", 0o600);
        let script =
            format!("mkdir -p a/b; ln -s {} a/b/c; chmod 0 a/b; chmod 500 a .", outside.path().display());
        let tasks = [fixture.task(&["data/"], &[]), fixture.task(&["data/"], &[])];
        for task in &tasks {
            sh(task, &script).await;
        }
        let [dropped, abandoned] = tasks;
        drop(dropped);
        std::mem::forget(abandoned);
        assert_eq!(fixture.count_folders(), 1);
        Runner::new(&fixture.home.path().join("work"), fixture.home.path(), Default::default()).unwrap();
        assert_eq!(fixture.count_folders(), 0);
        assert!(outside.path().join("kept").exists());
    }
}

#[tokio::test]
async fn folders_are_removed_however_deep_they_are() {
    for fixture in Fixture::all() {
        // The deepest path is longer than the kernel takes.
        let script = "p=a; for _ in 1 2 3 4 5 6 7 8 9 10; do p=$p/$p; done; mkdir top; \
                      for _ in 1 2 3; do mkdir -p new/$p; mv top new/$p; mv new top; done";
        fixture.sh(script).await;
        assert_eq!(fixture.sh("ls -A").await, "");
        assert_eq!(fixture.count_folders(), 1);
    }
}

#[tokio::test]
async fn printing_to_the_devices_of_stdout_and_stderr_erases_nothing() {
    for fixture in Fixture::all() {
        let task = fixture.task(&[], &[]);
        assert_eq!(
            sh(&task, "echo 1; echo 2 > /dev/stdout; echo 3 >&2; echo 4 > /dev/stderr").await,
            "1\n2\n"
        );
        assert_eq!(read(task.stderr_path()), "3\n4\n");
    }
}

#[tokio::test]
async fn a_task_leaves_nothing_in_the_folders_of_the_next() {
    let look = r#"for f in .. . "$HOME" "$TMPDIR"; do ls -A "$f"; stat -c %a "$f"; find "$f" -prune -mtime +1; done"#;
    let scripts = [
        r#"echo out; echo err >&2; mkdir ../d; touch a ../d/a "$HOME/.a" "$TMPDIR/a"; touch -d @1 .. . "$HOME""#,
        r#"chmod 711 "$HOME""#,
        r#"rmdir "$TMPDIR"; ln -s / "$TMPDIR""#,
        r#"rmdir "$HOME""#,
    ];
    for fixture in Fixture::all() {
        let new = fixture.sh(look).await;
        for script in scripts {
            fixture.sh(script).await;
            let task = fixture.task(&[], &[]);
            assert_eq!(
                (sh(&task, look).await, read(task.stderr_path())),
                (new.clone(), "".into()),
                "{script}"
            );
        }
    }
}
