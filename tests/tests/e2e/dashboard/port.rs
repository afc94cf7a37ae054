//! What the dashboard's port takes and refuses, without a browser.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::http::{Reply, curl, request};
use crate::harness::{Bench, Node, Process, wait_until};
use crate::ports::reserved_port;

/// A port, and a token for it.
struct Port {
    origin: String,
    authorization: String,
}

impl Port {
    fn with(&self, token: &Value) -> Self {
        let authorization = format!("authorization: Bearer {}", token.as_str().unwrap());
        Self { origin: self.origin.clone(), authorization }
    }

    /// With the key in the address that `troc dashboard` prints.
    fn of(node: &Node) -> Self {
        Self::in_address(&node.troc("dashboard").ok(), "/#key=")
    }

    fn in_address(address: &str, before_key: &str) -> Self {
        let (origin, key) = address.trim().split_once(before_key).unwrap();
        Self { origin: origin.into(), authorization: format!("authorization: Bearer {key}") }
    }

    fn session(node: &Node) -> Self {
        let port = Self::of(node);
        port.with(&port.call("POST", "/sessions", None).json())
    }

    fn call(&self, method: &str, path: &str, body: Option<&str>) -> Reply {
        request(method, &format!("{}{path}", self.origin), &[&self.authorization], body)
    }

    fn get_with(&self, path: &str, headers: &[&str]) -> Reply {
        request("GET", &format!("{}{path}", self.origin), headers, None)
    }
}

#[test]
fn a_request_needs_a_token_a_loopback_host_and_no_other_origin() {
    let bench = Bench::new();
    let node = bench.founder("alone", "");
    let port = Port::session(&node);
    let (token, own) = (&*port.authorization, format!("origin: {}", port.origin));
    assert!(port.origin.starts_with("http://127.0.0.1:"));
    assert_eq!(port.get_with("/v1/node", &[token, &own]).json()["name"], "alone");
    // As through ssh, from another port.
    port.get_with("/v1/node", &[token, "host: localhost:8080", "origin: http://localhost:8080"]).json();

    let guessed = format!("authorization: Bearer {}", "0".repeat(64));
    for path in ["/v1/node", "/metrics", "/page/transfers", "/downloads/0"] {
        for headers in [&[][..], &[&*guessed], &["authorization: Bearer é"]] {
            port.get_with(path, headers).assert_refused(401, "troc dashboard");
        }
    }
    for host in
        ["host: rebound.example", "host: 127.0.0.1.example", "host: rebound.example@localhost", "host:"]
    {
        port.get_with("/v1/node", &[token, host]).assert_refused(403, "answers only to");
        port.get_with("/", &[host]).assert_refused(403, "answers only to");
    }
    for page in [
        "origin: https://other.example",
        "origin: http://127.0.0.1:1",
        "origin: null",
        "sec-fetch-site: same-site",
    ] {
        let reply = port.get_with("/v1/node", &[token, page]);
        reply.assert_refused(403, "other web pages");
        assert_eq!(reply.header("access-control-allow-origin"), None);
    }
    let page = port.get_with("/", &[]);
    let policy = page.header("content-security-policy").unwrap();
    assert!(
        page.status == 200
            && policy.contains("default-src 'none'")
            && policy.contains("frame-ancestors 'none'")
    );
}

