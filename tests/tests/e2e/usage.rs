//! The reports of what jobs have used: slots, transfers and the disk.

use serde_json::Value;

use crate::harness::{Bench, KIB, MIB, Node, wait_until};

/// Each row of a report of usage, as two of its labels and its runs.
fn usage(node: &Node, by: &str, labels: [&str; 2]) -> Vec<String> {
    let report = node.json(&format!("usage --by {by}"));
    let line =
        |row: &Value| format!("{} {} {}", row[labels[0]], row[labels[1]], row["runs"]).replace('"', "");
    let mut lines = Vec::from_iter(report["rows"].as_array().unwrap().iter().map(line));
    lines.sort();
    lines
}

#[test]
fn any_node_sums_the_sites_usage_with_its_guests_and_says_whose_records_are_missing() {
    let bench = Bench::new();
    let (mut owner, supplier) = bench.pair("", "--slots 2");
    let partner = bench.guest("partner", &owner, "--slots 0");
    owner.troc_with("run --cpus 2 --range 1-2", &["--name", "=SUM(1,2)", "--", "sh", "-c", "sleep 0.5"]).ok();
    owner.troc("jobs rm last").ok();
    partner.troc("run --range 1-3 -- true").ok();

    let user = bench.sh("id -un");
    let mut by_user = [format!("{} lab 2", user.trim()), "null partner 3".into()];
    by_user.sort();
    wait_until("every run is recorded", || usage(&supplier, "user", ["user", "site"]) == by_user);
    assert_eq!(usage(&owner, "site", ["site", "ran_at"]), ["lab lab 2", "partner lab 3"]);
    assert_eq!(usage(&owner, "node", ["node", "ran_at"]), ["supplier lab 5"]);
    assert_eq!(usage(&partner, "site", ["site", "ran_at"]), ["partner lab 3"]);
    assert!(supplier.json("usage --by job")["rows"][0]["slot_seconds"].as_f64().unwrap() >= 2.0);
    let csv = supplier.troc("usage --by job --csv").ok();
    assert!(csv.starts_with("job,name,user,site,runs,") && csv.contains(",\"'=SUM(1,2)\","), "{csv}");

    assert_eq!(supplier.json("usage --since 2020-01 --until 2020-02-15")["rows"], serde_json::json!([]));
    assert!(supplier.json("usage --until 2020-03")["since"].as_str().unwrap().starts_with("2020-01-3"));
    supplier.troc("usage --since soon").fails(2, "soon");
    supplier.troc("usage --since 1d --until 2d").fails(2, "before");
    owner.kill();
    assert_eq!(supplier.json("usage")["missing"][0], "owner");
}

#[test]
fn transfers_are_summed_by_size_and_protocol_with_their_cache_hits() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("--set transfer.share=both", "--slots 1");
    bench.random_file("small", 100 * KIB);
    bench.random_file("large", 3 * MIB);
    for (protocol, file) in [("ftp", "small"), ("bittorrent", "large")] {
        owner.troc(&format!("config set --site transfer.prefer {protocol}")).ok();
        for _ in 0..3 {
            owner.troc(&format!("run -i {file} -- true")).ok();
        }
    }
    let report = owner.json("transfers");
    let line =
        |row: &Value| format!("{} {} {} {}", row["least_bytes"], row["protocol"], row["files"], row["bytes"]);
    let mut lines = Vec::from_iter(report["rows"].as_array().unwrap().iter().map(line));
    lines.sort();
    let expected = [
        format!("{} \"bittorrent\" 1 {}", 2 * MIB, 3 * MIB),
        format!("{} null 2 {}", 2 * MIB, 6 * MIB),
        format!("{} \"ftp\" 1 {}", 64 * KIB, 100 * KIB),
        format!("{} null 2 {}", 64 * KIB, 200 * KIB),
    ];
    assert_eq!(lines, expected);
    assert!(supplier.troc("transfers").ok().contains("/s"));
}

#[test]
fn du_and_the_caches_list_name_the_jobs_and_files_that_take_the_disk() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "");
    bench.random_file("data/shared.bin", 300 * KIB);
    owner.script("run --name maker -i data -o made.bin", "head -c 500000 /dev/urandom > made.bin").ok();
    owner.troc("run --name reader -i data/shared.bin -- true").ok();

    let disk = owner.json("du");
    let [maker, reader] = [&disk["jobs"][0], &disk["jobs"][1]];
    assert_eq!([&maker["name"], &reader["name"]], ["maker", "reader"]);
    assert_eq!([&reader["input_bytes"], &reader["exclusive_bytes"]], [300 * KIB, 0]);
    assert!((500_000..510_000).contains(&maker["exclusive_bytes"].as_u64().unwrap()), "{maker}");
    assert_eq!([&disk["files"][0]["file"], &disk["files"][1]["file"]], ["made.bin", "data/shared.bin"]);
    assert_eq!(owner.json("du reader")["files"].as_array().unwrap().len(), 1);
    for node in [&owner, &supplier] {
        assert!(node.troc("cache ls").ok().contains("data/shared.bin"), "{}", node.name);
    }
}
