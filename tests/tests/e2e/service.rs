//! A node that serves the other users of its machine.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Bench, KIB, Node, Ran, troc_binary};

const SERVICE: u32 = 61000;
pub(crate) const ALICE: u32 = 61001;
pub(crate) const BOB: u32 = 61002;

pub(crate) struct Machine(pub(crate) Bench);

fn become_user(uid: u32, group: u32) -> Vec<String> {
    ["setpriv".into(), format!("--reuid={uid}"), format!("--regid={uid}"), format!("--groups={group}")].into()
}

impl Machine {
    pub(crate) fn new() -> Self {
        let bench = Bench::new();
        // The build folder may be closed to other users.
        std::fs::copy(troc_binary(), bench.path("troc")).unwrap();
        bench.sh("chmod 777 . ..");
        Self(bench)
    }

    /// Starts a service. Its own commands are root's.
    pub(crate) fn service(&self, name: &str, flags: &str) -> Node {
        let (mut node, troc) = (self.0.node(name), self.0.path("troc"));
        let swap = ["sh".into(), "-c".into(), format!("shift; exec {} \"$@\"", troc.display()), "sh".into()];
        node.wrapper = [become_user(SERVICE, SERVICE), swap.into()].concat();
        node.start(&format!("--set node.shared_socket={} {flags}", self.0.path(name).display()));
        node
    }

    fn command(&self, uid: u32, group: u32, socket: &str) -> Command {
        let mut command = self.0.command("setpriv");
        command
            .args(&become_user(uid, group)[1..])
            .env_remove("TROC_HOME")
            .env("TROC_SOCKET", self.0.path(socket));
        command.env("XDG_STATE_HOME", self.0.path(&format!("state{uid}")));
        command
    }

    pub(crate) fn troc(&self, uid: u32, socket: &str, words: &str) -> Ran {
        Ran::of(self.command(uid, SERVICE, socket).arg("./troc").args(words.split_whitespace()))
    }

    fn status_of(&self, uid: u32, method: &str, path: &str, body: &str) -> String {
        let mut curl = self.command(uid, SERVICE, "one");
        curl.args(
            "curl -s -o /dev/null -w %{http_code} --unix-socket one -H content-type:application/json"
                .split(' '),
        );
        Ran::of(curl.args(["-X", method, "-d", body, &format!("http://troc{path}")])).ok()
    }
}

