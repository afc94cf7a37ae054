//! Starting and ending.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use troc_model::{Outcome, Text};
use troc_runner::Launch;

use crate::bench::*;

/// A script that leaves its session and its parent, and a way to count its processes from outside.
struct Sleepers(String);

impl Sleepers {
    fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(format!("100.{}0{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    fn script(&self) -> String {
        format!("setsid sleep {0} & (setsid sh -c 'sleep {0} & wait' &); sleep {0} &", self.0)
    }

    fn count(&self) -> usize {
        let wanted = format!("sleep\0{}\0", self.0);
        let commands = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("cmdline"));
        commands.filter(|path| fs::read(path).is_ok_and(|command| command == wanted.as_bytes())).count()
    }
}

#[tokio::test]
async fn a_failure_keeps_its_status_and_its_logs() {
    for bench in Bench::both() {
        let task = bench.task(&["a"], &[]);
        assert_eq!(run(&task, &["sh", "-c", "echo bad; echo worse >&2; exit 2"]).await, Outcome::Exited(2));
        assert_eq!((read(task.stdout_path()), read(task.stderr_path())), ("bad\n".into(), "worse\n".into()));
    }
}

#[tokio::test]
async fn signals_act_as_they_do_in_a_shell() {
    for bench in Bench::both() {
        for (script, signal) in [("kill $$", 15), ("kill -PIPE $$", 13), ("kill -INT 0", 2)] {
            assert_eq!(run(&bench.task(&["a"], &[]), &["sh", "-c", script]).await, Outcome::Signaled(signal));
        }
    }
}

