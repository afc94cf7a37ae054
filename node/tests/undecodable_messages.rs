//! A real node, and a member of its grid whose messages the node cannot decode.
#![cfg(test)]

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::mpsc;
use troc_discovery::internal::{Discovery, Inbox};
use troc_discovery::{Credentials, Key, NetworkSettings, Settings};
use troc_model::NodeId;
use troc_model::internal::{Build, Version};

const DEADLINE: Duration = Duration::from_secs(60);

struct Node {
    folder: TempDir,
    process: Child,
}

fn troc_command(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_troc"));
    command.env_remove("TROC_LOG").arg("--home").arg(folder.path().join("home")).args(arguments.split(' '));
    command
}

impl Node {
    fn start_in_new_grid() -> Self {
        let folder = tempfile::tempdir().unwrap();
        assert!(troc_command(&folder, "grid create lab").output().unwrap().status.success());
        let log = File::create(folder.path().join("log")).unwrap();
        let process =
            troc_command(&folder, "node --slots 0 --listen 127.0.0.1:0").stderr(log).spawn().unwrap();
        let node = Self { folder, process };
        wait_until("the node is ready", || node.run("node status").status.success());
        node
    }

    fn run(&self, arguments: &str) -> Output {
        troc_command(&self.folder, arguments).output().unwrap()
    }

    fn text(&self, arguments: &str) -> String {
        String::from_utf8(self.run(arguments).stdout).unwrap()
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Joins a grid as a member that runs `build`, and that ignores all that it is sent.
async fn join(token: &str, name: &str, build: Build) -> Discovery {
    let alone = Credentials::alone(Key::generate());
    let token = token.parse().unwrap();
    let joined = troc_discovery::join(&alone, &token, Ipv4Addr::LOCALHOST.into(), None, name).await;
    let (credentials, contacts) = joined.unwrap();
    let (messages, mut received) = mpsc::channel(1);
    tokio::spawn(async move { while received.recv().await.is_some() {} });
    let listen = (Ipv4Addr::LOCALHOST, 0).into();
    let network = NetworkSettings::default();
    let settings = Settings { credentials, name: name.into(), slots: 0, listen, network, contacts };
    let discovery = Discovery::start(settings, build, Inbox::for_messages(messages)).await.unwrap();
    discovery.attached().await;
    discovery
}

#[test]
fn undecodable_messages_are_counted_and_their_sender_is_named_once_with_its_version() {
    let node = Node::start_in_new_grid();
    let status = node.json("node status");
    assert_eq!(status["undecodable_messages"], 0);
    let node_id: NodeId = status["id"].as_str().unwrap().parse().unwrap();
    let invitation = node.json("grid invite");

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let later_build = Build { version: Version { major: 9, minor: 8, patch: 7 }, ..Build::CURRENT };
    let member = runtime.block_on(join(invitation["token"].as_str().unwrap(), "newcomer", later_build));
    let _in_runtime = runtime.enter();
    for _ in 0..3 {
        member.send(node_id, |_| Some(vec![0xff; 5]));
    }

    wait_until("all are counted", || node.json("node status")["undecodable_messages"] == 3);
    assert!(node.text("node status").contains("undecodable"));
    assert_eq!(node.json("peers")[0]["version"], "9.8.7");
    let log = node.log();
    let warnings: Vec<&str> = log.lines().filter(|line| line.contains("cannot decode")).collect();
    assert!(
        matches!(warnings[..], [warning] if warning.contains("newcomer") && warning.contains("9.8.7")),
        "{log}"
    );
}
