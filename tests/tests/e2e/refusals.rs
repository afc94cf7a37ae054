//! Bad input gets one clear message, and nothing is half done.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::harness::{Bench, wait_until};

#[test]
fn wrong_usage_exits_with_2_and_leaves_no_trace() {
    let bench = Bench::new();
    bench.write("there", "");
    bench.write("bad.toml", "[cache]\nmax_bytes = \"1GiB\"\nmax_filez = 3\n");
    let node = bench.node("fresh");
    for (words, message) in [
        ("run -i {} -- cat {} ::: there gone", "cannot read the input gone: No such file"),
        ("run --inptu there -- true", "a similar argument exists: '--input'"),
        ("run -- ::: a", "there is no command"),
        ("run -- echo ::: a b :::+ 1", "must be equally many"),
        ("run -- echo :::: gone", "cannot read gone"),
        ("run --range 5-1 -- echo", "larger than the last"),
        ("run --env NOT_SET_ANYWHERE -- true", "is not set"),
        ("node --set cache.size=1", "unknown key `cache.size`"),
        ("node --set transfer.prefer=pigeon", "bad value for `transfer.prefer`"),
        ("node --detach --config bad.toml", "bad.toml, line 3: unknown key `cache.max_filez`"),
        ("config check bad.toml", "line 3"),
        ("node --listen 7400", "is not an address"),
        ("node --join nonsense", "token"),
        ("grid join @gone", "cannot read the token in gone"),
        ("data put gone", "cannot read gone"),
        ("data get 1234 -o x", "64 hexadecimal digits"),
    ] {
        assert_eq!(node.troc(words).fails(2, message), "", "{words}");
        assert!(!node.home.exists(), "{words}");
    }
}

#[test]
fn an_input_that_cannot_be_shipped_leaves_no_job_and_no_blob() {
    let bench = Bench::new();
    bench.write("a", "fine");
    bench.sh("mkdir folder; mkfifo folder/pipe");
    let node = bench.node("fresh");
    node.troc("run -i a -i folder -- true").fails(2, "pipe: it is a pipe, socket or device");
    node.troc("status last").fails(2, "there is no job `last`");
    wait_until("the upload is dropped", || node.json("cache ls") == json!([]));
}

#[test]
fn a_port_in_use_is_named() {
    let bench = Bench::new();
    let (node, taken) = (bench.node("fresh"), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    for flags in ["", "--detach"] {
        node.troc(&format!("node {flags} --listen {address}"))
            .fails(3, &format!("cannot listen on {address}"));
        node.troc("node status").fails(3, "no node is running");
    }
}

#[test]
fn a_second_node_on_one_home_is_refused_and_the_first_goes_on() {
    let bench = Bench::new();
    let mut node = bench.node("first");
    node.start("");
    node.troc("node").fails(3, "a node is already running");
    node.troc("node --detach").fails(3, "a node is already running");
    assert_eq!(node.troc("run -- echo alive").ok(), "alive\n");
}

#[test]
fn a_cut_or_expired_token_joins_nothing() {
    let bench = Bench::new();
    let (founder, node) = (bench.founder("founder", ""), bench.node("newcomer"));
    let token = founder.troc("grid invite").ok();
    node.troc(&format!("node --listen 127.0.0.1:0 --join {}", &token[..token.len() - 9])).fails(2, "token");
    let expired = founder.troc("grid invite --expires 0s").ok();
    node.troc(&format!("node --listen 127.0.0.1:0 --join {expired}")).fails(2, "expired");
    assert_eq!((node.json("grid list"), founder.json("peers")), (json!([]), json!([])));
}

#[test]
fn a_newer_or_foreign_home_is_left_untouched() {
    let bench = Bench::new();
    for (file, message) in [("version", "a newer troc wrote it"), ("work/thesis.tex", "not troc's")] {
        bench.write(&format!("home/{file}"), "2\n");
        let before = bench.tree("home");
        bench.node("unused").troc("run --home home -- true").fails(3, message);
        assert_eq!(bench.tree("home"), before);
        fs::remove_dir_all(bench.path("home")).unwrap();
    }
}