#[tokio::test]
async fn a_task_finds_itself_in_proc_with_three_descriptors_and_no_input() {
    for bench in Bench::both() {
        let printed = sh(&bench.task(&["a"], &[]), "cat - /proc/$$/comm; ls /proc/$$/fd; true").await;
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
    for bench in Bench::both() {
        for (argv, expected) in cases {
            let outcome = run(&bench.task(&["a"], &[]), argv).await;
            assert!(matches!(&outcome, Outcome::Unable(reason) if reason.contains(expected)), "{outcome:?}");
        }
    }
}

#[tokio::test]
async fn the_environment_is_clean_and_its_defaults_give_way() {
    for bench in Bench::both() {
        let task = bench.task(&[], &[]);
        let env = vec![("TROC_TASK".into(), "7".into()), ("HOME".into(), "/mine".into())];
        task.run(Launch { env, ..launch(&["env"]) }, std::future::pending()).await;
        let tmp = task.stdout_path().with_file_name("tmp");
        let path = std::env::var("PATH").unwrap();
        let expected = format!("HOME=/mine\nPATH={path}\nTMPDIR={}\nTROC_TASK=7\n", tmp.display());
        assert_eq!(read(task.stdout_path()), expected);
        for _ in 0..2 {
            let script = r#"find "$HOME" "$TMPDIR" . -mindepth 1; touch "$HOME/a" "$TMPDIR/b" c"#;
            assert_eq!(sh(&bench.task(&[], &[]), script).await, "");
        }
    }
}

#[tokio::test]
async fn arguments_and_output_are_exact_bytes() {
    for bench in Bench::both() {
        let task = bench.task(&[], &[]);
        let mut launch = launch(&["printf", "%s|", "a b", "it's", "$HOME", "; rm x", "{}", ""]);
        launch.argv.push(Text(vec![0xff, b'\r', b'\n']));
        task.run(launch, std::future::pending()).await;
        assert_eq!(fs::read(task.stdout_path()).unwrap(), b"a b|it's|$HOME|; rm x|{}||\xff\r\n|");
    }
}

#[tokio::test]
async fn no_process_survives_a_stop() {
    for bench in Bench::both() {
        let (task, sleepers) = (bench.task(&["a"], &[]), Sleepers::new());
        let script = format!("trap '' TERM; {} wait", sleepers.script());
        let ended = task.run(launch(&["sh", "-c", &script]), until(|| sleepers.count() == 3)).await;
        assert_eq!((ended.outcome, sleepers.count()), (Outcome::Signaled(9), 0));
    }
}

#[tokio::test]
async fn no_process_survives_the_end_of_the_task() {
    for bench in Bench::both() {
        let (task, sleepers) = (bench.task(&["a"], &[]), Sleepers::new());
        let go = bench.root.path().join("go");
        let script = format!("{} until test -e {}; do sleep 0.01; done", sleepers.script(), go.display());
        let release = async {
            until(|| sleepers.count() == 3).await;
            fs::write(&go, "").unwrap();
        };
        tokio::join!(sh(&task, &script), release);
        assert_eq!(sleepers.count(), 0);
    }
}

#[tokio::test]
async fn no_process_survives_a_dropped_run() {
    for bench in Bench::both() {
        let (task, sleepers) = (bench.task(&["a"], &[]), Sleepers::new());
        let script = format!("{} wait", sleepers.script());
        tokio::select! {
            _ = sh(&task, &script) => panic!("the task ended by itself"),
            () = until(|| sleepers.count() == 3) => {}
        }
        until(|| sleepers.count() == 0).await;
    }
}

/// The test runs itself again, as the node that is killed.
#[tokio::test]
async fn no_process_survives_the_death_of_the_node() {
    if let Ok(script) = std::env::var("NODE_SCRIPT") {
        let tasks = Bench::both().map(|bench| (bench.task(&["a"], &[]), bench));
        tokio::join!(sh(&tasks[0].0, &script), sh(&tasks[1].0, &script));
        panic!("the node was not killed");
    }
    let (sleepers, folder) = (Sleepers::new(), tempfile::tempdir().unwrap());
    let mut node = Command::new(std::env::current_exe().unwrap())
        .arg("no_process_survives_the_death_of_the_node")
        .env("NODE_SCRIPT", format!("{} wait", sleepers.script()))
        .env("TMPDIR", folder.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    until(|| sleepers.count() == 6).await;
    node.kill().unwrap();
    node.wait().unwrap();
    until(|| sleepers.count() == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn fresh_scripts_run_side_by_side_and_keep_their_results_apart() {
    for bench in Bench::both().map(Arc::new) {
        let mut tasks = tokio::task::JoinSet::new();
        for number in 0..50 {
            let bench = bench.clone();
            tasks.spawn(async move {
                let task = bench.runner.prepare(&texts(&["run.sh"]), &[path("out.txt")], terms()).unwrap();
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
    for bench in Bench::both() {
        let task = bench.runner.prepare(&texts(&["run.sh"]), &[], terms()).unwrap();
        write(&task.input_path(0).unwrap(), "#!/bin/sh\nexit 7", 0o755);
        let open = fs::File::options().append(true).open(task.input_path(0).unwrap()).unwrap();
        let mut holder = Command::new("sleep").arg("0.1").stdout(open).spawn().unwrap();
        assert_eq!(run(&task, &["./run.sh"]).await, Outcome::Exited(7));
        holder.wait().unwrap();
    }
}

#[tokio::test]
async fn folders_are_removed_whatever_a_task_left_in_them() {
    for bench in Bench::both() {
        let outside = tempfile::tempdir().unwrap();
        write(&outside.path().join("kept"), "", 0o600);
        let script =
            format!("mkdir -p a/b; ln -s {} a/b/c; chmod 0 a/b; chmod 500 a .", outside.path().display());
        let tasks = [bench.task(&["data/"], &[]), bench.task(&["data/"], &[])];
        for task in &tasks {
            sh(task, &script).await;
        }
        let [dropped, abandoned] = tasks;
        drop(dropped);
        std::mem::forget(abandoned);
        assert_eq!(bench.root.path().read_dir().unwrap().count(), 1);
        new_runner(bench.root.path()).unwrap();
        assert_eq!(bench.root.path().read_dir().unwrap().count(), 0);
        assert!(outside.path().join("kept").exists());
    }
}
