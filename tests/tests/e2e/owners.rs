//! Jobs that another node of the site owns.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Bench, KIB, MIB, Node, wait_until};

/// The status line of the answer from a node's own API.
fn ask(node: &Node, method: &str, path: &str, body: &str) -> String {
    let mut socket = UnixStream::connect(node.home.join("run/api.sock")).unwrap();
    write!(
        socket,
        "{method} /v1{path} HTTP/1.1\r\nhost: troc\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    BufReader::new(socket).lines().next().unwrap().unwrap()
}

#[test]
fn a_job_goes_on_with_its_submitter_killed_and_any_node_of_the_site_collects_it() {
    let bench = Bench::new();
    let mut server = bench.founder("server", "--slots 0");
    let desk = bench.member("desk", &server, "--slots 0");
    let mut laptop = bench.member("laptop", &server, "--slots 0");
    let (saved, id) = (laptop.home.join("state/peers.json"), desk.status()["id"].to_string());
    wait_until("it has saved its peers", || std::fs::read_to_string(&saved).unwrap().contains(&id));
    let digests: Vec<_> = (1..=3).map(|n| bench.random_file(&format!("in/{n}"), MIB)).collect();
    let script = "cp in/{} out/{}; seq 3000";
    let id = laptop.script("submit --owner server --name copy -i in -o out/{} --range 1-3", script).ok();
    laptop.kill();
    // The owner goes on from its disk alone, and on a port that the submitter does not know.
    server.kill();
    server.start("--slots 0");
    let _supplier = bench.member("supplier", &server, "--slots 2");
    desk.troc(&format!("wait {id}")).ok();

    laptop.start("--slots 0");
    let printed = bench.sh("seq 3000");
    for (node, job) in [(&laptop, "last"), (&desk, "copy")] {
        assert_eq!(node.troc(&format!("results {job}")).ok(), printed.repeat(3));
        assert_eq!(Vec::from_iter((1..=3).map(|n| bench.digest(&format!("out/{n}")))), digests);
        assert_eq!(node.troc(&format!("logs {job} 2")).ok(), printed);
        assert_eq!(
            (node.json("jobs"), node.column("jobs --site", "owner")),
            (json!([]), vec!["server".into()])
        );
        bench.sh("rm -r out");
    }
    desk.troc("jobs rm copy").ok();
    laptop.troc("status last").fails(2, "there is no job `last`");
}

#[test]
fn only_one_live_node_of_the_site_can_be_named_as_the_owner() {
    let bench = Bench::new();
    let (laptop, mut server) = bench.pair("", "--slots 1");
    let guest = bench.guest("guest", &laptop, "--slots 0");
    let mut twin = bench.node("twin");
    twin.name = "supplier".into();
    twin.start(&format!("--slots 0 --join {}", laptop.troc("grid invite").ok()));
    laptop.troc("submit --owner nobody -- true").fails(2, "no live node of this site");
    laptop.troc("submit --owner guest -- true").fails(2, "is of the site guest");
    laptop.troc("submit --owner supplier -- true").fails(2, "several nodes");
    assert_eq!((laptop.json("jobs --site"), guest.json("jobs")), (json!([]), json!([])));

    let at_server = format!("--owner {:.12}", server.status()["id"].as_str().unwrap());
    assert_eq!(laptop.troc(&format!("run {at_server} --name twice -- echo there")).ok(), "there\n");
    assert_eq!(laptop.troc("run --owner owner --name twice -- echo here").ok(), "here\n");
    assert_eq!(laptop.troc("results last").ok(), "here\n");
    twin.troc("status twice").fails(2, "several nodes have a job `twice`");
    let id = laptop.troc(&format!("submit {at_server} -- true")).ok();
    guest.troc(&format!("status {id}")).fails(2, "there is no job");
    assert_eq!(guest.json("jobs --site"), json!([]));
    server.kill();
    laptop.troc("status last").fails(3, "the owner supplier");
}

#[test]
fn ctrl_c_cancels_a_job_at_its_owner_and_retry_takes_it_up_there() {
    let bench = Bench::new();
    let (laptop, server) = bench.pair("", "--slots 1");
    let mut run = laptop.spawn("run --owner supplier -- sleep 60");
    wait_until("the task runs", || server.status()["running"] == 1);
    run.signal(Signal::INT);
    assert_eq!(run.code(), Some(130));
    assert_eq!(server.json("status last")["state"], "canceled");
    laptop.troc("retry last").ok();
    wait_until("it runs again", || laptop.count("running") == 1);
    assert_eq!(laptop.json("cancel last")["state"], "canceled");
}

#[test]
fn a_digest_gets_nothing_from_an_owner_but_the_blobs_of_the_job() {
    let bench = Bench::new();
    let (laptop, server) = bench.pair("", "--slots 1");
    let guest = bench.guest("guest", &laptop, "--slots 0");
    let (secret, own) = (bench.random_file("secret", 50 * KIB), bench.random_file("own", 50 * KIB));
    guest.troc("run -i secret -- true").ok();
    assert!(server.column("cache ls", "digest").contains(&secret));
    laptop.troc("run --owner supplier -i own -- true").ok();

    let read = |digest| ask(&laptop, "GET", &format!("/jobs/last/blobs/{digest}"), "");
    assert_eq!([read(&own), read(&secret)], ["HTTP/1.1 200 OK", "HTTP/1.1 404 Not Found"]);
    let submit = |content| {
        let input = json!({ "file": { "content": content, "stamp": { "mode": 0o644, "modified_ns": 0 } } });
        let job = json!({ "spec": { "command": ["cat", "x"], "inputs": ["x"] }, "inputs": [["x", input]] });
        ask(
            &laptop,
            "POST",
            &format!("/owners/{}/jobs", server.status()["id"].as_str().unwrap()),
            &job.to_string(),
        )
    };
    assert_eq!(submit(json!({ "inline": "text" })), "HTTP/1.1 200 OK");
    assert_eq!(submit(json!({ "blob": { "digest": secret, "size": 50 * KIB } })), "HTTP/1.1 400 Bad Request");
}

#[test]
fn the_password_of_an_address_does_not_reach_the_owner() {
    let bench = Bench::new();
    let (laptop, server) = bench.pair("", "--slots 1");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://ann:opensesame@{}/greeting", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello").unwrap();
    });
    assert_eq!(laptop.troc(&format!("run --owner supplier -i {url} -- cat {url}")).ok(), "hello");
    let files_with = |word: &str| bench.sh(&format!("grep -rl {word} {} || true", server.home.display()));
    assert_ne!(files_with("/greeting"), "");
    assert_eq!(files_with("opensesame"), "");
}
