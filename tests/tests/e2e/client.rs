//! The client crate against real nodes, and the command line against the answers of other versions.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::Value;
use troc_client::internal::api::{Order, State};
use troc_client::internal::{
    Client, CollectEvent, CollectOptions, Error, IfExists, PreparedJob, SocketTransport, SubmitEvent,
};
use troc_model::internal::JobPlan;
use troc_model::{Digest, Group, JobSpec, Plan, Text};

use crate::harness::{Bench, Node, wait_until};

fn connect(node: &Node) -> Client {
    Client::new(SocketTransport::connect(&node.home.join("run/api.sock")).unwrap())
}

fn script_job(script: &str, values: &[&str], rest: JobSpec) -> PreparedJob {
    let sweep = vec![Group::Values(values.iter().map(|&value| Text::from(value)).collect())];
    let spec = JobSpec { command: vec![script.into()], shell: true, sweep, ..rest };
    PreparedJob::new(Plan::new(spec).unwrap()).unwrap()
}

#[test]
fn a_client_submits_a_job_follows_it_and_collects_its_results() {
    const INPUT_BYTES: usize = 600_000;
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let input_digest = bench.random_file("input", INPUT_BYTES);
    let input = bench.path("input");
    let files =
        JobSpec { inputs: vec![input.as_path().into()], outputs: vec!["copy".into()], ..JobSpec::default() };
    let job = script_job(
        &format!("cp {} copy; echo {{}}; test {{}} != b", input.display()),
        &["a", "b", "c"],
        files,
    );
    let client = connect(&owner);

    let uploaded = Arc::new(AtomicU64::new(0));
    let counter = uploaded.clone();
    let count_uploads = move |event| {
        if let SubmitEvent::Uploaded(bytes) = event {
            counter.fetch_add(bytes, Relaxed);
        }
    };
    let id = client.submit(slice::from_ref(&job), None, count_uploads).unwrap().id;
    assert_eq!(uploaded.load(Relaxed), INPUT_BYTES as u64);

    let ended = client.wait_for_end(id, |_| Ok::<_, Error>(())).unwrap();
    assert_eq!((ended.state, ended.tasks.succeeded, ended.tasks.failed), (State::Failed, 2, 1));

    let mut plan = JobPlan::from_iter([job.plan().clone()]);
    let mut options = CollectOptions {
        order: Order::Task,
        results_folder: Some(bench.path("out")),
        if_exists: IfExists::Refuse,
    };
    options.check_destination(&plan).unwrap();
    let finished = options.finished_tasks(&plan).unwrap();
    let mut reported = Vec::new();
    let collected = client.collect(id, &mut plan, &options, &finished, |event| {
        if let CollectEvent::TaskEnded { result, write_error, .. } = event {
            assert_eq!((result.node.as_str(), write_error), ("supplier", None));
            reported.push((result.task, State::of(&result.report)));
        }
        Ok::<_, Error>(())
    });
    assert!(collected.unwrap().has_written_all);
    assert_eq!(reported, [(1, State::Succeeded), (2, State::Failed), (3, State::Succeeded)]);
    assert_eq!([bench.digest("out/1/copy"), bench.digest("out/3/copy")], [input_digest.as_str(); 2]);
    assert_eq!(bench.read("out/2.out"), "b\n");

    // A second collection is refused, unless it skips the tasks that succeeded and still have their files.
    assert!(matches!(options.check_destination(&plan), Err(Error::Refused(_))));
    fs::remove_file(bench.path("out/3/copy")).unwrap();
    options.if_exists = IfExists::Skip;
    let finished = options.finished_tasks(&plan).unwrap();
    assert_eq!([1, 2, 3].map(|task| finished.tasks().contains(task)), [true, false, false]);
}

#[test]
fn a_clients_errors_tell_a_wrong_request_from_a_missing_thing_and_a_stopped_node() {
    let bench = Bench::new();
    let mut node = bench.founder("node", "--slots 0");
    let client = connect(&node);
    let id = client.submit(&[script_job("true {}", &["a"], JobSpec::default())], None, |_| {}).unwrap().id;

    assert!(matches!(client.remove_job(id), Err(Error::Refused(_))), "the job has not ended");
    assert!(
        matches!(client.job("no/such job?"), Err(Error::NotFound(message)) if message.contains("no/such job?"))
    );
    assert!(matches!(client.download_blob(Digest::of(b"absent"), &mut Vec::new()), Err(Error::NotFound(_))));
    assert_eq!(client.cancel("last").unwrap().state, State::Canceled);
    node.kill();
    assert!(matches!(client.node_status(), Err(Error::Unreachable(_))));
}

#[test]
fn a_client_reads_the_routes_that_no_command_uses() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    let client = connect(&node);
    let id =
        client.submit(&[script_job("echo {}", &["hello"], JobSpec::default())], None, |_| {}).unwrap().id;
    client.wait_for_end(id, |_| Ok::<_, Error>(())).unwrap();

    let mut archive = Vec::new();
    client.download_archive(id, &mut archive).unwrap();
    bench.write("results.tar", archive);
    assert_eq!(bench.sh("tar -xOf results.tar 1.out").trim_end(), "hello");
    let mut metrics = Vec::new();
    client.download_metrics(&mut metrics).unwrap();
    assert!(metrics.ends_with(b"# EOF\n"));
    assert!(client.openapi().unwrap()["paths"]["/v1/jobs"]["post"].is_object());
}

/// Runs a command against a socket that gives this answer to one request, and gives what the command printed.
fn print_answer(bench: &Bench, command: &str, answer: &Value) -> String {
    let stand_in = bench.node("stand-in");
    fs::create_dir_all(stand_in.home.join("run")).unwrap();
    let socket = stand_in.home.join("run/api.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let body = answer.to_string();
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let end_of_head = BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
        assert!(end_of_head.is_some());
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    let printed = stand_in.troc(command).ok();
    server.join().unwrap();
    fs::remove_file(socket).unwrap();
    printed
}

#[test]
fn peers_have_a_version_unless_the_node_is_too_old_to_know_it() {
    let version_cell = |table: String| {
        let (header, row) = table.split_once('\n').unwrap();
        row[header.find("VERSION").unwrap()..].split(' ').next().unwrap().to_string()
    };
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    wait_until("the nodes have met", || owner.column("peers", "name") == ["supplier"]);
    assert_eq!(version_cell(owner.troc("peers").ok()), env!("CARGO_PKG_VERSION"));

    let mut peers = owner.json("peers");
    peers[0].as_object_mut().unwrap().remove("version").unwrap();
    assert_eq!(version_cell(print_answer(&bench, "peers", &peers)), "-");
}

#[test]
fn the_status_gives_the_version_of_the_node_rather_than_that_of_the_command_line() {
    let bench = Bench::new();
    let mut status = bench.founder("node", "").status();
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));

    status["version"] = "0.1.0".into();
    let text = print_answer(&bench, "node status", &status);
    assert!(text.lines().any(|line| line.starts_with("version:") && line.ends_with(" 0.1.0")), "{text}");
}

#[test]
fn the_status_has_a_line_on_undecodable_messages_only_if_there_are_any() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    assert!(!node.troc("node status").ok().contains("undecodable"));

    let mut status = node.status();
    status["undecodable_messages"] = 3.into();
    let text = print_answer(&bench, "node status", &status);
    assert!(
        text.lines().any(|line| line.starts_with("undecodable:") && line.contains("3 messages")),
        "{text}"
    );
    status.as_object_mut().unwrap().remove("undecodable_messages");
    assert!(!print_answer(&bench, "node status", &status).contains("undecodable"));
}