#[test]
#[ignore = "needs root, user namespaces and curl"]
fn a_job_and_its_data_belong_to_the_user_who_submitted_it() {
    let machine = Machine::new();
    let (bench, node) = (&machine.0, machine.service("one", ""));
    let digest = bench.random_file("secret", 100 * KIB);
    bench.sh(&format!("chown {ALICE} secret; chmod 600 secret"));
    machine.troc(ALICE, "one", "run --name n -i secret -o copy -- cp secret copy").ok();
    assert_eq!((bench.digest("copy"), bench.sh("stat -c %u copy")), (digest.clone(), format!("{ALICE}\n")));
    assert!(!bench.path(&format!("state{ALICE}")).exists());

    let id = node.json("status last")["id"].as_str().unwrap().to_string();
    assert_eq!(machine.troc(BOB, "one", "jobs --json").ok(), "[]\n");
    for words in ["status last", "logs n", &format!("cancel {id}"), &format!("jobs rm {id}")] {
        machine.troc(BOB, "one", words).fails(2, "there is no job");
    }
    machine.troc(BOB, "one", "run -i secret -- true").fails(2, "Permission denied");
    machine.troc(BOB, "one", &format!("data get {digest} -o stolen")).fails(1, &digest[..8]);
    machine
        .troc(BOB, "one", &format!("run --name n -- cat {}", bench.path("troc").display()))
        .fails(1, "No such file");
    assert_eq!(machine.troc(ALICE, "one", "status n --json").ok().matches(&id).count(), 1);

    let content = format!(r#"{{"blob": {{"digest": "{digest}", "size": {}}}}}"#, 100 * KIB);
    let input =
        format!(r#"{{"file": {{"content": {content}, "stamp": {{"mode": 420, "modified_ns": 0}}}}}}"#);
    let job =
        format!(r#"{{"spec": {{"command": ["cat", "x"], "inputs": ["x"]}}, "inputs": [["x", {input}]]}}"#);
    for (method, path, body, status) in [
        ("GET", format!("/v1/blobs/{digest}"), String::new(), "404"),
        ("GET", format!("/v1/jobs/last/blobs/{digest}"), String::new(), "404"),
        ("GET", "/v1/blobs".into(), String::new(), "403"),
        ("POST", "/v1/jobs".into(), job, "400"),
        ("POST", "/v1/data".into(), format!(r#"{{"input": {input}}}"#), "400"),
    ] {
        assert_eq!(machine.status_of(BOB, method, &path, &body), status, "{path}");
    }

    let reuse = |uid: u32| {
        let mut curl = machine.command(uid, SERVICE, "one");
        curl.args(
            "curl -s --unix-socket one -H content-type:application/json http://troc/v1/uploads/reuse -d"
                .split(' '),
        );
        Ran::of(curl.arg(format!(r#"[{{"digest": "{digest}", "size": {}}}]"#, 100 * KIB))).ok()
    };
    assert!(reuse(ALICE).contains(&digest));
    assert_eq!(reuse(BOB), "[]");

    machine.troc(ALICE, "one", "data put secret").ok();
    machine.troc(BOB, "one", &format!("data get {digest} -o given")).ok();
    assert_eq!(bench.digest("given"), digest);
    machine.troc(BOB, "one", &format!("data rm {digest}")).fails(2, "you did not put");
    machine.troc(ALICE, "one", &format!("data rm {digest}")).ok();
}

#[test]
#[ignore = "needs root, and curl"]
fn only_the_nodes_user_and_root_administer_it_and_only_its_group_gets_in() {
    let machine = Machine::new();
    let node = machine.service("one", "");
    let for_all =
        ["/v1/jobs", "/v1/owners", "/v1/data", "/v1/blobs", "/v1/uploads", "/v1/fetches", "/v1/dashboard"];
    for (path, item) in node.get("/openapi.json")["paths"].as_object().unwrap() {
        let is_open = for_all.iter().any(|open| path.starts_with(open)) && path != "/v1/dashboard/admin";
        for method in ["POST", "DELETE"]
            .into_iter()
            .filter(|method| !is_open && item[method.to_lowercase()].is_object())
        {
            assert_eq!(
                machine.status_of(ALICE, method, &path.replace(['{', '}'], ""), "{}"),
                "403",
                "{path}"
            );
        }
    }
    machine.troc(ALICE, "one", "grid create lab").fails(2, "only the node's own user");
    machine.troc(0, "one", "grid create lab").ok();
    assert!(machine.troc(ALICE, "one", "grid list").ok().contains("lab"));
    machine.troc(ALICE, "one", "run --grid lab -- true").ok();
    Ran::of(machine.command(BOB, BOB, "one").args(["./troc", "node", "status"]))
        .fails(3, "no node is running");
}

#[test]
#[ignore = "needs root"]
fn a_user_is_the_same_at_every_node_of_the_site() {
    let machine = Machine::new();
    let one = machine.service("one", "");
    one.troc("grid create lab").ok();
    let _two = machine.service("two", &format!("--join {}", one.troc("grid invite").ok()));
    let id = machine.troc(ALICE, "one", "submit --owner two -- echo mine").ok();
    for socket in ["one", "two"] {
        assert_eq!(machine.troc(ALICE, socket, &format!("results {id}")).ok(), "mine\n");
        machine.troc(BOB, socket, &format!("results {id}")).fails(2, "there is no job");
        assert_eq!(machine.troc(BOB, socket, "jobs --site --json").ok(), "[]\n");
    }
    let listed: Value = serde_json::from_str(&machine.troc(ALICE, "one", "jobs --site --json").ok()).unwrap();
    assert_eq!(listed[0]["user"], ALICE.to_string());
}
