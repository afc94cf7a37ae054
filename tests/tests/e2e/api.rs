//! The HTTP API, as another program uses it.

use serde_json::{Value, json};

use crate::harness::{Bench, KIB, Ran, shell_blocks, wait_until};

fn numbers(list: &Value, field: &str) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|item| item[field].as_u64().unwrap()).collect()
}

#[test]
fn lists_come_in_pages() {
    let bench = Bench::new();
    let node = bench.node("a");
    for name in ["a", "b", "c"] {
        bench.random_file(name, 8 * KIB);
        node.troc(&format!("run -i {name} --range 1-5 -- true")).ok();
    }
    assert_eq!(numbers(&node.get("/jobs?limit=2"), "seq"), [1, 2]);
    assert_eq!(numbers(&node.get("/jobs?limit=2&after=2"), "seq"), [3]);
    assert_eq!(numbers(&node.get("/jobs?order=newest&after=3"), "seq"), [2, 1]);

    let page = node.get("/jobs/last/results?order=task&after=1&limit=2");
    assert_eq!((numbers(&page["results"], "task"), &page["more"]), (vec![2, 3], &json!(true)));
    assert_eq!(numbers(&node.get("/jobs/last/timeline?limit=2")["ended"], "seq"), [14, 15]);
    assert_eq!(numbers(&node.get("/jobs/last/timeline?limit=2&after=11")["ended"], "seq"), [12, 13]);

    let (all, first) = (node.get("/blobs?level=known"), node.get("/blobs?limit=1"));
    let rest = node.get(&format!("/blobs?after={}", first[0]["digest"].as_str().unwrap()));
    assert_eq!(all, json!([first[0], rest[0], rest[1]]));
    assert_eq!(node.get("/blobs?level=working"), json!([]));
    assert_eq!(node.status()["cache"]["levels"]["known"], json!({ "blobs": 3, "bytes": 24 * KIB }));
}

#[test]
fn every_error_is_json_with_a_fitting_status() {
    let bench = Bench::new();
    let node = bench.node("a");
    node.troc("run -- true").ok();
    for (method, path, body, status, cause) in [
        ("GET", "/v1/jobs/nope", "", 404, "no job `nope`"),
        ("GET", "/v1/jobs/last/tasks/0", "", 404, "from 1 to 1"),
        ("GET", "/v1/jobs/last/tasks/2/stdout", "", 404, "from 1 to 1"),
        ("GET", "/v1/jobs/last/tasks/1/stdin", "", 400, "stdout"),
        ("GET", "/v1/jobs?limit=5001", "", 400, "at most 5000"),
        ("GET", "/v2/jobs", "", 404, "openapi.json"),
        ("POST", "/v1/jobs", "{", 400, "EOF"),
        ("POST", "/v1/jobs", r#"{"spec": {"comand": []}}"#, 422, "comand"),
        ("POST", "/v1/jobs", r#"{"spec": {"command": ["true"], "skip": [[1, 1]]}}"#, 400, "not all"),
    ] {
        let (got, answer) = node.api(method, path, body);
        let answer: Value = serde_json::from_slice(&answer).unwrap();
        assert!(got == status && answer["error"].as_str().unwrap().contains(cause), "{path}: {got} {answer}");
    }
}

#[test]
fn the_description_has_a_summary_for_each_route_and_every_field_that_is_answered() {
    let bench = Bench::new();
    let node = bench.node("a");
    node.troc("run -- true").ok();
    let description = node.get("/openapi.json");
    for (path, item) in description["paths"].as_object().unwrap() {
        assert_eq!(item["parameters"].as_array().unwrap().len(), path.matches('{').count(), "{path}");
        for method in ["get", "post", "delete"].into_iter().filter(|method| item[method].is_object()) {
            assert!(item[method]["summary"].is_string(), "{method} {path}");
        }
    }
    let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    for path in ["/node", "/jobs/{job}", "/jobs/{job}/timeline", "/jobs/{job}/tasks/{task}"] {
        let answer = &description["paths"][format!("/v1{path}")]["get"]["responses"]["200"];
        let name = answer["content"]["application/json"]["schema"]["$ref"].as_str().unwrap();
        let described = &description.pointer(&name[1..]).unwrap()["properties"];
        assert_eq!(keys(described), keys(&node.get(&path.replace("{job}", "last").replace("{task}", "1"))));
    }
}

#[test]
fn the_archive_holds_what_a_results_folder_does() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "");
    let script = "mkdir d; seq 30000 > d/big; echo {} > d/small; ln -s small d/link; echo up > ../{}; echo {}; \
                  [ {} != b ] || { echo no >&2; exit 1; }";
    let run = ["--", script, ":::", "a", "b", "c"];
    owner
        .troc_with("run --shell --name n --results folder -o d -o ../{}", &run)
        .fails(1, "task 2 (b) failed");
    // Through another node of the site.
    let (status, archive) = supplier.api("GET", "/v1/jobs/n/archive", "");
    bench.write("results.tar", archive);
    bench.sh("mkdir unpacked; tar -xf results.tar -C unpacked");
    assert_eq!((status, bench.tree("unpacked")), (200, bench.tree("folder")));
    assert_eq!(bench.read("unpacked/3/_up/c"), "up\n");
}

#[test]
fn metrics_follow_the_nodes_work_and_a_name_stays_a_label() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let supplier = bench.guest("su\"p", &owner, "--slots 1");
    bench.random_file("input", 100 * KIB);
    owner.troc("run -i input -- sh -c {} ::: true false true").fails(1, "task 2");
    let has = |node: &crate::harness::Node, line: &str| {
        String::from_utf8(node.api("GET", "/metrics", "").1).unwrap().lines().any(|own| own.starts_with(line))
    };
    assert!(has(&supplier, r#"troc_runs_total{outcome="succeeded"} 2"#));
    assert!(has(&supplier, r#"troc_received_bytes_total{protocol="ftp"} 102400"#));
    assert!(has(&supplier, "troc_undecodable_messages_total{} 0"));
    assert!(has(&owner, r#"troc_cache_bytes{level="known"} 102400"#));
    wait_until("the favour shows", || has(&owner, r#"troc_favours_received_seconds_total{site="su\"p","#));
    owner.troc("submit --site-only --range 1-7 -- true").ok();
    assert!(has(&owner, r#"troc_open_tasks{state="queued"} 7"#) && has(&owner, "# EOF"));
}

#[test]
#[ignore = "needs curl"]
fn the_manuals_calls_work() {
    let bench = Bench::new();
    let node = bench.node(".local/state/troc");
    node.troc("run -- true").ok();
    let mut shell = bench.command("bash");
    shell.env("HOME", node.home.ancestors().nth(3).unwrap()).args(["-ec", &shell_blocks("docs/api.md")[0]]);
    assert!(Ran::of(&mut shell).ok().contains("hello, a\n"));
}
