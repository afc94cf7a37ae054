//! `experiment`, `tune` and `bench`, at small sizes. These check what is measured, never how fast.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::terminal::Terminal;

const SMALL_GRID: &str = "--sites 2 --site-nodes 1 --rate 50mbit --parallel 2";

fn rows(terminal: &Terminal, name: &str) -> Vec<HashMap<String, String>> {
    let mut reader =
        csv::Reader::from_path(terminal.work.path().join(format!("results/{name}.csv"))).unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

fn number(row: &HashMap<String, String>, column: &str) -> u64 {
    row[column].parse().unwrap()
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn an_experiment_uses_each_curves_protocol_and_can_be_resumed_and_tuned() {
    let terminal = Terminal::new();
    let line = format!("experiment sdr --sdr 50 --tasks 4 --size 1MiB {SMALL_GRID}");
    terminal.run(&line, &["--curves", "ftp"]).success();
    let first = rows(&terminal, "sdr");
    let table = terminal.run(&line, &["--resume"]).success();
    assert!(table.contains("| 50%") && table.contains(&line), "{table}");

    let [ftp, bittorrent, defaults] = &rows(&terminal, "sdr")[..] else { panic!("not a row per curve") };
    assert_eq!(first, std::slice::from_ref(ftp));
    assert!(number(ftp, "ftp_bytes") >= 2 << 20 && number(ftp, "bittorrent_bytes") == 0, "{ftp:?}");
    assert!(
        number(bittorrent, "bittorrent_bytes") >= 2 << 20 && number(bittorrent, "ftp_bytes") == 0,
        "{bittorrent:?}"
    );
    assert!(number(defaults, "origin_bytes") >= 2 << 20, "{defaults:?}");
    for plot in ["sdr.svg", "sdr-origin.svg"] {
        assert!(
            fs::read_to_string(terminal.work.path().join("results").join(plot))
                .unwrap()
                .contains("BitTorrent only")
        );
    }

    let suggestion = terminal.run("tune results/sdr.csv", &[]).success();
    assert!(suggestion.contains("\n[transfer]\nsmall = "), "{suggestion}");
    let table = terminal.run(&line, &["--resume", "--simulate"]).success();
    assert!(rows(&terminal, "sdr").len() == 6 && table.contains("error against the lab's"), "{table}");
    assert_eq!(terminal.run("tune results/sdr.csv", &[]).success(), suggestion);
    let other = terminal.run(&line, &["--resume", "--cache", "1"]);
    assert!(other.stderr.contains("has runs with other parameters"), "{}", other.stderr);
    assert!(other.stderr.contains("cache_files is `5` there, and `1` now"), "{}", other.stderr);
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary, network namespaces and python3-libtorrent"]
fn libtorrent_and_the_simulator_also_move_a_file_again_only_without_a_cache() {
    for (flags, column) in
        [("--curves libtorrent", "bittorrent_bytes"), ("--curves ftp --simulate", "ftp_bytes")]
    {
        let terminal = Terminal::new();
        let line = "experiment cache --cache 0,1 --tasks 1 --jobs 2 --size 1MiB --sites 1 --site-nodes 1";
        terminal.run(&format!("{line} {flags}"), &[]).success();
        let rows = rows(&terminal, "cache");
        let moved = Vec::from_iter(rows.iter().map(|row| number(row, column)));
        let sent_mib = Vec::from_iter(rows.iter().map(|row| number(row, "origin_bytes") >> 20));
        assert_eq!((moved, sent_mib), (vec![1 << 20, 1 << 20, 1 << 20, 0], vec![1, 1, 1, 0]), "{flags}");
        assert!(terminal.is_clean());
    }
}

#[test]
fn a_simulated_experiment_takes_the_users_settings_and_refuses_what_it_cannot_model() {
    let terminal = Terminal::new();
    let line = "experiment sdr --simulate --overwrite --sdr 1 --sites 1 --site-nodes 4 --curves";
    let copies_sent = |settings: &[&str]| {
        terminal.run(&format!("{line} defaults"), settings).success();
        number(&rows(&terminal, "sdr")[0], "origin_bytes") >> 22
    };
    assert_eq!([copies_sent(&[]), copies_sent(&["--set", "transfer.relay=false"])], [1, 4]);
    for (flags, message) in [
        ("libtorrent", "the simulator runs only troc"),
        ("ftp --set sandbox.mode=none", "cannot simulate --set sandbox.mode=none"),
        ("ftp --set transfer.speed=1", "--set transfer.speed=1: unknown field `speed`"),
        ("ftp --timeout 1s", "cannot be used with"),
    ] {
        let stderr = terminal.run(&format!("{line} {flags}"), &[]).stderr;
        assert!(stderr.contains(message) && !stderr.contains("runs to measure"), "{stderr}");
    }
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn a_repeated_job_moves_its_file_again_only_without_a_cache() {
    let terminal = Terminal::new();
    let line =
        "experiment cache --cache 0,1 --tasks 1 --jobs 2 --size 1MiB --sites 1 --site-nodes 1 --curves ftp";
    terminal.run(line, &[]).success();
    let moved: Vec<u64> = rows(&terminal, "cache").iter().map(|row| number(row, "ftp_bytes")).collect();
    assert_eq!(moved, [1 << 20, 1 << 20, 1 << 20, 0]);
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn a_run_that_fails_is_reported_and_gives_no_row() {
    let terminal = Terminal::new();
    let ended = terminal
        .run(&format!("experiment size --size 1MiB --tasks 2 --curves ftp --timeout 0s {SMALL_GRID}"), &[]);
    assert_eq!(ended.code, Some(1), "{}", ended.stderr);
    assert!(ended.stderr.contains("`troc run` does not end within"), "{}", ended.stderr);
    assert!(!terminal.work.path().join("results/size.csv").exists() && terminal.is_clean());
}

/// The numbers in each table row that has this title.
fn figures(report: &str, title: &str) -> Vec<Vec<f64>> {
    let rows = report.lines().filter(|line| line.starts_with(&format!("| {title} ")));
    rows.map(|row| row.split('|').filter_map(|cell| cell.trim().parse().ok()).collect()).collect()
}

#[test]
#[ignore = "needs the troc binary, network namespaces, vsftpd, curl and python3-libtorrent"]
fn a_fan_out_counts_what_each_program_sends() {
    let terminal = Terminal::new();
    let report = terminal.run("bench fan-out-8 --nodes 3 --size 4MiB --rate 25mbit", &[]).success();
    let [troc, ftp, libtorrent] = figures(&report, "origin sends, in copies")[0][..] else {
        panic!("{report}")
    };
    assert!(troc > 0.9 && (2.7..4.5).contains(&ftp) && libtorrent > 0.9, "{report}");
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary, network namespaces, tap devices and python3-libtorrent"]
fn a_topology_is_measured_against_its_limit_with_kills_and_beside_libtorrent() {
    let terminal = Terminal::new();
    let report = terminal
        .run("bench bittorrent --topology sites --nodes 5 --size 4MiB --declare-sites", &[])
        .success();
    for (row, least) in [("times the limit", 0.9), ("most copies into one site", 0.9)] {
        let [troc, with_kills, libtorrent] = figures(&report, row)[0][..] else { panic!("{report}") };
        assert!(troc.min(with_kills).min(libtorrent) > least, "{report}");
    }
    assert_eq!(figures(&report, "times the time without kills").concat().len(), 1, "{report}");
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn every_other_benchmark_gives_its_figures() {
    let terminal = Terminal::new();
    let fan_outs = "bench killed-relay slow-node fastq --alone --nodes 3 --size 4MiB --rate 8mbit";
    let report = terminal.run(fan_outs, &[]).success();
    assert_eq!(figures(&report, "time, in copies").concat().len(), 3, "{report}");
    let report = terminal.run("bench get-file get-folder --alone --files 120 --size 64KiB", &[]).success();
    let memory = figures(&report, "a node's peak memory, MiB").concat();
    assert!(memory.len() == 2 && memory.iter().all(|&mib| mib > 1.0), "{report}");
}

#[test]
#[ignore = "needs the troc binary, network namespaces, and hyperqueue in TROC_HYPERQUEUE_PYTHON or python3"]
fn the_task_rate_is_measured_for_each_program_and_sandbox() {
    let terminal = Terminal::new();
    let report = terminal.run("bench task-rate --tasks 20", &[]).success();
    assert_eq!(figures(&report, "tasks a second").concat().len(), 5, "{report}");
    assert_eq!(figures(&report, "times HyperQueue's rate").concat().len(), 3, "{report}");
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn one_task_and_the_idle_node_are_measured() {
    let report = Terminal::new().run("bench one-task", &[]).success();
    assert_eq!(figures(&report, "milliseconds").concat().len(), 2, "{report}");
    assert!(figures(&report, "idle: their resident memory, MiB")[0][0] > 1.0, "{report}");
    assert_eq!(figures(&report, "idle: % of a core").concat().len(), 1, "{report}");
}

#[test]
#[ignore = "needs the troc binary, network namespaces and python3"]
fn cached_software_and_many_inputs_are_measured() {
    let report = Terminal::new().run("bench software-rate many-inputs --files 120 --tasks 10", &[]).success();
    assert_eq!(figures(&report, "% of the rate without software").concat().len(), 4, "{report}");
    assert!(report.contains("120 inputs of 1.0 KiB. Runs: 1."), "{report}");
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn the_benchmarks_of_open_jobs_and_pipelines_give_their_figures() {
    let terminal = Terminal::new();
    for (line, figure) in [
        ("bench open-job --tasks 100", "% of a sweep's rate"),
        ("bench chain --tasks 20", "milliseconds a link"),
        ("bench many-jobs --tasks 100", "the node's processor time a job"),
        ("bench three-stages --alone --nodes 2 --size 64KiB", "times faster than three"),
        ("bench long-list large-pipeline --tasks 10000", "the command's peak memory"),
    ] {
        let report = terminal.run(line, &[]).success();
        assert!(report.contains(figure), "{report}");
    }
}

#[test]
#[ignore = "needs the troc binary, network namespaces, and troc's package in the Python that TROC_PYTHON names"]
fn the_benchmark_of_calls_from_python_gives_its_figures() {
    let report = Terminal::new().run("bench python-calls --alone --tasks 100", &[]).success();
    assert!(report.contains("times ProcessPoolExecutor's rate"), "{report}");
}

#[test]
fn a_python_without_hyperqueue_is_refused_with_the_remedy() {
    let ended = Terminal::new().run("bench task-rate --hyperqueue-python /bin/false", &[]);
    assert_eq!(ended.code, Some(2), "{}", ended.stderr);
    assert!(
        ended.stderr.contains("/bin/false cannot import hyperqueue; run `pip install"),
        "{}",
        ended.stderr
    );
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn a_pause_and_a_drain_are_measured() {
    let report = Terminal::new().run("bench pause drain", &[]).success();
    assert!(figures(&report, "until it stops, most seconds")[0][0] > 0.0, "{report}");
    assert_eq!(figures(&report, "lost, % of its run time").concat().len(), 1, "{report}");
}

#[test]
fn the_mobility_experiment_gives_a_row_for_each_case_and_seed() {
    let terminal = Terminal::new();
    let line = "experiment mobility --seeds 1 --scale 60 --environments mobile";
    let table = terminal.run(line, &[]).success();
    let rows = rows(&terminal, "mobility");
    assert!(
        rows.len() == 16 && table.contains("| all but return") && table.contains("| all with heads"),
        "{table}"
    );
    let resumed = |name: &str| number(rows.iter().find(|row| row["mechanisms"] == name).unwrap(), "resumed");
    assert!(resumed("baseline") == 0 && resumed("all") > 0, "{rows:?}");
    let plot = fs::read_to_string(terminal.work.path().join("results/mobility.svg")).unwrap();
    assert!(plot.contains("only hand-over") && plot.contains(line));
    assert!(terminal.run(line, &[]).stderr.contains("exists; add --overwrite"));
}

#[test]
fn the_report_has_each_table_row_and_plot_that_the_experiments_gave() {
    let terminal = Terminal::new();
    let mut tables = terminal.run("experiment scaling --setups published --seeds 1", &[]).success();
    tables += &terminal.run("experiment stabilise --nodes 20 --churn 5 --times 1", &[]).success();
    assert_eq!(terminal.run("experiment report", &[]).success(), "results/report.html\n");

    let page = fs::read_to_string(terminal.work.path().join("results/report.html")).unwrap();
    let page = page.replace("th>", "td>");
    let lines: Vec<&str> = tables.lines().filter(|line| line.starts_with("| ")).collect();
    assert!(lines.len() > 30, "{tables}");
    for line in lines {
        let cells: Vec<&str> = line.trim_matches('|').split('|').map(str::trim).collect();
        assert!(page.contains(&cells.join("</td><td>")), "{line}");
    }
    assert_eq!(page.matches("<img ").count(), 5);
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn a_baseline_is_measured_with_its_own_programs_and_shown_beside_today() {
    let terminal = Terminal::new();
    for name in ["troc", "troc-testnet"] {
        let path = terminal.work.path().join(name);
        let real = crate::terminal::troc().with_file_name(name);
        let script = format!("#!/bin/sh\n: > \"$0.ran\"\nexec '{}' \"$@\"\n", real.display());
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let line = "bench simulated-scale get-folder --tasks 10000 --files 10 --alone --baseline .";
    let report = terminal.run(line, &[]).success();
    let [before, today] = figures(&report, "troc: slots busy, %")[0][..] else { panic!("{report}") };
    assert!(before > 0.0 && before == today, "{report}");
    assert_eq!(figures(&report, "troc: a node's peak memory, MiB").concat().len(), 2, "{report}");
    assert!(["troc.ran", "troc-testnet.ran"].iter().all(|mark| terminal.work.path().join(mark).exists()));
}
