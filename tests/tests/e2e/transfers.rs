//! How a job's inputs move.

use crate::harness::{Bench, KIB, MIB, Node, wait_until};

/// Runs so many tasks on a file, and gives the bytes that the supplier received by each protocol.
fn moved(bench: &Bench, (owner, supplier): &(Node, Node), file: &str, tasks: usize) -> [usize; 3] {
    let before = supplier.traffic("received");
    let script = format!("[ $1 != 1 ] || sha256sum < {file}");
    assert_eq!(
        owner.script(&format!("run -i {file} --range 1-{tasks}"), &script).ok(),
        format!("{}  -\n", bench.digest(file))
    );
    let after = supplier.traffic("received");
    [0, 1, 2].map(|protocol| after[protocol] - before[protocol])
}

#[test]
fn size_and_sharing_choose_the_protocol_and_nothing_moves_twice() {
    let bench = Bench::new();
    let pair = bench.pair("", "--set transfer.prefer=bittorrent");
    for (file, size, tasks, expected) in [
        ("tiny", KIB, 1, [0, 0, 0]),
        ("small", 100 * KIB, 1, [100 * KIB, 0, 0]),
        ("large", 51 * MIB, 1, [0, 51 * MIB, 0]),
        ("for-nine", 30 * MIB, 9, [30 * MIB, 0, 0]),
        ("for-ten", 30 * MIB, 10, [0, 30 * MIB, 0]),
    ] {
        bench.random_file(file, size);
        assert_eq!(moved(&bench, &pair, file, tasks), expected, "{file}");
        assert_eq!(moved(&bench, &pair, file, tasks), [0; 3], "{file} again");
    }
    assert_eq!(pair.0.traffic("sent")[0], 100 * KIB + 30 * MIB);
    bench.sh("mv small renamed");
    assert_eq!(moved(&bench, &pair, "renamed", 1), [0; 3]);
}

#[test]
fn config_set_changes_the_policy_of_a_running_node_and_dry_run_shows_it() {
    let bench = Bench::new();
    let pair = bench.pair("", "");
    bench.random_file("data", MIB);
    let plan = || pair.0.troc("run --dry-run -i data -- wc data ::: -l -c").ok();
    let expected = "wc data -l\nwc data -c\n# data: 1.0 MiB, used by 2 tasks, offered by FTP: under transfer.small (20MiB)\n";
    assert_eq!(plan(), expected);
    pair.0.troc("config set transfer.share bittorrent").fails(0, "uses it now");
    pair.0.troc("config set node.slots=3").fails(0, "at the node's next start");
    assert!(plan().ends_with("offered by BitTorrent: transfer.share says so\n"));
    assert_eq!(pair.0.json("jobs"), serde_json::json!([]));
    assert_eq!(moved(&bench, &pair, "data", 1), [0, MIB, 0]);
    let shown = pair.0.json("config show");
    assert_eq!(
        (shown["transfer"]["share"].as_str(), shown["node"]["slots"].as_u64()),
        (Some("bittorrent"), Some(0))
    );
}

#[test]
fn requiring_encryption_leaves_swarms_on_and_turns_exported_torrents_off() {
    let bench = Bench::new();
    let pair = bench.pair(
        "--set transfer.share=both",
        "--set transfer.prefer=bittorrent --set transfer.require_encryption=true",
    );
    bench.random_file("data", MIB);
    assert_eq!(moved(&bench, &pair, "data", 1), [0, MIB, 0]);
    let refused = pair.1.troc(&format!("data export {} --torrent data.torrent", pair.1.put("data")));
    refused.fails(1, "transfer.require_encryption is on");
}

#[test]
fn a_crowd_costs_the_origin_one_copy_and_classic_ftp_one_each() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0 --set transfer.max_upload_rate=2MiB");
    let crowd = ["a", "b", "c"].map(|name| bench.member(name, &owner, "--slots 1"));
    let sent = || owner.traffic("sent").iter().sum::<usize>();
    let copies = |file: &str| {
        let (digest, before) = (bench.random_file(file, 2 * MIB), sent());
        assert_eq!(
            owner.script(&format!("run -i {file} --range 1-3"), &format!("sha256sum < {file}")).ok(),
            format!("{digest}  -\n").repeat(3)
        );
        crowd.iter().for_each(|node| assert!(node.column("cache ls", "digest").contains(&digest)));
        (sent() - before) / (2 * MIB)
    };
    assert_eq!(copies("relayed"), 1);
    crowd.iter().chain([&owner]).for_each(|node| _ = node.troc("config set transfer.relay false").ok());
    assert_eq!(copies("classic"), 3);
}

#[test]
fn a_transfer_resumes_after_its_source_comes_back() {
    let bench = Bench::new();
    let digest = bench.random_file("data", 4 * MIB);
    let (mut owner, supplier) = bench.pair("--set transfer.max_upload_rate=1MiB", "");
    owner.troc("submit -i data -- sha256sum data").ok();
    wait_until("half has arrived", || supplier.received() > 2 * MIB);
    owner.kill();
    assert_eq!(supplier.column("cache ls", "digest"), [""; 0]);
    owner.start("--slots 0");
    assert_eq!(owner.troc("results last").ok(), format!("{digest}  data\n"));
    assert!(supplier.received() < 5 * MIB, "{}", supplier.received());
}

#[test]
#[ignore = "guests need user namespaces"]
fn another_site_must_send_bytes_itself_that_a_node_has_cached() {
    let bench = Bench::new();
    bench.random_file("data", MIB);
    let pair = bench.pair("", "");
    assert_eq!(moved(&bench, &pair, "data", 1), [MIB, 0, 0]);
    let pair = (bench.guest("guest", &pair.0, "--slots 0"), pair.1);
    assert_eq!(moved(&bench, &pair, "data", 1), [MIB, 0, 0]);
}
