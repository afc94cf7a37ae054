//! Terminals, pipes, completions and man pages.

use std::process::Stdio;

use crate::harness::Bench;

#[test]
#[ignore = "needs script, from bsdutils"]
fn tables_fit_a_terminal_and_no_color_is_respected() {
    let bench = Bench::new();
    let node = bench.node("a");
    node.troc(&format!("run --name {} -- echo {}", "n".repeat(30), "word ".repeat(30))).ok();
    let on_terminal =
        |line: &str| node.shell(&format!("script -qec 'stty cols 72 rows 24; {line}' /dev/null")).ok();
    for command in ["jobs", "node status", "status last", "run --help"] {
        let shown = on_terminal(&format!("NO_COLOR=1 troc {command}"));
        assert!(shown.lines().all(|line| line.chars().count() <= 72 || command.contains("help")), "{shown}");
        assert!(!shown.contains('\x1b'), "{shown}");
    }
    assert!(on_terminal("env -u NO_COLOR TERM=xterm troc --help").contains('\x1b'));
    assert_eq!(node.troc("jobs").ok().lines().count(), 2);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let bench = Bench::new();
    let node = bench.node("a");
    node.troc("run -- seq 100000").ok();
    for words in [
        "logs last",
        "results last",
        "jobs",
        "config show",
        "completions bash",
        "run --dry-run -- true",
        "doctor",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = node.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
            (Some(141), ""),
            "{words}"
        );
    }
}

#[test]
#[ignore = "needs bash and man"]
fn bash_completes_commands_and_man_shows_their_pages() {
    let bench = Bench::new();
    let node = bench.node("a");
    bench.write("complete", "source <(troc completions bash); COMP_WORDS=(troc run --ski); COMP_CWORD=2; _troc troc --ski run; echo $COMPREPLY");
    assert_eq!(node.shell("bash complete").ok(), "--skip-existing\n");
    let page = node.shell("troc man pages; man -l pages/troc-grid-invite.1").ok();
    assert!(page.contains("--new-site") && page.contains("troc grid invite --expires"), "{page}");
}