#[test]
fn an_address_signs_in_once_and_a_session_gets_only_what_the_page_needs() {
    let bench = Bench::new();
    let node = bench.founder("alone", "");
    Port::of(&node).call("GET", "/v1/jobs", None).assert_refused(403, "not for this route");
    let link = Port::of(&node);
    let signed_in = link.call("POST", "/sessions", None);
    assert_eq!(signed_in.header("set-cookie"), None);
    link.call("POST", "/sessions", None).assert_refused(401, "valid token");

    let session = link.with(&signed_in.json());
    assert_eq!(session.call("GET", "/v1/jobs", None).json(), json!([]));
    for path in
        ["/v1/node/stop", "/v1/invitations", "/v1/config", "/v1/dashboard", "/v1/fetches", "/sessions"]
    {
        session.call("POST", path, Some("{}")).assert_refused(403, "not for this route");
    }
    session.call("POST", "/page/downloads", Some(r#""/v1/config""#)).assert_refused(400, "cannot download");
}

#[test]
fn only_an_admin_session_changes_the_grid_and_it_can_do_nothing_else() {
    let bench = Bench::new();
    let node = bench.founder("alone", "");
    let admin_link = || Port::in_address(&node.troc("dashboard --admin").ok(), "/#admin=");
    Port::of(&node).call("POST", "/sessions/admin", None).assert_refused(403, "not for this route");
    admin_link().call("POST", "/v1/node/drain", None).assert_refused(403, "not for this route");
    let link = admin_link();
    let tokens = link.call("POST", "/sessions/admin", None).json();
    link.call("POST", "/sessions/admin", None).assert_refused(401, "valid token");
    let [session, admin] = ["session", "admin"].map(|name| link.with(&tokens[name]));

    let change = |key: &str| json!({"key": key, "value": "30s"}).to_string();
    let changes = [
        ("/admin/policy", change("transfer.stall_timeout")),
        ("/v1/invitations", json!({"expires": "1h"}).to_string()),
        ("/v1/node/drain", "null".to_string()),
    ];
    for (path, body) in &changes {
        session.call("POST", path, Some(body)).assert_refused(403, "not for this route");
        admin.call("POST", path, Some(body)).json();
    }
    assert_eq!(node.get("/config")["transfer"]["stall_timeout"], "30s");
    assert!(node.status()["unavailable"].as_str().unwrap().contains("drained"));

    admin
        .call("POST", "/admin/policy", Some(&change("node.idle_exit")))
        .assert_refused(403, "under `transfer`");
    for path in
        ["/v1/config", "/v1/node/stop", "/v1/dashboard", "/v1/dashboard/admin", "/v1/jobs", "/sessions/admin"]
    {
        admin.call("POST", path, Some("{}")).assert_refused(403, "not for this route");
    }
    let from_other_page = [&*admin.authorization, "origin: https://other.example"];
    request("POST", &format!("{}/v1/node/resume", admin.origin), &from_other_page, None)
        .assert_refused(403, "other web pages");

    admin.call("DELETE", "/v1/config/keys/node.slots", None).assert_refused(403, "not for this route");
    admin.call("POST", "/v1/site/config", Some("{}")).assert_refused(403, "not for this route");
    for path in ["/v1/removals", "/v1/revocations", "/v1/nodes/alone/resume"] {
        session.call("POST", path, Some("{}")).assert_refused(403, "not for this route");
    }

    admin.call("DELETE", "/sessions/admin", None).json();
    admin.call("POST", "/v1/node/resume", None).assert_refused(401, "valid token");
    session.call("GET", "/v1/node", None).json();
}

#[test]
fn a_log_is_downloaded_once_for_each_ticket_and_never_as_a_page() {
    let bench = Bench::new();
    let node = bench.founder("alone", "");
    let markup = node.script("run", "echo '<html><script>alert(1)</script>'").ok();
    let session = Port::session(&node);
    let ticket = session.call("POST", "/page/downloads", Some(r#""/v1/jobs/last/tasks/1/stdout""#)).json();
    let path = format!("/downloads/{}", ticket.as_str().unwrap());
    let saved = session.get_with(&path, &[]);
    assert_eq!(saved.body, markup);
    assert_eq!(
        ["content-type", "content-disposition", "x-content-type-options"]
            .map(|name| saved.header(name).unwrap()),
        ["application/octet-stream", "attachment", "nosniff"]
    );
    assert!(saved.header("content-security-policy").unwrap().contains("sandbox"));
    session.get_with(&path, &[]).assert_refused(401, "valid token");
}

#[test]
fn uploads_outlast_their_connections_but_not_their_draft() {
    let bench = Bench::new();
    let node = bench.founder("alone", "");
    let session = Port::session(&node);
    let begin = || session.call("POST", "/page/drafts", None);
    let [kept, dropped] = [(); 2].map(|()| format!("/page/drafts/{}", begin().json()));
    let blob = session.call("POST", &format!("{kept}/blobs"), Some("kept")).json();
    session.call("POST", &format!("{dropped}/blobs"), Some("dropped")).json();
    session.call("DELETE", &dropped, None).json();
    assert_eq!(node.column("cache ls", "digest"), [blob["digest"].as_str().unwrap()]);
    session.call("POST", &format!("{dropped}/blobs"), Some("late")).assert_refused(404, "expired");

    let upload = json!({"path": "in.txt", "blob": blob, "executable": false, "modified_ms": 0});
    let job = json!({"form": {"command": "cat in.txt", "shared": ["in.txt"]}, "uploads": [upload]});
    session.call("POST", &format!("{kept}/job"), Some(&job.to_string())).json();
    assert_eq!(node.troc("results last").ok(), "kept");

    let huge = [&*session.authorization, "content-length: 100000000000"];
    request("POST", &format!("{}{kept}/blobs", session.origin), &huge, None).assert_refused(413, "64.0 GiB");
    assert_eq!([(); 8].map(|()| begin().status), [200, 200, 200, 200, 200, 200, 200, 429]);
}

#[test]
fn a_scraper_keeps_its_token_and_port_over_a_restart() {
    let bench = Bench::new();
    let taken = TcpListener::bind(("127.0.0.1", reserved_port())).unwrap();
    let address = taken.local_addr().unwrap();
    let setting = format!("--set dashboard.port={}", address.port());
    let mut node = bench.node("alone");
    node.troc(&format!("node --listen 127.0.0.1:0 {setting}")).fails(3, "set dashboard.port to a free port");
    drop(taken);

    node.start(&setting);
    let session = Port::session(&node);
    let scraper = session.with(&node.troc("dashboard --token").ok().trim().into());
    let saved = fs::metadata(node.home.join("state/dashboard-token")).unwrap();
    assert_eq!((&scraper.origin, saved.permissions().mode() & 0o077), (&format!("http://{address}"), 0));
    node.kill();
    node.start(&setting);
    let metrics = scraper.call("GET", "/metrics", None);
    assert!(metrics.status == 200 && metrics.body.contains("troc_"), "{}", metrics.body);
    assert_eq!(scraper.call("GET", "/v1/config", None).json()["dashboard"]["port"], address.port());
    session.call("GET", "/v1/node", None).assert_refused(401, "valid token");
}

#[test]
fn an_open_page_keeps_a_node_that_leaves_when_idle() {
    let bench = Bench::new();
    let (node, witness) = (bench.node("watched"), bench.node("witness"));
    let session = Port::session(&node);
    let mut presence = curl(&format!("{}/page/presence", session.origin));
    presence.args(["--header", &session.authorization, "--dump-header", "-", "--no-buffer"]);
    let page = Process(presence.stdout(File::create(bench.path("head")).unwrap()).spawn().unwrap());
    wait_until("the page is open", || bench.read("head").contains("200 OK"));
    let is_up = |node: &Node| node.home.join("run/api.sock").exists();

    // A node with no page and a longer patience shows that the time to leave has passed.
    node.troc("config set node.idle_exit 1s").ok();
    witness.troc("run -- true").ok();
    witness.troc("config set node.idle_exit 3s").ok();
    wait_until("the other node has left", || !is_up(&witness));
    assert!(is_up(&node));
    drop(page);
    wait_until("the node has left", || !is_up(&node));
}
