//! Bad input gets a message that names the cause, and nothing is started.

use std::fs;

use crate::terminal::Terminal;

#[test]
fn bad_input_is_refused_with_its_cause() {
    let terminal = Terminal::new();
    fs::create_dir(terminal.work.path().join("old")).unwrap();
    fs::write(terminal.work.path().join("old/sdr.csv"), "name,age\nAda,36\n").unwrap();
    for (line, message) in [
        ("up --nodes 0", "0 is not in 1..=255"),
        ("up --set slots", "KEY=VALUE"),
        ("up --troc nowhere", "nowhere; build it with"),
        ("lab --rate 25MB -- true", "like 25mbit"),
        ("lab --nodes 2", "<COMMAND>"),
        ("experiment speed", "sdr, size, cache"),
        ("experiment cache --sdr 1,2", "--sdr takes one value"),
        ("experiment sdr --out old", "old/sdr.csv exists; add --resume or --overwrite"),
        ("experiment sdr --out old --resume", "no column `curve`"),
        ("tune missing.csv", "cannot read missing.csv: No such file"),
        ("tune old/sdr.csv", "no column `curve`"),
        ("lab --topology unevn -- true", "the built-in topologies are even, uneven"),
        ("bench fan-out-8 --topology far", "--topology is for even"),
        ("bench everything", "fan-out-8"),
        ("bench fan-out-8 --size 1KiB", "--size must be over 4096 bytes"),
        ("soak --time 30", "write it like 90s"),
        ("soak --nodes 1", "1 is not in 2..=16"),
        ("soak --faults flood", "kill-node"),
    ] {
        let ended = terminal.run(line, &[]);
        assert_eq!((ended.code, ended.stdout.as_str()), (Some(2), ""), "{line}");
        assert!(ended.stderr.contains(message), "{line}: {}", ended.stderr);
    }
    assert!(terminal.is_clean());
    assert_eq!(fs::read_dir(&terminal.work).unwrap().count(), 1);
}

#[test]
#[ignore = "needs the troc binary"]
fn up_refuses_a_used_folder_and_passes_on_what_troc_refuses() {
    let terminal = Terminal::new();
    fs::write(terminal.work.path().join("notes"), "mine").unwrap();
    for (line, message) in [("up --dir .", "it is not empty"), ("up --set transfer.colour=red", "colour")] {
        let ended = terminal.run(line, &[]);
        assert_eq!((ended.code, ended.stdout.as_str()), (Some(2), ""), "{line}");
        assert!(ended.stderr.contains(message), "{line}: {}", ended.stderr);
    }
    assert!(terminal.is_clean());
}
